//! When files are written, replaced and freed.

/// The journal's files.
pub mod journal {
    use std::time::Duration;

    use crate::tuning::memory::Share;

    /// A batch is written in pieces of this size, and of no less than [`STAGING_BYTES_MIN`]. Each piece
    /// waits for the disk's latency, which on cloud storage is the time of a megabyte or so.
    pub const STAGING: Share = Share { divisor: 64, bytes_max: 4 << 20 };
    /// At this size a local disk is at its full speed.
    pub const STAGING_BYTES_MIN: usize = 1 << 20;
    /// What `everysec` promises.
    pub const SYNC_INTERVAL: Duration = Duration::from_secs(1);
    /// Under `everysec` a batch is synced at once if more segments than this are unsynced, which
    /// bounds the page cache that the journal takes.
    pub const UNSYNCED_SEGMENTS_MAX: usize = 4;
    /// Zeros are written in pieces of this size, so that a sync does not queue behind many.
    pub const ZEROS_BYTES: u64 = 256 << 10;
    /// With batches larger than this, filling a file with zeros first costs more than it saves.
    pub const SMALL_BATCH_BYTES: u64 = 64 << 10;
    /// How many dead files are kept for reuse: what fast writers fill between two checkpoints.
    pub const RECYCLED_MAX: usize = 16;
    /// They are removed this long after the last one was freed, when the writers have stopped.
    pub const RECYCLED_LIFETIME: Duration = Duration::from_secs(2);
}

/// Spilled chunks.
pub mod cold {
    use std::time::Duration;

    /// Keeps a segment's index small when its chunks are tiny.
    pub const SLOTS_PER_SEGMENT: u32 = 65_536;
    /// A checkpoint seals no segment that holds less than this fraction of a full one. Its file is
    /// copied to be added to, and most checkpoints follow a segment of journal, so this is also
    /// about the most that the copies add to what is written.
    pub const SMALL_DIVISOR: u64 = 16;
    /// How much is compressed and written before its memory is given back.
    pub const BATCH_BYTES: u64 = 512 << 10;
    /// The writer is woken once this much waits, so that its writes are not tiny.
    pub const WAKE_BYTES: usize = 256 << 10;
    /// While all fits in RAM, compression gets this fraction of the time. Chunks are then written
    /// only for checkpoints, and a busy queue soon drops them again.
    pub const COMPRESSION_TIME_DIVISOR: u32 = 10;
    /// For how long that time can be saved up, so that a lone checkpoint is compressed whole.
    pub const COMPRESSION_SAVED_MAX: Duration = Duration::from_secs(1);
}

/// When checkpoints are taken.
pub mod checkpoint {
    use std::time::Duration;

    /// One is due once a replay would take about this long, so that a restart is quick.
    pub const REPLAY_NANOS: u64 = 250_000_000;
    /// What replaying an operation takes.
    pub const OPERATION_NANOS: u64 = 150;
    /// What it takes to read a cold chunk that an operation changes.
    pub const THAW_NANOS: u64 = 40_000;
    /// One is also due once it would have to write this many segments' worth, which the disk's
    /// margin covers.
    pub const DIRTY_SEGMENTS: u64 = 2;
    /// Writers wait while this many checkpoints' worth of work is outstanding.
    pub const DEBT_MAX: u64 = 3;
    /// How many keys are captured in one turn with the lock.
    pub const SLOTS_PER_STEP: usize = 64;
    /// Captured keys are written once this much has gathered.
    pub const WRITE_BYTES: usize = 256 << 10;
    /// With this many dead segments one is taken at once, so that the journal can reuse them.
    pub const DEAD_SEGMENTS: u64 = 4;
    /// Less dead space waits for this long after the last one.
    pub const REST: Duration = Duration::from_secs(1);
}

/// When segments are compacted.
pub mod reclaim {
    use std::time::Duration;

