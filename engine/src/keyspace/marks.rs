//! What a table notes about its slots.

/// A bit of each kind for every slot of a page, so that marked slots are quick to find.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub occupied: u64,
    /// Holds no key that clients see: a tombstone, or the index.
    pub hidden: u64,
    /// Changed since the last checkpoint began.
    pub dirty: u64,
    /// Still to be captured by the checkpoint in progress.
    pub pending: u64,
    /// Saved for the undo of a large transaction since its latest snapshot.
    pub saved: u64,
    /// Holds an open key.
    pub open: u64,
    /// Has [`Flags::CLEAN`], so that it can leave RAM without a write.
    pub clean: u64,
    /// Still to be visited by the spiller.
    pub spillable: u64,
    /// Used since the spiller last came by.
    pub referenced: u64,
    /// Closed, with nothing left to spill, and so ready to leave for the index.
    pub(super) idle: u64,
    /// Has a turn coming, and only one, perhaps for a key that had the slot earlier.
    pub(super) queued: u64,
    /// That turn is for a change to the deadlines, and the key has been idle since it was queued.
    pub awaits_deadline: u64,
}

impl Marks {
    pub fn visible(&self) -> u64 {
        self.occupied & !self.hidden
    }

    /// Whether any bit matters. The spiller's say nothing about a vacant slot.
    pub(super) fn are_needed(&self) -> bool {
        Self { spillable: 0, referenced: 0, ..*self } != Self::default()
    }

    /// The hidden slots that are not idle yet.
    pub fn hidden_and_busy(&self) -> u64 {
        self.hidden & !self.idle
    }
}

bitflags::bitflags! {
    /// How a slot stands to its table's index. Checkpoints store these bits.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub(crate) struct Flags: u8 {
        /// The index has an entry for this name. The slot overrides it, and the entry owns nothing.
        const STORED = 1;
        /// The index's deadlines have that entry's.
        const STORED_DEADLINE = 2;
        /// The index's queues have that entry.
        const STORED_QUEUE = 4;
        /// The slot holds the index itself.
        const INDEX = 8;
        /// The index says all that the slot does, so the slot can simply be dropped.
        const CLEAN = 16;
    }
}
