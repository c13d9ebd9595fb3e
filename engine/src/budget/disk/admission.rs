//! Decides whether a transaction commits, waits or is refused. It must pass two tests.
//!
//! The first is whether the store may grow by as much, which depends on the live data:
//!
//! | Live data | Admitted |
//! |---|---|
//! | Below the first limit | Everything. |
//! | Up to the second | All that a worker does, a job that comes back, and new work against a caller's [`Standing`]. |
//! | Beyond | The same, but only as far as other transactions have made the store smaller. |
//!
//! The second is whether its bytes can be written now. Even a removal adds to the journal, and must
//! not take the room of the checkpoint that would free that again. Once that room is near, each
//! segment's worth of writes waits for a round of reclaiming.

use std::time::Duration;

use super::{DiskBudget, Effect, Origin, Standing, cost};
use crate::checkpoint::Work;
use crate::io::BLOCK_BYTES;
use crate::journal::slack_bytes;
use crate::tuning::admission::{OVERTAKEN_ROUNDS_MAX, PATIENCE, ROUNDS_MAX};

/// What a transaction asks of the disk.
pub(crate) struct Demand {
    pub effect: Effect,
    /// The work that had been done before it, and with it.
    pub before: Work,
    pub after: Work,
    /// The journal's next batch, with this transaction.
    pub batch_bytes: u64,
    /// Whether all that it adds is what a long command keeps until it has answered.
    pub is_scratch: bool,
    /// False if it cannot be run again.
    pub can_wait: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Admit,
    /// Room may be on its way. Ask again after the next measurement.
    Wait,
    Refuse,
}

/// How long one transaction has waited.
#[derive(Default)]
pub(crate) struct Patience {
    /// Each test has its own count, so that waiting for one leaves the other its full time.
    to_grow: Waited,
    to_write: Waited,
}

/// When a wait began, and how many rounds of reclaiming had ended by then.
#[derive(Default)]
struct Waited(Option<(Duration, u64)>);

impl Waited {
    /// Returns the time and the rounds since the first call.
    fn begin(&mut self, disk: &DiskBudget) -> (Duration, u64) {
        let (time, rounds) = *self.0.get_or_insert((disk.now, disk.rounds.ended()));
        (disk.now - time, disk.rounds.ended() - rounds)
    }

    fn has_begun(&self) -> bool {
        self.0.is_some()
    }
}

impl DiskBudget {
    /// Whether a transaction is far from every limit, which nearly all are.
    #[inline]
    pub fn has_ample_room(&self, effect: &Effect, work: Work, batch_bytes: u64) -> bool {
        let spent = cost(work.since(self.measured_at)) + batch_bytes as i64;
        let grown = effect.grown_bytes();
        !self.is_outdated
            && spent <= self.room.flow_bytes
            && (grown + effect.adopted_bytes() <= 0
                || grown <= self.jobs_bytes() - self.held_bytes())
    }

    /// Decides about any transaction, and asks for the background work that would help it.
    #[cold]
    pub fn judge(
        &mut self,
        demand: &Demand,
        standing: &mut Standing,
        patience: &mut Patience,
    ) -> Verdict {
        if self.is_outdated && demand.can_wait {
            return Verdict::Wait;
        }
        let verdict = match self.judge_growth(demand, standing, &mut patience.to_grow) {
            Verdict::Admit => self.judge_writing(demand, &mut patience.to_write),
            verdict => verdict,
        };
        // One value that is too large does not make the disk full.
        if verdict == Verdict::Refuse
            && demand.effect.grown_bytes().min(2 * self.jobs_bytes()) < self.segment_bytes
        {
            (self.is_full, self.has_refused) = (true, true);
        }
        verdict
    }

    /// Whether keys may be written to an index now. That leaves dead chunks behind, so it waits for
    /// rounds once the room of the next checkpoint is near, or compaction is far behind.
    pub fn admits_eviction(&mut self, work: Work) -> bool {
        let cost_since = |earlier| 2 * work.since(earlier).evicted_bytes as i64;
        cost_since(self.measured_at) <= self.flow_bytes(work) && !self.room.is_littered
            || self.rounds.ended() > 0 && cost_since(self.rounds.covered()) < self.segment_bytes
            || !self.rounds.await_one(true)
    }

