//! Leases, delays, groups, bounds, push IDs and dead letters.
//!
//! Each verb answers with a picture of the queues and with its own outcome. The model first follows
//! the timers to that picture, and then knows the outcome exactly.

use std::rc::Rc;

use bytes::Bytes;
use forebay_engine::{Kind, Note, Result, Txn};

use super::picture::{Unread, db, leases, serial, set_serial};
use super::steering::{CANCEL, CONTROL, REDRIVE, RELEASE, RELEASE_ALL, REMOVE, TRIM};
pub use super::terms::key;
use super::terms::{
    any_index, delay_ms, group, index, jobs, lease, name, policy, reason, span_ms, terms,
};
use super::{Family, reply};
use crate::simulation::command::{Args, Verb, refusal};
use crate::simulation::model::queue::{Held, NAMES, Picture, Queues, State};
use crate::simulation::model::{Model, pop, push};
use crate::simulation::reply::Reply;

const PUSH: Verb = Verb {
    name: "queue-push",
    weight: 16,
    engine: |txn, a| {
        pictured(txn, |txn| {
            let serial = serial(txn)?;
            let terms = terms(a, txn.now_ms());
            let is_new = txn.queue_push_with(
                db(),
                name(a),
                terms,
                group(a).as_deref(),
                &jobs(a, serial),
                |_| {},
            )?;
            reply(set_serial(txn, serial + 1).map(|()| is_new))
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let (jobs, seems_new) = (jobs(a, queues.picture.serial), *seen.at(1) != false.into());
            let is_new = queues.push(
                index(a),
                (terms(a, now_ms), group(a).as_deref()),
                &jobs,
                now_ms,
                seems_new,
            )?;
            queues.picture.serial += 1;
            Ok(is_new.into())
        })
    },
};

/// A claim runs the timers itself, so its picture is taken afterwards.
pub const CLAIM: Verb = Verb {
    name: "claim",
    weight: 20,
    engine: |txn, a| {
        txn.nested(|txn| {
            let lease = lease(a, txn.now_ms());
            let claims = txn.queue_claim_with::<Bytes>(db(), name(a), lease)?.into_iter();
            let claims = claims.map(|it| (it.job, Reply::debug((it.receipt, it.attempt))));
            Ok((Unread::take(txn)?.read()?, Vec::from_iter(claims)).into())
        })
    },
    model: |model, a, seen| {
        model.queues.picture.queues[index(a)].check_type()?;
        let Reply::Queues(after) = seen.at(0) else {
            return Ok("a picture".into());
        };
        let mut before = Picture::clone(after);
        let queue = &mut before.queues[index(a)];
        for job in seen.at(1).items().iter().rev().filter_map(|claim| claim.at(0).bytes()) {
            let mut facts = queue.held.remove(job).map(|held| held.facts).unwrap_or_default();
            facts.attempts = facts.attempts.saturating_sub(1);
            push(&mut queue.ready, a.end, (job.clone(), facts.with(Note::Holder, None)));
        }
        let (now_ms, lease) = (model.now_ms, lease(a, model.now_ms));
        Ok(follow(model, &before).map_or_else(Reply::Text, |queues| {
            let count =
                queues.claimable(index(a), lease.count, now_ms, seen.at(1).items().len() as u64);
            let claims = (0..count).map(|_| queues.claim(index(a), lease, now_ms, after));
            let claims = Vec::from_iter(claims.map(|(job, held)| {
                let State::Leased { receipt, .. } = held.state else { unreachable!() };
                (job, Reply::debug((receipt, held.facts.attempts)))
            }));
            (queues.picture.clone(), claims).into()
        }))
    },
};

const ACKNOWLEDGE: Verb = Verb {
    name: "acknowledge",
    weight: 6,
    engine: |txn, a| on_leases(txn, a, |txn, receipt| txn.queue_ack(db(), name(a), receipt)),
    model: |model, a, seen| {
        on_model_leases(model, a, seen, |picture, _, held, now_ms| {
            picture.queues[index(a)].end_turn(&held.facts, now_ms)
        })
    },
};

