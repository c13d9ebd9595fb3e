//! Encodes a long reply from its snapshot, one batch at a time as the socket drains.

use forebay_engine::{Error, Item, StreamEntry};

use super::{Output, Piece};
use crate::resp::{Failure, Layout, Protocol, Reply, Streamed};

impl Output {
    /// Appends the next batch of a stream, reading it from disk if need be, and then the rest.
    pub(super) async fn read_stream(
        &mut self,
        mut stream: Box<Streamed>,
        protocol: Protocol,
        bytes_max: usize,
    ) {
        match stream.layout {
            Layout::Values | Layout::Fields | Layout::StreamEntries => {
                stream.entries.fetch_within(bytes_max).await
            }
            _ => stream.entries.fetch().await,
        }
        self.stream(stream, protocol, bytes_max);
    }

    /// Appends about `bytes_max` of a stream, and keeps the rest for [`Output::refill`].
    pub(super) fn stream(
        &mut self,
        mut stream: Box<Streamed>,
        protocol: Protocol,
        bytes_max: usize,
    ) {
        self.ready_items(&mut stream, protocol, bytes_max);
        if !stream.entries.is_done() {
            self.push_piece(Piece::Unread(stream, protocol));
        }
    }

    /// Appends the items that need no read from disk, up to `bytes_max`. Of a range that is all in
    /// memory only packed items wait, since they are on loan and others would take more as they are.
    fn ready_items(&mut self, stream: &mut Streamed, protocol: Protocol, bytes_max: usize) {
        // The length has been announced, so a damaged element becomes an error in its place.
        let damaged = |error: Error| Reply::from(Failure::from(error));
        let pair = |item: Result<Item, Error>, convert: fn(Item) -> (Reply, Reply)| {
            item.map_or_else(|error| (damaged(error.clone()), damaged(error)), convert)
        };
        let is_snapshot = stream.entries.is_snapshot();
        let end = bytes_max + if is_snapshot { 0 } else { self.bytes() };
        while self.bytes() < end || !is_snapshot && stream.entries.packed_bytes() == 0 {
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
            if let Some((tag, value)) = stream.entries.next_reference() {
                match stream.layout {
                    Layout::StreamEntries => self.referred_entry(tag, value),
                    Layout::Fields => {
                        self.push(tag.into(), protocol);
                        self.referred_bulk(value);
                    }
                    _ => self.referred_bulk(value),
                }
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
                    &|_| None,
                ),
                Layout::StreamEntries => self
                    .push(item.map(StreamEntry::from).map_or_else(damaged, Reply::from), protocol),
                Layout::Array(convert) | Layout::Set(convert) => {
                    self.push(item.map_or_else(damaged, convert), protocol)
                }
                Layout::Pairs(convert) => {
                    self.pair(pair(item, convert), protocol == Protocol::Resp3, protocol, &|_| None)
                }
            }
        }
    }
}
