//! Keeps writers from setting deadlines faster than keys expire, and expiry from crowding them out.

use crate::tuning::timers::{EXPIRY_DEBT_MAX, KEYS_PER_STEP, KEYS_PER_STEP_MAX, YIELD_MS};

/// While expiry is behind, it owes two removals for each deadline that is set. So its backlog
/// shrinks however fast keys come, and a backlog alone, as after a stop, slows nobody.
#[derive(Default)]
pub(crate) struct ExpiryDebt {
    /// `None` while expiry keeps up.
    keys: Option<usize>,
    /// When it last went ahead although it was asked to yield.
    insisted_ms: u64,
}

impl ExpiryDebt {
    #[inline]
    pub fn note_deadline(&mut self) {
        self.keys = self.keys.map(|keys| keys + 2);
    }

    /// Whether a step may be taken while the work that it causes is behind. Nobody waits for one
    /// that is not owed, so those are only frequent enough for expiry never to stop.
    pub fn insists(&mut self, now_ms: u64) -> bool {
        let insists = self.keys > Some(0) || now_ms.abs_diff(self.insisted_ms) >= YIELD_MS;
        self.insisted_ms = if insists { now_ms } else { self.insisted_ms };
        insists
    }

    /// How many keys the next step should remove.
    pub fn quota(&self) -> usize {
        self.keys.unwrap_or(0).clamp(KEYS_PER_STEP, KEYS_PER_STEP_MAX)
    }

    /// Notes a step that was given `quota`, and whether it has used all of that.
    pub fn note_step(&mut self, quota: usize, is_behind: bool) {
        self.keys = is_behind.then(|| self.keys.unwrap_or(0).saturating_sub(quota));
    }

    /// Whether writers must wait for expiry.
    #[inline]
    pub fn is_excessive(&self) -> bool {
        self.keys > Some(EXPIRY_DEBT_MAX)
    }
}
