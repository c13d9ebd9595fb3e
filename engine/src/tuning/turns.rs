//! How long anyone holds the lock or a core, and how long they wait for others.

/// Group commit.
pub mod commit {
    use std::time::Duration;

    /// An async caller writes no batch itself that takes longer, since its other connections wait
    /// meanwhile, also for what needs no disk.
    pub const INLINE_TIME_MAX: Duration = Duration::from_micros(400);
    /// The journal's thread starts on a batch that has gathered for this fraction of a write.
    /// Sooner makes many tiny batches; later leaves the disk idle.
    pub const GATHER_DIVISOR: u32 = 8;
    /// A caller who writes the batch waits for as many others as the last one had, unless none has
    /// come for this fraction of a write.
    pub const GATHER_GAP_DIVISOR: u32 = 4;
    /// While more keep coming it waits for the time of this many, beyond which the write costs little.
    pub const GATHER_WRITES_MAX: u32 = 16;
    /// A batch waits for the callers that the last one has released for this share of the time that
    /// it took. Beyond a whole one, they would be served sooner by taking turns with the others.
    pub const REGROUP_TIME_SHARE: f32 = 0.75;
    /// But never for longer than this, which a round trip within a data centre does not take.
    pub const REGROUP_TIME_MAX: Duration = Duration::from_millis(5);
    /// That has paid if this share of them came back. As many unrelated callers do not arrive by chance.
    pub const REGROUP_TURNS_SHARE: f32 = 0.875;
    /// While it does not pay, half this many commits go by between two tries.
    pub const REGROUP_SKIPS_MAX: u32 = 127;
    /// Writes are timed in this many sizes, which ends at a megabyte.
    pub const SIZE_CLASSES: usize = 9;
    /// The time of a write is averaged over about this many batches.
    pub const WRITE_TIME_SAMPLES: u32 = 16;
    /// One write counts for at most this many times the average, so that a hiccup does not change
    /// who writes.
    pub const OUTLIER_FACTOR: u32 = 4;
    /// No write this quick is an outlier, which lets the average rise from zero.
    pub const OUTLIER_MIN: Duration = Duration::from_micros(200);
}

/// One transaction.
pub mod transaction {
    /// What a transaction has changed can be spilled between its tries, so after this many it reads
    /// in place rather than starve. Those in which it lost a value to another do not count.
    pub const TRIES_MAX: u32 = 24;
    /// A waiter gets this many more, which is beyond the chunks of a claim that first returns a
    /// whole batch of due jobs. It is a last resort against a budget too small for any progress.
    pub const WAITER_TRIES_MAX: u32 = 4096;
    /// So does one that has ignored this many misses. Up to here it may be collecting them on
    /// purpose, to have them fetched together.
    pub const IGNORED_MISSES_MAX: u32 = 4096;
    /// What is fetched for a transaction may pass the largest reply by this fraction, for the nodes
    /// and tags around it. One that needs more cannot keep it between tries, and reads in place.
    pub const FETCHED_EXCESS_DIVISOR: u64 = 8;
    /// How often a long name is in memory at once: as it is sought, packed, journaled and spilled.
    pub const NAME_COPIES: usize = 6;
    /// A name may take this fraction of the largest reply, so that those copies fit too.
    pub const NAME_DIVISOR: u64 = 8;
    /// That of a key may take this fraction of it.
    pub const KEY_NAME_DIVISOR: usize = 4;
    /// A transaction looks at memory this many times while it grows by its share.
    pub const OVERFLOW_CHECKS: usize = 4;
    /// About what opening a small key adds to it.
    pub const OPEN_KEY_BYTES: usize = 512;
    /// The slots that a large transaction has saved for its undo are spilled beyond this.
    pub const SAVED_SLOTS_BYTES_MAX: usize = 256 << 10;
    /// Buffers that grew past this in one transaction are not kept for the next.
    pub const KEPT_BUFFER_BYTES_MAX: usize = 256 << 10;
    /// A reply may take half of the memory budget. A smaller budget counts as this much, so that
    /// ordinary counted pops work under any.
    pub const REPLY_BASIS_BYTES_MIN: u64 = 32 << 20;
    /// A flush removes this few keys one by one, which is quicker than changing tables.
    pub const FLUSHED_IN_PLACE_MAX: usize = 8;
    /// It removes any number so while this many tables exist, which bounds their memory.
    pub const TABLES_MAX: u16 = 128;
    /// One step of a scan reads at most this many keys from disk, whatever count it is given.
    pub const SCANNED_STORED_KEYS_MAX: u64 = 4096;
}

/// Operations on very many entries.
pub mod task {
    use std::ops::RangeInclusive;

    use crate::tuning::memory::Share;
    use crate::tuning::{KIB, MIB};