const GIVE_BACK: Verb = Verb {
    name: "give-back",
    weight: 5,
    engine: |txn, a| {
        on_leases(txn, a, |txn, receipt| {
            txn.queue_nack_with(db(), name(a), receipt, delay_ms(a), reason(a))
        })
    },
    model: |model, a, seen| {
        on_model_leases(model, a, seen, |picture, job, held, now_ms| {
            let backoff_ms = picture.queues[index(a)].backoff_ms(held.facts.attempts);
            let drawn_ms = due_in(seen.at(1).at(1), index(a), &job).saturating_sub(now_ms);
            let delay_ms =
                delay_ms(a).unwrap_or(drawn_ms.clamp(*backoff_ms.start(), *backoff_ms.end()));
            let held = Held { facts: held.facts.after_failure(reason(a)), ..held };
            picture.fail(index(a), job, held, now_ms, delay_ms);
        })
    },
};

const EXTEND: Verb = Verb {
    name: "extend",
    weight: 3,
    engine: |txn, a| {
        let lease_ms = span_ms(a, txn.now_ms());
        on_leases(txn, a, |txn, receipt| txn.queue_extend(db(), name(a), receipt, lease_ms))
    },
    model: |model, a, seen| {
        on_model_leases(model, a, seen, |picture, job, mut held, now_ms| {
            if let State::Leased { due_ms, .. } = &mut held.state {
                *due_ms = now_ms + span_ms(a, now_ms);
            }
            picture.queues[index(a)].held.insert(job, held);
        })
    },
};

const CONFIGURE: Verb = Verb {
    name: "configure",
    weight: 5,
    engine: |txn, a| {
        let policy = policy(a, txn.now_ms());
        pictured(txn, |txn| reply(txn.queue_configure(db(), NAMES[any_index(a)], &policy)))
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            queues.picture.queues[any_index(a)].policy = policy(a, now_ms);
            Ok(Reply::Nil)
        })
    },
};

const POP: Verb = Verb {
    name: "queue-pop",
    weight: 4,
    engine: |txn, a| {
        pictured(txn, |txn| {
            let jobs = txn.list_pop_many(db(), NAMES[any_index(a)], a.end, a.count)?;
            Ok(jobs.unwrap_or_default().into())
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, now_ms| {
            let queue = &mut queues.picture.queues[any_index(a)];
            queue.check_type()?;
            let count = if queue.controls.is_paused { 0 } else { a.count };
            let jobs = Vec::from_iter((0..count).map_while(|_| pop(&mut queue.ready, a.end)));
            jobs.iter().for_each(|(_, facts)| queue.end_turn(facts, now_ms));
            Ok(Vec::from_iter(jobs.into_iter().map(|(job, _)| job)).into())
        })
    },
};

/// Puts a string in the place of the list, or more often removes that string.
const OBSTRUCT: Verb = Verb {
    name: "obstruct",
    weight: 3,
    engine: |txn, a| {
        pictured(txn, |txn| {
            if txn.kind(db(), name(a))? == Some(Kind::String) {
                txn.delete(db(), name(a))?;
            } else if a.count == 0 {
                txn.string_set(db(), name(a), "in the way".into(), None)?;
            }
            Ok(Reply::Nil)
        })
    },
    model: |model, a, seen| {
        following(model, seen, |queues, _| {
            let queue = &mut queues.picture.queues[index(a)];
            queue.is_obstructed = !queue.is_obstructed && a.count == 0;
            queue.ready.retain(|_| !queue.is_obstructed);
            Ok(Reply::Nil)
        })
    },
};

const PURGE: Verb = Verb {
    name: "purge",
    weight: 1,
    engine: |txn, a| pictured(txn, |txn| reply(txn.queue_purge(db(), name(a)))),
    model: |model, a, seen| {
        following(model, seen, |queues, _| {
            let queue = &mut queues.picture.queues[index(a)];
            let count = std::mem::take(&mut queue.held).len() + queue.waiting_len();
            queue.waiting.clear();
            Ok(count.into())
        })
    },
};

const FLUSH: Verb = Verb {
    name: "flush-queues",
    weight: 1,
    engine: |txn, _| {
        txn.nested(|txn| {
            let serial = serial(txn)?;
            txn.flush(db())?;
            reply(set_serial(txn, serial + 1))
        })
    },
    model: |model, _, _| {
        let queues = Rc::make_mut(&mut model.queues);
        queues.picture = Picture { serial: queues.picture.serial + 1, ..Picture::default() };
        queues.ids.clear();
        queues.claims = Default::default();
        Ok(Reply::Nil)
    },
};

const LOOK: Verb = Verb {
    name: "queues",
    weight: 0,
    engine: |txn, _| pictured(txn, |_| Ok(Reply::Nil)),
    model: |model, _, seen| following(model, seen, |_, _| Ok(Reply::Nil)),
};

/// For when the timers have had all the time that they want.
pub const AT_REST: Verb = Verb {
    name: "queues-at-rest",
    model: |model, _, seen| {
        following(model, seen, |queues, now_ms| {
            Ok(queues.picture.check_at_rest(now_ms).map_or_else(Reply::Text, Reply::from))
        })
    },
    ..LOOK
};

pub const FAMILY: Family = Family {
    prefix: "spare",
    verbs: &[
        PUSH,
        CLAIM,
        ACKNOWLEDGE,
        GIVE_BACK,
        EXTEND,
        CONFIGURE,
        POP,
        OBSTRUCT,
        PURGE,
        FLUSH,
        CONTROL,
        CANCEL,
        RELEASE,
        RELEASE_ALL,
        REDRIVE,
        TRIM,
        REMOVE,
    ],
    summary: Some(&LOOK),
};

/// Answers with a picture from before `act`, and with its outcome.
pub(super) fn pictured(
    txn: &mut Txn,
    act: impl FnOnce(&mut Txn) -> Result<Reply>,
) -> Result<Reply> {
    txn.nested(|txn| {
        let before = Unread::take(txn)?;
        let outcome = txn.nested(act).or_else(refusal)?;
        Ok((before.read()?, outcome).into())
    })
}

/// The model's side of [`pictured`]. `act` is also given the time.
pub(super) fn following(
    model: &mut Model,
    seen: &Reply,
    act: impl FnOnce(&mut Queues, u64) -> Result<Reply>,
) -> Result<Reply> {
    let (Reply::Queues(picture), now_ms) = (seen.at(0), model.now_ms) else {
        return Ok("a picture".into());
    };
    Ok(match follow(model, picture) {
        Ok(queues) => (seen.at(0).clone(), act(queues, now_ms).or_else(refusal)?).into(),
        Err(objection) => Reply::Text(objection),
    })
}

fn follow<'m>(model: &'m mut Model, seen: &Picture) -> Result<&'m mut Queues, String> {
    let queues = Rc::make_mut(&mut model.queues);
    queues.follow(seen, std::mem::replace(&mut model.timers_ms, model.now_ms))?;
    Ok(queues)
}

