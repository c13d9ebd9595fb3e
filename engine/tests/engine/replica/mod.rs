//! A member's store, with the test in the place of a consensus protocol.

mod mending;

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::batch::{Attempt, Ticket};
use forebay_engine::replication::{Entry, LogId, Peers, Received, Replica, Retention, Slice, Vote};
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Payload, Result};
use pollster::FutureExt;

use crate::simulation::Time;
use crate::store::{job, small_options};

const FIRST: LogId = LogId { term: 1, index: 1 };

fn open(disk: &Arc<SimDisk>) -> Result<Replica> {
    open_with(disk, None)
}

fn open_with(disk: &Arc<SimDisk>, peers: Option<Arc<dyn Peers>>) -> Result<Replica> {
    // Each opening on a thread needs salts of its own.
    thread_local!(static OPENED: Cell<u64> = const { Cell::new(0) });
    let seed = OPENED.replace(OPENED.get() + 1);
    Replica::open_on(Time::default().environment(disk.clone(), seed), small_options(), peers)
}

/// Does all the background work that there is.
fn work(replica: &Replica) -> Result<()> {
    let engine = replica.engine().unwrap();
    for job in [Job::Journal, Job::Replay, Job::Cold, Job::Storage].repeat(20) {
        while engine.step(job)? {}
    }
    Ok(())
}

fn last(replica: &Replica) -> LogId {
    replica.progress().unwrap().last
}

fn commit_all(replica: &Replica) {
    work(replica).unwrap();
    replica.commit(last(replica));
    work(replica).unwrap();
}

fn lead(replica: &Replica, term: u64) -> Engine {
    let first = LogId { term, index: last(replica).index + 1 };
    replica.append_blank(first).unwrap();
    commit_all(replica);
    replica.lead(first).unwrap()
}

fn receive(leader: &Replica, follower: &Replica) -> Result<Received> {
    let mut snapshot = leader.snapshot()?;
    let mut incoming = follower.receive(&snapshot.names())?;
    while let Some(file) = snapshot.next_file()? {
        if incoming.begin_file(file.id().clone())? {
            incoming.write(&file.read(0, usize::MAX)?)?;
        }
    }
    incoming.finish(&snapshot.finish()?)
}

/// The encoding of the entries after one.
fn encode_after(replica: &Replica, id: LogId) -> Result<Bytes> {
    let (mut slices, mut bytes) = (Vec::new(), Vec::new());
    let entries = replica.read(id.index + 1, last(replica).index, u64::MAX)?;
    entries.iter().for_each(|entry| entry.encode(&mut slices));
    let crc = slices.iter().fold(0, |crc, slice| slice.append_crc(crc));
    for slice in slices {
        match slice {
            Slice::Bytes(slice) => bytes.extend(slice),
            Slice::Long(mut value) => {
                while let Some(slice) = replica.read_long(&mut value)? {
                    bytes.extend(slice);
                }
            }
        }
    }
    assert_eq!(crc32c::crc32c(&bytes), crc);
    Ok(bytes.into())
}

/// Gives a follower the entries that it lacks, by way of their encoding.
fn ship(leader: &Replica, follower: &Replica) {
    let mut bytes = encode_after(leader, last(follower)).unwrap();
    follower.append(std::iter::from_fn(|| Entry::decode(&mut bytes))).unwrap();
    assert_eq!(last(follower), last(leader));
}

/// A leader with its engine, and a follower with its disk.
fn pair() -> (Replica, Engine, Replica, Arc<SimDisk>) {
    let disk = SimDisk::new(2);
    let (leader, follower) = (open(&SimDisk::new(1)).unwrap(), open(&disk).unwrap());
    leader.found(7, "members".into()).unwrap();
    follower.join(7).unwrap();
    follower.install(&receive(&leader, &follower).unwrap()).unwrap();
    let engine = lead(&leader, 1);
    ship(&leader, &follower);
    (leader, engine, follower, disk)
}

/// One transaction, which is written but not committed.
fn push(engine: &Engine, jobs: &[Bytes]) -> Ticket {
    let mut session = engine.lock();
    let push =
        |txn: &mut forebay_engine::Txn| txn.list_push(Db::default(), b"jobs", End::Right, jobs);
    session.run(&mut Attempt::default(), push).unwrap();
    let ticket = session.finish();
    engine.step(Job::Journal).unwrap();
    ticket
}

