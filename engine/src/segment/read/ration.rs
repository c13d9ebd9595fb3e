//! Lets a transaction look up very many keys on disk, a batch in each try.
//!
//! A key stays in RAM once it is loaded, so the chunk that it came from need not be kept.

use super::Reads;
use crate::error::{Error, Result};
use crate::tuning::read::{LOOKUP_BATCHES_MAX, LOOKUPS_PER_CHECK};

#[derive(Default)]
pub(super) struct Ration {
    /// How many lookups of this try have missed, and how many more were put off.
    missed: usize,
    put_off: usize,
    is_used_up: bool,
    /// The fewest of both together in an earlier try that has used up its ration.
    fewest_left: Option<usize>,
}

/// What a try has done for the lookups.
#[derive(PartialEq, Eq)]
pub(crate) enum Lookups {
    /// It has not used up its ration, or has got no further than an earlier one.
    Unremarkable,
    Advancing,
    /// They would take too many tries.
    Countless,
}

impl Ration {
    #[inline]
    pub fn begin_try(&mut self) {
        (self.missed, self.put_off, self.is_used_up) = (0, 0, false);
    }
}

impl Reads {
    /// Runs a lookup, unless this try has missed `limit_bytes` already.
    pub fn ration<T>(
        &mut self,
        limit_bytes: usize,
        look_up: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.ration.is_used_up && !self.blocking {
            self.ration.put_off += 1;
            (self.missed, self.is_unanswered) = (true, true);
            return Err(Error::Retry);
        }
        let outcome = look_up(self);
        if matches!(outcome, Err(Error::Retry)) {
            self.ration.missed += 1;
            if self.ration.missed.is_multiple_of(LOOKUPS_PER_CHECK) {
                self.sort_wants();
                self.ration.is_used_up = self.needed_bytes() > limit_bytes;
            }
        }
        outcome
    }

    /// Comes between two tries, and drops the chunks that have served their lookups.
    pub fn review_lookups(&mut self) -> Lookups {
        let Ration { missed, put_off, fewest_left, .. } = self.ration;
        if fewest_left.is_some() {
            self.fetched.retain(|id, it| !id.0.is_cold() || std::mem::take(&mut it.is_used));
        }
        if put_off == 0 || fewest_left.is_some_and(|fewest| missed + put_off >= fewest) {
            return Lookups::Unremarkable;
        }
        self.ration.fewest_left = Some(missed + put_off);
        if put_off > LOOKUP_BATCHES_MAX * missed { Lookups::Countless } else { Lookups::Advancing }
    }
}
