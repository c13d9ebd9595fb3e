//! Asks for records before they are needed, so that they come in few, large reads.
//!
//! Pops read ahead in a window that doubles as a queue is consumed, and narrows when many queues
//! compete for the cache. The read starts after the pop's sync, so that it does not delay the
//! reply.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Store;
use crate::keyspace::{Handle, Space};
use crate::segment::Blob;
use crate::sequence::{End, ReadPlan};
use crate::tuning::read::{READ_AHEAD_STEPS, SCAN_AHEAD_BYTES};

/// Counts of entries, by table, slot, part and end.
#[derive(Default)]
pub(super) struct Demands(BTreeMap<(u16, u32, u8, u8), u64>);

impl Store<'_> {
    /// Declares that `count` entries are about to be consumed, `skip` entries from an end, so
    /// that they and what follows them are fetched in large reads. The window grows with what
    /// has been consumed, so an occasional pop reads little.
    #[inline]
    pub(crate) fn read_ahead(
        &mut self,
        handle: Handle,
        part: u8,
        from: End,
        skip: u64,
        count: u64,
        values: bool,
    ) {
        let sequence = self.part(handle, part);
        if !sequence.reaches_disk() {
            return;
        }
        let total = sequence.summary();
        let bytes = total.bytes - if values { 0 } else { total.offloaded_bytes };
        let consumed =
            (bytes / total.count + ReadPlan::ENTRY_BYTES).saturating_mul(count.min(total.count));
        if self.retry.is_gathering && self.reader.reads.missed {
            self.expect_demand(handle, part, from, skip, count);
        }
        // A retry consumes nothing more, but may see past a node that has arrived since.
        let is_repeat = !self.retry.consumes();
        self.change(handle.place, |open, _, pager| {
            let is_due = !is_repeat && open.credit_bytes <= consumed;
            if is_due {
                let widest = pager.reader.fetcher.cache.lock().window_bytes() as u64;
                open.window_bytes = (2 * open.window_bytes).max(consumed).min(widest);
            } else if !is_repeat {
                open.credit_bytes -= consumed;
            }
            if is_due || is_repeat && !open.is_window_known {
                let plan = ReadPlan {
                    from,
                    skip,
                    count_max: u64::MAX,
                    bytes_max: open.window_bytes,
                    values,
                    needed: false,
                };
                let planned = open.object.part(part).plan_reads(plan, &mut pager.reader);
                open.is_window_known = planned.is_whole;
                if is_due {
                    // Long tags do not count as consumed, so they earn no credit either.
                    let counted_bytes = open.window_bytes.saturating_sub(planned.tag_bytes);
                    open.credit_bytes = counted_bytes / READ_AHEAD_STEPS;
                }
            }
        });
    }

    /// A pop that misses its chunk leaves the sequence as it was, so those behind it would all ask
    /// for the same one. Each time that their total doubles, twice as much is asked for instead.
    #[cold]
    fn expect_demand(&mut self, handle: Handle, part: u8, from: End, skip: u64, count: u64) {
        let end = (handle.place.table, handle.place.slot, part, from as u8);
        let demand = self.retry.demands.0.entry(end).or_default();
        let before = std::mem::replace(demand, demand.saturating_add(count));
        if demand.leading_zeros() < before.leading_zeros() {
            let (count_max, bytes_max) = (demand.saturating_mul(2), self.reply_limit());
            let plan = ReadPlan { from, skip, count_max, bytes_max, values: false, needed: true };
            let (sequence, reader) = self.read_part(handle, part);
            sequence.plan_reads(plan, reader);
        }
    }

    /// Has all that `positions` need fetched with the next miss, instead of one miss at a time.
    pub(crate) fn expect(&mut self, handle: Handle, part: u8, positions: Range<u64>, values: bool) {
        self.expect_within(handle, part, positions, values, self.reply_limit());
    }

    /// The same, for about the first `bytes_max` of them.
    pub(crate) fn expect_within(
        &mut self,
        handle: Handle,
        part: u8,
        positions: Range<u64>,
        values: bool,
        bytes_max: u64,
    ) {
        let (skip, count_max) = (positions.start, positions.end - positions.start);
        let (sequence, reader) = self.read_part(handle, part);
        sequence.plan_reads(
            ReadPlan { from: End::Left, skip, count_max, bytes_max, values, needed: true },
            reader,
        );
    }

    /// Has a value fetched with the next miss.
    pub(crate) fn expect_value(&mut self, blob: Blob) {
        self.reader.expect(blob.address);
    }

    /// How far a scan reads ahead.
    pub(crate) fn scan_ahead_bytes(&self) -> u64 {
        SCAN_AHEAD_BYTES.min(self.window_bytes())
    }

    /// Has a key read in the background or, if it is in RAM, about `bytes_max` of the start of each
    /// part. This is only a hint, so a failure is left for the read itself to report.
    pub(crate) fn prefetch_start(&mut self, space: Space, key: &[u8], bytes_max: u64) {
        let own = std::mem::take(self.reader.reads);
        let found = self.find(space, key);
        let lookup = std::mem::replace(self.reader.reads, own);
        self.reader.reads.hint_at(lookup, usize::MAX);
        let Ok(Some(handle)) = found else {
            return;
        };
        let (from, count_max) = (End::Left, u64::MAX);
        for part in self.state.dataset.keyspace.slot(handle.place).as_open().object.parts() {
            let plan =
                ReadPlan { from, skip: 0, count_max, bytes_max, values: true, needed: false };
            part.plan_reads(plan, &mut self.reader);
        }
    }
}
