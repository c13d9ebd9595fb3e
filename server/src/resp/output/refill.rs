//! Reads what the front of the output has left on disk, one batch at a time as the socket drains.

use std::io;

use bytes::Bytes;
use forebay_engine::{Error, FieldPart, FieldSplitter, Item, KeyList, Reference, StreamEntry};
use forebay_rdb::{Dump, DumpStep};

use super::{Output, Overflow, Piece};
use crate::resp::{Failure, Protocol, Reply};
use crate::tuning::{PREFETCHED_VALUES_MAX, STREAM_BATCH_BYTES};

/// A value that is sent as it is read.
pub(super) struct Referred {
    pub value: Box<Reference>,
    progress: Progress,
}

enum Progress {
    /// A bulk string of which nothing has been encoded.
    Bulk,
    RestOfBulk,
    /// The fields of the stream's entry with this tag, of which nothing has been encoded.
    Entry(Bytes),
    RestOfEntry(FieldSplitter),
}

impl Output {
    /// Appends a bulk string that is on disk.
    pub(super) fn referred_bulk(&mut self, value: Box<Reference>) {
        self.push_piece(Piece::Referred(Referred { value, progress: Progress::Bulk }));
    }

    /// Appends a stream's entry that is on disk.
    pub(super) fn referred_entry(&mut self, tag: Bytes, value: Box<Reference>) {
        self.push_piece(Piece::Referred(Referred { value, progress: Progress::Entry(tag) }));
    }

    /// Makes about `bytes_max` ready to send. After an error the connection must close: a value
    /// has become unreadable when a part of it had been sent.
    pub async fn refill(&mut self, bytes_max: usize) -> io::Result<()> {
        // Each value has at most two other pieces beside it.
        Reference::prefetch(self.pieces.iter().take(3 * PREFETCHED_VALUES_MAX).filter_map(
            |piece| {
                let Piece::Referred(Referred { value, progress }) = piece else { return None };
                matches!(progress, Progress::Bulk).then_some(&**value)
            },
        ));
        let mut batch = Output::default();
        while !batch.holds_snapshot()
            && batch.bytes() < bytes_max
            && let Some(piece) = self.pop_piece()
        {
            match piece {
                Piece::Encoded(bytes) => batch.push_encoded(bytes),
                Piece::Spooled(block) => batch.push_encoded(block.load().await?.into()),
                Piece::Unread(stream, protocol) => {
                    batch.read_stream(stream, protocol, bytes_max).await
                }
                Piece::Piped(mut pipe) => {
                    if let Some(part) = pipe.recv().await {
                        batch.push_encoded(part?);
                        batch.push_piece(Piece::Piped(pipe));
                    }
                }
                Piece::Dump(dump) => {
                    batch.read_dump(dump, bytes_max).await.map_err(io::Error::other)?
                }
                Piece::Keys { keys, counted } => {
                    batch.read_keys(keys, counted, bytes_max).await.map_err(io::Error::other)?
                }
                Piece::Referred(referred) => {
                    batch.read_referred(referred, bytes_max).await.map_err(io::Error::other)?
                }
            }
        }
        self.prepend(batch);
        Ok(())
    }

    /// Moves the first piece of `other` here, or else reads a batch of it. It waits for nothing but
    /// the disk, so a long value or a dump, which must take turns for memory, stays as it is.
    pub async fn absorb(
        &mut self,
        other: &mut Output,
        overflow: Overflow<'_>,
    ) -> Result<(), Error> {
        other.seal();
        let mut batch = Output::default();
        match other.pop_piece() {
            Some(Piece::Unread(stream, protocol)) => {
                batch.read_stream(stream, protocol, STREAM_BATCH_BYTES).await
            }
            Some(Piece::Keys { keys, counted }) => {
                batch.read_keys(keys, counted, STREAM_BATCH_BYTES).await?
            }
            Some(Piece::Referred(referred)) if referred.value.len() <= STREAM_BATCH_BYTES => {
                batch.read_referred(referred, STREAM_BATCH_BYTES).await?
            }
            Some(Piece::Encoded(bytes)) => self.push_encoded(bytes),
            piece => piece.into_iter().for_each(|piece| self.push_piece(piece)),
        }
        other.prepend(batch);
        self.settle_if_due(overflow);
        Ok(())
    }

