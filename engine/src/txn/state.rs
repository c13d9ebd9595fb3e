//! All that the engine's lock guards.

use std::sync::Arc;

use super::dataset::Dataset;
use super::evict::Evictor;
use super::interests::Interests;
use super::load::Unreadable;
use super::meters::Meters;
use super::observer::Observer;
use super::obstacles::Obstacles;
use super::redo::{Logging, RedoLog};
use super::savepoint::Savepoints;
use super::spill::Spiller;
use super::task::Holds;
use super::traffic::Traffic;
use super::trash::Trash;
use super::undo::UndoLog;
use crate::budget::{DiskBudget, DiskPressure, ExpiryDebt, MemoryBudget};
use crate::checkpoint::{LastCheckpoint, Manifest, Work};
use crate::error::Result;
use crate::journal::JournalHead;
use crate::journal::log::KeptFor;
use crate::keyspace::{Db, Keyspace, Space};
use crate::options::Options;
use crate::segment::liveness::Liveness;
use crate::segment::write::ColdHead;
use crate::segment::{Fetcher, Ledger, SegmentId};
use crate::sequence::Shape;
use crate::tuning::memory::READS;
use crate::tuning::transaction::REPLY_BASIS_BYTES_MIN;

/// The public parts are for the runtime and the offline tools. Types see only a
/// [`Store`](super::Store).
pub(crate) struct State {
    pub options: Options,
    pub dataset: Dataset,
    pub journal: JournalHead,
    pub checkpoint: LastCheckpoint,
    pub memory: MemoryBudget,
    pub disk: DiskBudget,
    pub expiry: ExpiryDebt,
    pub obstacles: Obstacles,
    /// No lease runs out before this date.
    pub lease_grace_end_ms: u64,
    /// Whether only a source may write, as of the last commit.
    pub(super) follows: bool,
    pub(super) frozen_until_ms: u64,
    pub(super) observer: Option<Box<dyn Observer>>,
    pub(super) redo: RedoLog,
    pub(super) undo: UndoLog,
    pub(super) savepoints: Savepoints,
    /// Empty, and kept to encode the next entry in.
    pub(super) entry_buffer: Vec<u8>,
    pub(super) trash: Trash,
    pub(super) interests: Interests,
    pub(super) holds: Holds,
    pub(super) meters: Meters,
    pub(super) traffic: Traffic,
    pub(super) random: fastrand::Rng,
    pub(super) serial: u64,
    pub(super) expired_keys: u64,
    /// Set when the timer thread has work sooner than it expects.
    pub(super) timers_due: bool,
    pub(super) unreadable_deadlines: [Unreadable; Space::COUNT],
    pub(super) spiller: Spiller,
    pub(super) evictor: Evictor,
}

impl State {
    /// The state that a checkpoint held. It starts with [`Logging::Off`], for the replay.
    pub fn new(
        options: Options,
        segment_bytes: u64,
        fetcher: Arc<Fetcher>,
        (manifest, keyspace, liveness): (Manifest, Keyspace, Liveness),
        first_cold: SegmentId,
    ) -> Self {
        fetcher.budget.set_limit(READS.of(options.memory_bytes as usize));
        let ledger = Ledger::new(ColdHead::new(first_cold.number(), segment_bytes), liveness);
        Self {
            random: fastrand::Rng::with_seed(fetcher.directory.secret()),
            dataset: Dataset::new(keyspace, ledger, fetcher, Shape::new(options.chunk_bytes)),
            journal: JournalHead::new(manifest.journal_start, segment_bytes, options.fsync),
            checkpoint: LastCheckpoint {
                manifest,
                work: Work::default(),
                is_renumbered: false,
                basis: None,
            },
            memory: MemoryBudget::new(options.memory_bytes),
            disk: DiskBudget::new(options.disk_bytes, segment_bytes),
            expiry: ExpiryDebt::default(),
            obstacles: Obstacles::default(),
            lease_grace_end_ms: 0,
            follows: false,
            frozen_until_ms: 0,
            observer: None,
            redo: RedoLog::default(),
            undo: UndoLog::default(),
            savepoints: Savepoints::default(),
            entry_buffer: Vec::new(),
            trash: Trash::default(),
            interests: Interests::default(),
            holds: Holds::default(),
            meters: Meters::default(),
            traffic: Traffic::new(options.counted_queues_max),
            serial: 0,
            expired_keys: 0,
            timers_due: false,
            unreadable_deadlines: [Unreadable::default(); Space::COUNT],
            spiller: Spiller::new(),
            evictor: Evictor::default(),
            options,
        }
    }

