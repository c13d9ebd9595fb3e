//! What an operator does to the queues. These verbs answer as those of [`super::queues`] do.

use bytes::Bytes;
use forebay_engine::{
    Controls, End, JobCursor, JobId, JobQuery, JobState, Note, Rate, Result, Txn,
};

use super::picture::{count_serial, db};
use super::queues::{following, pictured};
use super::terms::{any_index, index, name, span_ms};
use super::{reply, span};
use crate::simulation::command::{Args, Verb};
use crate::simulation::model::queue::{DEAD, Held, NAMES, Queue, State};
use crate::simulation::model::{from_end, pop};
use crate::simulation::reply::Reply;

pub const CONTROL: Verb = Verb {
    name: "control",
    weight: 4,
    engine: |txn, a| {
        let controls = controls(a, txn.now_ms());
        pictured(txn, |txn| {
            txn.queue_control(db(), NAMES[any_index(a)], &controls)?;
            reply(count_serial(txn))
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let controls = controls(a, now_ms);
            queues.picture.queues[any_index(a)].controls = controls;
            queues.claims[any_index(a)].lapse(controls.rate, now_ms);
            queues.picture.serial += 1;
            Ok(Reply::Nil)
        })
    },
};

pub const CANCEL: Verb = Verb {
    name: "cancel",
    weight: 4,
    engine: |txn, a| {
        on_listed(txn, a, state(a), |txn, ids| txn.queue_cancel(db(), name(a), chosen(a, ids)))
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let queue = &mut queues.picture.queues[index(a)];
            let (jobs, mut count) = (listed(queue, state(a), seen), 0_u64);
            for job in chosen(a, jobs.clone()) {
                if let Some(held) = take_held(queue, &job, now_ms) {
                    queue.end_turn(&held.facts, now_ms);
                    count += 1;
                } else {
                    let groups = Vec::from_iter(queue.waiting.keys().cloned());
                    count += u64::from(
                        groups.iter().any(|it| queue.take_waiting(it, Some(&job)).is_some()),
                    );
                }
            }
            queues.picture.serial += 1;
            Ok((jobs, count).into())
        })
    },
};

pub const RELEASE: Verb = Verb {
    name: "release",
    weight: 3,
    engine: |txn, a| {
        on_listed(txn, a, state(a), |txn, ids| txn.queue_release(db(), name(a), chosen(a, ids)))
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let queue = &mut queues.picture.queues[index(a)];
            queue.check_type()?;
            let jobs = listed(queue, state(a), seen);
            let release =
                |job: Bytes| take_held(queue, &job, now_ms).map(|held| queue.release(job, held));
            let count = chosen(a, jobs.clone()).filter_map(release).count();
            queues.picture.serial += 1;
            Ok((jobs, count).into())
        })
    },
};

