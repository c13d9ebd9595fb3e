//! Searches a list for a value, and removes what it finds.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::{ELEMENTS, List};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::sequence::{Content, End, ReadPlan, Tag};
use crate::tuning::read::SCAN_AHEAD_BYTES;
use crate::tuning::task::{COMPARISONS_MIN, COMPARISONS_PER_CHANGE};
use crate::txn::{Resumable, Store};
use crate::types::{batch, queue};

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
#[derive(Clone, PartialEq)]
pub(super) struct Finder {
    search: Search,
    /// Once this many matches are at hand they must be removed before the search goes on.
    found_max: usize,
    compared: u64,
    matched: u64,
    removed: u64,
    is_over: bool,
    crc: Option<u32>,
    /// How far each match is from the end at which the search began.
    found: Vec<u64>,
}

impl Finder {
    /// Searches to the end. With `removes` it may take out matches on the way, and the caller takes
    /// out the rest.
    pub fn run(
        store: &mut Store,
        list: Handle,
        needle: &[u8],
        search: Search,
        removes: bool,
    ) -> Result<Self> {
        let found_max = if removes { store.quick_len() as usize } else { usize::MAX };
        let (compared, matched, removed, is_over, crc, found) = Default::default();
        let start = Self { search, found_max, compared, matched, removed, is_over, crc, found };
        let mut quick = start.clone();
        store.try_here(|store| quick.advance(store, list, needle, store.quick_len()))?;
        if quick.is_over {
            return Ok(quick);
        }
        let needle = Bytes::copy_from_slice(needle);
        Ok(store.finish_long(list, LongSearch { finder: start, needle })?.finder)
    }

    /// The positions of the matches, in the order in which they were found.
    pub fn positions(mut self, store: &Store, list: Handle) -> Vec<u64> {
        let len = store.part(list, ELEMENTS).len();
        self.found.iter_mut().for_each(|found| *found = self.search.from.position(*found, len));
        self.found
    }

    /// Removes up to `count` of the matches. The furthest go first, so that the others keep their
    /// distances. Returns the tags of those that were the heads of groups.
    pub fn remove(&mut self, store: &mut Store, list: Handle, count: usize) -> Result<Vec<Tag>> {
        let (kept, mut heads) = (self.found.len().saturating_sub(count), Vec::new());
        batch::for_each(store, self.found.drain(kept..).rev(), |store, distance| {
            let position = self.search.from.position(distance, store.part(list, ELEMENTS).len());
            self.removed += 1;
            let tag = store.remove(list, ELEMENTS, position)?.tag;
            heads.extend(queue::group_in(tag).map(|_| Tag::from_slice(tag)));
            Ok(())
        })?;
        Ok(heads)
    }

    /// Compares for about as long as `changes` would take. It can go on after a miss.
    fn advance(
        &mut self,
        store: &mut Store,
        list: Handle,
        needle: &[u8],
        changes: u64,
    ) -> Result<()> {
        let Search { from, skip, matches_max, compared_max } = self.search;
        let (sequence, reader) = store.read_part(list, ELEMENTS);
        let (len, wanted) = (sequence.len(), skip.saturating_add(matches_max));
        let (start, last) = (self.compared - self.removed, len.min(compared_max));
        let end = last.min(start + COMPARISONS_MIN.max(changes * COMPARISONS_PER_CHANGE));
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
                self.found.push(from.position(position, len));
            }
            let stops = self.matched >= wanted || self.found.len() >= self.found_max;
            Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        });
        let skip = self.compared - self.removed;
        self.is_over = outcome.is_ok() && (self.matched >= wanted || skip == last);
        if !self.is_over {
            let bytes_max =
                SCAN_AHEAD_BYTES.min(64 * (self.compared + 1024)).min(store.window_bytes());
            let (sequence, reader) = store.read_part(list, ELEMENTS);
            let count_max = last - skip;
            let plan = ReadPlan { from, skip, count_max, bytes_max, values: false, needed: false };
            sequence.plan_reads(plan, reader);
        }
        outcome.map(drop)
    }
}

#[derive(Clone, PartialEq)]
struct LongSearch {
    finder: Finder,
    needle: Bytes,
}

impl Resumable for LongSearch {
    fn step(&mut self, store: &mut Store, list: Handle) -> Result<bool> {
        let (compared, step_len) = (self.finder.compared, store.step_len());
        if self.edits() {
            let heads = self.finder.remove(store, list, step_len as usize)?;
            return List { handle: list }.lose_heads(store, &heads).map(|()| false);
        }
        let advance = |store: &mut Store| self.finder.advance(store, list, &self.needle, step_len);
        // What was compared before a miss is kept, so only a step that got nowhere is run again.
        if store.unless_missing(advance)?.is_none() && self.finder.compared == compared {
            self.finder.advance(store, list, &self.needle, step_len)?;
        }
        Ok(self.finder.is_over)
    }

    /// A few matches are left to the caller, which saves copying the list.
    fn edits(&self) -> bool {
        let Finder { found, found_max, removed, .. } = &self.finder;
        found.len() >= *found_max || *removed > 0 && !found.is_empty()
    }
}
