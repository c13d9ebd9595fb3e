//! The optional first line of a script, such as `#!lua flags=no-writes`.

use crate::resp::{Failure, words};

/// What a script declares about its writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It has no header, so the command that runs it decides.
    Undeclared,
    /// Its header has the flag `no-writes`.
    Reads,
    /// Its header lacks that flag.
    Writes,
}

/// Splits a script into its declaration and its Lua. Line numbers stay as they were.
pub(super) fn split(text: &[u8]) -> Result<(Access, &[u8]), Failure> {
    if !text.starts_with(b"#!") {
        return Ok((Access::Undeclared, text));
    }
    let end = memchr::memchr(b'\n', text).ok_or(Failure::line("ERR Invalid script shebang"))?;
    let (line, body) = text.split_at(end);
    let words = words::split(line).unwrap_or_default();
    let (engine, options) =
        words.split_first().ok_or(Failure::line("ERR Invalid engine in script shebang"))?;
    if engine != b"#!lua" {
        return Err(refusal("Unexpected engine in script shebang", engine));
    }
    let mut access = Access::Writes;
    for option in options {
        let flags = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| refusal("Unknown lua shebang option", option))?;
        for flag in flags.split(|&byte| byte == b',').filter(|_| !flags.is_empty()) {
            match flag {
                b"no-writes" => access = Access::Reads,
                // These flags change nothing here: no script is refused before its first
                // command, and there are no slots.
                b"allow-oom" | b"allow-stale" | b"no-cluster" | b"allow-cross-slot-keys" => {}
                _ => return Err(refusal("Unexpected flag in script shebang", flag)),
            }
        }
    }
    Ok((access, body))
}

fn refusal(reason: &str, word: &[u8]) -> Failure {
    Failure::err(format_args!("{reason}: {}", word.escape_ascii()))
}
