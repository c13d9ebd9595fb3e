//! Refuses new data while there is still room to drain what is stored.

use super::Txn;
use crate::error::{DiskLimit, Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::segment::Ledger;

/// What a write adds. Removals and moves add nothing, and are never refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Growth {
    /// Work for later. Refused first.
    Job,
    /// A lock, a counter or a result, which a worker must write in order to take the next job.
    /// It has some headroom, unless it is large.
    Note,
}

/// The disk space that new data may still take.
pub(crate) struct Room {
    /// As last measured. It is negative within the reserve.
    pub measured_bytes: i64,
    /// Below this, so much of the reserve has gone that even removals wait for space to be freed.
    pub floor_bytes: i64,
    pub limit: DiskLimit,
    /// The size of all the store's files then.
    pub used_bytes: u64,
    /// The ledger's [`Room::demand`] then.
    pub measured_at: u64,
    /// Set when a new measurement should not wait.
    pub stale: bool,
}

impl Default for Room {
    fn default() -> Self {
        Self {
            measured_bytes: i64::MAX / 2,
            floor_bytes: 0,
            limit: DiskLimit::Filesystem,
            used_bytes: 0,
            measured_at: 0,
            stale: false,
        }
    }
}

impl Room {
    /// A running total of the space that writes have used or will use. Small elements take it
    /// twice: in the journal, and in a chunk.
    pub fn demand(ledger: &Ledger) -> u64 {
        ledger.hot.appended_bytes + ledger.work().dirty_bytes
    }

    pub fn left_bytes(&self, ledger: &Ledger) -> i64 {
        self.measured_bytes - (Self::demand(ledger) - self.measured_at) as i64
    }

    /// Whether the journal could soon take the space that a checkpoint needs. Nothing could be
    /// freed after that.
    pub fn is_critical(&self, ledger: &Ledger) -> bool {
        self.left_bytes(ledger) < self.floor_bytes
    }
}

impl Txn<'_> {
    fn is_past_refusal(&self) -> bool {
        self.lenient && self.written
    }

    /// Checks that the disk has room for `bytes` more.
    #[inline]
    pub(crate) fn admit(&self, growth: Growth, bytes: u64) -> Result<()> {
        let segment_bytes = self.pager.ledger.hot.segment_bytes;
        let headroom =
            if growth == Growth::Note && bytes <= segment_bytes / 256 { segment_bytes } else { 0 };
        let fits = self.books.room.left_bytes(self.pager.ledger) + headroom as i64 >= bytes as i64;
        if fits || self.is_past_refusal() {
            Ok(())
        } else {
            Err(Error::DiskFull(self.books.room.limit))
        }
    }

    /// Checks that memory has room for one more key.
    pub(crate) fn admit_key(&self, growth: Growth) -> Result<()> {
        let memory = &self.books.memory;
        let full = memory.exhausted
            && self.keyspace.heap_bytes() > memory.names_limit(growth == Growth::Note);
        if full && !self.is_past_refusal() { Err(Error::OutOfMemory) } else { Ok(()) }
    }

    /// The key to which about `bytes` are to be added, made if it is missing and there is room.
    #[inline]
    pub(crate) fn find_or_create(
        &mut self,
        db: Db,
        key: &[u8],
        kind: Kind,
        growth: Growth,
        bytes: u64,
    ) -> Result<Handle> {
        let found = self.find_as(db, key, kind)?;
        self.admit(growth, bytes)?;
        match found {
            Some(handle) => Ok(handle),
            None => self.admit_key(growth).map(|()| self.create(db.into(), key, kind)),
        }
    }
}
