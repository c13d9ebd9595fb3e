//! Group commit: whoever writes the journal writes it for everyone.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::{Caller, Job, Runtime, StateGuard};
use crate::error::{Error, Result};
use crate::journal::log::Log;
use crate::journal::{JournalWriter, Position, Ticket};
use crate::tuning::replication::HELD_BYTES_MAX;
use crate::txn::State;

/// One of the steps that a batch of transactions takes, in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitStep {
    /// Ends the batch, unless an earlier one has not been submitted yet.
    Prepare,
    /// Writes it.
    Submit,
    /// Syncs what was written, if the options ask for that.
    Complete,
    /// Declares what is complete final, which lets replies and checkpoints go ahead.
    Commit,
}

/// Calls the write that it is given, once.
type Cover = fn(&mut dyn FnMut());

/// The caller that has undertaken to have the pending batch written.
struct Host<'a>(&'a Runtime);

impl<'a> Host<'a> {
    /// Becomes the host, or has the present one see to `position` too.
    fn unless_hosted(runtime: &'a Runtime, position: Position) -> Option<Self> {
        let hosted = &mut runtime.gathering.lock().hosted;
        let earlier = std::mem::replace(hosted, Some(position).max(*hosted));
        earlier.is_none().then(|| Self(runtime))
    }

    /// Returns how far the journal must be written.
    fn resign(self) -> Position {
        ManuallyDrop::new(self).0.gathering.lock().hosted.take().unwrap_or_default()
    }
}

impl Drop for Host<'_> {
    /// Its future was cancelled.
    fn drop(&mut self) {
        self.0.gathering.lock().hosted = None;
        self.0.jobs.wake(Job::Journal);
    }
}

impl Runtime {
    /// Notes a turn with the lock that has added to the journal.
    pub(super) fn gather(&self, state: &State, transactions: u32) {
        // Without a sync a write is over sooner than a thread is woken.
        if state.journal.syncs_every_batch() {
            let (bytes, now) = (state.journal.pending_bytes(), self.clock.monotonic());
            let is_due = self.gathering.lock().add_turn(transactions, bytes, now);
            if is_due && (bytes >= HELD_BYTES_MAX || !self.hold_batch()) {
                self.jobs.wake(Job::Journal);
            }
        }
    }

    /// Leaves the pending batch to gather until the group has committed the last, if it has not. A
    /// batch costs every node a write and several wake-ups, so at the pace of its own disk a leader
    /// would make many small ones.
    fn hold_batch(&self) -> bool {
        self.journal.log().is_some_and(|log| log.hold_batch())
    }

    /// Whether other callers are likely to add to the pending batch in a moment.
    pub fn expects_more(&self) -> bool {
        self.gathering.lock().expects_more(|| self.clock.monotonic())
    }

    #[inline]
    pub fn is_committed(&self, ticket: Ticket) -> bool {
        ticket.position <= self.journal.committed()
    }

    /// Whether nothing can take back or contradict what was done before a ticket.
    #[inline]
    fn is_final(&self, ticket: Ticket) -> bool {
        let committed = self.journal.committed();
        let is_checked =
            || self.journal.log().is_none_or(|log| log.checks.has_passed(ticket.check));
        ticket.position < committed || ticket.position == committed && is_checked()
    }

    /// Whether a ticket is final, and no back-pressure holds its reply.
    #[inline]
    pub fn may_reply(&self, ticket: Ticket) -> bool {
        self.is_final(ticket) && !self.is_congested()
    }

    /// Has the ticket's batch written, by this caller or the journal's thread, and waits until
    /// its reply may leave.
    pub async fn durable(&self, ticket: Ticket, caller: Caller) -> Result<()> {
        self.start_write(ticket.position, caller, |write| write());
        self.wait_until_final(ticket).await
    }

