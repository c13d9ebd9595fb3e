//! Admits transactions so that a full store still answers, restarts and can be drained.
//!
//! The disk is measured now and then. In between, what transactions have done since is subtracted.

mod admission;
mod consumption;
mod crowd;
mod effect;
mod in_hand;
mod job_ids;
mod room;
mod rounds;
mod standing;
mod zone;

use std::time::Duration;

pub(crate) use admission::{Demand, Patience, Verdict};
pub(crate) use effect::Effect;
pub(crate) use room::DiskUsage;
pub(crate) use standing::Standing;

use self::consumption::Consumption;
use self::crowd::Crowd;
use self::in_hand::{InHand, Origin};
use self::job_ids::Sightings;
use self::room::{Room, data_within};
use self::rounds::Rounds;
use self::zone::Zone;
use crate::checkpoint::Work;
use crate::error::DiskLimit;
use crate::tuning::admission::{BAND_DIVISOR, HELD_DIVISOR, NEARLY_FULL_DIVISOR};
use crate::tuning::disk::{LAST_HALF_SEGMENTS, SMALL_SEGMENT_BYTES, TIGHT_SEGMENTS};
use crate::tuning::memory::{JOB_ID_BYTES, JOB_IDS};

/// How badly space is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiskPressure {
    Ordinary,
    /// New data will soon be refused, or is.
    Tight,
    /// Garbage is about to take the room for a checkpoint, so all of it that can go must go.
    Critical,
}

pub(crate) struct DiskBudget {
    pub rounds: Rounds,
    budget_bytes: Option<u64>,
    segment_bytes: i64,
    /// From the last measurement, which is also this budget's clock.
    room: Room,
    measured_at: Work,
    now: Duration,
    measurements: u64,
    used_bytes: u64,
    is_changing: bool,
    cannot_spill: bool,
    /// A running total of the effects of the transactions that have committed.
    grown_bytes: i64,
    /// What the store may grow by beyond the second limit: a little, and what it has shrunk by.
    allowance_bytes: i64,
    /// See [`Zone`].
    excess_bytes: i64,
    /// The most live data that the disk was last known to have room for.
    live_bytes_max: i64,
    consumption: Consumption,
    crowd: Crowd,
    /// Kept only while the disk is nearly full, since finding IDs takes time.
    in_hand: Option<Box<InHand>>,
    /// False where time does not pass while a transaction waits.
    has_clock: bool,
    is_full: bool,
    /// Whether an ordinary write has been refused since the last measurement.
    has_refused: bool,
    /// Whether a measurement should not wait for its usual time, and whether the last one is void.
    is_stale: bool,
    is_outdated: bool,
    /// The live data at which new jobs are refused: by this disk, and by the smallest of a group.
    own_capacity_bytes: i64,
    peer_capacity_bytes: Option<u64>,
}

/// What some work may take of the disk: its journal, and its changes in two checkpoints.
#[inline]
fn cost(work: Work) -> i64 {
    (work.journal_bytes + 2 * work.dirty_bytes) as i64
}

impl DiskBudget {
    /// It admits everything until the first [`DiskBudget::measure`].
    pub fn new(budget_bytes: Option<u64>, segment_bytes: u64) -> Self {
        Self {
            rounds: Rounds::default(),
            budget_bytes,
            segment_bytes: segment_bytes as i64,
            room: Room::UNLIMITED,
            measured_at: Work::default(),
            now: Duration::ZERO,
            measurements: 0,
            used_bytes: 0,
            is_changing: false,
            cannot_spill: false,
            grown_bytes: 0,
            allowance_bytes: 0,
            excess_bytes: 0,
            live_bytes_max: 0,
            consumption: Consumption::default(),
            crowd: Crowd::default(),
            in_hand: None,
            has_clock: true,
            is_full: false,
            has_refused: false,
            is_stale: false,
            is_outdated: false,
            own_capacity_bytes: 0,
            peer_capacity_bytes: None,
        }
    }

    /// Writes then wait for the next measurement.
    pub fn set_budget(&mut self, budget_bytes: Option<u64>) {
        if budget_bytes != self.budget_bytes {
            (self.budget_bytes, self.is_stale, self.is_outdated) = (budget_bytes, true, true);
        }
    }

    /// Whether the budget has changed since the last measurement.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// From now on transactions wait only for background work, and not for time to pass.
    pub fn stop_clock(&mut self) {
        self.has_clock = false;
    }

    /// Says, once, that a new measurement should not wait for its usual time.
    #[inline]
    pub fn take_stale(&mut self) -> bool {
        std::mem::take(&mut self.is_stale)
    }