    fn judge_growth(
        &mut self,
        demand: &Demand,
        standing: &mut Standing,
        patience: &mut Waited,
    ) -> Verdict {
        let (zone, is_first) = (self.zone(), !patience.has_begun());
        let effect = &standing.charged(&demand.effect, zone);
        let (grown, room) =
            (effect.grown_bytes(), self.jobs_bytes() + demand.effect.adopted_bytes());
        if demand.is_scratch {
            // It is nobody's job and comes back soon, but must leave half to workers who are there.
            let has_workers = self.consumption.in_hand_bytes(self.now) > 0;
            let fits = grown <= (room + (self.room.zone_bytes >> u8::from(has_workers))).max(0);
            return if fits { Verdict::Admit } else { self.await_room(demand, is_first, patience) };
        }
        let origin = self.origin(&demand.effect);
        let workers_bytes = (room + self.room.zone_bytes).max(self.allowance_for(effect));
        let shared_bytes = self.crowd.balance_bytes() + zone.overdraft_bytes(self.held_bytes());
        let is_marked = standing.is_producing(effect, self.now);
        let is_workers = match origin {
            Origin::Returned => true,
            Origin::Related => !is_marked && grown <= shared_bytes && zone.admits_later_job(),
            Origin::Fresh | Origin::Unknown => false,
        };
        if is_workers {
            let fits = grown <= workers_bytes.max(0);
            return if fits { Verdict::Admit } else { self.await_room(demand, is_first, patience) };
        }
        standing.earn(&self.consumption, zone);
        let is_at_work = standing.is_at_work(effect)
            && !(zone.is_in_second_half() && standing.outpushes(effect))
            && !standing.is_filling(effect, zone);
        // Such a job may still come from a worker, so it is taken for a producer's only in a crowd.
        let is_new = origin != Origin::Unknown && !is_at_work && !effect.is_bookkeeping();
        let is_producing = !is_at_work && is_marked || is_new && self.crowd.is_there(self.now);
        let has_credit = is_at_work || standing.affords(effect, zone);
        let lacks_credit = !has_credit || is_new && grown > shared_bytes.max(room);
        let is_first_job = standing.adds_first_job(effect);
        let is_held_back = is_producing || self.is_full && (lacks_credit || is_first_job);
        if grown <= (room - if is_held_back { self.held_bytes() } else { 0 }).max(0) {
            return Verdict::Admit;
        }
        if is_producing || lacks_credit {
            let verdict = self.await_room(demand, is_first, patience);
            if lacks_credit && is_first || verdict == Verdict::Refuse {
                standing.mark_as_producer(self.now);
                if is_new && has_credit && !is_marked {
                    self.crowd.count(self.now);
                }
            }
            standing.forfeit_credit();
            return verdict;
        }
        let is_shut_out = match is_first_job {
            true => !zone.admits_first_job(grown) || !self.consumption.may_come_back(self.now),
            false => !is_at_work && effect.is_new_work() && !zone.admits_later_job(),
        };
        if !is_at_work
            && standing.is_newcomer(effect)
            && self.is_paced(demand, is_shut_out, patience)
        {
            return Verdict::Wait;
        }
        if is_shut_out || grown > workers_bytes {
            return self.await_room(demand, is_first, patience);
        }
        Verdict::Admit
    }

    /// Whether a caller's first job must wait longer. That slows producers which connect anew for
    /// each job until the workers keep up. One that is shut out waits only if some are at work.
    fn is_paced(&self, demand: &Demand, is_shut_out: bool, patience: &mut Waited) -> bool {
        let pace = self.zone().pace(demand.effect.is_new_work());
        if pace.is_zero() || !demand.can_wait || !self.has_clock {
            return false;
        }
        let waited = patience.begin(self).0;
        waited < pace && (!is_shut_out || self.consumption.is_active(self.now - waited))
    }

    /// What a transaction may grow the store by beyond the second limit.
    fn allowance_for(&self, effect: &Effect) -> i64 {
        // Half of the band is for moves, without which nothing could be consumed.
        let is_move = effect.grows_like_a_move();
        // A job is there twice between its retry and the acknowledgement of its first attempt.
        let retry_bytes = self.consumption.largest_bytes().min(self.room.zone_bytes / 2);
        self.allowance_bytes - if is_move { 0 } else { self.band_bytes() / 2 }
            + if effect.is_new_work() { retry_bytes } else { 0 }
    }

