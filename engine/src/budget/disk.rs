//! Refuses new data while there is still room to drain what is stored.
//!
//! Free space is measured now and then. In between, the work that transactions have done since
//! is subtracted from it.

use super::Effect;
use crate::checkpoint::Work;
use crate::error::{DiskLimit, Error, Result};
use crate::tuning::disk::{CHURN_DIVISOR, MARGIN_SEGMENTS, TIGHT_SEGMENTS};

/// What the disk holds at one moment.
pub(crate) struct DiskUsage {
    /// The work that had been done then.
    pub work: Work,
    /// What the filesystem still offers.
    pub free_bytes: u64,
    /// Journal files that hold nothing.
    pub spare_bytes: u64,
    /// The size of the reserve file, and whether that exists.
    pub reserve_bytes: u64,
    pub has_reserve: bool,
    /// Records that have an address but are not in a file yet.
    pub unwritten_bytes: u64,
    /// Segments and the checkpoint, and the part of that which is cold segments.
    pub stored_bytes: u64,
    pub cold_bytes: u64,
    /// What the next checkpoint may have to write.
    pub next_checkpoint_bytes: u64,
}

/// How badly space is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiskPressure {
    Ordinary,
    /// New data will soon be refused, or is.
    Tight,
    /// The journal could soon take the space that a checkpoint needs, after which nothing could
    /// be freed. Even removals wait for space to be given back.
    Critical,
}

pub(crate) struct DiskBudget {
    budget_bytes: Option<u64>,
    segment_bytes: u64,
    /// What new data could take when the disk was measured. It is negative within the margin.
    room_bytes: i64,
    measured_at: Work,
    /// The room below which the pressure is critical.
    floor_bytes: i64,
    limit: DiskLimit,
    used_bytes: u64,
    is_stale: bool,
}

impl DiskBudget {
    /// It admits everything until the first [`DiskBudget::measure`].
    pub fn new(budget_bytes: Option<u64>, segment_bytes: u64) -> Self {
        Self {
            budget_bytes,
            segment_bytes,
            room_bytes: i64::MAX / 2,
            measured_at: Work::default(),
            floor_bytes: 0,
            limit: DiskLimit::Filesystem,
            used_bytes: 0,
            is_stale: false,
        }
    }

    pub fn set_budget(&mut self, budget_bytes: Option<u64>) {
        (self.budget_bytes, self.is_stale) = (budget_bytes, true);
    }

    /// Says, once, that a new measurement should not wait for its usual time.
    #[inline]
    pub fn take_stale(&mut self) -> bool {
        std::mem::take(&mut self.is_stale)
    }

    /// Works out how much new data fits, on the filesystem and within the budget.
    pub fn measure(&mut self, usage: &DiskUsage) {
        let margin = MARGIN_SEGMENTS * self.segment_bytes + usage.cold_bytes / CHURN_DIVISOR;
        let kept_free = (margin + usage.next_checkpoint_bytes) as i64;
        // Spare files are as good as free space.
        let available = (usage.free_bytes + usage.spare_bytes) as i64;
        let on_filesystem = available - usage.unwritten_bytes as i64 - kept_free;
        // The reserve file is given up only when the filesystem has run out.
        let on_filesystem = if usage.has_reserve { on_filesystem } else { on_filesystem.min(-1) };
        // The reserve file and the journal's next file count against the budget.
        let taken = usage.stored_bytes + usage.reserve_bytes + self.segment_bytes;
        let in_budget =
            self.budget_bytes.map_or(i64::MAX, |budget| budget as i64 - taken as i64 - kept_free);

        let reserve_bytes = if usage.has_reserve { usage.reserve_bytes } else { 0 };
        self.room_bytes = on_filesystem.min(in_budget);
        self.measured_at = usage.work;
        self.floor_bytes = if usage.has_reserve { -(margin as i64) / 2 } else { 0 };
        self.limit =
            if in_budget < on_filesystem { DiskLimit::Budget } else { DiskLimit::Filesystem };
        self.used_bytes = usage.stored_bytes + usage.spare_bytes + reserve_bytes;
        self.is_stale = false;
    }

    /// What new data may still take. It is negative within the margin.
    #[inline]
    pub fn room_bytes(&self, work: Work) -> i64 {
        self.room_bytes - (work.disk_bytes() - self.measured_at.disk_bytes()) as i64
    }

    /// The size of all the store's files when they were last measured.
    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// The limit that is nearer.
    pub fn limit(&self) -> DiskLimit {
        self.limit
    }

    #[inline]
    pub fn pressure(&self, work: Work) -> DiskPressure {
        match self.room_bytes(work) {
            room if room < self.floor_bytes => DiskPressure::Critical,
            room if room < (TIGHT_SEGMENTS * self.segment_bytes) as i64 => DiskPressure::Tight,
            _ => DiskPressure::Ordinary,
        }
    }

    /// Checks that there is room for what a transaction has done.
    #[inline]
    pub fn admit(&self, work: Work, effect: &Effect) -> Result<()> {
        let headroom = if effect.is_new_work() { 0 } else { self.segment_bytes as i64 };
        let fits =
            effect.grown_bytes() <= 0 || effect.takes() || self.room_bytes(work) >= -headroom;
        if fits { Ok(()) } else { Err(Error::DiskFull(self.limit)) }
    }
}
