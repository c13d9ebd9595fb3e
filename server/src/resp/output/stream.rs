//! Encodes a long reply from its snapshot, one batch at a time as the socket drains.

use forebay_engine::{Error, Item};

use super::{Output, Piece};
use crate::resp::{Failure, Layout, Protocol, Reply, Streamed};
use crate::tuning::STREAM_BATCH_BYTES;

impl Output {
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

    /// Appends the first batch of a stream, and keeps the rest for [`Output::refill`].
    pub(super) fn stream(&mut self, mut stream: Box<Streamed>, protocol: Protocol) {
        self.ready_items(&mut stream, protocol);
        if !stream.entries.is_done() {
            self.seal();
            self.streams += 1;
            self.pieces.push_back(Piece::Unread(stream, protocol));
        }
    }

    /// Appends the items that need no read from disk, up to the size of a batch.
    fn ready_items(&mut self, stream: &mut Streamed, protocol: Protocol) {
        // The length has been announced, so a damaged element becomes an error in its place.
        let damaged = |error: Error| Reply::from(Failure::from(error));
        let pair = |item: Result<Item, Error>, convert: fn(Item) -> (Reply, Reply)| {
            item.map_or_else(|error| (damaged(error.clone()), damaged(error)), convert)
        };
        while self.bytes() < STREAM_BATCH_BYTES {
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
