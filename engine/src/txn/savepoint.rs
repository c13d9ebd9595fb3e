//! The points that a transaction can go back to, and the ways in which it ends.
//!
//! Going back normally reverses the undo log. A transaction that has outgrown memory has *levels*
//! too: each is a snapshot, with the undo log of the time before it. To reach a savepoint that is
//! older than a snapshot, the snapshot is restored first.

use super::snapshot::Snapshot;
use super::undo::UndoLog;
use super::{State, Store, interests};
use crate::budget::Effect;
use crate::error::Result;

#[derive(Clone, Copy)]
struct Savepoint {
    /// A position in the log of the first level that covers it, or else in the current log.
    undo: usize,
    journal: usize,
    interests: interests::Savepoint,
    observed: usize,
    traffic: usize,
    meters: usize,
    expired_keys: u64,
    written: bool,
    effect: Effect,
}

struct Level {
    snapshot: Snapshot,
    log: UndoLog,
    /// How many of the open savepoints are older than the snapshot.
    covered: usize,
}

/// The open savepoints, outermost first, with the levels that they need.
#[derive(Default)]
pub(super) struct Savepoints {
    open: Vec<Savepoint>,
    levels: Vec<Level>,
}

impl Savepoints {
    #[inline]
    fn covered(&self) -> usize {
        self.levels.last().map_or(0, |level| level.covered)
    }

    pub fn has_snapshot(&self) -> bool {
        !self.levels.is_empty()
    }

    /// Whether going back to some savepoint would reverse a part of the current log.
    pub fn needs(&self, log: &UndoLog) -> bool {
        self.open.get(self.covered()).is_some_and(|first| first.undo < log.len())
    }

    /// Where in the journal's pending operations each savepoint is.
    pub fn journal_offsets(&mut self) -> impl Iterator<Item = &mut usize> {
        self.open.iter_mut().map(|savepoint| &mut savepoint.journal)
    }

    /// Where in the log of counted events each savepoint is.
    pub fn traffic_positions(&mut self) -> impl Iterator<Item = &mut usize> {
        self.open.iter_mut().map(|savepoint| &mut savepoint.traffic)
    }
}

impl Store<'_> {
    /// Runs a part of the transaction that is undone by itself if it fails.
    #[inline]
    pub(crate) fn nested<T, E>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.open_savepoint();
        let outcome = operation(self);
        self.close_savepoint(outcome.is_ok());
        outcome
    }

    /// Makes the changes so far final, and releases what they removed. No savepoint may be open.
    #[inline]
    pub(crate) fn commit(&mut self) {
        let State { undo, dataset, trash, .. } = self.state;
        undo.commit(dataset, trash, self.reader.reads);
        self.overflow.note_truncation(0);
        self.record_effect();
        self.review_following();
        self.commit_observed();
        self.state.traffic.commit();
        self.state.meters.commit();
    }

    #[inline]
    pub(super) fn open_savepoint(&mut self) {
        let state = &mut *self.state;
        state.savepoints.open.push(Savepoint {
            undo: state.undo.len(),
            journal: state.journal.operations().len(),
            interests: state.interests.savepoint(),
            observed: state.observer.as_ref().map_or(0, |observer| observer.position()),
            traffic: state.traffic.position(),
            meters: state.meters.position(),
            expired_keys: state.expired_keys,
            written: self.written,
            effect: self.effect,
        });
    }

    /// Closes the innermost savepoint, and either keeps or undoes what has been done since.
    #[inline]
    pub(super) fn close_savepoint(&mut self, keeps: bool) {
        let savepoint = self.state.savepoints.open.pop().expect("a savepoint is open");
        if !keeps {
            self.roll_back(savepoint);
        } else if self.state.savepoints.covered() > self.state.savepoints.open.len() {
            self.uncover();
        }
    }

    /// Undoes the changes to keys since the innermost savepoint, which stays open. The waiters and
    /// watches that came meanwhile are kept.
    #[cold]
    pub(super) fn roll_back_keys(&mut self) {
        let savepoint = self.state.savepoints.open.pop().expect("a savepoint is open");
        self.roll_back(Savepoint { interests: self.state.interests.savepoint(), ..savepoint });
        self.open_savepoint();
    }

    /// Takes a savepoint that has been closed out of its level, which may then be needless.
    #[cold]
    fn uncover(&mut self) {
        let State { savepoints, dataset, trash, .. } = self.state;
        let (Some(mut level), reads) = (savepoints.levels.pop(), &mut *self.reader.reads) else {
            return;
        };
        level.covered = savepoints.open.len();
        if level.covered > savepoints.covered() {
            return savepoints.levels.push(level);
        }
        if let Some(saved) = dataset.drop_snapshot(level.snapshot) {
            let log = saved.into_sequence();
            log.pieces().1.iter().for_each(|root| trash.dispose_node(dataset, reads, root));
        }
        level.log.commit(dataset, trash, reads);
    }

    fn roll_back(&mut self, savepoint: Savepoint) {
        if let Err(error) = self.undo_since(savepoint) {
            // Only the journal now has the state before the transaction, so nothing more may run.
            self.reader.fetcher.health.stop(error);
            self.state.undo = UndoLog::default();
            self.overflow.check_at_once();
        }
        let State { journal, redo, interests, observer, .. } = self.state;
        journal.operations().truncate(savepoint.journal);
        self.overflow.note_truncation(savepoint.journal);
        redo.select(None);
        interests.roll_back(savepoint.interests);
        observer.iter_mut().for_each(|observer| observer.roll_back(savepoint.observed));
        self.state.traffic.roll_back(savepoint.traffic);
        self.state.meters.roll_back(savepoint.meters);
        self.state.expired_keys = savepoint.expired_keys;
        (self.written, self.effect) = (savepoint.written, savepoint.effect);
    }

    fn undo_since(&mut self, savepoint: Savepoint) -> Result<()> {
        let State { savepoints, undo, dataset, trash, .. } = self.state;
        let depth = savepoints.open.len();
        let level = savepoints.levels.pop_if(|level| level.covered > depth);
        // An inner part may have failed to be undone.
        dataset.fetcher.health.check()?;
        if let Some(level) = level {
            // The accounts are restored too, so what the current log keeps needs no releasing.
            *undo = level.log;
            dataset.restore_snapshot(level.snapshot)?;
            self.overflow.reopen_keys_in_use(dataset);
        }
        undo.roll_back(savepoint.undo, dataset, trash, self.reader.reads)
    }

    /// Empties the undo log, so that the keys that it refers to may leave RAM.
    pub(super) fn retire_undo_log(&mut self) {
        let State { savepoints, undo, dataset, trash, .. } = self.state;
        let covered = savepoints.covered();
        if savepoints.needs(undo) {
            undo.spill(dataset, self.reader.reads);
            let (log, covered) = (std::mem::take(undo), savepoints.open.len());
            savepoints.levels.push(Level { snapshot: dataset.take_snapshot(), log, covered });
        } else {
            // Any savepoint that is older than these changes is older than a snapshot.
            undo.commit(dataset, trash, self.reader.reads);
            savepoints.open[covered..].iter_mut().for_each(|savepoint| savepoint.undo = 0);
        }
    }
}
