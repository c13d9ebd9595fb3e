//! The one place where the disk budget admits or refuses a transaction, by what it has done.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{State, Store};
use crate::budget::{Demand, Patience, Standing, Verdict};
use crate::checkpoint::Work;
use crate::error::{Error, Result};
use crate::keyspace::{Handle, Kind, Open, Slot, Space};
use crate::sequence::{Sequence, Summary};

/// What a key takes beside its name and entries.
const KEY_BYTES: u64 = 16;
/// The least that an entry takes beside its value. The index of a tree does not know of tags.
const ENTRY_BYTES: u64 = 3;

/// What the gate keeps for a caller.
#[derive(Default)]
pub(super) struct Admission {
    /// This outlasts a transaction.
    standing: Standing,
    /// Its copy in the caller's waiter, which is served on another's attempt.
    lent: Option<LentStanding>,
    patience: Patience,
    /// The number of the measurement of the disk that left the last try without room.
    pub awaited: Option<u64>,
    /// The journal's length after that try, if it has left dead records there.
    pub littered: Option<u64>,
}

/// A caller's standing while it is blocked. The waiter changes it, and the caller then takes it back.
#[derive(Clone)]
pub(super) struct LentStanding(Arc<Mutex<Standing>>);

/// What becomes of a transaction for which room may be on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnShortage {
    /// It waits and is run again.
    Retry,
    /// It cannot be run again, so it is admitted if that is safe.
    Decide,
    /// It is a waiter, and is admitted if that is safe. Otherwise one that takes a job waits, which
    /// stalls its key. Any other is refused, since it would hold up the pops that it waits for.
    Stall,
    /// It is refused, and its caller comes back later.
    Refuse,
}

impl Admission {
    /// For the caller's next transaction.
    #[inline]
    pub fn next(&mut self) -> Self {
        Self { standing: self.standing, lent: self.lent.take(), ..Self::default() }
    }

    /// Takes the standing back from a waiter that has ended.
    #[inline]
    pub fn begin(&mut self) {
        if let Some(lent) = self.lent.take() {
            self.standing = *lent.0.lock();
        }
    }

    /// For a waiter that the caller adds.
    pub fn lend(&mut self) -> LentStanding {
        self.lent.insert(LentStanding(Arc::new(Mutex::new(self.standing)))).clone()
    }

    /// Exchanges this standing and a waiter's, before the waiter is served and again after.
    pub fn swap(&mut self, lent: &LentStanding) {
        std::mem::swap(&mut self.standing, &mut lent.0.lock());
    }

    /// For the next waiter, which has not waited for room yet.
    pub fn renew_patience(&mut self) {
        self.patience = Patience::default();
    }
}

