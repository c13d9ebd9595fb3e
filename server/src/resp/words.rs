//! Words with Redis's quoting, as in inline commands, configuration files and MONITOR's lines.

/// Splits a line at white space. `None` means that its quotes do not balance.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(words);
        }
        let bare = line
            .iter()
            .position(|byte| byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\''))
            .unwrap_or(line.len());
        let mut word = line[..bare].to_vec();
        line = match &line[bare..] {
            [quote @ (b'"' | b'\''), rest @ ..] => unquote(rest, *quote, &mut word)?,
            rest => rest,
        };
        if line.first().is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return None;
        }
        words.push(word);
    }
}

/// Appends what precedes the closing quote to `word`, and returns what follows it.
fn unquote<'a>(mut text: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, rest) = match (quote, text) {
            (_, []) => return None,
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high)? << 4 | hex(low)?, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => {
                let escape = ESCAPES.iter().find(|(known, _)| known == letter);
                (escape.map_or(*letter, |(_, byte)| *byte), rest)
            }
            (_, [b'\\', byte @ b'\'', rest @ ..] | [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
        text = rest;
    }
}

/// Appends `word` in double quotes, escaped to printable ASCII.
pub fn quote(word: &[u8], line: &mut Vec<u8>) {
    line.push(b'"');
    for &byte in word {
        match ESCAPES.iter().find(|(_, known)| *known == byte) {
            Some((letter, _)) => line.extend([b'\\', *letter]),
            None if matches!(byte, b' '..=b'~') => line.push(byte),
            None => line.extend(byte.escape_ascii()),
        }
    }
    line.push(b'"');
}

/// The letter after a backslash, and the byte that it stands for.
const ESCAPES: [(u8, u8); 7] = [
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'a', 7),
    (b'b', 8),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_escape() {
        let words = split(br#" set  "a b\x41\n" 'it\'s \n' "" x"y z" "#).unwrap();
        assert_eq!(words, [&b"set"[..], b"a bA\n", b"it's \\n", b"", b"xy z"]);
    }

    #[test]
    fn unbalanced_quotes_are_refused() {
        for line in [r#"a "b"#, r#""a"b"#, "'a", r#""a\"#] {
            assert_eq!(split(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn every_byte_survives_quoting() {
        let word: Vec<u8> = (0..=255).collect();
        let mut line = Vec::new();
        quote(&word, &mut line);
        assert!(line.iter().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(split(&line).unwrap(), [word]);
    }
}