    /// For growth that is not admitted as things stand. A first try is not refused by a measurement
    /// from before the last change.
    fn await_room(&mut self, demand: &Demand, is_first: bool, patience: &mut Waited) -> Verdict {
        let (waited, rounds) = patience.begin(self);
        let is_unmeasured = is_first && demand.before.operations != self.measured_at.operations;
        self.is_stale |= is_unmeasured;
        let is_expected = self.is_changing || self.consumption.is_active(self.now);
        // A measurement counts unsaved data at its worst, which a checkpoint corrects.
        let waits = is_unmeasured
            || is_expected && self.has_clock && waited < PATIENCE
            || rounds < ROUNDS_MAX && self.rounds.await_one(self.is_ration_used(demand.before));
        if waits { Verdict::Wait } else { Verdict::Refuse }
    }

    fn judge_writing(&mut self, demand: &Demand, patience: &mut Waited) -> Verdict {
        let (room, own) = (self.room, demand.after.since(demand.before));
        let since = demand.after.since(self.measured_at);
        let spent = cost(since);
        if spent <= room.flow_bytes {
            return Verdict::Admit;
        }
        let fits_in = |flow_bytes: i64| cost(own) <= flow_bytes.max(0) + self.segment_bytes;
        let flow_bytes = room.flow_bytes - spent + cost(own);
        // What it removes may have taken far less of the disk than what it adds.
        let adds = demand.effect.grown_bytes() > 0 || own.inserted_bytes > 0;
        let fits = self.journal_takes(since.journal_bytes, demand.batch_bytes)
            && fits_in(flow_bytes)
            && (!adds || spent <= room.safe_bytes)
            && (own.dirty_bytes == 0 || self.may_dirty(since, adds));
        // Others may have been quicker to use what the last round freed. That is no lack of room.
        let is_overtaken =
            !fits_in(flow_bytes) && fits_in(flow_bytes + self.written_since_round(demand.before));
        // A round may free a journal file for reuse, which is better than one from the reserve.
        let spares_reserve = self.journal_needs(since.journal_bytes) > room.unreserved_bytes
            && 4 * self.written_since_round(demand.before) >= self.segment_bytes;
        let is_ration_used = spares_reserve || self.is_ration_used(demand.before);
        // One that cannot wait for the next round goes ahead of it, as far as that is safe.
        let goes_ahead = !demand.can_wait && spent <= room.flow_bytes + self.segment_bytes;
        if fits && (!is_ration_used || goes_ahead) {
            return Verdict::Admit;
        }
        let (waited, rounds) = patience.begin(self);
        let may_help = is_ration_used || self.rounds.has_missed(demand.before);
        let rounds_max = if is_overtaken { OVERTAKEN_ROUNDS_MAX } else { ROUNDS_MAX };
        let awaits_round = (fits || rounds < rounds_max) && self.rounds.await_one(may_help);
        if awaits_round {
            self.rounds.ask_for(cost(own));
        }
        let waits = awaits_round || self.is_changing && self.has_clock && waited < PATIENCE;
        if waits { Verdict::Wait } else { Verdict::Refuse }
    }

    /// Nothing commits that the journal could not write, so no reply, not even a read's, is ever
    /// held up by a transaction that waits for space.
    fn journal_takes(&self, journal_bytes: u64, batch_bytes: u64) -> bool {
        let slack = slack_bytes(self.segment_bytes as u64);
        // A large batch may make the present file grow instead of going to the next one.
        self.journal_needs(journal_bytes) <= self.room.journal_bytes
            && (batch_bytes <= slack || batch_bytes as i64 <= self.room.unallocated_bytes)
    }

    /// The room for some records, with their padding and the unused end of a file.
    fn journal_needs(&self, bytes: u64) -> i64 {
        (bytes + slack_bytes(self.segment_bytes as u64)) as i64 + 2 * BLOCK_BYTES as i64
    }

    /// A change can take space although it removes data: the chunk that it touches may have been
    /// compressed, or shared with a copy. That must not eat the room for a checkpoint either.
    fn may_dirty(&self, since: Work, adds: bool) -> bool {
        // Large values stay in the journal. Without the usual margin it must all count as live.
        let has_margin = !adds || self.room.beside_live_bytes >= 0;
        let bytes = if has_margin { since.dirty_bytes } else { since.disk_bytes() };
        !self.cannot_spill && self.room.live_bytes + bytes as i64 <= self.live_bytes_max
    }
}
