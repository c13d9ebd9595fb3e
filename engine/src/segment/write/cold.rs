//! The head for spilled chunks. An address here is only a slot, so it can be handed out before
//! the chunk is compressed.
//!
//! Nothing durable refers to a chunk until a checkpoint has finished and synced its file. A segment
//! that is still small then is not sealed, and takes the next chunks too. So the number of files
//! follows what is written, however often checkpoints are taken and the store is opened.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::segment::format::{FIRST_OFFSET, Segment};
use crate::segment::liveness::{Account, Liveness};
use crate::segment::{Address, Directory, RecordId, SegmentId};
use crate::tuning::cold::{BATCH_BYTES, SLOTS_PER_SEGMENT, SMALL_DIVISOR};

/// What a chunk takes beside its bytes while it waits, here and in the cache. That is more than the
/// contents of many a small key.
const QUEUED_BYTES: u64 = 192;

pub(crate) struct Queued {
    address: Address,
    bytes: Bytes,
    for_checkpoint: bool,
}

pub(crate) struct ColdHead {
    segment_bytes: u64,
    number: u64,
    slots: u32,
    filled_bytes: u64,
    queue: VecDeque<Queued>,
    /// The memory of the queued chunks that have left their lists, and so hold memory of their own.
    pub spilled_bytes: u64,
    pub appended_bytes: u64,
    /// While a checkpoint captures a key, the addresses handed out.
    pub captured: Option<Vec<Address>>,
    /// A running total of the chunks that are copies of what stays in RAM, and do not share its bytes.
    pub copied_bytes: u64,
}

impl ColdHead {
    pub fn new(number: u64, segment_bytes: u64) -> Self {
        let queue = VecDeque::new();
        Self {
            segment_bytes,
            number,
            slots: 0,
            filled_bytes: 0,
            queue,
            spilled_bytes: 0,
            appended_bytes: 0,
            captured: None,
            copied_bytes: 0,
        }
    }

    pub fn set_segment_bytes(&mut self, bytes: u64) {
        self.segment_bytes = bytes;
    }

    pub fn segment(&self) -> SegmentId {
        SegmentId::cold(self.number)
    }

    pub fn append(&mut self, bytes: Bytes) -> Address {
        if self.filled_bytes >= self.segment_bytes || self.slots >= SLOTS_PER_SEGMENT {
            self.roll();
        }
        let address = Address {
            segment: self.segment(),
            slot: self.slots,
            offset: 0,
            len: bytes.len() as u32,
        };
        self.slots += 1;
        self.filled_bytes += bytes.len() as u64;
        self.appended_bytes += bytes.len() as u64;
        match &mut self.captured {
            Some(captured) => captured.push(address),
            None => self.spilled_bytes += bytes.len() as u64 + QUEUED_BYTES,
        }
        self.queue.push_back(Queued { address, bytes, for_checkpoint: self.captured.is_some() });
        address
    }

    /// Seals the current segment, if it holds anything.
    pub fn roll(&mut self) {
        if self.slots > 0 {
            (self.number, self.slots, self.filled_bytes) = (self.number + 1, 0, 0);
        }
    }

    /// Seals the current segment for a checkpoint, unless it is small and still in use.
    pub fn roll_unless_small(&mut self, liveness: &Liveness) {
        let account = liveness.accounts().get(&self.segment());
        if !account.is_some_and(|account| self.is_small(account)) {
            self.roll();
        }
    }

    fn is_small(&self, account: &Account) -> bool {
        // The account does not count what a transaction wrote before it was undone.
        let bytes = account.held_bytes.max(self.filled_bytes);
        account.live_slots > 0 && bytes < self.segment_bytes / SMALL_DIVISOR
    }

    /// Before the first append: goes back to the store's last segment if that is small, and returns
    /// it for the writer. One that cannot be read through stays sealed, since a failure to copy it
    /// would stop the engine at every start.
    pub fn resume(&mut self, directory: &Directory, liveness: &mut Liveness) -> Option<Segment> {
        let id = SegmentId::cold(self.number - 1);
        let slots = liveness.accounts().get(&id).filter(|account| self.is_small(account))?.slots();
        let segment = Segment::open(directory, id).ok()?;
        // After a crash the file may have chunks that no checkpoint came to name.
        let (unnamed_slots, unnamed_bytes) = segment.slots_from(slots);
        let account = liveness.account(id);
        account.add_dead(unnamed_slots, unnamed_bytes);
        if !self.is_small(account) || !segment.is_indexed_to_its_end() {
            return None;
        }
        let mut scanner = segment.scanner(FIRST_OFFSET.into()).ok()?;
        while scanner.offset < segment.header.index_offset {
            scanner.next().ok()??;
        }
        (self.number, self.slots) = (id.number(), account.slots());
        self.filled_bytes = account.held_bytes;
        Some(segment)
    }

    /// The record that the next chunk will be, unless the segment is sealed first.
    pub fn end(&self) -> RecordId {
        (self.segment(), self.slots)
    }

    /// The oldest chunks that are not written yet, all of one segment. There are none if all those
    /// before `end` are written.
    pub fn peek(&self, end: RecordId) -> Vec<(Address, Bytes)> {
        let first = self.queue.front().map(|first| first.address).filter(|first| first.id() < end);
        let segment = first.map(|first| first.segment);
        let mut bytes = 0;
        let batch = self.queue.iter().take_while(|queued| {
            let fits = bytes < BATCH_BYTES && Some(queued.address.segment) == segment;
            bytes += queued.bytes.len() as u64;
            fits
        });
        batch.map(|queued| (queued.address, queued.bytes.clone())).collect()
    }

    pub fn mark_written(&mut self, count: usize) {
        for queued in self.queue.drain(..count).filter(|queued| !queued.for_checkpoint) {
            self.spilled_bytes -= queued.bytes.len() as u64 + QUEUED_BYTES;
        }
    }
}
