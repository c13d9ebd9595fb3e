//! Keeps count of the rounds of reclaiming that transactions wait for.
//!
//! A round is a checkpoint, the freeing and compaction that it allows, and a measurement. After one
//! the store has given back all that it can, so a transaction that still does not fit is refused.

use crate::checkpoint::Work;

#[derive(Default)]
pub(crate) struct Rounds {
    is_wanted: bool,
    is_running: bool,
    ended: u64,
    /// The work that had been done when the last one to end began, and when the running one did.
    covered: Work,
    covering: Work,
    /// The largest write that the next one must make room for, and that the running one must.
    asked_bytes: i64,
    owed_bytes: i64,
}

impl Rounds {
    pub(super) fn ended(&self) -> u64 {
        self.ended
    }

    #[inline]
    pub(super) fn covered(&self) -> Work {
        self.covered
    }

    /// Whether another could find something that the last did not.
    pub(super) fn has_missed(&self, work: Work) -> bool {
        self.ended == 0 || work.operations != self.covered.operations
    }

    /// Asks for one if it `may_help` and none is running, and says whether there is one to wait for.
    pub(super) fn await_one(&mut self, may_help: bool) -> bool {
        self.is_wanted |= may_help && !self.is_running;
        self.is_wanted || self.is_running
    }

    /// Has the next one free enough for a write of this size.
    pub(super) fn ask_for(&mut self, bytes: i64) {
        self.asked_bytes = self.asked_bytes.max(bytes);
    }

    #[inline]
    pub(super) fn awaited_bytes(&self) -> i64 {
        self.asked_bytes.max(self.owed_bytes)
    }

    /// Whether one has ended that began once the journal had this length. If not, it asks for one.
    pub fn have_covered(&mut self, journal_bytes: u64) -> bool {
        self.covered.journal_bytes >= journal_bytes || !self.await_one(true)
    }

    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn begin(&mut self, work: Work) {
        (self.is_wanted, self.is_running, self.covering) = (false, true, work);
        self.owed_bytes = std::mem::take(&mut self.asked_bytes);
    }

    pub fn end(&mut self) {
        (self.is_running, self.covered, self.owed_bytes) = (false, self.covering, 0);
        self.ended += 1;
    }
}