fn jobs(numbers: std::ops::Range<usize>) -> Vec<Bytes> {
    numbers.map(|number| job(number, if number % 2 == 0 { 50 } else { 3000 })).collect()
}

fn contents(replica: &Replica) -> Vec<Bytes> {
    let range = replica.inspect(|txn| txn.list_range(Db::default(), b"jobs", 0, -1));
    range.unwrap().map(|item| item.unwrap().value).collect()
}

#[test]
fn nothing_is_shown_applied_or_checkpointed_before_its_commit() {
    let (leader, engine, follower, _) = pair();
    let ticket = push(&engine, &jobs(0..10));
    engine.request_checkpoint();
    ship(&leader, &follower);
    [&leader, &follower].into_iter().for_each(|replica| work(replica).unwrap());
    assert!(!engine.is_durable(ticket) && contents(&follower).is_empty());
    assert!(leader.progress().unwrap().checkpoint < FIRST);
    let refused = follower.engine().unwrap().transact(|txn| txn.list_len(Db::default(), b"jobs"));
    assert!(matches!(refused, Err(Error::NotLeader)));

    [&leader, &follower].into_iter().for_each(commit_all);
    assert!(engine.is_durable(ticket));
    assert_eq!(leader.progress().unwrap().checkpoint, last(&leader));
    assert_eq!(contents(&follower), jobs(0..10));
}

#[test]
fn a_read_waits_for_a_check_that_began_after_it_or_for_a_later_commit() {
    let (leader, engine, ..) = pair();
    let ask = || {
        let ticket = engine.lock().finish();
        let waker = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::pin!(engine.durable(ticket)).poll(waker).is_pending());
        ticket
    };
    assert!(leader.begin_read_check().is_none());
    let (earlier, check, later) = (ask(), leader.begin_read_check().unwrap(), ask());
    check.pass();
    assert!(engine.is_durable(earlier) && !engine.is_durable(later));
    push(&engine, &jobs(0..1));
    commit_all(&leader);
    engine.durable(later).block_on().unwrap();
}

#[test]
fn a_deposed_leader_forgets_its_last_entries_and_reuses_their_addresses() {
    let (leader, engine, follower, _) = pair();
    push(&engine, &jobs(0..10));
    ship(&leader, &follower);
    let (shared, lost) = (last(&leader), push(&engine, &jobs(100..160)));
    push(&lead(&follower, 2), &jobs(10..70));

    assert!(leader.append(follower.read(shared.index + 1, shared.index + 1, 1).unwrap()).is_err());
    leader.follow_from(shared).unwrap();
    assert!(matches!(engine.durable(lost).block_on(), Err(Error::Closed)));
    ship(&follower, &leader);
    commit_all(&leader);
    assert_eq!(contents(&leader), jobs(0..70));
}

#[test]
fn a_transaction_larger_than_memory_comes_in_entries_and_counts_only_whole() {
    for is_finished in [true, false] {
        let (leader, engine, follower, _) = pair();
        push(&engine, &jobs(0..1000));
        let entries = leader.read(FIRST.index + 1, last(&leader).index, u64::MAX).unwrap();
        assert!(
            entries.len() > 10 && entries.iter().all(|entry| entry.journal_bytes() < 128 << 10)
        );
        follower.append(entries[..entries.len() - usize::from(!is_finished)].to_vec()).unwrap();
        commit_all(&follower);
        // A checkpoint in the middle must keep the values, which have no owner yet.
        follower.engine().unwrap().request_checkpoint();
        work(&follower).unwrap();
        push(&lead(&follower, 2), &jobs(1000..1010));
        assert_eq!(contents(&follower), jobs(if is_finished { 0..1010 } else { 1000..1010 }));
    }
}

#[test]
fn a_follower_that_loses_power_keeps_what_it_has_synced_and_goes_on() {
    for calls in 0..40 {
        let (leader, engine, follower, disk) = pair();
        commit_all(&follower);
        disk.lose_power(calls);
        for round in 0..6 {
            push(&engine, &jobs(20 * round..20 * round + 20));
            if !disk.is_down() {
                ship(&leader, &follower);
                _ = follower.engine().unwrap().step(Job::Journal);
            }
        }
        let (synced, follower) =
            (follower.progress().unwrap().synced, open(&disk.after_power_loss()).unwrap());
        assert!(last(&follower) >= synced);
        ship(&leader, &follower);
        commit_all(&follower);
        assert_eq!(contents(&follower), jobs(0..120));
    }
}