    pub fn logging(&self) -> Logging {
        self.redo.logging
    }

    /// Ends the replay: from now on the changes are this engine's own.
    pub fn begin_serving(&mut self, now_ms: u64) {
        self.follows = super::follows(&self.dataset.keyspace);
        self.dataset.accesses.forget_before(now_ms);
    }

    pub fn set_logging(&mut self, logging: Logging) {
        self.redo.logging = logging;
    }

    /// Applies new options. The largest segment size, chunk size and back end stay as they were.
    pub fn reconfigure(&mut self, options: &Options) -> Result<()> {
        match self.journal.member() {
            Some(_) => options.validate_for_group()?,
            None => options.validate()?,
        }
        let Options { segment_bytes, chunk_bytes, backend, .. } = self.options;
        if options.memory_bytes < self.options.memory_bytes {
            self.memory.tolerate(self.dataset.keyspace.heap_bytes());
        }
        self.options = Options { segment_bytes, chunk_bytes, backend, ..options.clone() };
        self.memory.set_budget(options.memory_bytes);
        self.dataset.fetcher.budget.set_limit(READS.of(options.memory_bytes as usize));
        self.disk.set_budget(options.disk_bytes);
        self.traffic.set_reported_max(options.counted_queues_max);
        self.journal.set_fsync(options.fsync);
        Ok(())
    }

    /// The most that one transaction may hold in memory for any one purpose.
    #[inline]
    pub fn held_bytes_max(&self) -> u64 {
        self.options.memory_bytes.max(REPLY_BASIS_BYTES_MIN) / 2
    }

    /// All that transactions have done so far.
    #[inline]
    pub fn work(&self) -> Work {
        let thawed = self.dataset.ledger.thawed();
        Work {
            operations: self.redo.operations(),
            thawed_nodes: thawed.nodes,
            thawed_bytes: thawed.bytes,
            evicted_bytes: self.evictor.written_bytes(),
            inserted_bytes: self.redo.inserted_bytes(),
            dirty_bytes: self.redo.inserted_bytes() + thawed.bytes - self.redo.drained_bytes,
            journal_bytes: self.journal.appended_bytes(),
            grown_bytes: self.disk.grown_bytes(),
        }
    }

    /// What transactions have done since the last checkpoint began.
    #[inline]
    pub fn unsaved_work(&self) -> Work {
        self.work().since(self.checkpoint.work)
    }

    #[inline]
    pub fn disk_pressure(&self) -> DiskPressure {
        self.disk.pressure(self.work())
    }

    #[inline]
    pub(super) fn is_short_of_disk(&self) -> bool {
        self.disk_pressure() != DiskPressure::Ordinary
    }

    /// Whether some waiters are to be asked again once their data has been fetched.
    #[inline]
    pub fn has_stalled_waiters(&self) -> bool {
        self.interests.has_stalled()
    }

    /// Whether a reply refers to a value in a segment.
    pub fn is_pinned(&self, id: SegmentId) -> bool {
        self.dataset.fetcher.pins.contains(id)
    }

    /// Whether any database has a key or a queue.
    pub fn has_keys(&self) -> bool {
        let mut spaces = Db::all().flat_map(|db| [db.into(), Space::queues(db)]);
        spaces.any(|space| self.dataset.keyspace.table_of(space).len() > 0)
    }

    /// In a group, decides anew which of the log's segments a checkpoint may take.
    pub fn review_log(&mut self) {
        let kept_for = match self.disk_pressure() {
            DiskPressure::Ordinary => KeptFor::All,
            DiskPressure::Tight => KeptFor::Present,
            DiskPressure::Critical => KeptFor::Nobody,
        };
        self.journal.member_mut().into_iter().for_each(|member| member.review_log(kept_for));
    }

    /// Whether no more records will be added to a segment, and it has no entry that a group keeps.
    pub fn is_sealed(&self, id: SegmentId) -> bool {
        match id.is_cold() {
            true => id < self.dataset.ledger.cold.segment(),
            false => id < self.journal.first_kept().segment(),
        }
    }

    /// Says, once, that the timer thread has work sooner than it expects.
    #[inline]
    pub fn take_timers_due(&mut self) -> bool {
        std::mem::take(&mut self.timers_due) | self.trash.take_urgent()
    }

    /// Notes that no file may be written, so that memory is freed only by dropping copies.
    pub fn set_read_only(&mut self) {
        self.spiller.may_write = false;
    }

    pub fn may_write(&self) -> bool {
        self.spiller.may_write
    }
}
