//! Figures that show where the data is and what the disk does.

use std::sync::atomic::{AtomicU64, Ordering};

use super::State;
use crate::keyspace::{Db, Space};
use crate::segment::format::FORMAT_VERSION;

/// A reading of the engine's gauges, and of its counters since it was opened.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// For each database, how many keys it has and how many of them expire.
    pub keyspace: [(usize, usize); Db::COUNT],
    /// How many waiters there are.
    pub blocked: usize,
    /// How many keys have expired.
    pub expired_keys: u64,
    /// When the last checkpoint began, in Unix milliseconds.
    pub last_checkpoint_ms: u64,
    /// Whether one is being taken.
    pub checkpointing: bool,
    /// What reads the disk: `io_uring`, `threads` or `simulated`.
    pub backend: &'static str,
    /// Whether writers are ahead of what the disk or the memory budget can take.
    pub under_pressure: bool,
    /// The other figures by name. Names that end in `_total` only grow.
    pub figures: Vec<(&'static str, u64)>,
    /// For each of those, a sentence on what it measures.
    pub meanings: Vec<&'static str>,
}

impl Stats {
    /// One of the figures.
    pub fn figure(&self, name: &str) -> Option<u64> {
        self.figures.iter().find(|(found, _)| *found == name).map(|&(_, value)| value)
    }

    /// The back end and the figures, as text.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let figures = self.figures.iter().map(|&(name, value)| (name, value.to_string()));
        [("io_backend", self.backend.to_owned())].into_iter().chain(figures).collect()
    }
}

impl State {
    /// How many deleted keys have space that is still to be released.
    pub fn release_backlog_keys(&self) -> u64 {
        let keyspace = &self.dataset.keyspace;
        let flushed_keys: usize = keyspace.unnamed().map(|(_, table)| table.len()).sum();
        (flushed_keys + keyspace.table_of(Space::TRASH).len()) as u64
    }

    pub fn stats(&self) -> Stats {
        let (keyspace, ledger) = (&self.dataset.keyspace, &self.dataset.ledger);
        let (fetcher, manifest) = (&self.dataset.fetcher, &self.checkpoint.manifest);
        let counters = &fetcher.directory.counters;
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        let accounts = ledger.liveness.accounts();
        let live_bytes = |cold| {
            accounts
                .iter()
                .filter(|(id, _)| id.is_cold() == cold)
                .map(|(_, account)| account.live_bytes)
                .sum()
        };
        let keys_on_disk: usize =
            keyspace.tables.iter().map(|it| it.len() - it.visible_len()).sum();
        let dead_bytes = accounts.values().map(|account| account.wasted_bytes()).sum();
        let is_full = self.disk.is_full() || self.disk.jobs_bytes() <= 0;
        let cache = fetcher.cache.lock();
        #[rustfmt::skip]
        let figures = [
            ("format_version", FORMAT_VERSION.into(),
                "The version of the file format that is written."),
            ("keyspace_memory_bytes", keyspace.heap_bytes() as u64,
                "The RAM that keys and small elements take."),
            ("keyspace_memory_limit_bytes", self.memory.keyspace_share() as u64,
                "How much RAM keys and small elements may take at present."),
            ("keys_on_disk", keys_on_disk as u64,
                "Keys that have left RAM altogether."),
            ("cache_bytes", cache.bytes() as u64,
                "The RAM in cached data."),
            ("unwritten_bytes", cache.unwritten_bytes() as u64,
                "The RAM in data on its way to disk."),
            ("offloaded_bytes", live_bytes(false),
                "Large values on disk, before compression."),
            ("spilled_bytes", live_bytes(true),
                "Small elements on disk, before compression."),
            ("segments", accounts.len() as u64,
                "The files that hold the journal and the data."),
            ("segment_bytes", self.journal.segment_bytes(),
                "The size of a new segment."),
            ("disk_bytes", self.disk.used_bytes(),
                "The size of all the store's files."),
            ("disk_dead_bytes", dead_bytes,
                "The part of the files that is no longer needed."),
            ("disk_room_bytes", self.disk.room_bytes(),
                "The room left for new jobs."),
            ("disk_full", u64::from(is_full),
                "1 while new jobs are refused."),
            ("checkpoint_bytes", manifest.checkpoint_bytes,
                "How much a restart must load."),
            ("release_backlog_keys", self.release_backlog_keys(),
                "Deleted keys whose space has not been freed yet."),
            ("cache_hits_total", cache.hits,
                "Reads that the cache answered."),
            ("cache_misses_total", read(&counters.misses),
                "Disk reads that commands waited for."),
            ("blocking_reads_total", read(&counters.blocking_reads),
                "Disk reads that held up all clients."),
            ("tasks_total", self.holds.tasks_total(),
                "Large commands that ran alongside other clients."),
            ("disk_reads_total", read(&counters.disk_reads),
                "Reads from disk."),
            ("disk_read_bytes_total", read(&counters.read_bytes),
                "Bytes read from disk."),
            ("disk_written_bytes_total", read(&counters.written_bytes),
                "Bytes written to disk."),
            ("journal_batches_total", read(&counters.batches),
                "Writes to the journal."),
            ("journal_syncs_total", read(&counters.syncs),
                "Syncs of the journal."),
            ("journal_sync_microseconds_total", read(&counters.sync_nanos) / 1000,
                "Time spent syncing the journal."),
            ("lock_held_microseconds_total", read(&counters.lock_nanos) / 1000,
                "Time for which the lock was held."),
            ("checkpoints_total", read(&counters.checkpoints),
                "Checkpoints taken."),
            ("compactions_total", read(&counters.compactions),
                "Segments rewritten without their dead data."),
            ("records_mended_total", read(&counters.mended),
                "Damaged records replaced with another member's copy."),
            ("segments_freed_total", read(&counters.segments_freed),
                "Segments freed because all of their data was dead."),
        ];
        let table = |index| Db::new(index).map(|db| keyspace.table_of(db.into()));
        Stats {
            keyspace: std::array::from_fn(|index| {
                table(index).map_or((0, 0), |table| (table.len(), table.expiring_len()))
            }),
            blocked: self.interests.waiting(),
            expired_keys: self.expired_keys,
            last_checkpoint_ms: manifest.time_ms,
            checkpointing: self.dataset.is_capturing(),
            backend: fetcher.directory.disk.backend(),
            under_pressure: is_full || self.memory.is_overrun(),
            figures: figures.map(|(name, value, _)| (name, value)).into(),
            meanings: figures.map(|(.., meaning)| meaning).into(),
        }
    }
}
