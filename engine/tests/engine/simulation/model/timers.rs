//! What the timers of queues may do by themselves.
//!
//! They run when they like, and a crash can take their work back. So the model does not predict
//! them: it is shown where the jobs are, and checks that timers could have put each one there.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use forebay_engine::End;

use super::queue::{DEAD, Facts, Held, Picture, Queue, Queues, State};
use crate::simulation::reply::Reply;

/// What is wrong with a picture.
pub type Objection = String;

fn objection(job: &Bytes, fault: impl std::fmt::Display) -> Objection {
    format!("the job {:?} {fault}", Reply::from(job.clone()))
}

impl Held {
    /// What is known of it once the timers have moved it.
    fn moved(&self) -> Facts {
        match self.state {
            State::Leased { .. } => self.facts.clone().after_failure(Some(b"lease expired")),
            _ => self.facts.clone(),
        }
    }
}

impl Queue {
    /// The jobs whose turn has come in `new`. Each group must have one head at most, and one that
    /// had a head must not have been left without.
    fn started_in(&self, new: &Self) -> Result<Vec<&(Bytes, Held)>, Objection> {
        let (old_heads, heads) =
            (BTreeSet::from_iter(self.heads()), BTreeSet::from_iter(new.heads()));
        if heads.len() < new.heads().count() {
            return Err("a group has two heads".into());
        }
        let mut started = Vec::new();
        for group in BTreeSet::from_iter(self.waiting.keys().chain(new.waiting.keys())) {
            let [old, new] = [self, new].map(|it| it.waiting.get(group).into_iter().flatten());
            let has_head = |heads: &BTreeSet<&[u8]>| heads.contains(&group[..]);
            let is_same = old.clone().eq(new.clone());
            if !(is_same || old.clone().skip(1).eq(new))
                || has_head(&old_heads) && !has_head(&heads)
            {
                return Err(format!("the group {} is out of order", group.escape_ascii()));
            }
            started
                .extend(self.waiting.get(group).and_then(|line| line.front()).filter(|_| !is_same));
        }
        Ok(started)
    }

    /// Whether a job can have become ready by a time.
    fn may_return(&self, held: &Held, time_ms: u64) -> bool {
        match held.state {
            State::Leased { due_ms, .. } => {
                !self.is_spent(held.facts.attempts)
                    && due_ms + self.backoff_ms(held.facts.attempts).start() <= time_ms
            }
            State::Delayed { due_ms } => due_ms <= time_ms,
            State::Stranded => true,
            State::Parked => false,
        }
    }

    /// Whether a job can have run out of attempts by a time.
    fn may_die(&self, held: &Held, time_ms: u64) -> bool {
        match held.state {
            State::Leased { due_ms, .. } => self.is_spent(held.facts.attempts) && due_ms <= time_ms,
            state => state == State::Parked,
        }
    }

    /// Whether a job's lease can have ended by a time, in a backoff that lasts until `until_ms`.
    fn may_back_off(&self, held: &Held, time_ms: u64, until_ms: u64) -> bool {
        let (least_ms, most_ms) = self.backoff_ms(held.facts.attempts).into_inner();
        matches!(held.state, State::Leased { due_ms, .. }
            if (due_ms + least_ms..=time_ms + most_ms).contains(&until_ms))
            && least_ms > 0
            && !self.is_spent(held.facts.attempts)
    }
}

impl Queues {
    /// Adopts `seen`, if timers that ran no later than `time_ms` can have led to it.
    pub fn follow(&mut self, seen: &Picture, time_ms: u64) -> Result<(), Objection> {
        if self.picture != *seen {
            self.picture.check_moves(seen, time_ms)?;
            self.picture = seen.clone();
        }
        self.ids.values_mut().for_each(|id| id.has_lapsed |= id.end_ms <= time_ms);
        for (claims, queue) in self.claims.iter_mut().zip(&self.picture.queues) {
            claims.lapse(queue.controls.rate, time_ms);
        }
        Ok(())
    }
}

impl Picture {
    fn check_moves(&self, seen: &Self, time_ms: u64) -> Result<(), Objection> {
        // Each job that was held must be met exactly once.
        let mut unmet = BTreeMap::new();
        for (index, queue) in self.queues.iter().enumerate() {
            unmet.extend(queue.held.iter().map(|(job, held)| (job, (index, held))));
            let started = queue.started_in(&seen.queues[index])?;
            unmet.extend(started.into_iter().map(|(job, held)| (job, (index, held))));
        }
        for (index, (old, new)) in self.queues.iter().zip(&seen.queues).enumerate() {
            let settings =
                |queue: &Queue| (queue.policy.clone(), queue.controls, queue.is_obstructed);
            if settings(old) != settings(new) || self.serial != seen.serial {
                return Err(format!("{:?} after {} pushes", settings(old), self.serial));
            }
            for (job, after) in &new.held {
                let before = unmet.remove(job).filter(|(origin, _)| *origin == index);
                let is_legal = |(_, before): (usize, &Held)| match after.state {
                    _ if before == after => true,
                    _ if before.moved() != after.facts || before.end != after.end => false,
                    State::Leased { .. } => false,
                    State::Delayed { due_ms } => old.may_back_off(before, time_ms, due_ms),
                    State::Parked => old.may_die(before, time_ms) && !seen.can_bury(index, job),
                    State::Stranded => old.may_return(before, time_ms) && old.is_obstructed,
                };
                if !before.is_some_and(is_legal) {
                    return Err(objection(job, format!("went from {before:?} to {after:?}")));
                }
            }
            // The list is what came to its left end, then all that it had, then what came to its right.
            let (mut stayed, mut is_past_left) = (old.ready.iter(), false);
            for entry @ (job, facts) in &new.ready {
                let before = unmet.remove(job);
                let is_legal = match before {
                    None => stayed.next() == Some(entry),
                    Some((origin, held)) if index == DEAD => {
                        let source = &self.queues[origin];
                        source.may_die(held, time_ms)
                            && source.policy.dead_letter.is_some()
                            && new.admit(&[]).is_ok()
                            && (facts, stayed.len()) == (&held.moved().buried(origin), 0)
                    }
                    Some((origin, held)) => {
                        let is_in_place =
                            if held.end == End::Left { !is_past_left } else { stayed.len() == 0 };
                        (origin, &held.moved()) == (index, facts)
                            && old.may_return(held, time_ms)
                            && is_in_place
                    }
                };
                is_past_left |= before.is_none_or(|(_, held)| held.end == End::Right);
                if !is_legal {
                    return Err(objection(job, format!("is ready in {index} after {before:?}")));
                }
            }
            stayed.next().map_or(Ok(()), |(job, _)| Err(objection(job, "has left its list")))?;
        }
        unmet.pop_first().map_or(Ok(()), |(job, _)| Err(objection(job, "is lost")))
    }

    /// Checks that the timers have nothing left to do.
    pub fn check_at_rest(&self, now_ms: u64) -> Result<(), Objection> {
        for (index, queue) in self.queues.iter().enumerate() {
            if let Some(group) =
                queue.waiting.keys().find(|it| !queue.heads().any(|head| head == *it))
            {
                return Err(format!("the group {} has no head", group.escape_ascii()));
            }
            for (job, held) in &queue.held {
                let is_overdue = match held.state {
                    State::Leased { due_ms, .. } | State::Delayed { due_ms } => due_ms <= now_ms,
                    State::Parked => self.can_bury(index, job),
                    State::Stranded => !queue.is_obstructed,
                };
                if is_overdue {
                    return Err(objection(job, format!("is still {held:?} at {now_ms}")));
                }
            }
        }
        Ok(())
    }
}
