//! Gives disk space back.
//!
//! A checkpoint finds the segments that are dead or sparse as it begins. They are freed or
//! compacted only once it is published, so that recovery cannot need what was dropped, and once
//! every older snapshot is gone.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{AT_ONCE, Job};
use crate::budget::DiskPressure;
use crate::error::{DiskLimit, Error, Result};
use crate::runtime::Runtime;
use crate::segment::liveness::Account;
use crate::segment::write::{Compacted, Compaction};
use crate::segment::{FileName, Pin, SegmentId, count};
use crate::tuning::disk::TIGHT_SEGMENTS;
use crate::tuning::journal::RECYCLED_LIFETIME;
use crate::tuning::reclaim::{
    CRITICAL_SPARSE_DIVISOR, FULL_DISK_PAUSE, REST_FACTOR, SPARSE_DIVISOR, SPARSE_MAX,
    UNREADABLE_PAUSE, WASTE_BYTES_MIN, WASTE_DIVISOR,
};
use crate::tuning::threads::TICK;
use crate::txn::State;

/// What a checkpoint makes unnecessary.
pub(super) struct Garbage {
    pin: Pin,
    /// With the lengths of their files.
    dead: Vec<(SegmentId, u64)>,
    sparse: Vec<(SegmentId, Account)>,
}

impl Garbage {
    /// Segments that no checkpoint names.
    pub fn dead(pin: Pin, dead: Vec<(SegmentId, u64)>) -> Self {
        Self { pin, dead, sparse: Vec::new() }
    }

    pub fn take_pin(&mut self) -> Pin {
        std::mem::take(&mut self.pin)
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_held()
    }
}

/// All times are the clock's monotonic ones.
#[derive(Default)]
pub(super) struct Reclaimer {
    pinned: VecDeque<Garbage>,
    /// Segments that no snapshot needs, with their lengths. Only those that replies pin stay here.
    dead: Vec<(SegmentId, u64)>,
    sparse: VecDeque<(SegmentId, Account)>,
    compaction: Option<Compaction>,
    /// Segments that could not be read through, and when they may be tried again.
    unreadable: BTreeMap<SegmentId, Duration>,
    last_freed: Duration,
    /// After a compaction found no room: when another may be tried.
    paused_until: Option<Duration>,
    /// The disk space that writers had taken when the last segment was done.
    written_before: u64,
    /// Whether the last compaction took its space from the reserve.
    has_spent_reserve: bool,
}

/// The limit that the disk is about to reach, if it is.
fn critical_limit(state: &State) -> Option<DiskLimit> {
    (state.disk_pressure() == DiskPressure::Critical).then_some(state.disk.limit())
}

fn accounts(state: &State) -> impl Iterator<Item = (SegmentId, &Account)> {
    state.dataset.ledger.liveness.accounts().iter().map(|(&id, account)| (id, account))
}

fn sealed(state: &State) -> impl Iterator<Item = (SegmentId, &Account)> {
    accounts(state).filter(|&(id, _)| state.is_sealed(id))
}

/// What a checkpoint would free without copying.
pub(super) fn dead_bytes(state: &State) -> u64 {
    // A checkpoint seals the current cold segment if it is dead, so that counts too.
    accounts(state)
        .filter(|&(id, account)| account.live_slots == 0 && (id.is_cold() || state.is_sealed(id)))
        .map(|(_, account)| account.file_bytes.max(1))
        .sum()
}

fn is_worth_compacting(account: &Account, divisor: u64) -> bool {
    account.wasted_bytes() > account.file_bytes / divisor + WASTE_BYTES_MIN
}

/// What checkpoints and compaction would free of the segments' files, if space were short.
pub(super) fn reclaimable_bytes(state: &State) -> u64 {
    let of = |account: &Account| match account.live_slots {
        0 => account.file_bytes,
        _ if is_worth_compacting(account, CRITICAL_SPARSE_DIVISOR) => {
            account.wasted_bytes() - WASTE_BYTES_MIN
        }
        _ => 0,
    };
    state.dataset.ledger.unfreed_bytes + accounts(state).map(|(_, it)| of(it)).sum::<u64>()
}