    /// Compaction starts when dead bytes pass this fraction of the live ones, plus a segment.
    pub const WASTE_DIVISOR: u64 = 6;
    /// A segment is worth copying if this fraction of it is waste.
    pub const SPARSE_DIVISOR: u64 = 8;
    /// The same when the disk is about to run out.
    pub const CRITICAL_SPARSE_DIVISOR: u64 = 32;
    /// A copy has a header and an index of its own, so less waste than this frees nothing.
    pub const WASTE_BYTES_MIN: u64 = 8192;
    /// Bounds the bitmaps that one checkpoint copies.
    pub const SPARSE_MAX: usize = 128;
    /// A record beyond this fraction of the reads' memory is copied in slices, and not compressed.
    pub const HELD_DIVISOR: usize = 4;
    /// How much is copied before a checkpoint gets the chance to start.
    pub const STEP_BYTES: u64 = 512 << 10;
    /// While clients write, compaction rests this many times as long as it works.
    pub const REST_FACTOR: u32 = 3;
    /// Compaction rests this long after it found no room, for consumers to make some.
    pub const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);
    /// A read error may pass, so a segment is tried again after this long.
    pub const UNREADABLE_PAUSE: Duration = Duration::from_secs(600);
}

/// What is kept free.
pub mod disk {
    /// A disk holds at least this many segments, so that what is kept free and the files in use are
    /// a small part of it.
    pub const SEGMENTS_PER_DISK_MIN: u64 = 64;
    /// The size of the reserve file: enough for a checkpoint and the journal of pops.
    pub const RESERVE_FILE_SEGMENTS: u64 = 3;
    /// It is made again only with this much room beside it, or it would come and go.
    pub const RESERVE_HEADROOM_SEGMENTS: u64 = 2;
    /// It gives way in pieces that double, since another program may take what is left of the last.
    /// The first has this size, and none is more than this fraction of the reserve.
    pub const RESERVE_PIECE_BYTES_MIN: u64 = 8192;
    pub const RESERVE_PIECE_DIVISOR: u64 = 24;
    /// What is kept of it for a checkpoint beside a journal file, as a fraction of a segment.
    pub const RESERVE_MARGIN_DIVISOR: u64 = 4;
    /// It is spent on the journal's next file once only this fraction of the present one is left.
    pub const URGENT_SPARE_DIVISOR: u64 = 4;
    /// Kept free beside the next checkpoint: one for a compaction, and one for what is written
    /// between two rounds of reclaiming.
    pub const KEPT_SEGMENTS: i64 = 2;
    /// Evictions wait for compaction while the dead data passes the live data by this many segments,
    /// which is more than the journal leaves between two checkpoints.
    pub const LITTER_SEGMENTS: i64 = 8;
    /// Room for garbage in a store that is at its second limit: the journal's present file, which
    /// cannot be freed yet, and one more so that writers need not wait for each round.
    pub const SLACK_SEGMENTS: i64 = 2;
    /// This fraction of a full checkpoint is added, so that the journal between two is not tiny
    /// beside them.
    pub const CHECKPOINT_SLACK_DIVISOR: i64 = 4;
    /// The workers' zone is this many segments and this fraction of the live data. Workers that leave
    /// that fraction of each job behind can drain a full store.
    pub const WORKER_SEGMENTS: i64 = 2;
    pub const WORKER_DIVISOR: i64 = 16;
    /// The blocks that a round takes beyond its bytes: the heads and ends of a checkpoint, of a
    /// manifest and of a cold segment with its index.
    pub const ROUND_BLOCKS: i64 = 8;
    /// No start lets live data grow into this many half segments: two journal files, a checkpoint or a
    /// compaction, and the whole blocks that even the smallest change takes.
    pub const LAST_HALF_SEGMENTS: u64 = 7;
    /// With room for fewer segments than this, space is freed eagerly.
    pub const TIGHT_SEGMENTS: i64 = 4;
    /// A segment smaller than this holds so few commits that their jobs can free less than the file
    /// which one small value would keep.
    pub const SMALL_SEGMENT_BYTES: i64 = 1 << 20;
}

