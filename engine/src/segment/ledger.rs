//! The part of the log that changes under the engine's lock: addresses and owners.

use bytes::Bytes;

use super::format::span;
use super::liveness::Liveness;
use super::write::ColdHead;
use super::{Address, Blob, Reader, SegmentId};
use crate::journal::JournalHead;

/// Running totals from which checkpoints and admission are timed.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    /// An estimate of how long a replay would take.
    pub replay_nanos: u64,
    /// An estimate of what a checkpoint would have to write.
    pub dirty_bytes: u64,
    /// The length of the journal.
    pub journal_bytes: u64,
}

impl Work {
    /// A replay reads a cold chunk for each one that was brought back to be changed.
    const THAW_NANOS: u64 = 40_000;
    const OPERATION_NANOS: u64 = 150;

    pub fn add_operation(&mut self, bytes: usize) {
        self.replay_nanos += Self::OPERATION_NANOS;
        self.dirty_bytes += bytes as u64;
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            replay_nanos: self.replay_nanos - earlier.replay_nanos,
            dirty_bytes: self.dirty_bytes - earlier.dirty_bytes,
            journal_bytes: self.journal_bytes - earlier.journal_bytes,
        }
    }
}

pub(crate) struct Ledger {
    pub hot: JournalHead,
    pub cold: ColdHead,
    pub liveness: Liveness,
    /// The size of the files whose accounts are closed but which are not freed yet.
    pub doomed_bytes: u64,
    work: Work,
}

impl Ledger {
    pub fn new(hot: JournalHead, cold: ColdHead, liveness: Liveness) -> Self {
        Self { hot, cold, liveness, doomed_bytes: 0, work: Work::default() }
    }

    /// The work so far. A replay reads the journal at about a byte a nanosecond.
    pub fn work(&self) -> Work {
        let journal_bytes = self.work.journal_bytes + self.hot.appended_bytes;
        Work { replay_nanos: self.work.replay_nanos + journal_bytes, journal_bytes, ..self.work }
    }

    pub fn work_mut(&mut self) -> &mut Work {
        &mut self.work
    }

    /// Whether no more records will be added to a segment.
    pub fn is_sealed(&self, id: SegmentId) -> bool {
        if id.is_cold() { id < self.cold.segment() } else { id < self.hot.committed().segment() }
    }
}

/// A transaction's way to read, write and own records.
pub(crate) struct Pager<'a> {
    pub reader: Reader<'a>,
    pub ledger: &'a mut Ledger,
}

impl Pager<'_> {
    /// Puts a value in the hot head. It can be read at once.
    pub fn write_value(&mut self, value: Bytes) -> Blob {
        self.reader.reads.note_written(value.len());
        let crc = crc32c::crc32c(&value);
        let address = self.ledger.hot.append_value(value.clone(), crc, &mut self.ledger.liveness);
        self.adopt(address, value);
        Blob { address, crc }
    }

    /// Puts a tree node in the cold head. It can be read at once.
    pub fn write_node(&mut self, node: Bytes) -> Address {
        let address = self.ledger.cold.append(node.clone());
        self.ledger.liveness.account(address.segment).file_bytes += span(node.len()) as u64;
        self.adopt(address, node);
        address
    }

    fn adopt(&mut self, address: Address, bytes: Bytes) {
        self.retain(address);
        self.reader.fetcher.cache.lock().add_unwritten(address.id(), bytes);
    }

    pub fn retain(&mut self, address: Address) {
        self.ledger.liveness.retain(address);
    }

    /// Takes an owner from a record, and says whether that was the last.
    pub fn release(&mut self, address: Address) -> bool {
        let last = self.ledger.liveness.release(address);
        if last {
            self.reader.fetcher.cache.lock().forget(address.id());
        }
        last
    }

    /// Releases the record of a node that is about to change.
    pub fn release_for_change(&mut self, address: Address) -> bool {
        self.ledger.work.replay_nanos += Work::THAW_NANOS;
        self.ledger.work.dirty_bytes += u64::from(address.len);
        self.release(address)
    }
}