/// Tries to end some leases, including any that have run out, and adds a picture of the outcome.
fn on_leases(
    txn: &mut Txn,
    a: &Args,
    end: impl Fn(&mut Txn, forebay_engine::Receipt) -> Result<bool>,
) -> Result<Reply> {
    pictured(txn, |txn| {
        let chosen = leases(txn, name(a))?.into_iter().take(a.count as usize + 1);
        let ended = chosen.map(|(lease, _)| end(txn, lease.receipt)).collect::<Result<Vec<_>>>()?;
        Ok((ended, Unread::take(txn)?.read()?).into())
    })
}

/// `then` is given each job whose lease was still running, and the time.
fn on_model_leases(
    model: &mut Model,
    a: &Args,
    seen: &Reply,
    then: impl Fn(&mut Picture, Bytes, Held, u64),
) -> Result<Reply> {
    following(model, seen, |Queues { picture, .. }, now_ms| {
        let mut leased = picture.queues[index(a)].held.clone();
        leased.retain(|_, held| matches!(held.state, State::Leased { .. }));
        let ended = leased.into_keys().take(a.count as usize + 1).map(|job| {
            let held = picture.queues[index(a)].end_lease(&job, now_ms);
            held.map(|held| then(picture, job, held, now_ms)).is_some()
        });
        Ok((Vec::from_iter(ended), picture.clone()).into())
    })
}

/// When a job is due according to a picture, or 0 if it is not delayed there.
fn due_in(picture: &Reply, index: usize, job: &Bytes) -> u64 {
    let Reply::Queues(picture) = picture else { return 0 };
    match picture.queues[index].held.get(job) {
        Some(Held { state: State::Delayed { due_ms }, .. }) => *due_ms,
        _ => 0,
    }
}