#[test]
fn a_follower_that_is_behind_takes_what_a_new_leader_needs_and_then_catches_up() {
    let (leader, engine, follower, _) = pair();
    let step = |job| follower.engine().unwrap().step(job).unwrap();
    let deliver = |megabytes| {
        (0..megabytes).for_each(|_| _ = push(&engine, &vec![job(0, 1000); 1000]));
        ship(&leader, &follower);
        follower.commit(last(&follower));
        step(Job::Journal);
    };
    deliver(3);
    assert!(follower.is_behind());
    follower.tolerate_lag(last(&follower));
    deliver(1);
    assert!(!follower.is_behind());
    deliver(2);
    assert!(follower.is_behind());
    work(&follower).unwrap();
    assert!(!follower.is_behind());
    deliver(3);
    assert!(follower.is_behind());
}

#[test]
fn a_power_cut_during_an_install_leaves_the_old_store_or_the_new() {
    let (leader, engine, follower, disk) = pair();
    push(&engine, &jobs(0..10));
    ship(&leader, &follower);
    commit_all(&follower);
    push(&engine, &jobs(10..150));
    engine.request_checkpoint();
    commit_all(&leader);
    let mut outcomes = [0, 0];
    for calls in 0.. {
        let disk = disk.after_power_loss();
        let follower = open(&disk).unwrap();
        let snapshot = receive(&leader, &follower).unwrap();
        disk.lose_power(calls);
        let is_installed = follower.install(&snapshot).is_ok();
        let follower = open(&disk.after_power_loss()).unwrap();
        commit_all(&follower);
        let is_new = last(&follower) == last(&leader);
        assert_eq!(contents(&follower), jobs(0..if is_new { 150 } else { 10 }));
        outcomes[usize::from(is_new)] += 1;
        if is_installed {
            assert!(is_new);
            break;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 5), "{outcomes:?}");
}

#[test]
fn a_copy_that_goes_on_takes_a_cold_segment_again_if_it_has_been_extended() {
    let (leader, engine, follower, _) = pair();
    let small_jobs = |numbers: std::ops::Range<usize>| Vec::from_iter(numbers.map(|it| job(it, 9)));
    // Each step adds too little to change the length of the segment's file.
    for step in 0..12 {
        push(&engine, &small_jobs(40 * step..40 * step + 40));
        engine.request_checkpoint();
        commit_all(&leader);
        let snapshot = receive(&leader, &follower).unwrap();
        if step % 2 == 1 {
            follower.install(&snapshot).unwrap();
            assert_eq!(contents(&follower), small_jobs(0..40 * step + 40));
        }
    }
}

#[test]
fn a_copy_that_goes_on_from_another_member_takes_its_checkpoint() {
    let (leader, engine, follower, _) = pair();
    let joiner = open(&SimDisk::new(3)).unwrap();
    joiner.join(7).unwrap();
    // Both add a checkpoint of the same length to the file that they have from the founding.
    for (number, sender) in [&leader, &follower].into_iter().enumerate() {
        push(&engine, &[job(number, 9)]);
        ship(&leader, &follower);
        [&leader, &follower].into_iter().for_each(commit_all);
        sender.engine().unwrap().request_checkpoint();
        commit_all(sender);
        let snapshot = receive(sender, &joiner).unwrap();
        if number == 1 {
            joiner.install(&snapshot).unwrap();
        }
    }
    assert_eq!(contents(&joiner), [job(0, 9), job(1, 9)]);
}

