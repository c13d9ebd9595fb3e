//! Writes replies in RESP2 or RESP3.

use bytes::{BufMut, Bytes, BytesMut};

use super::spool::Overflow;
use super::{Output, Piece};
use crate::resp::number::DoubleText;
use crate::resp::{Layout, Protocol, Reply};
use crate::tuning::{
    BATCH_OUTPUT_BYTES, LEAST_BATCH_OUTPUT_BYTES, OUTPUT_FIRST_BYTES, SHARED_VALUE_BYTES_MIN,
    STREAM_BATCH_BYTES,
};

impl Output {
    /// Appends a reply, and keeps it in memory.
    pub fn push(&mut self, reply: Reply, protocol: Protocol) {
        self.push_within(reply, protocol, &|_| None);
    }

    /// Appends a reply. Each time that the output has grown by a block, `overflow` is asked whether
    /// to spool it.
    #[inline]
    pub fn push_within(&mut self, reply: Reply, protocol: Protocol, overflow: Overflow) {
        self.encode(reply, protocol, overflow);
        self.settle_if_due(overflow);
    }

    /// Announces an array whose items are the next replies.
    pub fn begin_array(&mut self, len: usize) {
        self.tail.reserve(OUTPUT_FIRST_BYTES);
        self.number(b'*', len);
    }

    fn encode(&mut self, reply: Reply, protocol: Protocol, overflow: Overflow) {
        if self.tail.capacity() == 0 {
            self.tail = BytesMut::with_capacity(OUTPUT_FIRST_BYTES);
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
            Reply::Referred(value) => self.referred_bulk(value),
            Reply::Dump(dump) => self.push_piece(Piece::Dump(dump)),
            Reply::Piped(pipe) => self.push_piece(Piece::Piped(pipe)),
            Reply::Keys(keys) => self.push_piece(Piece::Keys { keys, counted: Some(0) }),
            Reply::Encoded(output) => self.append(*output),
            Reply::Array(items) => self.collection(b'*', items, protocol, overflow),
            Reply::Lazy(items) => self.collection(b'*', items, protocol, overflow),
            Reply::Set(items) => self.collection(marker(b'~'), items, protocol, overflow),
            Reply::Push(items) => self.collection(marker(b'>'), items, protocol, overflow),
            Reply::Several(items) => items.into_iter().for_each(|item| self.push(item, protocol)),
            Reply::Map(pairs) => {
                self.pairs_header(b'%', pairs.len() as u64, protocol);
                pairs.into_iter().for_each(|pair| self.pair(pair, false, protocol, overflow));
            }
            Reply::Pairs(pairs) => {
                self.pairs_header(b'*', pairs.len() as u64, protocol);
                pairs.into_iter().for_each(|pair| self.pair(pair, resp3, protocol, overflow));
            }
            Reply::Streamed(stream) => {
                let len = stream.entries.len();
                match stream.layout {
                    Layout::Array(_) | Layout::Values | Layout::StreamEntries => {
                        self.number(b'*', len)
                    }
                    Layout::Set(_) => self.number(marker(b'~'), len),
                    Layout::Fields => self.pairs_header(b'%', len, protocol),
                    Layout::Pairs(_) => self.pairs_header(b'*', len, protocol),
                }
                let is_short = overflow(STREAM_BATCH_BYTES).is_some();
                let bytes = if is_short { LEAST_BATCH_OUTPUT_BYTES } else { BATCH_OUTPUT_BYTES };
                self.stream(stream, protocol, bytes);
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
                ..SHARED_VALUE_BYTES_MIN => self.copied_bulk(part),
                _ => self.bulk(part.clone()),
            }
        }
    }

    /// A line may quote a client's bytes, so line breaks in it become spaces.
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
    pub(super) fn number(&mut self, marker: u8, value: impl itoa::Integer) {
        self.tail.extend_from_slice(&[marker]);
        self.tail.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
        self.tail.extend_from_slice(b"\r\n");
    }

    /// Most lengths are short, and a header of a known size is written without a call.
    #[inline]
    pub(super) fn bulk_header(&mut self, len: usize) {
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
    pub(super) fn copied_bulk(&mut self, bytes: &[u8]) {
        self.bulk_header(bytes.len());
        self.tail.extend_from_slice(bytes);
        self.tail.extend_from_slice(b"\r\n");
    }

    fn bulk(&mut self, bytes: Bytes) {
        self.bulk_header(bytes.len());
        self.push_encoded(bytes);
        self.tail.extend_from_slice(b"\r\n");
    }

    fn collection(
        &mut self,
        marker: u8,
        items: impl IntoIterator<Item = Reply, IntoIter: ExactSizeIterator>,
        protocol: Protocol,
        overflow: Overflow,
    ) {
        let items = items.into_iter();
        self.number(marker, items.len());
        items.for_each(|item| self.push_within(item, protocol, overflow));
    }

    fn pairs_header(&mut self, resp3_marker: u8, pairs: u64, protocol: Protocol) {
        match protocol {
            Protocol::Resp2 => self.number(b'*', pairs * 2),
            Protocol::Resp3 => self.number(resp3_marker, pairs),
        }
    }

    pub(super) fn pair(
        &mut self,
        (first, second): (Reply, Reply),
        wrapped: bool,
        protocol: Protocol,
        overflow: Overflow,
    ) {
        if wrapped {
            self.number(b'*', 2);
        }
        self.encode(first, protocol, overflow);
        self.push_within(second, protocol, overflow);
    }
}
