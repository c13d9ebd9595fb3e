//! JSON as Lua values.

use std::borrow::Cow;

use mlua::{Lua, Table, Value};

use super::{ARRAY_MARK, ON, Settings};
use crate::script::fault::Fault;

pub(super) fn decode(lua: &Lua, text: &[u8], settings: Settings) -> Result<Value, Fault> {
    if text.get(..2).is_some_and(|start| start.contains(&0)) {
        return Err(Fault::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let mark = (settings.mark_arrays == ON).then(|| lua.create_table_from([(ARRAY_MARK, true)]));
    let mut decoder = Decoder {
        lua,
        // The text ends at a zero byte, as it does for C.
        text: &text[..memchr::memchr(0, text).unwrap_or(text.len())],
        at: 0,
        token_at: 0,
        array_metatable: mark.transpose()?,
        settings,
    };
    let first = decoder.token()?;
    let value = decoder.value(first, 0)?;
    match decoder.token()? {
        Token::End => Ok(value),
        other => Err(decoder.unexpected("the end", &other)),
    }
}

enum Token {
    Punctuation(u8),
    Scalar(Value),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: &'a Lua,
    text: &'a [u8],
    at: usize,
    /// Where the last token starts, or where it went wrong.
    token_at: usize,
    array_metatable: Option<Table>,
    settings: Settings,
}

impl<'a> Decoder<'a> {
    fn value(&mut self, first: Token, depth: usize) -> Result<Value, Fault> {
        match first {
            Token::Scalar(value) => Ok(value),
            Token::Punctuation(b'{') => self.table(b'}', depth + 1).map(Value::Table),
            Token::Punctuation(b'[') => {
                let table = self.table(b']', depth + 1)?;
                if self.array_metatable.is_some() {
                    table.set_metatable(self.array_metatable.clone())?;
                }
                Ok(Value::Table(table))
            }
            other => Err(self.unexpected("value", &other)),
        }
    }

    /// The rest of an object or array, up to the byte that closes it.
    fn table(&mut self, close: u8, depth: usize) -> Result<Table, Fault> {
        if depth > self.settings.decode_depth_max {
            return Err(Fault::Message(format!(
                "Found too many nested data structures ({depth}) at character {}",
                self.at
            )));
        }
        let (table, is_object) = (self.lua.create_table()?, close == b'}');
        let mut token = self.token()?;
        if matches!(token, Token::Punctuation(byte) if byte == close) {
            return Ok(table);
        }
        for index in 1.. {
            if is_object {
                let (key, first) = (self.key(token)?, self.token()?);
                table.raw_set(key, self.value(first, depth)?)?;
            } else {
                table.raw_seti(index, self.value(token, depth)?)?;
            }
            token = match self.token()? {
                Token::Punctuation(b',') => self.token()?,
                Token::Punctuation(byte) if byte == close => break,
                other if is_object => return Err(self.unexpected("comma or object end", &other)),
                other => return Err(self.unexpected("comma or array end", &other)),
            };
        }
        Ok(table)
    }

    /// Checks an object's key, and reads the colon after it.
    fn key(&mut self, token: Token) -> Result<Value, Fault> {
        let Token::Scalar(key @ Value::String(_)) = token else {
            return Err(self.unexpected("object key string", &token));
        };
        match self.token()? {
            Token::Punctuation(b':') => Ok(key),
            other => Err(self.unexpected("colon", &other)),
        }
    }

    fn unexpected(&self, expected: &str, token: &Token) -> Fault {
        let found = match token {
            Token::Punctuation(b'{') => "T_OBJ_BEGIN",
            Token::Punctuation(b'}') => "T_OBJ_END",
            Token::Punctuation(b'[') => "T_ARR_BEGIN",
            Token::Punctuation(b']') => "T_ARR_END",
            Token::Punctuation(b':') => "T_COLON",
            Token::Punctuation(_) => "T_COMMA",
            Token::Scalar(Value::String(_)) => "T_STRING",
            Token::Scalar(Value::Number(_)) => "T_NUMBER",
            Token::Scalar(Value::Boolean(_)) => "T_BOOLEAN",
            Token::Scalar(_) => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(reason) => reason,
        };
        let position = self.token_at + 1;
        Fault::Message(format!("Expected {expected} but found {found} at character {position}"))
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn token(&mut self) -> Result<Token, Fault> {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.rest() {
            self.at += 1;
        }
        self.token_at = self.at;
        let (token, len) = match self.rest() {
            [] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b',' | b':'), ..] => {
                (Token::Punctuation(*byte), 1)
            }
            [b't', b'r', b'u', b'e', ..] => (Token::Scalar(Value::Boolean(true)), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Scalar(Value::Boolean(false)), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Scalar(Value::NULL), 4),
            [b'"', ..] => match self.string() {
                Ok(text) => (Token::Scalar(Value::String(self.lua.create_string(text)?)), 0),
                Err(reason) => {
                    self.token_at = self.at;
                    (Token::Invalid(reason), 0)
                }
            },
            rest => self.number(rest)?,
        };
        self.at += len;
        Ok(token)
    }

    /// Reads a quoted string, or stops where it goes wrong.
    fn string(&mut self) -> Result<Cow<'a, [u8]>, &'static str> {
        let mut unescaped = Vec::new();
        self.at += 1;
        loop {
            let rest = self.rest();
            let plain = &rest[..memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len())];
            self.at += plain.len();
            if let [b'"', ..] = self.rest() {
                self.at += 1;
                if unescaped.is_empty() {
                    return Ok(plain.into());
                }
                unescaped.extend_from_slice(plain);
                return Ok(unescaped.into());
            }
            let (character, len) = unescape(self.rest())?;
            unescaped.extend_from_slice(plain);
            unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        }
    }

    /// The number that `text` starts with, and its length.
    fn number(&self, text: &[u8]) -> Result<(Token, usize), Fault> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let is_irregular = text.starts_with(b"+")
            || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
            || starts_with(unsigned, "inf")
            || starts_with(unsigned, "nan");
        let is_allowed = !is_irregular || self.settings.decode_invalid_numbers == ON;
        let is_number = matches!(text, [b'-' | b'0'..=b'9', ..]) || (is_irregular && is_allowed);
        if !is_number {
            return Ok((Token::Invalid("invalid token"), 0));
        }
        let text = &text[..if is_allowed { number_len(text) } else { 0 }];
        let number = match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
            // Rust reads no hexadecimal.
            None => (self.lua).coerce_number(Value::String(self.lua.create_string(text)?))?,
            number => number,
        };
        let token = number.map(|number| Token::Scalar(Value::Number(number)));
        Ok((token.unwrap_or(Token::Invalid("invalid number")), text.len()))
    }
}

