//! Values as people read them. Nothing that a client stored reaches the terminal unescaped.

use std::fmt::Write;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;

/// The last millisecond that RFC 3339 can express.
const TIME_MS_MAX: u64 = 253_402_300_799_999;

/// Text stays text; other bytes, control characters, quotes and backslashes are escaped as
/// `redis-cli` reads them.
pub fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '\'' || character.escape_debug().len() == 1 {
                text.push(character);
            } else {
                let mut encoding = [0; 4];
                let encoding = character.encode_utf8(&mut encoding).as_bytes();
                _ = write!(text, "{}", encoding.escape_ascii());
            }
        }
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// `key "jobs" in database 0`
pub fn key(db: u64, name: &[u8]) -> String {
    format!("key \"{}\" in database {db}", escaped(name))
}

/// A message that may quote its input, without control characters.
pub fn printable(message: &str) -> String {
    message.replace(char::is_control, "\u{fffd}")
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// The two largest units, as in `3h 20m`.
pub fn duration(ms: u64) -> String {
    let exact = if ms < 1000 { Duration::from_millis(ms) } else { Duration::from_secs(ms / 1000) };
    let text = humantime::format_duration(exact).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn time(unix_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(TIME_MS_MAX));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// `1 key`, `2 keys`.
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix("ry")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ries"),
        (_, None) => format!("{number} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_harmless_text_stays_as_it_is() {
        let bytes = ["é'\"\\\n\x1b[0m\u{202e}".as_bytes(), b"\xff"].concat();
        assert_eq!(super::escaped(&bytes), r#"é'\"\\\n\x1b[0m\xe2\x80\xae\xff"#);
    }
}
