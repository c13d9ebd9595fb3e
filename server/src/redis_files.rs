//! Refuses to make an empty store beside the data of a Redis or Valkey.
//!
//! Whoever points the daemon at such a directory expects to find the jobs in it. Files are
//! recognised by their contents, and by their names in case this user may not read them.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use forebay_engine::Backend;
use forebay_engine::offline::holds_used_store;

use crate::config::RedisNames;

/// Enough of a file to hold its magic and the auxiliary fields with which an RDB begins.
const HEAD_BYTES: u64 = 1024;
/// The auxiliary fields of an RDB that is only the beginning of an append-only file.
const LOG_BASE_FIELDS: [&[u8]; 2] = [b"aof-preamble\xc0\x01", b"aof-base\xc0\x01"];
/// The ways in which an append-only file of commands begins.
const LOG_STARTS: [&[u8]; 2] = [b"*2\r\n$6\r\nSELECT\r\n", b"#TS:"];

/// A log ranks above a dump, because a dump that lies beside a log is usually out of date.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Dump,
    Log,
}

/// Fails, and says how to import it, if `dir` holds Redis's data and no store that was ever used.
pub fn ensure_imported(dir: &Path, backend: Backend, names: &RedisNames) -> Result<()> {
    // Opening the store makes a missing directory, and reports one that cannot be read.
    let Ok(dir) = dir.canonicalize() else { return Ok(()) };
    if holds_used_store(&dir, backend) {
        return Ok(());
    }
    let paths = entries(&dir);
    // Of several files, Redis would load the one with the configured name. Failing that, the
    // newest is the best guess.
    let found = paths.iter().filter_map(|path| {
        let named = kind_by_name(path, names);
        let modified = fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
        Some((kind_by_contents(path).max(named)?, named.is_some(), modified, path))
    });
    let Some((kind, _, _, path)) = found.max() else { return Ok(()) };
    let import = format!("forebay-tool import {}", quoted(&dir));
    let (what, remedy) = match kind {
        Kind::Dump => {
            let is_plain = path.extension().is_some_and(|extension| extension == "rdb");
            let format = if is_plain { "" } else { " --format rdb" };
            ("a dump", format!("Import it with `{import} {}{format}`", quoted(path)))
        }
        Kind::Log => (
            "an append-only log",
            format!(
                "Only a whole dump can be imported, and one that lies here may be out of date. \
                 Run that server with its clients stopped, take a dump with \
                 `redis-cli --rdb whole.rdb`, and import it with `{import} whole.rdb`"
            ),
        ),
    };
    bail!(
        "{} is {what} of Redis or Valkey, and nothing has been imported beside it, so its keys \
         would be missing. {remedy}. To start empty instead, choose another dir",
        path.display()
    )
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn kind_by_name(path: &Path, names: &RedisNames) -> Option<Kind> {
    let is_among = |names: &[String]| names.iter().any(|name| path.ends_with(name));
    is_among(&names.logs).then_some(Kind::Log).or(is_among(&names.dumps).then_some(Kind::Dump))
}

fn kind_by_contents(path: &Path) -> Option<Kind> {
    if path.is_dir() {
        return entries(path).iter().any(|path| is_log_manifest(path)).then_some(Kind::Log);
    }
    let head = head(path)?;
    let version = head.strip_prefix(b"REDIS").or(head.strip_prefix(b"VALKEY"));
    if version.and_then(|version| version.get(..3)).is_some_and(is_number) {
        let is_base = LOG_BASE_FIELDS.iter().any(|field| contains(&head, field));
        return Some(if is_base { Kind::Log } else { Kind::Dump });
    }
    LOG_STARTS.iter().any(|start| head.starts_with(start)).then_some(Kind::Log)
}

/// Whether a file lists the parts of an append-only log, as Redis 7 and later keep it.
fn is_log_manifest(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "manifest")
        && head(path).is_some_and(|head| head.starts_with(b"file ") && contains(&head, b" seq "))
}

/// The first bytes of a regular file. Nothing else is opened, since a pipe would block.
fn head(path: &Path) -> Option<Vec<u8>> {
    let (file, mut head) = (path.is_file().then(|| File::open(path))?.ok()?, Vec::new());
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    Some(head)
}

fn is_number(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_digit)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    memchr::memmem::find(bytes, part).is_some()
}

/// A path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
}
