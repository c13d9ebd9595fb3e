//! Turns a stream of bytes, cut anywhere, into requests.
//!
//! Memory is taken in proportion to the bytes that arrive, whatever length is announced.

use super::number::parse_integer;
use super::requests::Requests;
use super::words;
use crate::tuning;

/// The longest inline command or length line.
const LINE_BYTES_MAX: usize = 64 * 1024;
const UNAUTHENTICATED_ARGUMENTS_MAX: usize = 10;
const UNAUTHENTICATED_BULK_BYTES_MAX: usize = 16 * 1024;
/// What an argument costs beside its bytes, so that empty ones count too.
const ARGUMENT_OVERHEAD_BYTES: usize = 8;

/// What a connection may send.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest argument.
    pub bulk_bytes: usize,
    /// The largest request or transaction.
    pub request_bytes: usize,
    /// The setting that decides `request_bytes`, for the error to name.
    pub request_setting: &'static str,
    /// Before authentication requests must be small, and are parsed one at a time, since an AUTH
    /// lifts the limits for the next.
    pub authenticated: bool,
}

/// Why the rest of a connection's input cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    /// The bytes are not RESP, or pass a fixed limit.
    #[error("Protocol error: {0}")]
    Malformed(&'static str),
    /// An argument does not start with `$`.
    #[error("Protocol error: expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    /// The request passes [`Limits::request_bytes`].
    #[error("Protocol error: request is larger than {limit} bytes; raise {setting} to accept it")]
    TooLarge {
        /// The limit in bytes.
        limit: usize,
        /// The setting that decides it.
        setting: &'static str,
    },
}

use ProtocolError::Malformed;

/// A large argument that is still arriving.
#[derive(Debug)]
struct Partial {
    bytes: Vec<u8>,
    len: usize,
}

impl Partial {
    fn missing(&self) -> usize {
        self.len - self.bytes.len()
    }

    /// By how much the allocation must grow to take `bytes` more. Its steps are counted down from
    /// the announced length, so that nothing is wasted at the end and little is copied on the way.
    fn growth(&self, bytes: usize) -> usize {
        let (needed, mut capacity) = (self.len.min(self.bytes.len() + bytes), self.len);
        if needed <= self.bytes.capacity() {
            return 0;
        }
        while capacity / tuning::ARGUMENT_GROWTH >= needed {
            capacity /= tuning::ARGUMENT_GROWTH;
        }
        capacity - self.bytes.capacity()
    }

    fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(self.bytes.capacity() - self.bytes.len() + self.growth(bytes));
    }
}

/// One connection's parser.
#[derive(Debug, Default)]
pub struct Parser {
    requests: Requests,
    /// Arguments that the current request still lacks; 0 between requests.
    arguments_missing: usize,
    request_bytes: usize,
    partial: Option<Partial>,
}