/// Who may write to a full disk.
pub mod admission {
    use std::ops::RangeInclusive;
    use std::time::Duration;

    /// A job counts this much beside its bytes, when it is taken and when it is added. That pays for
    /// a worker's bookkeeping, however small its jobs are.
    pub const JOB_BYTES: i64 = 1024;
    /// Growth up to this is bookkeeping: a heartbeat, an entry in a registry, the error of a retry.
    pub const SMALL_BYTES: i64 = 4096;
    /// What a job may grow by when it is moved, to a lease or to a list that is new.
    pub const MOVE_BYTES: i64 = 512;
    /// The most by which a lease's entry is larger than its job's was in the list.
    pub const LEASE_BYTES: i64 = 64;
    /// Results and other writes that add no job cost this fraction of their size in credit, so they
    /// may be larger than the jobs.
    pub const NOTE_DIVISOR: i64 = 4;
    /// The credit that they may use before anything is consumed.
    pub const NOTE_OVERDRAFT_BYTES: i64 = 16 << 10;
    /// A worker's appends may be ahead of what it frees by this fraction of the most credit: the
    /// locks and events of the jobs that it has under way.
    pub const LEFT_DIVISOR: i64 = 8;
    /// A caller counts as a worker for this many writes after it has taken a job.
    pub const GRACE_WRITES: u8 = 32;
    /// The longest that a caller's first job waits: long beside a worker's step, and short beside
    /// the timeouts of clients.
    pub const PACE_MAX: Duration = Duration::from_secs(2);
    /// How long a write waits for consumers to make room, for the same reasons.
    pub const PATIENCE: Duration = Duration::from_millis(700);
    /// Producers leave room for this many of the largest jobs to come back, which is as many as the
    /// workers of a large host have in hand, but for no more than this fraction of the live data.
    pub const HELD_JOBS: i64 = 64;
    pub const HELD_DIVISOR: i64 = 4;
    /// That room is theirs again once nothing has been taken for this long.
    pub const IN_HAND: Duration = Duration::from_secs(30);
    /// Consumers count as at work for this long after they took a job.
    pub const ACTIVE: Duration = Duration::from_secs(2);
    /// How long a caller counts as a producer. A worker that was taken for one soon recovers.
    pub const PRODUCER_MARK: Duration = Duration::from_secs(10);
    /// A write that does not fit waits for the running round of reclaiming, and for one of its own.
    pub const ROUNDS_MAX: u64 = 2;
    /// It waits for this many if others keep using what they free, and so still gets an answer.
    pub const OVERTAKEN_ROUNDS_MAX: u64 = 64;
    /// Beyond the second limit the store may still grow by this fraction of a segment, so that a
    /// worker can start and claim its first job.
    pub const BAND_DIVISOR: i64 = 4;
    /// The IDs of jobs are noted while the room for new ones is less than this fraction of the live
    /// data, so that most jobs which are in hand when the disk becomes full are known.
    pub const NEARLY_FULL_DIVISOR: i64 = 8;
    /// A shorter word could occur twice by chance, and a longer one is a payload.
    pub const ID_BYTES: RangeInclusive<usize> = 16..=64;
    /// How much of each end of a job is searched for its ID: more than an envelope takes.
    pub const ID_EDGE_BYTES: usize = 2048;
    /// A word is an ID while fewer other jobs than this have had it: a job's retries, and the jobs
    /// that it starts.
    pub const ID_SHARERS_MAX: u8 = 8;
    /// So many producers that find no room in spite of their credit are a crowd.
    pub const CROWD_CALLERS: u32 = 4;
    /// How many IDs are noted of one transaction: those of a large batch of jobs.
    pub const SIGHTINGS_MAX: usize = 4096;
}
