//! How much a follower has yet to apply, and how much of that it puts up with.
//!
//! A failover waits for the new leader's replay, so a follower that is far behind takes no entries.
//! But a new leader needs a majority at once, so the lag that a follower takes on for that is
//! tolerated, and is worked off while it takes new entries at half the pace of its replay.

use super::{Entry, LogId};
use crate::tuning::replication::{LAG_BYTES_MAX, OPERATIONS_WEIGHT};

/// Its figures are bytes of the journal, in which those of operations count several times.
#[derive(Default)]
pub(super) struct Lag {
    /// What the operations of the entries that are not applied add to their length.
    surcharge: u64,
    tolerated: u64,
    /// The entries up to this one add to that.
    needed: LogId,
}

fn surcharge(entry: &Entry) -> u64 {
    entry.operations().len() as u64 * (OPERATIONS_WEIGHT - 1)
}

impl Lag {
    pub fn note_appended(&mut self, entry: &Entry) {
        self.surcharge += surcharge(entry);
        if entry.id() <= self.needed {
            self.tolerated += entry.journal_bytes() + surcharge(entry);
        }
    }

    pub fn note_applied(&mut self, entry: &Entry) {
        // The entries that a start has found in the files were never counted.
        self.surcharge = self.surcharge.saturating_sub(surcharge(entry));
        let half = (entry.journal_bytes() + surcharge(entry)) / 2;
        self.tolerated = self.tolerated.saturating_sub(half);
    }

    /// Tolerates the present lag, and what the entries up to `needed` will add to it.
    pub fn tolerate(&mut self, unapplied_bytes: u64, needed: LogId) {
        self.tolerated = self.tolerated.max(unapplied_bytes + self.surcharge);
        self.needed = needed;
    }

    pub fn is_excessive(&self, unapplied_bytes: u64) -> bool {
        unapplied_bytes + self.surcharge > LAG_BYTES_MAX + self.tolerated
    }
}