impl Reclaimer {
    /// The segments worth compacting, the sparsest first. A queue that is being drained has
    /// only one or two that are partly dead, so it causes none.
    pub fn choose_sparse(&self, state: &State) -> Vec<SegmentId> {
        let is_busy = self.is_compacting()
            || self.paused_until.is_some()
            || self.pinned.iter().any(|garbage| !garbage.sparse.is_empty());
        let in_use = || {
            sealed(state)
                .filter(|(id, _)| !state.is_pinned(*id))
                .filter(|(id, account)| account.live_slots > 0 && !self.unreadable.contains_key(id))
        };
        let (file_bytes, mut waste) = in_use().fold((0, 0), |(all, waste), (_, account)| {
            (all + account.file_bytes, waste + account.wasted_bytes())
        });
        let share = (file_bytes - waste) / WASTE_DIVISOR;
        let (tolerated, divisor) = match state.disk_pressure() {
            DiskPressure::Ordinary => (share + state.journal.segment_bytes(), SPARSE_DIVISOR),
            DiskPressure::Tight => (share, SPARSE_DIVISOR),
            DiskPressure::Critical => {
                let ample = TIGHT_SEGMENTS * state.journal.segment_bytes() as i64;
                let lacking = (ample - state.disk.flow_bytes(state.work())) as u64;
                (share.min(waste.saturating_sub(lacking)), CRITICAL_SPARSE_DIVISOR)
            }
        };
        if is_busy || waste <= tolerated {
            return Vec::new();
        }
        let mut sparse: Vec<_> =
            in_use().filter(|(_, account)| is_worth_compacting(account, divisor)).collect();
        sparse.sort_by_key(|(_, account)| {
            u128::from(account.live_bytes) * 1024 / u128::from(account.held_bytes.max(1))
        });
        // Going somewhat below what is tolerated keeps the next round from starting at once.
        let needed = sparse.into_iter().take(SPARSE_MAX).take_while(|(_, account)| {
            let needed = waste > tolerated * 3 / 4;
            waste -= account.wasted_bytes();
            needed
        });
        needed.map(|(id, _)| id).collect()
    }

    /// Closes the accounts of dead segments, at the start of a checkpoint.
    pub fn collect(&self, state: &mut State) -> Garbage {
        let dead = sealed(state).filter(|(_, account)| account.live_slots == 0);
        let dead: Vec<_> = dead.map(|(id, account)| (id, account.file_bytes)).collect();
        let sparse = self.choose_sparse(state).into_iter();
        let ledger = &mut state.dataset.ledger;
        for &(id, bytes) in &dead {
            ledger.liveness.replace(id, None);
            ledger.unfreed_bytes += bytes;
        }
        let sparse = sparse.map(|id| (id, ledger.liveness.accounts()[&id].clone())).collect();
        Garbage { pin: std::mem::take(&mut ledger.pin), dead, sparse }
    }

    /// Takes over what a checkpoint found, now that it is published.
    pub fn accept(&mut self, garbage: Garbage) {
        self.pinned.push_back(garbage);
    }

    /// What is not freed yet.
    pub fn pinned(&mut self) -> impl Iterator<Item = &mut Garbage> {
        self.pinned.iter_mut()
    }

    /// Removes or recycles the dead segments that no snapshot can refer to.
    pub fn free(&mut self, runtime: &Runtime) -> Result<()> {
        if self.pinned.iter().any(|garbage| !garbage.dead.is_empty() || !garbage.sparse.is_empty())
            && let Some(limit) = critical_limit(&runtime.state())
        {
            self.pinned.iter().for_each(|garbage| garbage.pin.revoke(limit));
        }
        while let Some(garbage) = self.pinned.pop_front_if(|garbage| !garbage.pin.is_held()) {
            self.sparse.extend(garbage.sparse);
            self.dead.extend(garbage.dead);
        }
        let is_free = |(id, _): &mut (SegmentId, u64)| !runtime.fetcher.pins.contains(*id);
        for (id, bytes) in Vec::from_iter(self.dead.extract_if(.., is_free)) {
            self.free_segment(runtime, id, bytes)?;
        }
        Ok(())
    }

    fn free_segment(&mut self, runtime: &Runtime, id: SegmentId, bytes: u64) -> Result<()> {
        self.sparse.retain(|(sparse, _)| *sparse != id);
        self.unreadable.remove(&id);
        if let Some(compaction) = self.compaction.take_if(|compaction| compaction.id == id) {
            compaction.abandon(&runtime.fetcher)?;
        }
        let spares = &runtime.journal.spares;
        if id.is_cold() || bytes < spares.segment_bytes() || !spares.offer(id) {
            spares.reserve.discard(FileName::Segment(id))?;
        }
        runtime.fetcher.handles.close(id);
        runtime.state().dataset.ledger.unfreed_bytes -= bytes;
        count(&runtime.directory.counters.segments_freed, 1);
        self.last_freed = runtime.clock.monotonic();
        runtime.jobs.wake(Job::Space);
        Ok(())
    }

    /// Ends the pause after a compaction that found no room.
    pub fn resume(&mut self) {
        self.paused_until = None;
    }

    pub fn is_compacting(&self) -> bool {
        self.compaction.is_some() || !self.sparse.is_empty()
    }

