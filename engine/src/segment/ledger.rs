//! The part of the segments' state that changes under the engine's lock: addresses and owners.

use bytes::Bytes;

use super::format::span;
use super::liveness::Liveness;
use super::write::ColdHead;
use super::{Address, Pin, Reader};

/// Running totals of the nodes that were brought back from disk to be changed.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Thawed {
    pub nodes: u64,
    pub bytes: u64,
}

pub(crate) struct Ledger {
    pub cold: ColdHead,
    pub liveness: Liveness,
    /// What snapshots that are taken now hold.
    pub pin: Pin,
    /// The size of the files whose accounts are closed but which are not freed yet.
    pub unfreed_bytes: u64,
    thawed: Thawed,
    loaded_bytes: u64,
}

impl Ledger {
    pub fn new(cold: ColdHead, liveness: Liveness) -> Self {
        Self {
            cold,
            liveness,
            pin: Pin::default(),
            unfreed_bytes: 0,
            thawed: Thawed::default(),
            loaded_bytes: 0,
        }
    }

    /// Counts a key that was brought back from disk.
    pub fn note_loaded(&mut self, bytes: usize) {
        self.loaded_bytes += bytes as u64;
    }

    /// A running total of what has been brought into RAM to stay there.
    #[inline]
    pub fn loaded_bytes(&self) -> u64 {
        self.loaded_bytes + self.thawed.bytes
    }

    /// Counts the first change to such a key, for which a replay would read it too.
    pub fn note_changed_key(&mut self) {
        self.thawed.nodes += 1;
    }

    #[inline]
    pub fn thawed(&self) -> Thawed {
        self.thawed
    }

    /// Counts a node that a replay will have to read, though it keeps its record.
    pub fn count_read_in_replay(&mut self) {
        self.thawed.nodes += 1;
    }
}

/// The way to read, write and own records.
pub(crate) struct Pager<'a> {
    pub reader: Reader<'a>,
    pub ledger: &'a mut Ledger,
}

impl Pager<'_> {
    /// Puts a tree node in the cold head. It can be read at once.
    pub fn write_node(&mut self, node: Bytes) -> Address {
        let address = self.ledger.cold.append(node.clone());
        self.ledger.liveness.account(address.segment).file_bytes += span(node.len()) as u64;
        self.adopt(address, node);
        address
    }

    /// Owns a record that has an address but is not in its file yet, and keeps it readable.
    pub fn adopt(&mut self, address: Address, bytes: Bytes) {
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
        self.ledger.thawed.nodes += 1;
        self.ledger.thawed.bytes += u64::from(address.len);
        self.release(address)
    }
}