    /// Takes a measurement that was made at a monotonic time, and returns its number.
    pub fn measure(&mut self, usage: &DiskUsage, segment_bytes: u64, now: Duration) -> u64 {
        self.segment_bytes = segment_bytes as i64;
        let mut room = Room::new(usage, self.budget_bytes, self.segment_bytes);
        self.own_capacity_bytes = room.live_bytes + room.jobs_bytes;
        let peer = self.peer_capacity_bytes.map_or(i64::MAX, |it| it.min(i64::MAX as u64) as i64);
        room.jobs_bytes = self.own_capacity_bytes.min(peer) - room.live_bytes;
        let is_fresh = self.measurements == 0 || self.is_outdated;
        if is_fresh || room.jobs_bytes + room.zone_bytes >= self.band_bytes() {
            self.allowance_bytes = self.band_bytes();
        }
        // What another program takes does not lower this, so that a drain goes on meanwhile.
        if room.beside_live_bytes >= 0 {
            self.live_bytes_max = room.live_bytes + room.beside_live_bytes + self.band_bytes();
        } else if is_fresh {
            // Every start comes here, so it gets only a part of what the filesystem can spare. Of the
            // garbage only the journal's last file counts, since compacting the rest takes room.
            let garbage_bytes = usage.reclaimable_bytes.min(segment_bytes);
            let held_bytes = usage
                .free_bytes
                .saturating_add(usage.spare_bytes + usage.reserve_bytes + garbage_bytes);
            let last_bytes = LAST_HALF_SEGMENTS * segment_bytes / 2;
            let spared_bytes = held_bytes.saturating_sub(last_bytes).min(segment_bytes);
            self.live_bytes_max = room.live_bytes + spared_bytes as i64 / BAND_DIVISOR;
        }
        self.is_full = match self.is_full {
            _ if std::mem::take(&mut self.has_refused) => true,
            true => room.jobs_bytes < self.segment_bytes + self.held_bytes(),
            false => room.jobs_bytes <= 0 && !self.is_ration_used(usage.work),
        };
        (self.room, self.measured_at, self.now) = (room, usage.work, now);
        (self.is_changing, self.cannot_spill) = (usage.is_changing, usage.cannot_spill);
        self.used_bytes =
            usage.segments_bytes + usage.checkpoint_bytes + usage.spare_bytes + usage.reserve_bytes;
        self.is_outdated = false;
        self.measurements += 1;
        self.measurements
    }

    /// After a measurement, begins or ends noting the IDs of jobs.
    pub fn watch_jobs(&mut self, memory_bytes: u64) {
        let near_bytes =
            TIGHT_SEGMENTS * self.segment_bytes + self.room.live_bytes / NEARLY_FULL_DIVISOR;
        let room_bytes = self.jobs_bytes() - self.held_bytes();
        if room_bytes > near_bytes + near_bytes / 2 {
            self.in_hand = None;
        } else if room_bytes < near_bytes && self.in_hand.is_none() {
            let mut in_hand = InHand::default();
            // A store that starts this deep in the zone has no room to spare for a job that it has
            // forgotten.
            if self.consumption.in_hand_bytes(self.now) > 0 || self.zone().is_in_second_half() {
                in_hand.note_unseen_jobs(self.now);
            }
            self.in_hand = Some(in_hand.into());
        }
        if let Some(in_hand) = &mut self.in_hand {
            in_hand.resize(JOB_IDS.of(memory_bytes as usize) / JOB_ID_BYTES, self.now);
        }
    }

    /// Where the running transaction notes the jobs that it handles, if they matter.
    #[inline]
    pub fn sightings(&mut self) -> Option<&mut Sightings> {
        self.in_hand.as_mut().map(|in_hand| &mut in_hand.sightings)
    }

    /// Whether the disk is so small and so full that the files which values keep could fill it.
    #[inline]
    pub fn is_cramped(&self) -> bool {
        self.in_hand.is_some() && self.segment_bytes < SMALL_SEGMENT_BYTES
    }

    /// From the next measurement on, new jobs must fit on the other members' disks too.
    pub fn set_peer_capacity(&mut self, bytes: Option<u64>) {
        self.peer_capacity_bytes = bytes;
    }

    /// The live data that this disk has room for, and how much more would fit on it.
    pub fn own_room(&self) -> (u64, u64) {
        let unused_bytes = self.own_capacity_bytes - self.room.live_bytes;
        (self.own_capacity_bytes.max(0) as u64, data_within(unused_bytes))
    }

    /// How much more data fits before new jobs are refused.
    pub fn room_bytes(&self) -> u64 {
        data_within(self.jobs_bytes())
    }

    /// The number of the last measurement.
    pub fn measurements(&self) -> u64 {
        self.measurements
    }

    /// Accounts for a transaction that has ended. One that was undone has no effect.
    #[inline]
    pub fn record(&mut self, effect: &Effect, standing: &mut Standing) {
        if self.in_hand.is_some() {
            self.record_jobs(effect, standing);
        }
        if *effect == Effect::default() {
            return;
        }
        let (grown, room) = (effect.grown_bytes(), self.jobs_bytes());
        if room - grown.max(0) < self.band_bytes() - self.room.zone_bytes {
            // What fits below the second limit leaves the half that moves will need beyond it.
            let fits = grown <= room + self.room.zone_bytes;
            let least =
                if fits { self.allowance_bytes.min(self.band_bytes() / 2) } else { i64::MIN };
            self.allowance_bytes =
                (self.allowance_bytes - grown).max(least).min(self.room.zone_bytes);
        }
        let zone = self.zone();
        self.excess_bytes = zone.excess_after(grown, standing.adds_first_job(effect));
        let charged = standing.charged(effect, zone);
        standing.record(&charged, &mut self.consumption, zone, self.now);
        self.grown_bytes += grown;
    }