    /// Like [`Runtime::durable`], for tasks that share a thread. Only the first to wait for a batch
    /// takes turns with the others, by `pause`, and then sees to the write. The rest just sleep.
    pub async fn durable_together<F: Future<Output = ()>>(
        &self,
        ticket: Ticket,
        pause: fn() -> F,
        cover: Cover,
    ) -> Result<()> {
        if self.is_committed(ticket) {
            pause().await;
        } else if let Some(host) = Host::unless_hosted(self, ticket.position) {
            pause().await;
            while !self.is_committed(ticket) && self.expects_more() {
                pause().await;
            }
            match (host.resign(), self.is_committed(ticket)) {
                (position, false) => self.start_write(position, Caller::Async, cover),
                // Its own reply must not wait for the write of others.
                (position, true) if position > self.journal.committed() => {
                    self.jobs.wake(Job::Journal)
                }
                _ => {}
            }
        }
        self.wait_until_final(ticket).await
    }

    /// Sees to it that the journal is written up to `position`. An async caller's own write runs
    /// within `cover`.
    fn start_write(&self, position: Position, caller: Caller, cover: Cover) {
        let is_committed = position <= self.journal.committed();
        if is_committed || self.health().check().is_err() || self.hold_batch() {
            return;
        }
        let regroup = MutexGuard::map(self.gathering.lock(), |gathering| &mut gathering.regroup);
        let (is_regrouping, has_timer) = (regroup.is_waiting(), regroup.has_timer());
        drop(regroup);
        let flushed = match caller {
            _ if has_timer => return,
            _ if is_regrouping => None,
            Caller::Blocking => (!self.journal.writer.is_locked()).then(|| self.flush(false)),
            Caller::Async => self.flush_if_quick(cover),
        };
        // On a full disk the journal's thread keeps trying. Other errors have stopped the engine.
        if !matches!(flushed, Some(Ok(()))) {
            self.jobs.wake(Job::Journal);
        }
    }

    async fn wait_until_final(&self, ticket: Ticket) -> Result<()> {
        if let Some(log) = self.journal.log()
            && !self.is_final(ticket)
            && log.checks.want(ticket.check)
        {
            log.notify();
        }
        let waited = self.health().wait_until(|| self.may_reply(ticket)).await;
        // What was committed before the engine stopped has happened, and must not be called failed.
        waited.or_else(|error| if self.is_final(ticket) { Ok(()) } else { Err(error) })
    }

    /// Ends the pending batch with a record that will be synced, has the journal's thread write
    /// it, and returns its end.
    pub fn seal_batch(&self, state: &mut State) -> Position {
        let liveness = &mut state.dataset.ledger.liveness;
        let end = state.journal.seal(self.journal.synced(), true, liveness);
        self.jobs.wake(Job::Journal);
        end
    }

    /// The step of the journal's thread. It returns a pause if callers are awaited.
    pub(super) fn flush_unless_regrouping(&self) -> Result<Option<Duration>> {
        let set_timer = || self.gathering.lock().regroup.set_timer(self.clock.monotonic());
        match set_timer() {
            None => self.flush(false).map(|()| set_timer()),
            pause => Ok(pause),
        }
    }

    /// Takes all that is pending through every step. With `sync` it is synced even under
    /// `everysec`.
    pub(super) fn flush(&self, sync: bool) -> Result<()> {
        if let Some(log) = self.journal.log().filter(|_| !self.is_serving()) {
            return self.flush_entries(log);
        }
        loop {
            let (mut writer, state) = self.lock_with(&self.journal.writer);
            if !writer.has_prepared() {
                return self.flush_locked(writer, state, sync);
            }
            // A full disk has held a batch up.
            drop(state);
            let _guard = self.fetcher.abort_on_panic();
            self.submit(&mut writer)?;
            self.complete(&mut writer)?;
            self.commit_unless_withheld();
        }
    }

    /// Writes the entries of a member that makes none. It needs no turn with the state's lock, which
    /// a replay may hold for long.
    fn flush_entries(&self, log: &Log) -> Result<()> {
        let (mut writer, _guard) = (self.journal.writer.lock(), self.fetcher.abort_on_panic());
        // A full disk may have held up an earlier batch.
        self.submit(&mut writer)?;
        self.journal.prepare_entries(&mut writer, log);
        self.submit(&mut writer)?;
        self.complete(&mut writer)?;
        drop(writer);
        self.commit();
        Ok(())
    }

    /// Commits all that is pending, and stops the engine before another transaction can run. So a
    /// transaction that gets [`Error::Closed`] has not happened.
    pub(super) fn flush_and_stop(&self) -> Result<()> {
        let (mut writer, mut state) = self.lock_with(&self.journal.writer);
        // A full disk may have held up an earlier batch.
        self.submit(&mut writer)?;
        self.prepare(&mut writer, &mut state, true)?;
        self.submit(&mut writer)?;
        self.complete(&mut writer)?;
        self.commit_unless_withheld();
        self.health().stop(Error::Closed);
        Ok(())
    }