#[test]
fn a_power_cut_while_a_store_is_discarded_leaves_it_whole_or_gone() {
    let (leader, engine, follower, disk) = pair();
    let vote = Vote { term: 1, node: 3, has_won: true };
    follower.save_vote(vote).unwrap();
    push(&engine, &jobs(0..10));
    ship(&leader, &follower);
    commit_all(&follower);
    // It may be one of the majority that has this entry.
    follower.discard_store(last(&leader)).unwrap();
    push(&engine, &jobs(10..20));
    engine.request_checkpoint();
    commit_all(&leader);
    let mut outcomes = [0, 0];
    for calls in 0.. {
        let disk = disk.after_power_loss();
        let follower = open(&disk).unwrap();
        disk.lose_power(calls);
        let is_discarded = follower.discard_store(last(&leader)).is_ok();
        let follower = open(&disk.after_power_loss()).unwrap();
        let is_gone = follower.progress().is_none();
        assert_eq!(follower.identity().vote, Some(vote));
        if is_gone {
            follower.install(&receive(&leader, &follower).unwrap()).unwrap();
        }
        commit_all(&follower);
        assert_eq!(contents(&follower), jobs(0..if is_gone { 20 } else { 10 }));
        outcomes[usize::from(is_gone)] += 1;
        if is_discarded {
            assert!(is_gone);
            break;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 2), "{outcomes:?}");
}

#[test]
fn a_vote_survives_a_torn_write_and_damage_to_either_copy() {
    let [old, new] = [1, 2].map(|term| Vote { term, node: 9, has_won: false });
    for calls in 0..8 {
        let (_, _, follower, disk) = pair();
        follower.save_vote(old).unwrap();
        disk.lose_power(calls);
        let is_saved = follower.save_vote(new).is_ok();
        let disk = disk.after_power_loss();
        let vote = open(&disk).unwrap().identity().vote;
        assert!(vote == Some(new) || vote == Some(old) && !is_saved);
        disk.flip("group.member", 4096 * (1 + calls % 2) + 17, 1).unwrap();
        assert_eq!(open(&disk).unwrap().identity().vote, vote);
    }
}

#[test]
fn replies_of_a_leader_that_has_stepped_down_can_be_read_to_their_ends() {
    let (disk, db) = (SimDisk::new(1), Db::default());
    let replica = open(&disk).unwrap();
    replica.found(7, "members".into()).unwrap();
    let (engine, pushed) = (lead(&replica, 1), Vec::from_iter((0..8).map(|it| job(it, 40_000))));
    let churn = |engine: &Engine| {
        replica.retain(Retention { present: u64::MAX, all: u64::MAX });
        for round in 0..12 {
            push(engine, &[job(100 + round, 60_000)]);
            let mut session = engine.lock();
            session.run(&mut Attempt::default(), |txn| txn.delete(db, b"jobs")).unwrap();
            _ = session.finish();
            engine.request_checkpoint();
            commit_all(&replica);
        }
    };
    push(&engine, &pushed);
    commit_all(&replica);
    let mut session = engine.lock();
    let replies = session.run(&mut Attempt::default(), |txn| {
        txn.never_retry();
        let popped = txn.list_pop_many_as::<Payload>(db, b"jobs", End::Left, 4)?.unwrap();
        Ok::<_, Error>((popped, txn.list_range(db, b"jobs", 0, -1)?))
    });
    _ = session.finish();
    let (popped, range) = replies.unwrap();
    churn(&engine);

    replica.follow_from(last(&replica)).unwrap();
    churn(&lead(&replica, 2));
    assert!(range.map(|item| item.unwrap().value).eq(pushed[4..].iter().cloned()));
    let next = replica.engine().unwrap();
    churn(&next);
    for (payload, job) in popped.into_iter().zip(&pushed) {
        let Payload::Reference(mut value) = payload else { panic!("it is in memory") };
        assert_eq!(engine.block_on(value.read(usize::MAX)).unwrap(), job);
    }
    churn(&next);
    assert!(disk.used_bytes() < 2 << 20, "{}", disk.used_bytes());
}

#[test]
fn a_copy_from_another_member_takes_the_place_of_a_broken_one() {
    let (leader, engine, follower, _) = pair();
    push(&engine, &jobs(0..200));
    ship(&leader, &follower);
    let disk = SimDisk::new(3);
    let newcomer = open(&disk).unwrap();
    newcomer.join(7).unwrap();
    let used_bytes = [&leader, &follower].map(|sender| {
        commit_all(sender);
        sender.engine().unwrap().request_checkpoint();
        work(sender).unwrap();
        receive(sender, &newcomer).unwrap();
        disk.used_bytes()
    });
    assert!(used_bytes[1] < used_bytes[0] * 5 / 4, "{used_bytes:?}");
}
