//! Encodes replies and holds them until the socket takes them.
//!
//! Large values are referred to instead of copied, and a streamed reply is encoded one bounded
//! batch at a time, when all before it has been sent.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use forebay_engine::{Error, Item};
use smallvec::SmallVec;

use super::number::DoubleText;
use super::{Failure, Layout, Protocol, Reply, Streamed};

/// Below this size a copy costs less than another entry in a vectored write.
const SHARED_BYTES_MIN: usize = 2048;
/// How much of a streamed reply is encoded ahead of the socket.
const BATCH_BYTES: usize = 128 * 1024;
/// Room for the replies to most pipelines, which spares them the copies of growing.
const FIRST_BYTES: usize = 2048;
const SLICES_MAX: usize = 128;

enum Piece {
    Encoded(Bytes),
    Unread(Box<Streamed>, Protocol),
}

/// The replies of one connection that have not been sent. It holds no memory while empty.
#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Piece>,
    /// The encoded bytes in `pieces`.
    piece_bytes: usize,
    /// The unread streams in `pieces`.
    streams: usize,
    /// What follows the last piece.
    tail: BytesMut,
}

impl Output {
    /// Whether everything has been sent.
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.pieces.is_empty()
    }

    /// The bytes waiting, with each unread stream counted as one batch.
    pub fn bytes(&self) -> usize {
        self.piece_bytes + self.streams * BATCH_BYTES + self.tail.len()
    }

    /// Whether a reply still holds a snapshot, and with it disk space.
    pub fn holds_snapshot(&self) -> bool {
        self.streams > 0
    }

    /// What can be sent now. If there is nothing, and the output is not empty, call
    /// [`Output::refill`].
    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; 16]> {
        let mut slices = SmallVec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Encoded(bytes) if slices.len() < SLICES_MAX => {
                    slices.push(IoSlice::new(bytes))
                }
                _ => return slices,
            }
        }
        if !self.tail.is_empty() {
            slices.push(IoSlice::new(&self.tail));
        }
        slices
    }

    /// Drops the first `sent` bytes of [`Output::slices`].
    pub fn advance(&mut self, mut sent: usize) {
        while let Some(Piece::Encoded(bytes)) = self.pieces.front_mut() {
            let taken = sent.min(bytes.len());
            bytes.advance(taken);
            self.piece_bytes -= taken;
            sent -= taken;
            if !bytes.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.tail.advance(sent);
        if self.is_empty() {
            *self = Output::default();
        }
    }

    /// About how much [`Output::refill`] will read at least.
    pub fn wanted_bytes(&self) -> usize {
        match self.pieces.front() {
            Some(Piece::Unread(stream, _)) => stream.entries.mean_value_bytes(),
            _ => 0,
        }
    }

    /// Encodes the next batch of the stream at the front, reading it from disk if need be.
    pub async fn refill(&mut self) {
        let unread = self.pieces.pop_front_if(|piece| matches!(piece, Piece::Unread(..)));
        let Some(Piece::Unread(mut stream, protocol)) = unread else {
            return;
        };
        self.streams -= 1;
        let mut batch = Output::default();
        batch.ready_items(&mut stream, protocol);
        if batch.is_empty() && !stream.entries.is_done() {
            stream.entries.fetch().await;
        }
        batch.stream(stream, protocol);
        batch.seal();
        self.piece_bytes += batch.piece_bytes;
        self.streams += batch.streams;
        batch.pieces.into_iter().rev().for_each(|piece| self.pieces.push_front(piece));
    }

    /// Appends a reply.
    pub fn push(&mut self, reply: Reply, protocol: Protocol) {
        if self.tail.capacity() == 0 {
            self.tail = BytesMut::with_capacity(FIRST_BYTES);
        }
        let resp3 = protocol == Protocol::Resp3;
        let marker = |resp3_marker| if resp3 { resp3_marker } else { b'*' };
        match reply {
            Reply::Status(text) => self.line(b'+', &text),
            Reply::Error(text) => self.line(b'-', &text),
            Reply::Integer(value) => self.number(b':', value),
            Reply::Nil | Reply::NilArray if resp3 => self.tail.extend_from_slice(b"_\r\n"),
            Reply::Nil => self.number(b'$', -1),
            Reply::NilArray => self.number(b'*', -1),
            Reply::Double(value) if resp3 => self.line(b',', DoubleText::new(value).as_bytes()),
            Reply::Double(value) => self.copied_bulk(DoubleText::new(value).as_bytes()),
            Reply::Boolean(value) if resp3 => self.line(b'#', if value { b"t" } else { b"f" }),
            Reply::Boolean(value) => self.number(b':', u8::from(value)),
            Reply::BigNumber(digits) if resp3 => self.line(b'(', &digits),
            Reply::Verbatim(format, text) if resp3 => {
                self.number(b'=', text.len() + 4);
                self.tail.extend_from_slice(&format);
                self.tail.put_u8(b':');
                self.push_encoded(text);
                self.tail.extend_from_slice(b"\r\n");
            }
            Reply::Bulk(bytes) | Reply::BigNumber(bytes) | Reply::Verbatim(_, bytes) => {
                self.bulk(bytes)
            }
            Reply::Array(items) => self.collection(b'*', items, protocol),
            Reply::Set(items) => self.collection(marker(b'~'), items, protocol),
            Reply::Push(items) => self.collection(marker(b'>'), items, protocol),
            Reply::Several(items) => items.into_iter().for_each(|item| self.push(item, protocol)),
            Reply::Map(pairs) => {
                self.pairs_header(b'%', pairs.len() as u64, protocol);
                pairs.into_iter().for_each(|pair| self.pair(pair, false, protocol));
            }
            Reply::Pairs(pairs) => {
                self.pairs_header(b'*', pairs.len() as u64, protocol);
                pairs.into_iter().for_each(|pair| self.pair(pair, resp3, protocol));
            }
            Reply::Streamed(stream) => {
                let len = stream.entries.len();
                match stream.layout {
                    Layout::Array(_) | Layout::Values => self.number(b'*', len),
                    Layout::Set(_) => self.number(marker(b'~'), len),
                    Layout::Fields => self.pairs_header(b'%', len, protocol),
                    Layout::Pairs(_) => self.pairs_header(b'*', len, protocol),
                }
                self.stream(stream, protocol);
            }
            Reply::Block(block) => self.push(block.on_timeout, protocol),
        }
    }

    /// Appends a published message: its kind, then its parts.
    pub fn push_message(&mut self, kind: &str, parts: &[Bytes], protocol: Protocol) {
        self.number(if protocol == Protocol::Resp3 { b'>' } else { b'*' }, 1 + parts.len());
        self.copied_bulk(kind.as_bytes());
        for part in parts {
            match part.len() {
                ..SHARED_BYTES_MIN => self.copied_bulk(part),
                _ => self.bulk(part.clone()),
            }
        }
    }

    /// Appends bytes as they are.
    pub fn push_encoded(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            return self.tail.extend_from_slice(&bytes);
        }
        self.seal();
        self.piece_bytes += bytes.len();
        self.pieces.push_back(Piece::Encoded(bytes));
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.piece_bytes += self.tail.len();
            self.pieces.push_back(Piece::Encoded(self.tail.split().freeze()));
        }
    }

    /// A line may quote a client's bytes, which must not be able to end it early.
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.tail.extend_from_slice(&[marker]);
        let start = self.tail.len();
        self.tail.extend_from_slice(text);
        self.tail[start..]
            .iter_mut()
            .filter(|byte| matches!(byte, b'\r' | b'\n'))
            .for_each(|byte| *byte = b' ');
        self.tail.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn number(&mut self, marker: u8, value: impl itoa::Integer) {
        self.tail.extend_from_slice(&[marker]);
        self.tail.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self.tail.extend_from_slice(b"\r\n");
    }

    /// Most lengths are short, and a header of a known size is written without a call.
    #[inline]
    fn bulk_header(&mut self, len: usize) {
        let digit = |place: usize| b'0' + (len / place % 10) as u8;
        match len {
            ..10 => self.tail.extend_from_slice(&[b'$', digit(1), b'\r', b'\n']),
            10..100 => self.tail.extend_from_slice(&[b'$', digit(10), digit(1), b'\r', b'\n']),
            100..1000 => {
                self.tail.extend_from_slice(&[b'$', digit(100), digit(10), digit(1), b'\r', b'\n'])
            }
            _ => self.number(b'$', len),
        }
    }

    #[inline]
    fn copied_bulk(&mut self, bytes: &[u8]) {
        self.bulk_header(bytes.len());
        self.tail.extend_from_slice(bytes);
        self.tail.extend_from_slice(b"\r\n");
    }

    fn bulk(&mut self, bytes: Bytes) {
        self.bulk_header(bytes.len());
        self.push_encoded(bytes);
        self.tail.extend_from_slice(b"\r\n");
    }

    fn collection(&mut self, marker: u8, items: Vec<Reply>, protocol: Protocol) {
        self.number(marker, items.len());
        items.into_iter().for_each(|item| self.push(item, protocol));
    }

    fn pairs_header(&mut self, resp3_marker: u8, pairs: u64, protocol: Protocol) {
        match protocol {
            Protocol::Resp2 => self.number(b'*', pairs * 2),
            Protocol::Resp3 => self.number(resp3_marker, pairs),
        }
    }

    fn pair(&mut self, (first, second): (Reply, Reply), wrapped: bool, protocol: Protocol) {
        if wrapped {
            self.number(b'*', 2);
        }
        self.push(first, protocol);
        self.push(second, protocol);
    }

    fn stream(&mut self, mut stream: Box<Streamed>, protocol: Protocol) {
        self.ready_items(&mut stream, protocol);
        if !stream.entries.is_done() {
            self.seal();
            self.streams += 1;
            self.pieces.push_back(Piece::Unread(stream, protocol));
        }
    }

    fn ready_items(&mut self, stream: &mut Streamed, protocol: Protocol) {
        // The length has been announced, so a damaged element becomes an error in its place.
        let damaged = |error: Error| Reply::from(Failure::from(error));
        let pair = |item: Result<Item, Error>, convert: fn(Item) -> (Reply, Reply)| {
            item.map_or_else(|error| (damaged(error.clone()), damaged(error)), convert)
        };
        while self.bytes() < BATCH_BYTES {
            self.tail.reserve(stream.entries.packed_bytes());
            let was_packed = match stream.layout {
                Layout::Values => stream.entries.visit_packed(|_, value| self.copied_bulk(value)),
                Layout::Fields => stream.entries.visit_packed(|tag, value| {
                    self.copied_bulk(tag);
                    self.copied_bulk(value);
                }),
                _ => false,
            };
            if was_packed {
                continue;
            }
            let Some(item) = stream.entries.next_ready() else {
                return;
            };
            match stream.layout {
                Layout::Values => {
                    self.push(item.map_or_else(damaged, |item| item.value.into()), protocol)
                }
                Layout::Fields => self.pair(
                    pair(item, |item| (item.tag.into(), item.value.into())),
                    false,
                    protocol,
                ),
                Layout::Array(convert) | Layout::Set(convert) => {
                    self.push(item.map_or_else(damaged, convert), protocol)
                }

                Layout::Pairs(convert) => {
                    self.pair(pair(item, convert), protocol == Protocol::Resp3, protocol)
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends the output to a socket that takes `step` bytes at a time.
    fn encode(reply: Reply, protocol: Protocol, step: usize) -> String {
        let mut output = Output::default();
        output.push(reply, protocol);
        let (expected_len, mut wire) = (output.bytes(), Vec::new());
        while !output.is_empty() {
            let before = wire.len();
            wire.extend(output.slices().iter().flat_map(|slice| slice.iter()).take(step));
            output.advance(wire.len() - before);
        }
        assert_eq!(wire.len(), expected_len);
        String::from_utf8(wire).unwrap()
    }

    #[test]
    fn each_protocol_gets_its_own_framing() {
        type Case = (fn() -> Reply, &'static str, &'static str);
        let cases: [Case; 8] = [
            (|| Reply::Nil, "$-1 ", "_ "),
            (|| Reply::NilArray, "*-1 ", "_ "),
            (|| Reply::Double(1.5), "$3 1.5 ", ",1.5 "),
            (|| Reply::Boolean(true), ":1 ", "#t "),
            (|| Reply::text("hi".into()), "$2 hi ", "=6 txt:hi "),
            (|| Reply::Set(vec![1i64.into()]), "*1 :1 ", "~1 :1 "),
            (|| Reply::map([("k", 1i64)]), "*2 $1 k :1 ", "%1 $1 k :1 "),
            (|| Reply::Pairs(vec![("k".into(), 1i64.into())]), "*2 $1 k :1 ", "*1 *2 $1 k :1 "),
        ];
        for (reply, resp2, resp3) in cases {
            assert_eq!(encode(reply(), Protocol::Resp2, 3), resp2.replace(' ', "\r\n"));
            assert_eq!(encode(reply(), Protocol::Resp3, 3), resp3.replace(' ', "\r\n"));
        }
    }

    #[test]
    fn an_error_stays_on_one_line() {
        assert_eq!(encode(Failure::err("a\r\n+OK").into(), Protocol::Resp2, 99), "-ERR a  +OK\r\n");
    }

    #[test]
    fn large_values_keep_their_place_across_partial_writes() {
        let large = "x".repeat(SHARED_BYTES_MIN);
        let expected =
            format!("*200\r\n{}", format!("${}\r\n{large}\r\n", large.len()).repeat(200));
        for step in [1000, usize::MAX] {
            assert!(
                encode(Reply::array(vec![large.clone(); 200]), Protocol::Resp2, step) == expected
            );
        }
    }
}