    pub fn step(&mut self, runtime: &Runtime) -> Result<Duration> {
        self.free(runtime)?;
        let now = runtime.clock.monotonic();
        self.paused_until.take_if(|until| *until <= now);
        self.unreadable.retain(|_, until| *until > now);
        if now >= self.last_freed + RECYCLED_LIFETIME {
            runtime.journal.spares.drop_recycled(0)?;
        }
        let current = self.compaction.as_ref().map(|compaction| compaction.id);
        let Some(id) = current.or(self.sparse.front().map(|(id, _)| *id)) else {
            return Ok(TICK);
        };
        let Err(error) = self.compact(runtime, id) else {
            return Ok(self.pause(runtime, runtime.clock.monotonic() - now));
        };
        // The original is untouched, so a failure is no reason to stop the engine.
        if matches!(error, Error::DiskFull(_)) {
            // The other segments would find no room either, and writers may be waiting for them.
            self.sparse.clear();
            self.paused_until = Some(now + FULL_DISK_PAUSE);
        } else {
            tracing::warn!("cannot compact a segment: {error}");
            self.unreadable.insert(id, now + UNREADABLE_PAUSE);
        }
        self.abandon_compaction(runtime).map(|()| TICK)
    }

    /// How long to rest after a step. Without writers, or without room, there is no rest.
    fn pause(&mut self, runtime: &Runtime, worked: Duration) -> Duration {
        let state = runtime.state();
        let written = state.work().disk_bytes() - self.written_before;
        if self.compaction.is_none() {
            self.written_before += written;
        }
        if written == 0 || critical_limit(&state).is_some() || state.disk.rounds.is_running() {
            AT_ONCE
        } else if self.compaction.is_none() && written < state.journal.segment_bytes() / 8 {
            // Replacing a file delays a sync or two of the journal. Writers this slow cannot get
            // ahead of compaction, so they are spared most of those delays.
            TICK
        } else {
            (worked * REST_FACTOR).min(TICK)
        }
    }

    fn compact(&mut self, runtime: &Runtime, id: SegmentId) -> Result<()> {
        let (level, is_live) = {
            let state = runtime.state();
            let account = state.dataset.ledger.liveness.accounts().get(&id);
            (state.options.compression, account.is_some_and(|account| account.live_slots > 0))
        };
        let Some(compaction) = &mut self.compaction else {
            // A reply may refer to a record that the account has as dead.
            let is_wanted = is_live && !runtime.fetcher.pins.contains(id);
            if let Some((_, account)) = self.sparse.pop_front().filter(|_| is_wanted) {
                self.make_room(runtime, &account)?;
                self.compaction = Some(Compaction::begin(&runtime.fetcher, id, account)?);
            }
            return Ok(());
        };
        if let Some(Compacted { file_bytes, held_bytes }) =
            compaction.step(&runtime.fetcher, level)?
        {
            self.compaction = None;
            runtime.state().dataset.ledger.liveness.set_compacted(id, file_bytes, held_bytes);
            count(&runtime.directory.counters.compactions, 1);
            runtime.jobs.wake(Job::Space);
        }
        Ok(())
    }

    /// Takes what the copy of a segment needs from idle journal files and from the reserve, if the
    /// filesystem does not have it. The copy will give back more. If that is gone again by the next
    /// time, another program is taking it, and the reserve is then kept for checkpoints.
    fn make_room(&mut self, runtime: &Runtime, account: &Account) -> Result<()> {
        let copy_bytes = account.file_bytes - account.wasted_bytes();
        let needed_bytes = copy_bytes + copy_bytes / 8 + WASTE_BYTES_MIN;
        if runtime.directory.space()?.free_bytes >= needed_bytes {
            self.has_spent_reserve = false;
            return Ok(());
        }
        let spares = &runtime.journal.spares;
        if !self.has_spent_reserve || spares.reserve.is_whole() {
            spares.drop_recycled(1)?;
            // The rest is for the journal's next file, and for the checkpoints until that is full.
            let least_bytes = spares.segment_bytes() * 3 / 2;
            if spares.reserve.make_free(needed_bytes, least_bytes)? {
                self.has_spent_reserve = true;
                return Ok(());
            }
        }
        Err(Error::DiskFull(DiskLimit::Filesystem))
    }

    fn abandon_compaction(&mut self, runtime: &Runtime) -> Result<()> {
        self.compaction.take().map_or(Ok(()), |compaction| compaction.abandon(&runtime.fetcher))
    }

    /// Frees what can be freed at once, and drops the rest of the work.
    pub fn finish(&mut self, runtime: &Runtime) -> Result<()> {
        runtime.health().check()?;
        self.free(runtime)?;
        self.sparse.clear();
        self.abandon_compaction(runtime)
    }
}
