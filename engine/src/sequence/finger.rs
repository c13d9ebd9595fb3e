//! Remembers the leaf that a search ended in, so that a search for a neighbour skips the tree.

use std::ops::Range;

use bytes::Bytes;

use super::entry::compare;
use super::lookup::Home;
use super::{Entry, Packed, Sequence};
use crate::error::Result;
use crate::segment::{Reader, Reads};
use crate::tuning::memory::FINGER_BYTES_MAX;

/// It is valid only for one sorted sequence, and only until that changes.
#[derive(Default)]
pub(crate) struct Finger {
    entries: Bytes,
    positions: Range<u64>,
    /// Where the last search has ended that needed no leaf to find its tag absent.
    gap: Option<u64>,
}

impl Finger {
    /// The positions of the leaf's entries.
    pub fn positions(&self) -> Range<u64> {
        self.positions.clone()
    }

    fn covers(&self, tag: &[u8]) -> bool {
        let mut entries = Packed(&self.entries);
        entries.next().is_some_and(|first| compare(first.tag, tag).is_le())
            && entries.next_back().is_some_and(|last| compare(tag, last.tag).is_le())
    }

    fn find<T>(&self, tag: &[u8], take: impl FnOnce(Entry) -> T) -> Option<T> {
        let count = self.positions.end - self.positions.start;
        Packed(&self.entries).seek(tag, count).ok().map(|(_, entry)| take(entry))
    }
}

impl Sequence {
    /// Gives what `take` makes of the entry under `tag`. If the search has to look into another
    /// leaf than the finger's, the finger moves there.
    pub fn find_near<T>(
        &self,
        finger: &mut Finger,
        tag: &[u8],
        reader: &mut Reader,
        take: impl FnOnce(Entry) -> T,
    ) -> Result<Option<T>> {
        if !finger.covers(tag) {
            let run = match self.home_of(tag, reader)? {
                Home::Run(run) => run,
                Home::Gap(position) => {
                    self.follow_gap(finger, position, reader);
                    return Ok(None);
                }
            };
            let Some(entries) = run.leaf().filter(|leaf| leaf.len() <= FINGER_BYTES_MAX) else {
                return Ok(run.seek(tag, take).ok().map(|(_, found)| found));
            };
            *finger = Finger { entries: entries.clone(), positions: run.positions, gap: None };
        }
        Ok(finger.find(tag, take))
    }

    /// After two absent neighbours more are likely, so the finger moves to their leaf if that is at hand.
    fn follow_gap(&self, finger: &mut Finger, position: u64, reader: &Reader) {
        let is_repeated = finger.gap.replace(position).is_some_and(|it| it.abs_diff(position) <= 1);
        let reader = &mut Reader { fetcher: reader.fetcher, reads: &mut Reads::default() };
        if is_repeated
            && let Ok(run) = self.run_at(position.saturating_sub(1), reader)
            && let Some(entries) = run.leaf().filter(|leaf| leaf.len() <= FINGER_BYTES_MAX)
        {
            *finger = Finger { entries: entries.clone(), positions: run.positions, gap: None };
        }
    }
}
