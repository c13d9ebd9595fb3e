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
    }

    pub fn end(&mut self) {
        (self.is_running, self.covered) = (false, self.covering);
        self.ended += 1;
    }
}