    /// How many entries a step changes: at most what takes about 300 µs.
    pub const STEP_ENTRIES: RangeInclusive<u64> = 1..=256;
    /// Within that range it follows the size of a chunk, so that a step covers a few of them.
    pub const CHUNK_BYTES_PER_STEP_ENTRY: u64 = 32;
    /// A step reads or writes no more entries once they have this many bytes.
    pub const STEP_BYTES: usize = 256 * KIB;
    /// It collects misses until they would fetch this much.
    pub const FETCH_BYTES: usize = 4 * STEP_BYTES;
    /// Copying this many bytes takes about as long as changing a small entry.
    pub const BYTES_PER_CHANGE: u64 = 1024;
    /// Comparing this many elements takes about as long as changing one.
    pub const COMPARISONS_PER_CHANGE: u64 = 32;
    /// A step compares at least this many, since each step has to find its place in the tree.
    pub const COMPARISONS_MIN: u64 = 256;
    /// A step takes half as many entries after each so many misses.
    pub const TRIES_PER_HALVING: u32 = 3;
    /// Work of more steps than this leaves the lock.
    pub const QUICK_STEPS: u64 = 4;
    /// So does work that has missed this often, since each retry starts from the beginning.
    pub const QUICK_MISSES: u32 = 4;
    /// A command that names many members leaves the lock at its first miss if it is longer than
    /// quick work, and even without one if it is this many times as long: about 10 ms.
    pub const WARM_FACTOR: u64 = 8;
    /// The size of a collection's members is looked at only for more than this many of them.
    pub const UNSAMPLED_ENTRIES_MAX: u64 = 16;
    /// Workers read and claim up to this many entries of a stream in one go, in under 10 ms. They do
    /// so all the time, and a task would keep the stream's other workers waiting for longer.
    pub const QUICK_DELIVERIES: u64 = 8192;
    /// A task waits for the journal, and has memory measured, after this many steps, which is a few megabytes at most.
    pub const STEPS_PER_SYNC: u32 = 8;
    /// Each task of a transaction makes it run again, so any beyond these run in place.
    pub const TASKS_MAX: usize = 64;
    /// How many tasks run on threads of their own at once. Each has buffers and a stack, and their
    /// steps take turns with the lock, so more would only overlap more reads.
    pub const RUNNING_MAX: usize = 4;
    /// How often a large record is in memory while it is sorted: as it is read, buffered, written,
    /// merged with another and passed on.
    pub const RECORD_COPIES: usize = 8;
    /// What a task sorts or gathers in memory at a time. It has up to three such buffers.
    pub const BUFFERS: Share = Share { divisor: 32, bytes_max: 16 * MIB };
    /// A merge reads a block of each run at a time, so one pass sorts this many buffers' worth.
    pub const BLOCKS_PER_BUFFER: usize = 128;
    /// The most picks with repeats from a smaller collection. A stray count beyond it would only fill
    /// the disk with a reply that nobody reads.
    pub const REPEATS_MAX: u64 = 1 << 24;
}

/// Expiry, leases and the release of deleted data.
pub mod timers {
    use std::time::Duration;

    /// How many keys are expired, or nodes released, in one turn with the lock.
    pub const KEYS_PER_STEP: usize = 64;
    /// While writers set deadlines faster than that, a turn expires up to this many, in about 2 ms.
    pub const KEYS_PER_STEP_MAX: usize = 2048;
    /// Once expiry owes this many removals, writers wait for it. That is a few turns' work.
    pub const EXPIRY_DEBT_MAX: usize = 8 * KEYS_PER_STEP_MAX;
    /// While evictions or checkpoints are behind, expiry that owes nothing takes one turn in this time.
    pub const YIELD_MS: u64 = 20;
    /// A deadline nearer than this wakes the thread. It finds later ones on its usual rounds.
    pub const TIMER_HORIZON_MS: u64 = 200;
    /// How long a queue's timer waits while a task holds its list.
    pub const HELD_PAUSE_MS: u64 = 10;
    /// How long it waits after a fault, which would otherwise fill the log.
    pub const FAULT_PAUSE_MS: u64 = 5000;
    /// A deleted key that holds more memory than this wakes the thread.
    pub const URGENT_TRASH_BYTES: usize = 64 << 10;
    /// How often memory outside the engine is measured while it changes, which can be quickly.
    pub const PROBE_INTERVAL: Duration = Duration::from_millis(20);
}

/// Sharing the cores and the lock.
pub mod threads {
    use std::time::Duration;

    /// How often a job with nothing to do looks again.
    pub const TICK: Duration = Duration::from_millis(100);
    /// A background thread offers its core after this long, which is less than a sync takes.
    pub const BACKGROUND_SLICE: Duration = Duration::from_micros(30);
    /// An async caller blocks its thread for this long to get the lock. That outlasts any ordinary
    /// turn, and is quicker than suspending the task.
    pub const LOCK_PATIENCE: Duration = Duration::from_millis(1);
}
