//! Group commit: whoever writes the journal writes it for everyone.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::Shared;
use crate::error::{Error, Result};
use crate::io::Access;
use crate::journal::{JournalWriter, Position};
use crate::runtime::jobs::Job;
use crate::txn::State;

/// An async caller writes a batch itself only while that is about as quick as a hand-off.
const INLINE_BYTES_MAX: u64 = 32 << 10;
const INLINE_TIME_MAX: Duration = Duration::from_micros(400);
const GATHER_MIN: Duration = Duration::from_micros(10);

/// A point in the order of transactions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) Position);

/// What is known of the batch that is being gathered, to decide who writes it and when.
#[derive(Default)]
pub(crate) struct Gathering {
    since: Option<Instant>,
    current: Turns,
    /// Those of the batch before, which this one will probably resemble.
    previous: Turns,
}

/// The turns with the lock that have added to a batch.
#[derive(Default)]
struct Turns {
    all: u32,
    /// Those with several transactions.
    pipelines: u32,
}

impl Shared {
    /// Notes a turn that has added to the journal. Unless a caller will write the batch, the
    /// journal's thread starts on it once it has gathered for an eighth of what a write takes, so
    /// that it overlaps the turns that follow.
    pub fn gather(&self, state: &mut State, transactions: u32) {
        // Without a sync a write is over sooner than a thread is woken.
        if state.ledger.hot.syncs_every_batch() {
            let (gathering, now) = (&mut state.books.gathering, Instant::now());
            gathering.current.all += 1;
            gathering.current.pipelines += u32::from(transactions > 1);
            let gathered = now - *gathering.since.get_or_insert(now);
            if gathered > (self.write_time() / 8).max(GATHER_MIN) && !self.suits_a_caller(state) {
                self.background.wake(Job::Journal);
            }
        }
    }

    fn write_time(&self) -> Duration {
        Duration::from_nanos(self.journal.batch_nanos.load(Ordering::Relaxed))
    }

    /// Whether an async caller had better write the pending batch itself than wake a thread.
    fn suits_a_caller(&self, state: &State) -> bool {
        let Gathering { current, previous, .. } = &state.books.gathering;
        // Several pipelines bring enough work to keep the caller's thread busy during the write.
        current.pipelines.max(previous.pipelines) <= 1
            && state.ledger.hot.pending_bytes() <= INLINE_BYTES_MAX
            && self.write_time() <= INLINE_TIME_MAX
    }

    /// See [`Engine::expects_more`](super::Engine::expects_more).
    pub fn expects_more(&self) -> bool {
        self.state.try_lock().is_some_and(|state| {
            let Gathering { since, current, previous } = &state.books.gathering;
            let callers = current.all.max(previous.all);
            // From half a write for two callers to nearly one for many, who take longer to come.
            let patience = self.write_time() * (16 + callers.min(12)) / 32;
            callers > 1
                && self.suits_a_caller(&state)
                && since.is_some_and(|since| since.elapsed() < patience)
        })
    }

    pub fn is_durable(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.journal.acknowledged() || self.access == Access::ReadOnly
    }

    /// Writes all that is pending. With `sync` it is synced even under `everysec`.
    pub fn flush(&self, sync: bool) -> Result<()> {
        let mut writer = self.journal.writer.lock();
        if let Some(stalled) = self.journal.take_stalled(&mut writer) {
            self.check()?;
            if self.guard(self.journal.write(&mut writer, stalled))? {
                self.guard(self.journal.sync())?;
            }
            self.progress.notify(usize::MAX);
        }
        let state = self.state.lock();
        self.flush_locked(writer, state, sync)
    }

    fn flush_locked(
        &self,
        mut writer: MutexGuard<JournalWriter>,
        mut state: MutexGuard<State>,
        sync: bool,
    ) -> Result<()> {
        self.check()?;
        let gathering = &mut state.books.gathering;
        if gathering.since.take().is_some() {
            gathering.previous = std::mem::take(&mut gathering.current);
        }
        let (ledger, started) = (&mut state.ledger, Instant::now());
        let is_small = (1..=INLINE_BYTES_MAX).contains(&ledger.hot.pending_bytes());
        let blocks_writers = ledger.hot.syncs_every_batch();
        let batch = ledger.hot.cut(self.journal.synced(), sync, &mut ledger.liveness);
        drop(state);
        let must_sync = self.guard(self.journal.write(&mut writer, batch))?;
        // Under `everysec` later batches are acknowledged while this one is synced.
        let writer = (blocks_writers || !sync).then_some(writer);
        if writer.is_none() {
            self.progress.notify(usize::MAX);
        }
        if must_sync {
            self.guard(self.journal.sync())?;
        }
        if is_small && writer.is_some() {
            self.journal.note_small_batch(started.elapsed());
        }
        drop(writer);
        self.progress.notify(usize::MAX);
        self.fetcher.resume();
        Ok(())
    }

    /// Writes the pending batch if nobody else is at it and it will be quick.
    fn flush_if_quick(&self) -> Option<Result<()>> {
        let writer = self.journal.writer.try_lock().filter(|writer| !writer.is_stalled())?;
        let state = self.state.try_lock().filter(|state| self.suits_a_caller(state))?;
        Some(self.flush_locked(writer, state, false))
    }

    /// See [`Engine::durable`](super::Engine::durable). A caller that `may_block` always leads.
    pub async fn durable(&self, ticket: Ticket, may_block: bool) -> Result<()> {
        let mut tried = false;
        loop {
            let is_settled = || self.is_durable(ticket) && !self.congested.load(Ordering::SeqCst);
            if is_settled() {
                return Ok(());
            }
            self.check()?;
            if !self.threads {
                self.flush(false)?;
                self.catch_up()?;
                continue;
            }
            if !std::mem::replace(&mut tried, true) && !self.is_durable(ticket) {
                let flushed = match may_block {
                    true => (!self.journal.writer.is_locked()).then(|| self.flush(false)),
                    false => self.flush_if_quick(),
                };
                match flushed {
                    // The journal's thread keeps trying on a full disk.
                    None | Some(Err(Error::DiskFull(_))) => self.background.wake(Job::Journal),
                    Some(outcome) => outcome?,
                }
                continue;
            }
            event_listener::listener!(self.progress => progress);
            if !is_settled() && self.failure.get().is_none() {
                progress.await;
            }
        }
    }

    /// Does the background work that congestion waits for, where there are no threads.
    pub fn catch_up(&self) -> Result<()> {
        while self.congested.load(Ordering::SeqCst) {
            Job::Cold.step(self)?;
            Job::Storage.step(self)?;
            drop(self.lock());
        }
        Ok(())
    }
}