pub const RELEASE_ALL: Verb = Verb {
    name: "release-all",
    weight: 1,
    engine: |txn, a| {
        on_listed(txn, a, releasable(a), |txn, _| {
            txn.queue_release_all(db(), name(a), releasable(a))
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, _| {
            let queue = &mut queues.picture.queues[index(a)];
            queue.check_type()?;
            let jobs = listed(queue, releasable(a), seen);
            let first = if releasable(a) == JobState::Leased { End::Right } else { End::Left };
            for job in from_end(jobs.clone(), first) {
                let held = queue.held.remove(&job).unwrap();
                queue.release(job, held);
            }
            queues.picture.serial += 1;
            Ok((jobs.clone(), jobs.len()).into())
        })
    },
};

pub const REDRIVE: Verb = Verb {
    name: "redrive",
    weight: 3,
    engine: |txn, a| {
        pictured(txn, |txn| {
            let count = txn.queue_redrive(db(), NAMES[DEAD], name(a), redriven(a))?;
            reply(count_serial(txn).map(|()| count))
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let [queue, dead] = queues.picture.queues.get_disjoint_mut([index(a), DEAD]).unwrap();
            let mut letters = Vec::from_iter((0..).zip(dead.ready.clone()));
            letters.retain(|(at, (_, facts))| {
                !dead.controls.is_paused
                    && redriven(a).contains(at)
                    && facts.notes.get(Note::Origin) == Some(name(a))
            });
            let mut count = 0_u64;
            for (_, (job, facts)) in letters {
                let group = facts.notes.get(Note::OriginGroup);
                match queue.add(std::slice::from_ref(&job), group, End::Right, 0, now_ms) {
                    Err(_) if count > 0 => break,
                    added => added?,
                }
                dead.ready.retain(|(other, _)| *other != job);
                count += 1;
            }
            queues.picture.serial += 1;
            Ok(count.into())
        })
    },
};

/// Whether the next jobs start at once depends on how many heads go, so that is left to the timers.
pub const TRIM: Verb = Verb {
    name: "queue-trim",
    weight: 1,
    engine: |txn, a| {
        pictured(txn, |txn| reply(txn.list_trim(db(), name(a), a.index.abs(), -1 - a.count as i64)))
    },
    model: |model, a, seen| {
        following(model, seen, |queues, _| {
            let queue = &mut queues.picture.queues[index(a)];
            queue.check_type()?;
            let kept = span(queue.ready.len(), a.index.abs(), -1 - a.count as i64);
            queue.ready = queue.ready.drain(kept).collect();
            Ok(Reply::Nil)
        })
    },
};

/// Takes the job at an end out of the list, by its value or by a move.
pub const REMOVE: Verb = Verb {
    name: "queue-remove",
    weight: 2,
    engine: |txn, a| {
        pictured(txn, |txn| {
            match txn.list_get(db(), name(a), if a.end == End::Left { 0 } else { -1 })? {
                Some(job) if a.flag => reply(txn.list_remove(db(), name(a), 1, &job)),
                _ => {
                    let moved = txn.list_move(db(), name(a), a.end, b"elsewhere", End::Left)?;
                    reply(txn.delete(db(), b"elsewhere").map(|_| u64::from(moved.is_some())))
                }
            }
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let queue = &mut queues.picture.queues[index(a)];
            queue.check_type()?;
            let takes = a.flag || !queue.controls.is_paused;
            let gone = takes.then(|| pop(&mut queue.ready, a.end)).flatten();
            Ok(u64::from(gone.map(|(_, facts)| queue.end_turn(&facts, now_ms)).is_some()).into())
        })
    },
};

/// Lists the jobs in a state through short pages, and has `act` use their IDs.
fn on_listed(
    txn: &mut Txn,
    a: &Args,
    state: JobState,
    act: impl FnOnce(&mut Txn, Vec<JobId>) -> Result<u64>,
) -> Result<Reply> {
    pictured(txn, |txn| {
        let (mut cursor, mut ids, mut jobs) = (JobCursor::default(), Vec::new(), Vec::new());
        loop {
            let count = 1 + a.index.unsigned_abs() + jobs.len() as u64;
            let query = JobQuery { state, cursor: &cursor, count, group: None, has_elements: true };
            let (next, page) = txn.queue_jobs::<Bytes>(db(), name(a), query)?;
            for job in page {
                ids.extend(JobId::parse(job.id.unwrap().to_string().as_bytes()));
                jobs.extend(job.element);
            }
            cursor = JobCursor::parse(next.to_string().as_bytes()).unwrap();
            if cursor == JobCursor::default() {
                let count = act(txn, ids)?;
                return reply(count_serial(txn).map(|()| (jobs, count)));
            }
        }
    })
}

/// The jobs in a state, in the order in which the engine has listed them.
fn listed(queue: &Queue, state: JobState, seen: &Reply) -> Vec<Bytes> {
    let is_in_state = |held: &Held| match held.state {
        State::Leased { .. } => state == JobState::Leased,
        State::Delayed { .. } => state == JobState::Delayed,
        State::Parked | State::Stranded => state == JobState::Parked,
    };
    let held = queue.held.iter().filter(|(_, held)| is_in_state(held)).map(|(job, _)| job);
    let waiting = queue.waiting.values().flatten().filter(|_| state == JobState::Waiting);
    let mut jobs = Vec::from_iter(held.chain(waiting.map(|(job, _)| job)).cloned());
    let order = seen.at(1).at(0).items();
    jobs.sort_by_cached_key(|job| order.iter().position(|it| it.bytes() == Some(job)));
    jobs
}

/// Removes a held job, unless its lease has run out.
fn take_held(queue: &mut Queue, job: &Bytes, now_ms: u64) -> Option<Held> {
    match queue.held.get(job)?.state {
        State::Leased { .. } => queue.end_lease(job, now_ms),
        _ => queue.held.remove(job),
    }
}

fn chosen<T>(a: &Args, all: Vec<T>) -> impl Iterator<Item = T> {
    from_end(all, a.end).step_by(1 + usize::from(a.flag)).take(a.count as usize + 1)
}

fn state(a: &Args) -> JobState {
    a.pick(&JobState::ALL[1..])
}

fn releasable(a: &Args) -> JobState {
    a.pick(&[JobState::Leased, JobState::Delayed, JobState::Parked])
}

fn redriven(a: &Args) -> std::ops::Range<u64> {
    u64::from(a.flag)..a.count + 1
}

fn controls(a: &Args, now_ms: u64) -> Controls {
    // Each control is set in one of four draws.
    let mut random =
        fastrand::Rng::with_seed(a.index as u64 ^ (a.count << 16) ^ (span_ms(a, now_ms) << 32));
    let mut draw = |most: u64| if random.u8(..4) == 0 { random.u64(1..=most) } else { 0 };
    let mut controls = Controls::default();
    controls.is_paused = draw(2) == 1;
    controls.backoff_max_ms = draw(5000);
    controls.leases_max = draw(10);
    controls.rate = Rate::new(draw(10), 1 + span_ms(a, now_ms));
    controls.dedupe_ms = draw(5000);
    controls.held_max = draw(100);
    controls
}
