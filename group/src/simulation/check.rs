//! Judges what the clients saw, and what the nodes have in the end.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use forebay_engine::simulation::Job;
use forebay_engine::{Db, Kind, Result, Txn};
use porcupine_rs::{Model, Operation};

use super::clients::{Access, DONE, History, JOBS, name_of};
use super::cluster::{Cluster, address};

type Verdict = Result<(), String>;

pub async fn all(cluster: &Cluster, history: &History) -> Verdict {
    registers(&history.accesses)?;
    leases(history)?;
    dates(history)?;
    let order = same_contents(cluster).await?;
    jobs(history, &order)
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<u64>;
    type Op = Access;
    type Metadata = ();

    fn init() -> Option<u64> {
        None
    }

    fn step(state: &Option<u64>, access: &Access) -> (bool, Option<u64>) {
        (access.is_write || access.value == *state, access.value)
    }
}

fn registers(accesses: &[Access]) -> Verdict {
    let read = BTreeSet::from_iter(accesses.iter().filter(|it| !it.is_write).map(|it| it.value));
    let mut histories = BTreeMap::<u8, Vec<Operation<Register>>>::new();
    // A write that has failed and that nobody has seen fits at the end of any history.
    for access in accesses.iter().filter(|it| it.returned.is_some() || read.contains(&it.value)) {
        let (call_time, return_time) = (access.called, access.returned.unwrap_or(i64::MAX));
        let operation = Operation {
            client_id: None,
            call_time,
            return_time,
            op: access.clone(),
            metadata: None,
        };
        histories.entry(access.register).or_default().push(operation);
    }
    match histories.iter().find(|(_, history)| !porcupine_rs::check_operations(history)) {
        Some((register, _)) => {
            Err(format!("the history of register {register} is not linearizable"))
        }
        None => Ok(()),
    }
}

fn leases(history: &History) -> Verdict {
    let mut leases = history.leases.clone();
    leases.sort_unstable();
    match leases
        .array_windows()
        .find(|[(job, _, end), (next, start, _)]| job == next && start < end)
    {
        Some(pair) => Err(format!("a job was leased twice at once: {pair:?}")),
        None => Ok(()),
    }
}

fn dates(history: &History) -> Verdict {
    for &(date, called, _) in &history.dates {
        if history.dates.iter().any(|&(earlier, _, returned)| returned < called && earlier > date) {
            return Err(format!("time has gone back to {date}"));
        }
    }
    Ok(())
}

/// `order` has every job that the store has had in its queue, in the order of their pushes.
fn jobs(history: &History, order: &[u64]) -> Verdict {
    let places = BTreeMap::from_iter(order.iter().enumerate().map(|(place, &job)| (job, place)));
    if let Some(pop) =
        history.pops.iter().find(|&&(job, place)| order.get(place as usize) != Some(&job))
    {
        return Err(format!("a delivered job has come back or changed places: {pop:?}"));
    }
    let mut kept = Vec::new();
    for push in &history.pushes {
        match places.get(&push.jobs[0]) {
            Some(&place) if order[place..].starts_with(&push.jobs) => kept.push((place, push)),
            Some(_) => return Err(format!("only part of the push of {} is there", push.jobs[0])),
            None if push.returned.is_some() => return Err(format!("job {} is lost", push.jobs[0])),
            None => {}
        }
    }
    if kept.iter().map(|(_, push)| push.jobs.len()).sum::<usize>() != order.len() {
        return Err("there are jobs that nobody has pushed, or some are there twice".into());
    }
    kept.sort_by_key(|&(place, _)| place);
    let mut latest_call = 0;
    for (_, push) in kept {
        if push.returned.is_some_and(|returned| returned < latest_call) {
            return Err(format!("job {} is behind one that was pushed after it", push.jobs[0]));
        }
        latest_call = latest_call.max(push.called);
    }
    Ok(())
}

/// Waits until all members have applied the same entries, and compares them. Returns the jobs that
/// were popped and then those that are left.
pub async fn same_contents(cluster: &Cluster) -> Result<Vec<u64>, String> {
    let level = || {
        let leader = cluster.latest_leader().filter(|leader| cluster.is_sound(leader))?;
        let members = leader.group.status().members;
        let indexes = (0..cluster.size())
            .filter(|&it| members.iter().any(|member| member.address == address(it)));
        let groups = Vec::from_iter(indexes.filter_map(|index| cluster.group(index)));
        // A timer's changes are in the leader's keys before they are in an entry.
        leader.engine.step(Job::Journal).ok()?;
        let last = leader.group.replica().progress()?.last;
        groups
            .iter()
            .all(|it| it.replica().progress().is_some_and(|it| it.applied == last))
            .then_some(groups)
    };
    let groups = cluster.wait("all members at the same entry", level).await?;
    let contents = groups.iter().map(|group| group.replica().inspect(contents));
    let mut contents = contents.collect::<Result<BTreeSet<_>>>().map_err(|it| it.to_string())?;
    match contents.len() {
        1 => Ok(contents.pop_first().unwrap().1),
        _ => Err("the members differ in their contents".into()),
    }
}

/// A digest of all keys, and the jobs.
fn contents(txn: &mut Txn) -> Result<(u64, Vec<u64>)> {
    let (db, mut keys, mut cursor) = (Db::default(), BTreeMap::new(), Some(0));
    while let Some(start) = cursor {
        let next = txn.scan(db, start, 1000, |key, kind| _ = keys.insert(key.to_vec(), kind))?;
        cursor = (next != 0).then_some(next);
    }
    let (mut digest, mut jobs) = (DefaultHasher::new(), Vec::new());
    for (key, kind) in keys {
        (&key, txn.deadline(db, &key)?).hash(&mut digest);
        let entries = match kind {
            Kind::List => txn.list_range(db, &key, 0, -1)?,
            Kind::Hash => txn.hash_entries(db, &key, true)?,
            _ => {
                txn.string_get(db, &key)?.hash(&mut digest);
                continue;
            }
        };
        for item in entries {
            let item = item?;
            (&item.tag, &item.value).hash(&mut digest);
            // The keys are in order, and this one comes first.
            jobs.extend([DONE, JOBS].contains(&&key[..]).then(|| name_of(&item.value)));
        }
    }
    let queue = txn.queue_info(db, b"leased")?;
    (queue.ready, queue.leased).hash(&mut digest);
    Ok((digest.finish(), jobs))
}
