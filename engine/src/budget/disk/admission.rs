//! Decides whether a transaction commits, waits or is refused. It must pass two tests.
//!
//! The first is whether the store may grow by as much, which depends on the live data:
//!
//! | Live data | Admitted |
//! |---|---|
//! | Below the first limit | Everything. |
//! | Up to the second | All that a worker does, and new work against a caller's [`Standing`]. |
//! | Beyond | The same, but only as far as other transactions have made the store smaller. |
//!
//! The second is whether its bytes can be written now. Even a removal adds to the journal, and must
//! not take the room of the checkpoint that would free that again. Once that room is near, each
//! segment's worth of writes waits for a round of reclaiming.

use std::time::Duration;

use super::{DiskBudget, Effect, Standing, cost};
use crate::checkpoint::Work;
use crate::io::BLOCK_BYTES;
use crate::journal::slack_bytes;
use crate::tuning::admission::{
    MOVE_BYTES, PACE, PATIENCE, ROUNDS_MAX, SMALL_BYTES, UNPACED_DIVISOR,
};

/// What a transaction asks of the disk.
pub(crate) struct Demand {
    pub effect: Effect,
    /// The work that had been done before it, and with it.
    pub before: Work,
    pub after: Work,
    /// The journal's next batch, with this transaction.
    pub batch_bytes: u64,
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
    /// When it first had to, and how many rounds of reclaiming had ended by then.
    since: Option<(Duration, u64)>,
}

impl Patience {
    fn begin(&mut self, disk: &DiskBudget) -> (Duration, u64) {
        let (time, rounds) = *self.since.get_or_insert((disk.now, disk.rounds.ended()));
        (disk.now - time, disk.rounds.ended() - rounds)
    }

    fn has_begun(&self) -> bool {
        self.since.is_some()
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
            && (grown <= 0 || grown <= self.jobs_bytes())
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
        let verdict = match self.judge_growth(demand, standing, patience) {
            Verdict::Admit => self.judge_writing(demand, patience),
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

    fn judge_growth(
        &mut self,
        demand: &Demand,
        standing: &mut Standing,
        patience: &mut Patience,
    ) -> Verdict {
        let (effect, room) = (&demand.effect, self.jobs_bytes());
        let grown = effect.grown_bytes();
        if grown <= room.max(0) {
            return Verdict::Admit;
        }
        let zone = self.room.zone_bytes;
        if grown > (room + zone).max(self.allowance_for(effect)) {
            return self.await_room(demand, standing, patience);
        }
        if effect.takes() || standing.is_worker() && grown <= SMALL_BYTES {
            return Verdict::Admit;
        }
        standing.earn(&self.consumption, self.credit_bytes_max());
        // Callers that each stay within their credit can together outrun the consumers. So deep in
        // the zone they add jobs slowly, and deeper still only while consumers are at work.
        let depth = if standing.is_worker() || effect.is_bookkeeping() { 0 } else { -room };
        let is_unawaited = depth >= zone / 2 && !self.is_consumed_meanwhile(patience);
        if is_unawaited || !standing.affords(effect, self.now) {
            return self.await_room(demand, standing, patience);
        }
        let is_paced = depth >= zone / UNPACED_DIVISOR && effect.is_new_work();
        if is_paced && demand.can_wait && self.has_clock && patience.begin(self).0 < PACE {
            Verdict::Wait
        } else {
            Verdict::Admit
        }
    }

    /// What a transaction may grow the store by beyond the second limit.
    fn allowance_for(&self, effect: &Effect) -> i64 {
        // Half of the band is for moves, without which nothing could be consumed.
        let is_move = effect.grown_bytes() <= effect.taken() * MOVE_BYTES;
        // A job is there twice between its retry and the acknowledgement of its first attempt.
        let retry_bytes = self.consumption.largest_bytes().min(self.credit_bytes_max());
        self.allowance_bytes - if is_move { 0 } else { self.band_bytes() / 2 }
            + if effect.is_new_work() { retry_bytes } else { 0 }
    }

    /// Whether consumers were at work when the transaction first came, or have been since.
    fn is_consumed_meanwhile(&self, patience: &Patience) -> bool {
        self.consumption.is_active(patience.since.map_or(self.now, |(time, _)| time))
    }

    /// For growth that is not admitted as things stand.
    fn await_room(
        &mut self,
        demand: &Demand,
        standing: &mut Standing,
        patience: &mut Patience,
    ) -> Verdict {
        let is_first = !patience.has_begun();
        let (waited, rounds) = patience.begin(self);
        let is_unmeasured = is_first && demand.before.operations != self.measured_at.operations;
        self.is_stale |= is_unmeasured;
        let is_expected = self.is_changing || self.consumption.is_active(self.now);
        // A measurement counts unsaved data at its worst, which a checkpoint corrects.
        let waits = is_unmeasured
            || is_expected && self.has_clock && waited < PATIENCE
            || rounds < ROUNDS_MAX && self.rounds.await_one(self.is_ration_used(demand.before));
        if demand.effect.is_new_work() && (!waits || standing.is_producer(self.now)) {
            standing.mark_as_producer(self.now);
        }
        if waits { Verdict::Wait } else { Verdict::Refuse }
    }

    fn judge_writing(&mut self, demand: &Demand, patience: &mut Patience) -> Verdict {
        let (room, own) = (self.room, demand.after.since(demand.before));
        let since = demand.after.since(self.measured_at);
        let spent = cost(since);
        if spent <= room.flow_bytes {
            return Verdict::Admit;
        }
        let fits = self.journal_takes(since.journal_bytes, demand.batch_bytes)
            && cost(own) <= (room.flow_bytes - spent + cost(own)).max(0) + self.segment_bytes
            && (demand.effect.grown_bytes() <= 0 || spent <= room.safe_bytes)
            && (own.dirty_bytes == 0 || self.may_dirty(since));
        let is_ration_used = self.is_ration_used(demand.before);
        // One that cannot wait for the next round goes ahead of it, as far as that is safe.
        let goes_ahead = !demand.can_wait && spent <= room.flow_bytes + self.segment_bytes;
        if fits && (!is_ration_used || goes_ahead) {
            return Verdict::Admit;
        }
        let (waited, rounds) = patience.begin(self);
        let may_help = is_ration_used || self.rounds.has_missed(demand.before);
        let waits = (fits || rounds < ROUNDS_MAX) && self.rounds.await_one(may_help)
            || self.is_changing && self.has_clock && waited < PATIENCE;
        if waits { Verdict::Wait } else { Verdict::Refuse }
    }

    /// Nothing commits that the journal could not write, so no reply, not even a read's, is ever
    /// held up by a transaction that waits for space.
    fn journal_takes(&self, journal_bytes: u64, batch_bytes: u64) -> bool {
        let slack = slack_bytes(self.segment_bytes as u64);
        let needed = (journal_bytes + slack) as i64 + 2 * BLOCK_BYTES as i64;
        // A large batch may make the present file grow instead of going to the next one.
        needed <= self.room.journal_bytes
            && (batch_bytes <= slack || batch_bytes as i64 <= self.room.unallocated_bytes)
    }

    /// A change can take space although it removes data: the chunk that it touches may have been
    /// compressed, or shared with a copy. That must not eat the room for a checkpoint either.
    fn may_dirty(&self, since: Work) -> bool {
        !self.cannot_spill && self.room.live_bytes + since.dirty_bytes as i64 <= self.live_bytes_max
    }
}