/// The character for the escape that `text` starts with, and the length of the escape.
fn unescape(text: &[u8]) -> Result<(char, usize), &'static str> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        let append = |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, append)
    };
    let character = match text {
        [] => return Err("unexpected end of string"),
        [_, byte @ (b'"' | b'\\' | b'/'), ..] => char::from(*byte),
        [_, b'b', ..] => '\x08',
        [_, b'f', ..] => '\x0c',
        [_, b't', ..] => '\t',
        [_, b'n', ..] => '\n',
        [_, b'r', ..] => '\r',
        [_, b'u', ..] => {
            let character = char::decode_utf16([0, 6].into_iter().map_while(unit)).next();
            let character = character.and_then(Result::ok);
            let character = character.ok_or("invalid unicode escape code")?;
            return Ok((character, 6 * character.len_utf16()));
        }
        _ => return Err("invalid escape code"),
    };
    Ok((character, 2))
}

/// How much of `text` C's `strtod` would take.
fn number_len(text: &[u8]) -> usize {
    let sign = |at: usize| usize::from(matches!(text.get(at), Some(b'+' | b'-')));
    let digits = |at: usize, radix| {
        let rest = text.iter().skip(at);
        rest.take_while(|&&byte| char::from(byte).is_digit(radix)).count()
    };
    let end_of_number = |start: usize, radix, exponent: u8| {
        let mut end = start + digits(start, radix);
        let has_point = text.get(end) == Some(&b'.');
        if has_point {
            end += 1 + digits(end + 1, radix);
        }
        if end == start + usize::from(has_point) {
            return None;
        }
        let exponent_at = end + 1 + sign(end + 1);
        let is_marked = text.get(end).map(u8::to_ascii_lowercase) == Some(exponent);
        Some(match digits(exponent_at, 10) {
            count @ 1.. if is_marked => exponent_at + count,
            _ => end,
        })
    };
    let start = sign(0);
    let mut words = ["infinity", "inf", "nan"].into_iter();
    let word = words.find(|word| starts_with(&text[start..], word));
    let hex = || starts_with(&text[start..], "0x").then(|| end_of_number(start + 2, 16, b'p'))?;
    let end = word.map(|word| start + word.len()).or_else(hex);
    end.or_else(|| end_of_number(start, 10, b'e')).unwrap_or(0)
}

fn starts_with(text: &[u8], word: &str) -> bool {
    let start = text.get(..word.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}
