//! Leases, delays and dead letters.
//!
//! Timers move jobs at moments that no oracle can follow. So the verbs answer nothing, finished
//! jobs go to a list of their own, and what is compared is the set of all jobs: none may be lost
//! or doubled. The keys are in a database that other verbs leave alone.

use bytes::Bytes;
use forebay_engine::{Db, End, HeldJob, Holding, Kind, Policy, Push, Result, Txn};

use super::Family;
use crate::simulation::command::{Args, Verb};
use crate::simulation::reply::Reply;

const QUEUES: [&[u8]; 2] = [b"first", b"second"];
const DEAD: &[u8] = b"dead";
const DONE: &[u8] = b"done";

pub const FAMILY: Family = Family {
    prefix: "spare",
    verbs: &[
        Verb::new("queue-push", 20, |txn, a| {
            if txn.kind(db(), queue(a))? == Some(Kind::String) {
                txn.delete(db(), queue(a))?;
            }
            // An ID is used once, since whether it has been forgotten depends on the timers.
            let serial = txn.list_push(db(), b"serial", End::Left, [""])?;
            let id = format!("{serial} {}", txn.now_ms());
            let push = Push {
                end: a.end,
                delay_ms: if a.flag { span_ms(txn, a) } else { 0 },
                id: (a.index > 0).then_some(id.as_bytes()),
            };
            Ok(txn.queue_push(db(), queue(a), push, a.values.iter().take(100))?.into())
        }),
        Verb::new("claim", 20, |txn, a| {
            if txn.kind(db(), queue(a))? != Some(Kind::String) {
                txn.queue_claim(db(), queue(a), a.end, a.count + 1, span_ms(txn, a))?;
            }
            Ok(Reply::Nil)
        }),
        Verb::new("end-leases", 14, |txn, a| {
            let leases = held(txn, queue(a), Holding::Leased, a.count as usize + 1)?;
            for (HeldJob { receipt, .. }, job) in leases {
                match a.other_index.rem_euclid(4) {
                    0 => txn.queue_nack(db(), queue(a), receipt, a.flag.then_some(a.count))?,
                    1 => txn.queue_extend(db(), queue(a), receipt, span_ms(txn, a))?,
                    _ => {
                        txn.queue_ack(db(), queue(a), receipt)?
                            && txn.list_push(db(), DONE, End::Right, [&job])? > 0
                    }
                };
            }
            Ok(Reply::Nil)
        }),
        Verb::new("configure", 3, |txn, a| {
            let policy = Policy {
                attempts_max: a.count % 4,
                backoff_ms: span_ms(txn, a),
                dead_letter: a.flag.then_some(Bytes::from_static(DEAD)),
                ..Policy::default()
            };
            txn.queue_configure(db(), queue(a), &policy)?;
            let bounded = Policy { len_max: a.count, ..Policy::default() };
            Ok(txn.queue_configure(db(), DEAD, &bounded)?.into())
        }),
        Verb::new("strand", 2, |txn, a| {
            if txn.kind(db(), queue(a))?.is_none() {
                txn.string_set(db(), queue(a), "in the way".into(), None)?;
            }
            Ok(Reply::Nil)
        }),
        Verb::new("flush-queues", 1, |txn, _| Ok(txn.flush(db())?.into())),
    ],
    summary: Some(&Verb::new("all-jobs", 0, all_jobs)),
};

fn db() -> Db {
    Db::new(2).unwrap()
}

fn queue(a: &Args) -> &'static [u8] {
    QUEUES[usize::from(a.other_end == End::Left)]
}

fn span_ms(txn: &Txn, a: &Args) -> u64 {
    a.deadline.unwrap_or(0).saturating_sub(txn.now_ms())
}

fn held(txn: &mut Txn, key: &[u8], holding: Holding, most: usize) -> Result<Vec<(HeldJob, Bytes)>> {
    let items = txn.queue_held(db(), key, holding)?.into_iter().flatten();
    items.take(most).map(|item| item.map(HeldJob::from_item)).collect()
}

fn all_jobs(txn: &mut Txn, _: &Args) -> Result<Reply> {
    let mut jobs = Vec::new();
    for key in QUEUES.into_iter().chain([DEAD, DONE]) {
        if txn.kind(db(), key)? == Some(Kind::List) {
            for item in txn.list_range(db(), key, 0, -1)? {
                jobs.push(item?.value);
            }
        }
        for holding in Holding::ALL {
            jobs.extend(held(txn, key, holding, usize::MAX)?.into_iter().map(|(_, job)| job));
        }
    }
    jobs.sort();
    Ok(jobs.into())
}
