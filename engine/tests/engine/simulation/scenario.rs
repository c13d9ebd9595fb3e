//! What may happen in a run, and what did.

use std::ops::AddAssign;
use std::path::PathBuf;

use forebay_engine::Backend;

#[derive(Clone, Default)]
pub struct Scenario {
    /// How many things the clients, the background and the surroundings do.
    pub actions: u32,
    /// Every type, in place of lists and strings alone.
    pub every_type: bool,
    /// With every type: mostly the verbs of queues.
    pub mostly_queues: bool,
    /// Hundreds of keys and larger segments, so that a checkpoint or a compaction takes many steps.
    pub large: bool,
    /// About how many calls on the disk pass before each crash or restart.
    pub lifetime: Option<u64>,
    /// A single power cut, after exactly this many calls.
    pub power_cut: Option<u64>,
    /// Whether reads, writes and syncs fail now and then.
    pub failures: bool,
    /// Whether the disk, or the budget for it, is so small that it fills.
    pub small_disk: bool,
    /// Whether the engine runs its own threads. Such a run cannot be repeated exactly.
    pub threads: bool,
    /// A real directory in place of the simulated disk.
    pub directory: Option<(PathBuf, Backend)>,
}

/// Counts that show whether the runs reached what they are meant to test.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tally {
    pub transactions: u64,
    pub retries: u64,
    pub refusals: u64,
    pub crashes: u64,
    pub crashes_in_recovery: u64,
    pub failures: u64,
    pub checkpoints: u64,
    pub compactions: u64,
    /// Operations that left the lock.
    pub tasks: u64,
    pub disk_calls: u64,
    /// Reads that the seed completed.
    pub late_reads: u64,
    /// Batches that a client wrote itself, and turns of the journal's job.
    pub inline_batches: u64,
    pub journal_steps: u64,
    /// Stretches without commits in which something was written.
    pub withheld_writes: u64,
    /// Failures that a transaction went past.
    pub ignored_errors: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.transactions += other.transactions;
        self.retries += other.retries;
        self.refusals += other.refusals;
        self.crashes += other.crashes;
        self.crashes_in_recovery += other.crashes_in_recovery;
        self.failures += other.failures;
        self.checkpoints += other.checkpoints;
        self.compactions += other.compactions;
        self.tasks += other.tasks;
        self.disk_calls += other.disk_calls;
        self.late_reads += other.late_reads;
        self.inline_batches += other.inline_batches;
        self.journal_steps += other.journal_steps;
        self.withheld_writes += other.withheld_writes;
        self.ignored_errors += other.ignored_errors;
    }
}
