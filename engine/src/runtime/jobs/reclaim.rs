//! Gives disk space back.
//!
//! A checkpoint finds the segments that are dead or sparse as it begins. They are freed or
//! compacted only once it is durable, so that recovery cannot need what was dropped, and once
//! every older snapshot is gone.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::{AT_ONCE, Job, TICK};
use crate::error::{DiskLimit, Error, Result};
use crate::runtime::Shared;
use crate::segment::liveness::Account;
use crate::segment::write::{Compacted, Compaction};
use crate::segment::{FileName, Ledger, Pin, SegmentId, count};
use crate::txn::Room;

/// Compaction starts when dead bytes pass this fraction of the live ones, plus a segment.
const WASTE_DIVISOR: u64 = 6;
/// Bounds the bitmaps that one checkpoint copies.
const SPARSE_MAX: usize = 128;
/// Recycled files are kept this long after the last one was freed.
const RECYCLED_MS: u64 = 2000;

/// Compaction rests this long after it found no room.
const REFUSED_MS: u64 = 1000;
/// A read error may pass, so a segment is tried again after this long.
const UNREADABLE_MS: u64 = 600_000;
/// With room for fewer segments than this, the disk is tight.
const TIGHT_SEGMENTS: u64 = 4;

/// How badly space is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Ordinary,
    Tight,
    Critical,
}

impl Need {
    pub fn of(room: &Room, ledger: &Ledger) -> Self {
        if room.is_critical(ledger) {
            Self::Critical
        } else if room.left_bytes(ledger) < (TIGHT_SEGMENTS * ledger.hot.segment_bytes) as i64 {
            Self::Tight
        } else {
            Self::Ordinary
        }
    }
}

/// What a checkpoint makes unnecessary.
pub(super) struct Garbage {
    pin: Pin,
    /// With the lengths of their files.
    dead: Vec<(SegmentId, u64)>,
    sparse: Vec<(SegmentId, Account)>,
}

#[derive(Default)]
pub(super) struct Reclaimer {
    pinned: VecDeque<Garbage>,
    sparse: VecDeque<(SegmentId, Account)>,
    compaction: Option<Compaction>,
    /// Segments that could not be read through, and when. They stay as they are for a while.
    unreadable: BTreeMap<SegmentId, u64>,
    last_freed_ms: u64,
    /// When a compaction found no room, until it is time to try again.
    refused_ms: Option<u64>,
    /// What writers had asked of the disk when the last segment was done.
    demand_before: u64,
}

/// The limit that the disk is about to reach, if it is.
fn critical_limit(shared: &Shared) -> Option<DiskLimit> {
    let state = shared.state.lock();
    let room = &state.books.room;
    room.is_critical(&state.ledger).then_some(room.limit)
}

fn sealed(ledger: &Ledger) -> impl Iterator<Item = (SegmentId, &Account)> {
    ledger
        .liveness
        .accounts()
        .iter()
        .map(|(&id, account)| (id, account))
        .filter(|&(id, _)| ledger.is_sealed(id))
}

impl Reclaimer {
    /// What a checkpoint would free without copying.
    pub fn dead_bytes(&self, ledger: &Ledger) -> u64 {
        let accounts = ledger.liveness.accounts().iter();
        // A checkpoint seals the cold head's segment.
        let dead = accounts.filter(|&(&id, account)| {
            account.live_slots == 0 && (id.is_cold() || ledger.is_sealed(id))
        });
        dead.map(|(_, account)| account.file_bytes.max(1)).sum()
    }

    /// The segments worth compacting, the sparsest first. A queue that is being drained has
    /// only one or two that are partly dead, so it causes none.
    pub fn choose_sparse(&self, ledger: &Ledger, need: Need) -> Vec<SegmentId> {
        let busy = self.is_compacting()
            || self.refused_ms.is_some()
            || self.pinned.iter().any(|garbage| !garbage.sparse.is_empty());
        let in_use = || {
            sealed(ledger)
                .filter(|(id, account)| account.live_slots > 0 && !self.unreadable.contains_key(id))
        };
        let (file_bytes, mut waste) = in_use().fold((0, 0), |(all, waste), (_, account)| {
            (all + account.file_bytes, waste + account.wasted_bytes())
        });
        let share = (file_bytes - waste) / WASTE_DIVISOR;
        // A segment is worth copying if at least this fraction of it is waste.
        let (tolerated, divisor) = match need {
            Need::Ordinary => (share + ledger.hot.segment_bytes, 8),
            Need::Tight => (share, 8),
            Need::Critical => (0, 32),
        };
        if busy || waste <= tolerated {
            return Vec::new();
        }
        let worth_it =
            |account: &Account| account.wasted_bytes() > account.file_bytes / divisor + 8192;
        let mut sparse: Vec<_> = in_use().filter(|(_, account)| worth_it(account)).collect();
        sparse.sort_by_key(|(_, account)| {
            u128::from(account.live_bytes) * 1024 / u128::from(account.held_bytes.max(1))
        });
        let needed = sparse.into_iter().take(SPARSE_MAX).take_while(|(_, account)| {
            let needed = waste > tolerated * 3 / 4;
            waste -= account.wasted_bytes();
            needed
        });
        needed.map(|(id, _)| id).collect()
    }