    /// Appends the next part of a value, and then the rest of it as it was.
    async fn read_referred(&mut self, referred: Referred, bytes_max: usize) -> Result<(), Error> {
        let Referred { mut value, progress } = referred;
        let progress = match (progress, value.read(bytes_max).await) {
            (Progress::Bulk | Progress::Entry(_), Err(error)) => {
                self.unreadable(error);
                return Ok(());
            }
            (progress @ (Progress::Bulk | Progress::RestOfBulk), part) => {
                if matches!(progress, Progress::Bulk) {
                    self.bulk_header(value.len());
                }
                self.push_encoded(part?);
                self.tail.extend_from_slice(if value.is_done() { b"\r\n" } else { b"" });
                Progress::RestOfBulk
            }
            (Progress::Entry(tag), Ok(whole)) if value.is_done() => {
                self.push(StreamEntry::from(Item { tag, value: whole }).into(), Protocol::Resp2);
                return Ok(());
            }
            (Progress::Entry(tag), Ok(first)) => {
                let count = count_fields(&mut value, first, bytes_max).await?;
                self.number(b'*', 2);
                let id = StreamEntry::from(Item { tag, value: Bytes::new() }).id;
                self.push(id.into(), Protocol::Resp2);
                self.number(b'*', count);
                Progress::RestOfEntry(FieldSplitter::default())
            }
            (Progress::RestOfEntry(mut splitter), part) => {
                splitter.split(part?, |part| match part {
                    FieldPart::Start(len) => self.bulk_header(len),
                    FieldPart::Bytes(bytes) => self.push_encoded(bytes),
                    FieldPart::End => self.tail.extend_from_slice(b"\r\n"),
                });
                Progress::RestOfEntry(splitter)
            }
        };
        if !value.is_done() {
            self.push_piece(Piece::Referred(Referred { value, progress }));
        }
        Ok(())
    }

    /// Appends what the next step of a dump gives, and then the rest of it.
    async fn read_dump(&mut self, mut dump: Box<Dump>, bytes_max: usize) -> Result<(), Error> {
        match dump.step(bytes_max).await {
            Ok(DumpStep::Measuring) => {}
            Ok(DumpStep::Length(len)) => self.bulk_header(len),
            Ok(DumpStep::Part(part)) => self.push_encoded(part),
            Ok(DumpStep::End) => {
                self.tail.extend_from_slice(b"\r\n");
                return Ok(());
            }
            Err(error) if dump.is_measured() => return Err(error),
            Err(error) => {
                self.unreadable(error);
                return Ok(());
            }
        }
        self.push_piece(Piece::Dump(dump));
        Ok(())
    }

    /// Counts or else appends the next batch of names, and then appends the rest.
    async fn read_keys(
        &mut self,
        mut keys: Box<KeyList>,
        mut counted: Option<u64>,
        bytes_max: usize,
    ) -> Result<(), Error> {
        let visit = |name: &[u8]| match &mut counted {
            Some(count) => *count += 1,
            None => self.copied_bulk(name),
        };
        match (keys.next_batch(bytes_max, visit).await, counted) {
            (Ok(true), _) => self.push_piece(Piece::Keys { keys, counted }),
            (Ok(false), Some(count)) => {
                self.number(b'*', count);
                keys.rewind();
                self.push_piece(Piece::Keys { keys, counted: None });
            }
            (Err(error), Some(_)) => self.unreadable(error),
            (end, None) => _ = end?,
        }
        Ok(())
    }

    /// Puts an error in the place of a value of which nothing has been sent.
    fn unreadable(&mut self, error: Error) {
        self.push(Reply::from(Failure::from(error)), Protocol::Resp2);
    }
}

/// The number of names and values comes first in a reply, so it takes a pass of its own.
async fn count_fields(value: &mut Reference, first: Bytes, bytes_max: usize) -> Result<u64, Error> {
    let (mut splitter, mut count) = (FieldSplitter::default(), 0);
    let mut add = |slice| splitter.split(slice, |part| count += u64::from(part == FieldPart::End));
    add(first);
    while !value.is_done() {
        add(value.read(bytes_max).await?);
    }
    value.rewind();
    Ok(count)
}
