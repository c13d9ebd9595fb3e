//! Searches a sequence for a value: under the lock while that is quick, and otherwise on a
//! snapshot, with the key held.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;

use super::{Hold, Store};
use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::segment::{Pin, Reader};
use crate::sequence::{Content, End, ReadPlan, Sequence};
use crate::tuning::read::SCAN_AHEAD_BYTES;
use crate::tuning::transaction::{QUICK_ENTRIES, QUICK_MISSES, QUICK_REMOVALS};

/// Which occurrences of a value are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Search {
    /// Where to start.
    pub from: End,
    /// How many matches to pass over.
    pub skip: u64,
    /// How many to find.
    pub matches_max: u64,
    /// How many elements to look at.
    pub compared_max: u64,
}

impl Search {
    /// Up to `matches_max` occurrences, anywhere.
    pub fn first(from: End, matches_max: u64) -> Self {
        Self { from, skip: 0, matches_max, compared_max: u64::MAX }
    }
}

/// A search in progress.
pub(crate) struct Scan {
    pub search: Search,
    compared: u64,
    matched: u64,
    crc: Option<u32>,
    /// Positions, in the order in which they were found.
    pub found: Vec<u64>,
}

impl Scan {
    fn new(search: Search) -> Self {
        Self { search, compared: 0, matched: 0, crc: None, found: Vec::new() }
    }

    /// Looks at up to `entries` more, and says whether the search is over. It can go on after
    /// [`Error::Retry`].
    pub fn advance(
        &mut self,
        sequence: &Sequence,
        needle: &[u8],
        entries: u64,
        reader: &mut Reader,
    ) -> Result<bool> {
        let Search { from, skip, matches_max, compared_max } = self.search;
        let (len, wanted) = (sequence.len(), skip.saturating_add(matches_max));
        let (last, start) = (len.min(compared_max), self.compared);
        let end = last.min(start.saturating_add(entries));
        let positions = if from == End::Left { start..end } else { len - end..len - start };
        let outcome = sequence.visit(positions, from, reader, |position, entry, reader| {
            let is_match = match entry.content {
                Content::Inline(bytes) => bytes == needle,
                Content::Offloaded(blob) => {
                    blob.address.len as usize == needle.len()
                        && blob.crc == *self.crc.get_or_insert_with(|| crc32c::crc32c(needle))
                        && reader.read(blob.address)? == needle
                }
            };
            self.compared += 1;
            self.matched += u64::from(is_match);
            if is_match && self.matched > skip {
                self.found.push(position);
            }
            Ok(if self.matched >= wanted {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        });
        if matches!(outcome, Err(Error::Retry)) || self.compared == end && end < last {
            let (skip, count_max) = (self.compared, last - self.compared);
            let bytes_max = SCAN_AHEAD_BYTES.min(64 * (self.compared + 1024));
            sequence.plan_reads(
                ReadPlan { from, skip, count_max, bytes_max, values: false, needed: false },
                reader,
            );
        }
        Ok(outcome?.is_some() || self.compared == last)
    }
}

/// A search that is to run off the lock.
pub(crate) struct LongScan {
    pub scan: Scan,
    pub needle: Bytes,
    /// Whether the matches are to be removed.
    pub removes: bool,
    pub snapshot: Sequence,
    pub hold: Arc<Hold>,
    pub pin: Pin,
}

impl LongScan {
    /// More matches than this are removed from a copy, a few at a time.
    pub const POSITIONS_MAX: usize = 64;
}

/// The outcome of a search.
#[derive(Clone)]
pub(crate) struct Matches {
    pub search: Search,
    pub needle: Bytes,
    pub positions: Vec<u64>,
    /// The name in the scratch space of a copy without the matches, in place of positions.
    pub rewritten: Option<[u8; 8]>,
}

impl Store<'_> {
    /// Finds a value in the first part of a key.
    pub(crate) fn search(
        &mut self,
        handle: Handle,
        needle: &[u8],
        search: Search,
        removes: bool,
    ) -> Result<Matches> {
        // A snapshot is of what is committed, and an operation has one hold.
        let mut may_leave = self.may_retry() && !self.written;
        if let Some(hold) = &self.retry.hold {
            if hold.is_broken() {
                (self.retry.hold, self.retry.matches) = (None, None);
            } else {
                match self.retry.matches.clone().transpose()? {
                    Some(found)
                        if (hold.handle, found.search, &*found.needle)
                            == (handle, search, needle)
                            && !self.written
                            && (removes || found.rewritten.is_none()) =>
                    {
                        return Ok(found);
                    }
                    _ => may_leave = false,
                }
            }
        }
        if may_leave && removes {
            // It would have to wait after the search anyway.
            self.wait_for_holds(handle)?;
        }
        let may_miss = self.retry.tries() < QUICK_MISSES;
        if !may_leave && !may_miss {
            self.never_retry();
        }
        let mut scan = Scan::new(search);
        let (sequence, reader) = self.read_part(handle, 0);
        loop {
            match scan.advance(sequence, needle, QUICK_ENTRIES, reader) {
                Ok(true) if !(may_leave && removes && scan.found.len() > QUICK_REMOVALS) => {
                    return Ok(Matches {
                        search,
                        needle: Bytes::new(),
                        positions: scan.found,
                        rewritten: None,
                    });
                }
                Ok(_) if may_leave => break,
                Ok(_) => {}
                Err(Error::Retry) if may_leave && !may_miss => break,
                Err(error) => return Err(error),
            }
        }
        let (snapshot, needle) = (sequence.clone(), Bytes::copy_from_slice(needle));
        let (hold, pin) = (self.hold(handle)?, self.state.dataset.ledger.pin.clone());
        self.retry.scan = Some(Box::new(LongScan {
            scan: Scan::new(search),
            needle,
            removes,
            snapshot,
            hold,
            pin,
        }));
        Err(Error::Retry)
    }

    /// Removes entries of the first part at `positions`, as a search from `from` found them
    /// before `removed` others were taken out.
    pub(crate) fn remove_found(
        &mut self,
        handle: Handle,
        positions: &[u64],
        from: End,
        removed: u64,
    ) -> Result<()> {
        let shift = |earlier: u64| {
            if from == End::Left { removed + earlier } else { 0 }
        };
        if positions.len() > 1 {
            let (sequence, reader) = self.read_part(handle, 0);
            // One round of fetches for all their leaves.
            let misses = positions
                .iter()
                .filter_map(|position| sequence.run_at(position - shift(0), reader).err());
            misses.last().map_or(Ok(()), Err)?;
        }
        (0..).zip(positions).try_for_each(|(earlier, position)| {
            self.remove(handle, 0, position - shift(earlier)).map(drop)
        })
    }
}