    /// Writes the pending batch if nobody else is at it and it will be quick.
    fn flush_if_quick(&self, cover: Cover) -> Option<Result<()>> {
        let writer = self.journal.writer.try_lock().filter(|writer| !writer.has_prepared())?;
        let state = self.state.try_lock(&self.fetcher)?;
        let is_quick = self.gathering.lock().suits_a_caller(state.journal.pending_bytes());
        let (mut locks, mut outcome) = (Some(is_quick.then_some((writer, state))?), None);
        cover(&mut || {
            outcome = locks.take().map(|(writer, state)| self.flush_locked(writer, state, false));
        });
        outcome
    }

    fn flush_locked(
        &self,
        mut writer: MutexGuard<JournalWriter>,
        mut state: StateGuard,
        sync: bool,
    ) -> Result<()> {
        let _guard = self.fetcher.abort_on_panic();
        let (bytes, started) = (state.journal.pending_bytes(), self.clock.monotonic());
        let is_everysec = !state.journal.syncs_every_batch();
        self.prepare(&mut writer, &mut state, sync)?;
        drop(state);
        self.submit(&mut writer)?;
        if is_everysec && sync {
            // Later batches need no sync, so they are written and committed during this one.
            let submitted = writer.take_submitted();
            drop(writer);
            let completed = submitted.map_or(Ok(()), |batch| self.journal.complete(batch));
            self.health().stop_on_failure(completed)?;
        } else {
            self.complete(&mut writer)?;
            self.gathering.lock().write_times.note(bytes, self.clock.monotonic() - started);
            drop(writer);
        }
        self.commit_unless_withheld();
        self.fetcher.resume();
        Ok(())
    }

    /// Runs one step by itself.
    pub fn step_commit(&self, step: CommitStep) -> Result<()> {
        self.check_writable()?;
        let writer = &self.journal.writer;
        match step {
            CommitStep::Prepare => {
                let (mut writer, mut state) = self.lock_with(writer);
                self.prepare(&mut writer, &mut state, false)
            }
            CommitStep::Submit => self.submit(&mut writer.lock()),
            CommitStep::Complete => {
                self.complete(&mut writer.lock()).map(|()| self.fetcher.resume())
            }
            CommitStep::Commit => {
                self.commit();
                Ok(())
            }
        }
    }

    /// Leaves the last step to [`Runtime::step_commit`], or takes it back.
    pub fn withhold_commits(&self, withholds: bool) {
        self.withholds_commits.store(withholds, Ordering::SeqCst);
        self.commit_unless_withheld();
    }

    fn prepare(&self, writer: &mut JournalWriter, state: &mut State, sync: bool) -> Result<()> {
        self.health().check()?;
        self.gathering.lock().start_next(self.clock.monotonic(), state.journal.syncs_every_batch());
        writer.follow_budget(state.options.memory_bytes);
        let liveness = &mut state.dataset.ledger.liveness;
        self.journal.prepare(writer, &mut state.journal, liveness, sync);
        Ok(())
    }

    fn submit(&self, writer: &mut JournalWriter) -> Result<()> {
        self.health().check()?;
        self.health().stop_on_failure(self.journal.submit(writer))
    }

    fn complete(&self, writer: &mut JournalWriter) -> Result<()> {
        let completed = writer.take_submitted().map(|batch| self.journal.complete(batch));
        self.health().stop_on_failure(completed.unwrap_or(Ok(())))
    }

    fn commit_unless_withheld(&self) {
        if !self.withholds_commits.load(Ordering::SeqCst) {
            self.commit();
        }
    }

    pub(super) fn commit(&self) {
        if self.journal.log().is_some() && !self.is_serving() {
            self.jobs.wake(Job::Replay);
        }
        if self.journal.commit() {
            // Without threads nothing would end the wait.
            if self.threads {
                self.gathering.lock().note_commit(self.clock.monotonic());
            }
            self.health().notify_progress();
            self.jobs.note_commit();
        }
    }
}