impl Store<'_> {
    /// Checks that the disk has room for all that the transaction has done so far. It is called
    /// before every commit, and may be called earlier too. After an error the transaction must fail:
    /// [`Error::Retry`] if room is on its way, and otherwise [`Error::DiskFull`].
    #[inline]
    pub(crate) fn check_room(&mut self) -> Result<()> {
        self.overflow.check_refusal()?;
        if !self.written && self.effect.grown_bytes() == 0 {
            return Ok(());
        }
        let (work, batch_bytes) = (self.state.work(), self.state.journal.pending_bytes());
        match self.state.disk.has_ample_room(&self.effect, work, batch_bytes) {
            true => Ok(()),
            false => self.ask_for_room(work, batch_bytes),
        }
    }

    /// The check before a commit, inside the transaction's outermost savepoint.
    #[inline]
    pub(super) fn admit(&mut self) -> Result<()> {
        if self.written || self.overflow.has_scratch {
            return self.check_room();
        }
        // A read removes the expired keys that it meets, but its answer is as true without that.
        self.never_wait_for_room();
        if self.check_room().is_err() {
            self.roll_back_keys();
            self.withdraw();
        }
        Ok(())
    }

    #[cold]
    fn ask_for_room(&mut self, work: Work, batch_bytes: u64) -> Result<()> {
        // Operations join the journal's length only when their batch is sealed.
        let unsealed_bytes = self.state.journal.operations().len() as u64;
        let with = |work: Work, bytes| Work { journal_bytes: work.journal_bytes + bytes, ..work };
        let work = Work { dirty_bytes: work.dirty_bytes - self.drained_bytes(), ..work };
        let demand = Demand {
            effect: self.effect,
            before: with(self.began, self.earlier_bytes.min(unsealed_bytes)),
            after: with(work, unsealed_bytes),
            batch_bytes,
            is_scratch: !self.written,
            can_wait: matches!(self.on_shortage, OnShortage::Retry | OnShortage::Refuse),
        };
        let may_retry = self.on_shortage == OnShortage::Retry
            || self.on_shortage == OnShortage::Stall && self.effect.takes();
        let Admission { standing, patience, awaited, .. } = &mut self.retry.admission;
        let disk = &mut self.state.disk;
        match disk.judge(&demand, standing, patience) {
            Verdict::Admit => Ok(()),
            Verdict::Wait if may_retry => {
                *awaited = Some(disk.measurements());
                Err(Error::Retry)
            }
            Verdict::Wait | Verdict::Refuse => Err(Error::DiskFull(disk.limit())),
        }
    }

    /// What the transaction has brought back from disk and then popped.
    #[inline]
    fn drained_bytes(&self) -> u64 {
        let thawed_bytes = self.state.dataset.ledger.thawed().bytes - self.began.thawed_bytes;
        thawed_bytes.min(self.effect.popped_bytes())
    }

    /// Has a lack of room refuse the transaction at once. For work that is tried again anyway.
    pub(crate) fn never_wait_for_room(&mut self) {
        self.on_shortage = OnShortage::Refuse;
    }

    /// Accounts for what has been committed, and starts measuring anew.
    #[inline]
    pub(super) fn record_effect(&mut self) {
        self.state.redo.drained_bytes += self.drained_bytes();
        let effect = std::mem::take(&mut self.effect);
        self.state.disk.record(&effect, &mut self.retry.admission.standing);
        (self.began, self.first_value) = (self.state.work(), None);
        self.earlier_bytes = self.state.journal.operations().len() as u64;
    }

    /// Notes that a consumer was given entries of a stream.
    #[inline]
    pub(crate) fn note_delivery(&mut self, count: u64, bytes: u64) {
        self.effect.deliver(count, bytes);
    }

    /// Shows the budget a value that is being added to a key, in case it is a job.
    #[inline]
    pub(crate) fn note_added(&mut self, handle: Handle, value: &[u8]) {
        if self.state.disk.sightings().is_some() && handle.space != Space::SCRATCH {
            let is_queued = matches!(self.kind_of(handle), Kind::List | Kind::SortedSet);
            self.state.disk.sightings().into_iter().for_each(|it| it.note_added(value, is_queued));
        }
    }

    /// Shows it a value that the caller gets or removes, or with `None` one that stays on disk.
    #[inline]
    pub(crate) fn note_taken(&mut self, value: Option<&[u8]>) {
        if let Some(sightings) = self.state.disk.sightings().filter(|_| self.effect.takes()) {
            sightings.note_taken(value);
        }
    }

    /// Runs a removal of elements that nobody gets, which is no sign of a consumer.
    pub(crate) fn discard(&mut self, remove: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.effect;
        remove(self).map(|()| self.effect.disown_takes(&before))
    }

    /// Runs a change to entries that are no jobs, which is no sign of a producer or a consumer.
    pub(crate) fn change_settings(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.effect;
        change(self).map(|()| self.effect.disown_jobs(&before))
    }

    /// Measures entries that were added to a part or, if both figures are negative, removed.
    #[inline]
    pub(super) fn measure_entries(&mut self, handle: Handle, part: u8, count: i64, bytes: i64) {
        match handle.space {
            // What a task keeps for itself takes room, but it is no job.
            Space::SCRATCH => self.effect.grow(bytes),
            _ => self.effect.add_entries(self.kind_of(handle), part, count, bytes),
        }
    }

    /// Measures a key that is about to be removed.
    #[inline]
    pub(super) fn measure_removal(&mut self, handle: Handle) {
        self.effect.grow(-(self.size_of_key(handle) as i64));
    }

    /// Measures a key that a task has built off the lock, where nobody was asked to pay for it.
    pub(super) fn measure_adoption(&mut self, handle: Handle) {
        self.effect.adopt(self.size_of_key(handle));
    }

    #[inline]
    fn size_of_key(&self, handle: Handle) -> u64 {
        match self.keyspace().slot(handle.place) {
            // Decoding takes time, so what the key has on disk counts only when room is short.
            Slot::Closed(encoding) if !self.state.is_short_of_disk() => encoding.len() as u64,
            slot => slot_bytes(slot),
        }
    }

    /// Measures a key that is being added. Its trees are shared with the key that it is a copy of.
    #[inline]
    pub(super) fn measure_addition(&mut self, open: &Open) {
        let packed_bytes: usize = open.object.parts().iter().map(Sequence::packed_bytes).sum();
        let bytes = open.key.len() + packed_bytes + KEY_BYTES as usize;
        self.effect.grow(bytes as i64);
        self.state.redo.count_key(bytes);
    }

    /// After a transaction has been undone, takes back the large values that it has put in the
    /// journal. Otherwise a producer that keeps trying would fill the disk with dead values.
    #[cold]
    pub(super) fn withdraw(&mut self) {
        let State { journal, dataset, redo, .. } = self.state;
        redo.rewind(self.began);
        // A snapshot that has outlived the transaction may still read them.
        let mark =
            self.first_value.take().filter(|(_, pins)| dataset.ledger.pin.holders() <= *pins);
        if let Some(first) =
            mark.and_then(|(mark, _)| journal.rewind(mark, &mut dataset.ledger.liveness))
        {
            self.reader.fetcher.cache.lock().withdraw(first);
            self.reader.reads.withdraw(first);
        }
        let (admission, length) = (&mut self.retry.admission, self.state.journal.appended_bytes());
        if admission.awaited.is_some() && length > self.began.journal_bytes {
            admission.littered = Some(length);
        }
    }
}

/// What the entries of a tree take, at least.
pub(super) fn tree_bytes(summary: Summary) -> u64 {
    summary.bytes + summary.count * ENTRY_BYTES
}

/// What a key's name and contents take, at least.
pub(super) fn slot_bytes(slot: &Slot) -> u64 {
    match slot {
        Slot::Open(open) => key_bytes(open),
        Slot::Closed(encoding) => Open::decode(encoding).map_or(0, |open| key_bytes(&open)),
    }
}

fn key_bytes(open: &Open) -> u64 {
    let part_bytes = |part: &Sequence| {
        let roots = part.pieces().1.iter().map(|root| root.summary);
        let inline_bytes: u64 = roots.map(|root| tree_bytes(root) - root.offloaded_bytes).sum();
        inline_bytes + part.packed_bytes() as u64 + part.summary().offloaded_bytes
    };
    open.key.len() as u64 + KEY_BYTES + open.object.parts().iter().map(part_bytes).sum::<u64>()
}
