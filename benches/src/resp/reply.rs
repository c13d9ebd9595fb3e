//! Parses replies in place. Nested arrays are flattened, so no reply allocates.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

/// A part of a reply that is not an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf<'a> {
    /// A status, an integer's digits or a bulk string.
    Data(&'a [u8]),
    Error(&'a [u8]),
    Nil,
}

/// The server's refusal of a command.
#[derive(Debug, thiserror::Error)]
#[error("the server answered: {0}")]
pub struct ErrorReply(String);

enum Span {
    Data(Range<usize>),
    Error(Range<usize>),
    Nil,
}

/// One whole reply.
pub struct Reply<'a> {
    wire: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Reply<'a> {
    /// How many bytes of the input the reply took.
    pub fn wire_bytes(&self) -> usize {
        self.wire.len()
    }

    pub fn leaves(&self) -> impl ExactSizeIterator<Item = Leaf<'a>> + use<'a> {
        let wire = self.wire;
        self.spans.iter().map(move |span| match span {
            Span::Data(range) => Leaf::Data(&wire[range.clone()]),
            Span::Error(range) => Leaf::Error(&wire[range.clone()]),
            Span::Nil => Leaf::Nil,
        })
    }

    /// The leaf at `position`, which must hold data.
    pub fn data(&self, position: usize) -> Result<&'a [u8]> {
        match self.spans.get(position) {
            Some(Span::Data(range)) => Ok(&self.wire[range.clone()]),
            _ => bail!("the reply has no value at position {position}"),
        }
    }

    pub fn integer(&self, position: usize) -> Result<i64> {
        parse_integer(self.data(position)?)
    }

    /// Fails if any part of the reply is an error.
    pub fn check(&self) -> Result<()> {
        for leaf in self.leaves() {
            if let Leaf::Error(message) = leaf {
                bail!(ErrorReply(printable(message)));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.wire))
    }
}

/// Holds the memory that replies reuse.
#[derive(Default)]
pub struct Parser {
    spans: Vec<Span>,
}

impl Parser {
    /// The reply at the start of `input`, or `None` if it is not all there yet.
    pub fn parse<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<Reply<'a>>> {
        self.spans.clear();
        let mut at = 0;
        let mut missing: u64 = 1;
        while missing > 0 {
            missing -= 1;
            let Some(length) = input[at..].iter().position(|&byte| byte == b'\n') else {
                return Ok(None);
            };
            ensure!(length >= 2, "the server does not speak RESP");
            let (marker, line) = (input[at], at + 1..at + length - 1);
            at += length + 1;
            match marker {
                b'+' | b':' => self.spans.push(Span::Data(line)),
                b'-' => self.spans.push(Span::Error(line)),
                b'$' | b'*' => match usize::try_from(parse_integer(&input[line])?) {
                    Err(_) => self.spans.push(Span::Nil),
                    Ok(count) if marker == b'*' => missing = missing.saturating_add(count as u64),
                    Ok(bytes) => {
                        let Some(end) = input.get(at + bytes..at + bytes + 2) else {
                            return Ok(None);
                        };
                        ensure!(end == b"\r\n", "a bulk string overruns its length");
                        self.spans.push(Span::Data(at..at + bytes));
                        at += bytes + 2;
                    }
                },
                _ => bail!("the server does not speak RESP"),
            }
        }
        Ok(Some(Reply { wire: &input[..at], spans: &self.spans }))
    }
}

/// The start of `bytes`, with all but printable ASCII escaped.
fn printable(bytes: &[u8]) -> String {
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => byte.escape_ascii().to_string(),
    };
    bytes.iter().take(200).map(escape).collect()
}

fn parse_integer(digits: &[u8]) -> Result<i64> {
    let number = str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
    number.context("expected an integer")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_reply_is_flattened_once_it_is_whole() {
        let wire = b"*3\r\n$2\r\n\r\n\r\n*2\r\n:7\r\n$-1\r\n-ERR no\r\n+NEXT\r\n";
        let whole = wire.len() - b"+NEXT\r\n".len();
        let mut parser = Parser::default();
        for cut in 0..whole {
            assert!(parser.parse(&wire[..cut]).unwrap().is_none(), "{cut}");
        }
        let reply = parser.parse(wire).unwrap().unwrap();
        assert_eq!(reply.wire_bytes(), whole);
        assert_eq!(
            reply.leaves().collect::<Vec<_>>(),
            [Leaf::Data(b"\r\n"), Leaf::Data(b"7"), Leaf::Nil, Leaf::Error(b"ERR no")]
        );
        assert!(reply.check().is_err());
    }

    #[test]
    fn another_protocol_is_refused() {
        assert!(Parser::default().parse(b"HTTP/1.1 400\r\n").is_err());
    }
}