impl Parser {
    /// Parses what it can and returns the rest, which must lead the input of the next call.
    ///
    /// Requests that came before an error remain available.
    pub fn feed<'a>(
        &mut self,
        mut input: &'a [u8],
        limits: &Limits,
    ) -> Result<&'a [u8], ProtocolError> {
        if self.partial.is_none() {
            self.requests.reserve(input.len());
        }
        while !input.is_empty() && (limits.authenticated || !self.has_requests()) {
            let rest = if let Some(partial) = &mut self.partial {
                let (arrived, rest) = input.split_at(partial.missing().min(input.len()));
                partial.reserve(arrived.len());
                partial.bytes.extend_from_slice(arrived);
                input = rest;
                self.end_partial(input)?
            } else if self.arguments_missing > 0 {
                self.argument(input, limits)?
            } else if input[0] == b'*' {
                self.array_header(input, limits)?
            } else {
                self.inline(input)?
            };
            let Some(rest) = rest else { break };
            input = rest;
        }
        Ok(input)
    }

    /// A buffer to read into directly, if at least `bytes` of one argument are yet to come and
    /// some have come. Its spare capacity ends no later than the argument.
    pub fn direct_buffer(&mut self, bytes: usize) -> Option<&mut Vec<u8>> {
        let partial = self.partial.as_mut()?;
        if partial.missing() < bytes || partial.bytes.len() < bytes / tuning::ARGUMENT_GROWTH {
            return None;
        }
        partial.reserve(bytes);
        Some(&mut partial.bytes)
    }

    /// Whether a whole request is waiting.
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Hands over the whole requests.
    pub fn take_requests(&mut self) -> Requests {
        self.requests.take_whole()
    }

    /// The memory held by whole and unfinished requests.
    pub fn bytes(&self) -> usize {
        self.requests.bytes() + self.partial.as_ref().map_or(0, |partial| partial.bytes.capacity())
    }

    /// By how much the allocation of a large argument would grow if `bytes` more came.
    #[inline]
    pub fn growth(&self, bytes: usize) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.growth(bytes))
    }

    fn array_header<'a>(&mut self, input: &'a [u8], limits: &Limits) -> Step<'a> {
        let Some((count, rest)) = length_line(input, "too big mbulk count string")? else {
            return Ok(None);
        };
        let count = count.filter(|&count| count <= i32::MAX.into());
        let count = count.ok_or(Malformed("invalid multibulk length"))?.max(0) as usize;
        if !limits.authenticated && count > UNAUTHENTICATED_ARGUMENTS_MAX {
            return Err(Malformed("unauthenticated multibulk length"));
        }
        self.arguments_missing = count;
        self.request_bytes = 0;
        Ok(Some(rest))
    }

    #[inline]
    fn argument<'a>(&mut self, input: &'a [u8], limits: &Limits) -> Step<'a> {
        let Some((len, rest)) = length_line(input, "too big bulk count string")? else {
            return Ok(None);
        };
        if input[0] != b'$' {
            return Err(ProtocolError::NotBulk(input[0]));
        }
        let len = len.and_then(|len| usize::try_from(len).ok());
        let len =
            len.filter(|&len| len <= limits.bulk_bytes).ok_or(Malformed("invalid bulk length"))?;
        if !limits.authenticated && len > UNAUTHENTICATED_BULK_BYTES_MAX {
            return Err(Malformed("unauthenticated bulk length"));
        }
        let request_bytes = self.request_bytes + len + ARGUMENT_OVERHEAD_BYTES;
        if request_bytes > limits.request_bytes {
            let (limit, setting) = (limits.request_bytes, limits.request_setting);
            return Err(ProtocolError::TooLarge { limit, setting });
        }
        if let Some((argument, rest)) = rest.split_at_checked(len)
            && let Some(rest) = line_end(rest)?
        {
            self.request_bytes = request_bytes;
            self.requests.push_argument(argument);
            self.end_argument();
            return Ok(Some(rest));
        }
        if len < tuning::OWN_ARGUMENT_BYTES_MIN {
            return Ok(None);
        }
        self.request_bytes = request_bytes;
        self.partial = Some(Partial { bytes: Vec::new(), len });
        Ok(Some(rest))
    }

    /// Completes the large argument once the line end after it is there. `input` is empty until
    /// the argument itself is whole.
    fn end_partial<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        let rest = line_end(input)?;
        if let Some(partial) = self.partial.take_if(|_| rest.is_some()) {
            self.requests.push_own(partial.bytes.into());
            self.end_argument();
        }
        Ok(rest)
    }

    fn end_argument(&mut self) {
        self.arguments_missing -= 1;
        if self.arguments_missing == 0 {
            self.requests.end_request();
        }
    }

    fn inline<'a>(&mut self, input: &'a [u8]) -> Step<'a> {
        let Some(end) = find_in_line(b'\n', input, "too big inline request")? else {
            return Ok(None);
        };
        let words = words::split(&input[..end]).ok_or(Malformed("unbalanced quotes in request"))?;
        if !words.is_empty() {
            words.iter().for_each(|word| self.requests.push_argument(word));
            self.requests.end_request();
        }
        Ok(Some(&input[end + 1..]))
    }
}

/// The input after one element, or `None` if the element has not arrived in full.
type Step<'a> = Result<Option<&'a [u8]>, ProtocolError>;
/// The number on a line, if it is one, and the input after the line.
type LengthLine<'a> = (Option<i64>, &'a [u8]);

/// Reads a line such as `$5`, whatever its first byte.
#[inline]
fn length_line<'a>(
    input: &'a [u8],
    too_long: &'static str,
) -> Result<Option<LengthLine<'a>>, ProtocolError> {
    // Nearly every such line is a few bytes long, too short for a vectorised search to pay.
    let near = input.iter().take(8).position(|&byte| byte == b'\r');
    let end = if near.is_some() { near } else { find_in_line(b'\r', input, too_long)? };
    let Some(end) = end else { return Ok(None) };
    Ok(line_end(&input[end..])?.map(|rest| (input.get(1..end).and_then(parse_integer), rest)))
}

fn find_in_line(
    byte: u8,
    input: &[u8],
    too_long: &'static str,
) -> Result<Option<usize>, ProtocolError> {
    match memchr::memchr(byte, &input[..input.len().min(LINE_BYTES_MAX + 1)]) {
        None if input.len() > LINE_BYTES_MAX => Err(Malformed(too_long)),
        found => Ok(found),
    }
}

#[inline]
fn line_end(input: &[u8]) -> Step<'_> {
    match input {
        [b'\r', b'\n', rest @ ..] => Ok(Some(rest)),
        [] | [_] => Ok(None),
        _ => Err(Malformed("expected CRLF")),
    }
}

#[cfg(test)]
mod tests;
