//! The segments that a checkpoint refers to, for copying it to another machine.

use std::collections::BTreeSet;

use crate::segment::{Directory, Ledger, Pin, SegmentId, WeakPin};

/// It keeps no file by itself. Its pin can be had until a later checkpoint frees anything.
#[derive(Clone)]
pub(crate) struct Basis {
    pin: WeakPin,
    segments: BTreeSet<SegmentId>,
    /// The chunks that the checkpoint writes go to this segment and later ones.
    first_new: SegmentId,
    /// Tells its file from those of other checkpoints. A salt does not, since members that have had
    /// the same snapshot each add their own checkpoints to its file.
    pub tag: u64,
}

impl Basis {
    /// For a checkpoint that has just been loaded or begun.
    pub fn new(ledger: &Ledger, directory: &Directory) -> Self {
        let live = ledger.liveness.accounts().iter().filter(|(_, account)| account.live_slots > 0);
        let (pin, first_new) = (ledger.pin.downgrade(), ledger.cold.segment());
        Self {
            pin,
            segments: live.map(|(&id, _)| id).collect(),
            first_new,
            tag: directory.secret(),
        }
    }

    /// Comes after the last key is captured, and before the cold segments are synced.
    pub fn add_written(&mut self, ledger: &Ledger) {
        let later = ledger.liveness.accounts().range(self.first_new..).map(|(&id, _)| id);
        self.segments.extend(later.filter(|id| id.is_cold()));
    }

    /// The segments, with a pin that keeps them from being freed.
    pub fn pin(&self) -> Option<(Pin, BTreeSet<SegmentId>)> {
        Some((self.pin.upgrade()?, self.segments.clone()))
    }
}
