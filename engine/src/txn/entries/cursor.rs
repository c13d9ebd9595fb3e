//! Walks a range, one batch at a time.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::Item;
use crate::error::{Error, Result};
use crate::segment::{Pin, Reader, Reference};
use crate::sequence::{Content, End, Packed, ReadPlan, Sequence};
use crate::tuning::read::RANGE_BATCH_BYTES;

/// What an item costs beside its bytes.
const ITEM_BYTES: u64 = 80;

pub(super) enum Piece {
    /// Packed entries, none of which has a value to fetch.
    Inline(Bytes),
    Single(Result<Item>),
    /// A tag, and a value that is larger than a batch.
    Referred(Bytes, Box<Reference>),
}

/// What remains to be read, and how.
pub(super) struct Cursor {
    pub positions: Range<u64>,
    pub from: End,
    pub values: bool,
}

/// What one batch may hold.
pub(super) struct Limits<'a> {
    pub bytes_max: u64,
    /// With the snapshot's pin, a value that is larger than that is referred to.
    pub pin: Option<&'a Pin>,
    /// Is given all that the batch keeps, and ends the batch if it refuses.
    pub keep: &'a mut dyn FnMut(Bytes) -> Option<Bytes>,
}

impl Cursor {
    fn advance(&mut self, count: u64) {
        match self.from {
            End::Left => self.positions.start += count,
            End::Right => self.positions.end -= count,
        }
    }

    /// Adds a batch to `ready`, or as much of one as needs no waiting.
    pub fn fill(
        &mut self,
        sequence: &Sequence,
        reader: &mut Reader,
        Limits { bytes_max, pin, keep }: Limits,
        ready: &mut VecDeque<Piece>,
    ) {
        let mut bytes = 0;
        while !self.positions.is_empty() && bytes < bytes_max {
            let next = self.positions.start
                + self.from.position(0, self.positions.end - self.positions.start);
            let run = match sequence.run_at(next, reader) {
                Ok(run) => run,
                Err(Error::Retry) => return,
                Err(error) => {
                    ready.push_back(Piece::Single(Err(error)));
                    self.advance(1);
                    bytes += ITEM_BYTES;
                    continue;
                }
            };
            let (entries, count) = run.clip(&self.positions);
            let Some(kept) = keep(run.keep(entries.0)) else { return };
            if !(self.values && run.has_references) {
                bytes += kept.len() as u64;
                ready.push_back(Piece::Inline(kept));
                self.advance(count);
                continue;
            }
            let mut entries = Packed(&kept);
            while let Some(entry) = entries.next_from(self.from).filter(|_| bytes < bytes_max) {
                let tag = kept.slice_ref(entry.tag);
                ready.push_back(match (entry.content, pin) {
                    (Content::Inline(value), _) => {
                        Piece::Single(Ok(Item { tag, value: kept.slice_ref(value) }))
                    }
                    (Content::Offloaded(blob), Some(pin)) if entry.content.len() > bytes_max => {
                        Piece::Referred(
                            tag,
                            Reference::new(reader.fetcher, blob, Some(pin.clone())),
                        )
                    }
                    (Content::Offloaded(blob), _) => {
                        match reader.read(blob.address).map(&mut *keep) {
                            Err(Error::Retry) | Ok(None) => return,
                            Ok(Some(value)) => Piece::Single(Ok(Item { tag, value })),
                            Err(error) => Piece::Single(Err(error)),
                        }
                    }
                });
                self.advance(1);
                bytes += entry.content.len() + ITEM_BYTES;
            }
        }
    }

    pub fn look_ahead(&self, sequence: &Sequence, reader: &mut Reader) {
        let bytes_max =
            (4 * RANGE_BATCH_BYTES).min(reader.fetcher.cache.lock().window_bytes() as u64);
        self.plan_reads(sequence, reader, bytes_max, false);
    }

    /// Asks for up to `bytes_max` of what remains: as hints, or as what the next try needs.
    pub fn plan_reads(
        &self,
        sequence: &Sequence,
        reader: &mut Reader,
        bytes_max: u64,
        needed: bool,
    ) {
        let Range { start, end } = self.positions;
        let skip = if self.from == End::Left { start } else { sequence.len() - end };
        let plan = ReadPlan {
            from: self.from,
            skip,
            count_max: end - start,
            bytes_max,
            values: self.values,
            needed,
        };
        sequence.plan_reads(plan, reader);
    }
}

/// About how large a batch of a sequence is at most.
pub(super) fn batch_bytes(sequence: &Sequence) -> u64 {
    // The totals leave out the tags, whose size only a leaf's address tells.
    let leaf_bytes = match sequence.pieces().1 {
        [] => 0,
        [leaf] if leaf.height == 0 => leaf.address.map_or(0, |address| address.len.into()),
        _ => return RANGE_BATCH_BYTES,
    };
    let total = sequence.summary();
    (leaf_bytes + total.bytes + total.count * ITEM_BYTES).min(RANGE_BATCH_BYTES)
}