    /// Closes the accounts of dead segments, at the start of a checkpoint.
    pub fn collect(&self, ledger: &mut Ledger, pin: Pin, need: Need) -> Garbage {
        let dead = sealed(ledger).filter(|(_, account)| account.live_slots == 0);
        let dead: Vec<_> = dead.map(|(id, account)| (id, account.file_bytes)).collect();
        for &(id, bytes) in &dead {
            ledger.liveness.replace(id, None);
            ledger.doomed_bytes += bytes;
        }
        let sparse = self.choose_sparse(ledger, need).into_iter();
        let sparse = sparse.map(|id| (id, ledger.liveness.accounts()[&id].clone())).collect();
        Garbage { pin, dead, sparse }
    }

    /// Takes over what a checkpoint found, now that it is durable.
    pub fn accept(&mut self, garbage: Garbage) {
        self.pinned.push_back(garbage);
    }

    /// Removes or recycles the dead segments that no snapshot can refer to.
    pub fn free(&mut self, shared: &Shared) -> Result<()> {
        if self.pinned.iter().any(|garbage| !garbage.dead.is_empty() || !garbage.sparse.is_empty())
            && let Some(limit) = critical_limit(shared)
        {
            self.pinned.iter().for_each(|garbage| garbage.pin.revoke(limit));
        }
        while let Some(garbage) = self.pinned.pop_front_if(|garbage| !garbage.pin.is_held()) {
            self.sparse.extend(garbage.sparse);
            for (id, bytes) in garbage.dead {
                self.sparse.retain(|(sparse, _)| *sparse != id);
                self.unreadable.remove(&id);
                if let Some(compaction) = self.compaction.take_if(|compaction| compaction.id == id)
                {
                    compaction.abandon(&shared.fetcher)?;
                }
                let spares = &shared.journal.spares;
                if id.is_cold() || bytes < spares.segment_bytes || !spares.offer(id) {
                    shared.directory.remove(FileName::Segment(id))?;
                }
                shared.fetcher.handles.close(id);
                shared.state.lock().ledger.doomed_bytes -= bytes;
                count(&shared.directory.counters.segments_freed, 1);
                self.last_freed_ms = (shared.clock)();
                shared.background.wake(Job::Space);
            }
        }
        Ok(())
    }

    pub fn is_compacting(&self) -> bool {
        self.compaction.is_some() || !self.sparse.is_empty()
    }

    pub fn step(&mut self, shared: &Shared) -> Result<Duration> {
        self.free(shared)?;
        let now_ms = (shared.clock)();
        self.refused_ms.take_if(|refused_ms| now_ms.abs_diff(*refused_ms) >= REFUSED_MS);
        self.unreadable.retain(|_, failed_ms| now_ms.abs_diff(*failed_ms) < UNREADABLE_MS);
        if now_ms.abs_diff(self.last_freed_ms) >= RECYCLED_MS {
            shared.journal.spares.shed(0)?;
        }
        let Some(id) = self
            .compaction
            .as_ref()
            .map(|compaction| compaction.id)
            .or(self.sparse.front().map(|(id, _)| *id))
        else {
            return Ok(TICK);
        };
        let started = Instant::now();
        if let Err(error) = self.compact(shared, id) {
            // The original is untouched, so this is no reason to stop.
            if matches!(error, Error::DiskFull(_)) {
                // Writers may be waiting for the rest, which would fare no better.
                self.sparse.clear();
                self.refused_ms = Some((shared.clock)());
            } else {
                tracing::warn!("cannot compact a segment: {error}");
                self.unreadable.insert(id, (shared.clock)());
            }
            self.compaction
                .take()
                .map_or(Ok(()), |compaction| compaction.abandon(&shared.fetcher))?;
            return Ok(TICK);
        }
        Ok(self.pause(shared, started.elapsed()))
    }

    /// How long to rest after a step. Without writers, or without room, there is no rest.
    fn pause(&mut self, shared: &Shared, worked: Duration) -> Duration {
        let (demand, segment_bytes) = {
            let state = shared.state.lock();
            (Room::demand(&state.ledger), state.ledger.hot.segment_bytes)
        };
        let written = demand - self.demand_before;
        if self.compaction.is_none() {
            self.demand_before = demand;
        }
        if written == 0 || !shared.threads || critical_limit(shared).is_some() {
            AT_ONCE
        } else if self.compaction.is_none() && written < segment_bytes / 8 {
            // Replacing a file holds up a sync or two, so that is kept rare while writers are
            // too slow to get ahead.
            TICK
        } else {
            (worked * 3).min(TICK)
        }
    }

    fn compact(&mut self, shared: &Shared, id: SegmentId) -> Result<()> {
        let (level, is_live) = {
            let state = shared.state.lock();
            let account = state.ledger.liveness.accounts().get(&id);
            (state.books.options.compression, account.is_some_and(|account| account.live_slots > 0))
        };
        let Some(compaction) = &mut self.compaction else {
            if let Some((_, account)) = self.sparse.pop_front().filter(|_| is_live) {
                self.compaction = Some(Compaction::begin(&shared.fetcher, id, account)?);
            }
            return Ok(());
        };
        if let Some(Compacted { file_bytes, held_bytes }) =
            compaction.step(&shared.fetcher, level)?
        {
            self.compaction = None;
            shared.state.lock().ledger.liveness.set_compacted(id, file_bytes, held_bytes);
            count(&shared.directory.counters.compactions, 1);
            shared.background.wake(Job::Space);
        }
        Ok(())
    }

    /// Frees what can be freed at once, and drops the rest of the work.
    pub fn finish(&mut self, shared: &Shared) -> Result<()> {
        self.free(shared)?;
        self.sparse.clear();
        self.compaction.take().map_or(Ok(()), |compaction| compaction.abandon(&shared.fetcher))
    }
}