    #[cold]
    fn record_jobs(&mut self, effect: &Effect, standing: &Standing) {
        let origin = self.origin(effect);
        self.crowd.record(effect, self.zone(), self.held_bytes());
        let Some(in_hand) = &mut self.in_hand else {
            return;
        };
        if effect.takes() && !in_hand.sightings.is_complete() {
            in_hand.note_unseen_jobs(self.now);
        }
        if *effect != Effect::default() {
            in_hand.record(origin, standing.is_at_work(effect));
        }
        in_hand.sightings.clear();
    }

    /// Where the jobs come from that the running transaction has added.
    fn origin(&self, effect: &Effect) -> Origin {
        let in_hand = self.in_hand.as_ref().filter(|_| effect.is_new_work());
        in_hand.map_or(Origin::Unknown, |it| it.origin(effect.grown_bytes(), self.now))
    }

    /// A running total of what committed transactions have added, less what they have removed.
    #[inline]
    pub fn grown_bytes(&self) -> i64 {
        self.grown_bytes
    }

    /// What new jobs may still take. It is negative beyond the first limit.
    ///
    /// Growth since the measurement counts twice, as keys do, and shrinking only a little, since
    /// what was removed may have been compressed. The next measurement corrects both.
    #[inline]
    pub fn jobs_bytes(&self) -> i64 {
        let grown = self.grown_bytes - self.measured_at.grown_bytes;
        self.room.jobs_bytes - if grown > 0 { 2 * grown } else { grown.max(-self.segment_bytes) }
    }

    #[inline]
    fn band_bytes(&self) -> i64 {
        self.segment_bytes / BAND_DIVISOR
    }

    #[inline]
    fn zone(&self) -> Zone {
        let job_bytes = self.consumption.largest_bytes();
        Zone::new(self.room.zone_bytes, -self.jobs_bytes(), self.excess_bytes, job_bytes)
    }

    /// What producers must leave free below the first limit. The room that a job leaves when it is
    /// taken is needed again if it is retried, and a few large jobs would fill the workers' zone.
    #[inline]
    fn held_bytes(&self) -> i64 {
        self.consumption.in_hand_bytes(self.now).min(self.room.live_bytes / HELD_DIVISOR)
    }

    /// What can be written before garbage must be freed, after the largest write that waits for that.
    #[inline]
    pub fn flow_bytes(&self, work: Work) -> i64 {
        self.room.flow_bytes - cost(work.since(self.measured_at)) - self.rounds.awaited_bytes()
    }

    /// What has been written since the last round began. Transactions that were undone may have
    /// changed chunks too, but by themselves call for no round, or their retries would never end.
    fn written_since_round(&self, work: Work) -> i64 {
        let since = work.since(self.rounds.covered());
        if since.operations > 0 || since.journal_bytes > 0 { cost(since) } else { 0 }
    }

    /// Whether that is as much as one round allows.
    fn is_ration_used(&self, work: Work) -> bool {
        self.written_since_round(work) >= self.segment_bytes
    }

    /// Whether a round of reclaiming should begin. That is before writers have to wait for one.
    #[inline]
    pub fn wants_round(&self, work: Work) -> bool {
        let is_due = || 2 * self.written_since_round(work) >= self.segment_bytes;
        self.rounds.is_wanted()
            || self.pressure(work) == DiskPressure::Critical
                && !self.rounds.is_running()
                && is_due()
    }

    /// Whether the next checkpoint must be a full one. Adding to the last one's file could double
    /// it, and must leave room for a full one later. If even that has no room, adding is the best hope.
    pub fn wants_full_checkpoint(&self, work: Work) -> bool {
        let is_short = self.flow_bytes(work) < self.room.full_checkpoint_bytes;
        (is_short || self.rounds.is_running()) && self.room.safe_bytes + self.segment_bytes >= 0
    }

    /// The size of all the store's files when they were last measured.
    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// Whether new jobs have met their limit, and there has not been room for a segment since.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The limit that is nearer.
    pub fn limit(&self) -> DiskLimit {
        self.room.limit
    }

    #[inline]
    pub fn pressure(&self, work: Work) -> DiskPressure {
        match self.flow_bytes(work) {
            flow if flow < self.segment_bytes => DiskPressure::Critical,
            flow if flow.min(self.jobs_bytes()) < TIGHT_SEGMENTS * self.segment_bytes => {
                DiskPressure::Tight
            }
            _ => DiskPressure::Ordinary,
        }
    }
}
