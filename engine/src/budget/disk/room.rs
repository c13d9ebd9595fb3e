//! Works out from a measurement of the disk how much room there is, and for what.
//!
//! From the end of the disk backwards, these are kept free: the next checkpoint and one compaction,
//! which are what gives space back; slack for the garbage that gathers until they have run; and the
//! workers' zone. New jobs get the rest.

use crate::checkpoint::Work;
use crate::error::DiskLimit;
use crate::io::BLOCK_BYTES;
use crate::tuning::disk::{
    CHECKPOINT_SLACK_DIVISOR, KEPT_SEGMENTS, LITTER_SEGMENTS, ROUND_BLOCKS, SLACK_SEGMENTS,
    WORKER_DIVISOR, WORKER_SEGMENTS,
};
use crate::tuning::reclaim::CRITICAL_SPARSE_DIVISOR;

/// What the disk holds at one moment.
pub(crate) struct DiskUsage {
    /// The work that had been done then, and the part of it that no checkpoint holds.
    pub work: Work,
    pub unsaved: Work,
    /// What the filesystem still offers.
    pub free_bytes: u64,
    /// Journal files that hold nothing.
    pub spare_bytes: u64,
    /// What the journal can take in the files that it has. It is negative if it lacks one.
    pub supplied_bytes: i64,
    /// What the reserve file holds, and what it should.
    pub reserve_bytes: u64,
    pub full_reserve_bytes: u64,
    /// Records that have an address but are not in a file yet.
    pub unwritten_bytes: u64,
    /// The files of all segments, and what a checkpoint and compaction would free of them.
    pub segments_bytes: u64,
    pub reclaimable_bytes: u64,
    /// The file of the last checkpoint, and what has been written of the next.
    pub checkpoint_bytes: u64,
    pub next_checkpoint_bytes: u64,
    /// The memory of the keys and of the segments' accounts.
    pub resident_bytes: u64,
    /// Whether background work is under way that will change these figures.
    pub is_changing: bool,
    /// Whether memory is over its budget because chunks cannot be written.
    pub cannot_spill: bool,
}

/// How far the disk is from each of its limits. A figure is negative beyond its limit.
#[derive(Debug, Clone, Copy)]
pub(super) struct Room {
    /// The growth that would reach the first limit. Garbage counts as free here.
    pub jobs_bytes: i64,
    /// The distance from the first limit to the second.
    pub zone_bytes: i64,
    /// What can be written before garbage must be freed.
    pub flow_bytes: i64,
    /// What the filesystem can take, reserve included, without losing the room for a checkpoint.
    pub safe_bytes: i64,
    /// What the journal can take at all, and how much of that is not in files that it has.
    pub journal_bytes: i64,
    pub unallocated_bytes: i64,
    /// What it can take without the reserve.
    pub unreserved_bytes: i64,
    /// What the store would need without its garbage, and what is there besides.
    pub live_bytes: i64,
    pub beside_live_bytes: i64,
    /// The most that a full checkpoint's file would take.
    pub full_checkpoint_bytes: i64,
    /// Whether dead data has got far ahead of compaction.
    pub is_littered: bool,
    /// The limit that is nearer.
    pub limit: DiskLimit,
}

/// The data that would use up this much of [`Room::jobs_bytes`]. It is less, because the slack and the
/// workers' zone grow with the data.
pub(super) fn data_within(jobs_bytes: i64) -> u64 {
    let (slack, zone) = (CRITICAL_SPARSE_DIVISOR, WORKER_DIVISOR as u64);
    jobs_bytes.max(0) as u64 / (slack * zone + slack + zone) * (slack * zone)
}

impl Room {
    const AMPLE: i64 = i64::MAX / 4;

    /// For a disk that has not been measured.
    pub const UNLIMITED: Self = Self {
        jobs_bytes: Self::AMPLE,
        zone_bytes: 0,
        flow_bytes: Self::AMPLE,
        safe_bytes: Self::AMPLE,
        journal_bytes: Self::AMPLE,
        unallocated_bytes: Self::AMPLE,
        unreserved_bytes: Self::AMPLE,
        live_bytes: 0,
        beside_live_bytes: Self::AMPLE,
        full_checkpoint_bytes: 0,
        is_littered: false,
        limit: DiskLimit::Filesystem,
    };

    pub fn new(usage: &DiskUsage, budget_bytes: Option<u64>, segment: i64) -> Self {
        let signed = |bytes: u64| bytes.min(Self::AMPLE as u64) as i64;
        let (free, reserve) = (signed(usage.free_bytes), signed(usage.reserve_bytes));
        let (full_reserve, reclaimable) =
            (signed(usage.full_reserve_bytes), signed(usage.reclaimable_bytes));
        let stored = signed(usage.segments_bytes + usage.checkpoint_bytes);

        // The last checkpoint's file has every key as it was then, and no key takes more there than
        // in RAM. What is unsaved counts twice, so that the checkpoint after the next fits too.
        let file_with =
            |unsaved| signed(usage.resident_bytes.min(usage.checkpoint_bytes + unsaved));
        let checkpoints_with =
            |unsaved: u64| file_with(unsaved) + signed(usage.resident_bytes.min(unsaved));
        let Work { dirty_bytes, thawed_bytes, grown_bytes, .. } = usage.unsaved;
        // Much of what was changed may have been removed again. Only safety must assume the worst.
        let likely_bytes = thawed_bytes.saturating_add_signed(grown_bytes).min(dirty_bytes);
        let (worst, likely) = (checkpoints_with(dirty_bytes), checkpoints_with(likely_bytes));

        let own = signed(usage.spare_bytes) + signed(usage.next_checkpoint_bytes).min(likely);
        // The reserve and the journal's next file are always there.
        let fixed = full_reserve + segment;
        let on_filesystem = free + own + reserve - fixed - signed(usage.unwritten_bytes);
        let in_budget = budget_bytes.map_or(Self::AMPLE, |budget| signed(budget) - stored - fixed);
        let kept = KEPT_SEGMENTS * segment;
        let available = on_filesystem.min(in_budget) - kept;

        let live = stored - reclaimable;
        let slack = SLACK_SEGMENTS * segment
            + live / CRITICAL_SPARSE_DIVISOR as i64
            + file_with(likely_bytes) / CHECKPOINT_SLACK_DIVISOR;
        let zone_bytes = WORKER_SEGMENTS * segment + live / WORKER_DIVISOR;
        let unallocated_bytes = (free + reserve) / segment * segment;
        let beside_reserve = (free + reserve - full_reserve).clamp(0, free);
        Self {
            jobs_bytes: available + reclaimable - likely - slack - zone_bytes,
            zone_bytes,
            flow_bytes: if usage.cannot_spill { -1 } else { Self::AMPLE }.min(available - worst),

            safe_bytes: on_filesystem + full_reserve - worst - ROUND_BLOCKS * BLOCK_BYTES as i64,
            journal_bytes: usage.supplied_bytes + unallocated_bytes,
            unallocated_bytes,
            unreserved_bytes: usage.supplied_bytes + beside_reserve / segment * segment,
            live_bytes: live + likely,
            // The waste in the journal's present file cannot be freed yet.
            beside_live_bytes: available + reclaimable - likely - segment,
            full_checkpoint_bytes: file_with(dirty_bytes),
            is_littered: reclaimable > live + LITTER_SEGMENTS * segment,
            limit: if in_budget < on_filesystem {
                DiskLimit::Budget
            } else {
                DiskLimit::Filesystem
            },
        }
    }
}
