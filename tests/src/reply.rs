//! Replies with their wire types kept apart, and the notation in which tests write them.

use std::fmt::{self, Display, Formatter};
use std::io::{self, BufRead, ErrorKind};
use std::str::FromStr;

/// One RESP2 or RESP3 value. Each variant shows how it is displayed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    /// `OK`
    Status(String),
    /// `-ERR syntax error`
    Error(String),
    /// `3`
    Integer(i64),
    /// `"text\x00\r\n"`
    Bulk(Vec<u8>),
    /// `nil`, RESP2's missing string.
    Nil,
    /// `nil-array`, RESP2's missing array.
    NilArray,
    /// `["a", 1]`
    Array(Vec<Reply>),
    /// `null`, RESP3's only missing value.
    Null,
    /// `true`
    Boolean(bool),
    /// `double(1.5)`, with the digits as they were sent.
    Double(String),
    /// `big(123)`
    BigNumber(String),
    /// `verbatim("txt:text")`
    Verbatim(Vec<u8>),
    /// `{"a": 1, "b": 2}`
    Map(Vec<(Reply, Reply)>),
    /// `set["a", "b"]`
    Set(Vec<Reply>),
    /// `push["message", "channel", "text"]`
    Push(Vec<Reply>),
}

impl Reply {
    /// Reads one value. Whatever departs from the protocol is [`ErrorKind::InvalidData`].
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let [marker, rest @ .., b'\r', b'\n'] = &line[..] else {
            return Err(malformed(&line));
        };
        let text = || String::from_utf8_lossy(rest).into_owned();
        Ok(match (marker, rest) {
            (b'+', _) => Self::Status(text()),
            (b'-', _) => Self::Error(text()),
            (b':', _) => Self::Integer(number(rest)?),
            (b'$', b"-1") => Self::Nil,
            (b'$', _) => Self::Bulk(read_bytes(input, number(rest)?)?),
            (b'*', b"-1") => Self::NilArray,
            (b'*', _) => Self::Array(read_items(input, number(rest)?)?),
            (b'_', b"") => Self::Null,
            (b'#', b"t" | b"f") => Self::Boolean(rest == b"t"),
            (b',', _) => Self::Double(text()),
            (b'(', _) => Self::BigNumber(text()),
            (b'=', _) => Self::Verbatim(read_bytes(input, number(rest)?)?),
            (b'~', _) => Self::Set(read_items(input, number(rest)?)?),
            (b'>', _) => Self::Push(read_items(input, number(rest)?)?),
            (b'%', _) => Self::Map(
                (0..number::<usize>(rest)?)
                    .map(|_| Ok((Self::read(input)?, Self::read(input)?)))
                    .collect::<io::Result<_>>()?,
            ),
            _ => return Err(malformed(&line)),
        })
    }

    /// A bulk string.
    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    /// Whether the reply is displayed as `pattern`, in which `..` stands for any text.
    pub fn matches(&self, pattern: &str) -> bool {
        let shown = self.to_string();
        let Some((first, others)) = pattern.split_once("..") else {
            return shown == pattern;
        };
        let (middle, last) = others.rsplit_once("..").unwrap_or(("", others));
        let inner = shown.strip_prefix(first).and_then(|s| s.strip_suffix(last));
        let skip_past = |rest, part| str::split_once(rest, part).map(|(_, after)| after);
        inner.is_some_and(|inner| middle.split("..").try_fold(inner, skip_past).is_some())
    }

    /// Whether this is an error reply.
    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// The number in an integer reply.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Self::Integer(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    /// The contents of a string of any kind but an error.
    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes["txt:".len()..],
            Self::Status(text) => text.as_bytes(),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    /// [`Self::bytes`] as text.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("the reply is UTF-8")
    }

    /// The elements of an array, set or push.
    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }
}

fn malformed(bytes: &[u8]) -> io::Error {
    let message = format!("malformed reply at \"{}\"", bytes.escape_ascii());
    io::Error::new(ErrorKind::InvalidData, message)
}

fn number<T: FromStr>(digits: &[u8]) -> io::Result<T> {
    let parsed = String::from_utf8_lossy(digits).parse();
    parsed.map_err(|_| malformed(digits))
}

fn read_bytes(input: &mut impl BufRead, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len + 2];
    input.read_exact(&mut bytes)?;
    if !bytes.ends_with(b"\r\n") {
        return Err(malformed(&bytes[len..]));
    }
    bytes.truncate(len);
    Ok(bytes)
}

fn read_items(input: &mut impl BufRead, count: usize) -> io::Result<Vec<Reply>> {
    (0..count).map(|_| Reply::read(input)).collect()
}

impl Display for Reply {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let list = |items: &[Self]| items.iter().map(Self::to_string).collect::<Vec<_>>();
        match self {
            Self::Status(text) => f.write_str(text),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Nil => f.write_str("nil"),
            Self::NilArray => f.write_str("nil-array"),
            Self::Array(items) => write!(f, "[{}]", list(items).join(", ")),
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Double(digits) => write!(f, "double({digits})"),
            Self::BigNumber(digits) => write!(f, "big({digits})"),
            Self::Verbatim(bytes) => write!(f, "verbatim(\"{}\")", bytes.escape_ascii()),
            Self::Set(items) => write!(f, "set[{}]", list(items).join(", ")),
            Self::Push(items) => write!(f, "push[{}]", list(items).join(", ")),
            Self::Map(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(k, v)| format!("{k}: {v}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}

/// The same notation, cut short so that a failed assertion on megabytes stays readable.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const SHOWN_MAX: usize = 1000;
        let shown = self.to_string();
        write!(f, "{shown:.SHOWN_MAX$}")?;
        if shown.len() > SHOWN_MAX {
            write!(f, " and {} more characters", shown.len() - SHOWN_MAX)?;
        }
        Ok(())
    }
}
