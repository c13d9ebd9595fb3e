//! A member whose records are damaged, beside one that has them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use forebay_engine::batch::Attempt;
use forebay_engine::replication::{Peers, Replica, Retention};
use forebay_engine::simulation::{Caching, Disk, Mode, SimDisk};
use forebay_engine::{Db, Engine, Error, Txn};

use super::{
    FIRST, commit_all, contents, encode_after, jobs, last, lead, open, open_with, pair, push,
    receive, ship, work,
};
use crate::simulation::Time;
use crate::store::{figure, job, small_options};

struct Peer(Arc<Replica>);

impl Peers for Peer {
    fn ask(&self, group: u64, request: &[u8]) -> Option<Bytes> {
        assert_eq!(Some(group), self.0.identity().group);
        self.0.supply(request).map(Bytes::from)
    }
}

struct Pair {
    leader: Arc<Replica>,
    engine: Engine,
    follower: Replica,
    disk: Arc<SimDisk>,
}

impl Pair {
    fn new() -> Self {
        let (leader, engine, follower, disk) = pair();
        Self { leader: Arc::new(leader), engine, follower, disk }
    }

    fn replicate(&self, jobs: &[Bytes]) {
        push(&self.engine, jobs);
        ship(&self.leader, &self.follower);
        [&self.leader, &self.follower].into_iter().for_each(commit_all);
    }

    /// The follower's disk after a power cut, with one bit of each of `jobs` flipped.
    fn damaged(&self, jobs: &[Bytes]) -> Arc<SimDisk> {
        let disk = self.disk.after_power_loss();
        for job in jobs {
            let (name, offset) = find(&disk, job);
            disk.flip(&name, offset + 5, 1).unwrap();
        }
        disk
    }

    fn open_beside_leader(&self, disk: &Arc<SimDisk>) -> forebay_engine::Result<Replica> {
        let replica = open_with(disk, Some(Arc::new(Peer(self.leader.clone()))))?;
        replica.commit(last(&replica));
        work(&replica).map(|()| replica)
    }
}

fn checkpoint(replica: &Replica) {
    replica.engine().unwrap().request_checkpoint();
    work(replica).unwrap();
}

/// The files and offsets of the start of a job that does not compress.
fn places(disk: &SimDisk, job: &[u8]) -> impl Iterator<Item = (String, u64)> {
    disk.list().unwrap().into_iter().map(|file| file.name).filter_map(|name| {
        let offset = disk.contents(&name).unwrap().windows(40).position(|it| it == &job[..40])?;
        Some((name, offset as u64))
    })
}

/// The last of them.
fn find(disk: &SimDisk, job: &[u8]) -> (String, u64) {
    places(disk, job).max().unwrap()
}

/// What a store has by itself.
fn contents_alone(disk: &SimDisk) -> Vec<Bytes> {
    let replica = open(&disk.after_power_loss()).unwrap();
    commit_all(&replica);
    contents(&replica)
}

fn mended(replica: &Replica) -> u64 {
    figure(&replica.engine().unwrap(), "records_mended_total")
}

#[test]
fn a_value_of_any_size_is_mended_when_it_is_read() {
    let (pair, mut pushed) = (Pair::new(), jobs(0..40));
    pushed.push(job(40, 1300 << 10));
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    let damaged = [1, 21, 40].map(|index| pushed[index].clone());

    let disk = pair.damaged(&damaged);
    let replica = pair.open_beside_leader(&disk).unwrap();
    assert_eq!((contents(&replica), mended(&replica)), (pushed.clone(), 3));
    assert!(!replica.is_damaged());
    assert_eq!(contents_alone(&disk), pushed);
}

/// Two peers that answer in turn, if they can.
struct Alternating([Arc<Replica>; 2], AtomicUsize);

impl Peers for Alternating {
    fn ask(&self, _: u64, request: &[u8]) -> Option<Bytes> {
        let first = self.1.fetch_add(1, Ordering::Relaxed);
        (first..first + 2).find_map(|turn| self.0[turn % 2].supply(request)).map(Bytes::from)
    }
}

#[test]
fn a_peer_whose_copy_is_damaged_too_supplies_no_piece_of_it() {
    let (pair, pushed) = (Pair::new(), [job(0, 1300 << 10)]);
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    let (other, (name, offset)) = (pair.disk.after_power_loss(), find(&pair.disk, &pushed[0]));
    for piece in 1..10 {
        other.flip(&name, offset + piece * (128 << 10), 1).unwrap();
    }
    let peers = [pair.leader.clone(), Arc::new(open(&other).unwrap())];
    let peers = Arc::new(Alternating(peers, AtomicUsize::new(0)));
    let replica = open_with(&pair.damaged(&pushed), Some(peers)).unwrap();
    commit_all(&replica);
    assert_eq!(contents(&replica), pushed);
}

#[test]
fn damage_is_remembered_by_the_next_engine() {
    let (pair, pushed) = (Pair::new(), Vec::from_iter((0..200).map(|number| job(number, 100))));
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    let disk = pair.disk.after_power_loss();
    let (name, offset) = places(&disk, &pushed[100]).find(|it| it.0.starts_with("cold")).unwrap();
    disk.flip(&name, offset, 1).unwrap();
    let replica = pair.open_beside_leader(&disk).unwrap();
    assert!(replica.inspect(|txn| txn.list_get(Db::default(), b"jobs", 100)).is_err());
    replica.follow_from(last(&replica)).unwrap();
    assert!(replica.is_damaged());
}

#[test]
fn damage_anywhere_in_the_log_is_mended_for_a_start_or_a_replay() {
    let pair = Pair::new();
    (0..8).for_each(|round| pair.replicate(&jobs(10 * round..10 * round + 10)));
    let files = pair.disk.list().unwrap().into_iter().filter(|file| file.name.starts_with("hot"));
    let (end, mut mends) = (find(&pair.disk, &jobs(69..70)[0]), 0);
    let places = files
        .flat_map(|it| (4096..it.bytes - 8).step_by(4096).map(move |at| (it.name.clone(), at)));
    for (name, offset) in places.filter(|place| *place < end) {
        for is_running in [false, true] {
            let disk = pair.disk.after_power_loss();
            let flip = || (0..4).for_each(|step| disk.flip(&name, offset + 900 * step, 4).unwrap());
            (!is_running).then(flip);
            let replica = open_with(&disk, Some(Arc::new(Peer(pair.leader.clone())))).unwrap();
            is_running.then(flip);
            commit_all(&replica);
            assert_eq!(contents(&replica), jobs(0..80), "{name} at {offset}");
            assert_eq!(contents_alone(&disk), jobs(0..80), "{name} at {offset}");
            mends += mended(&replica);
        }
    }
    assert!(mends > 40, "{mends}");
}

#[test]
fn a_long_value_is_not_sent_damaged() {
    let (pair, long) = (Pair::new(), [job(0, 1200 << 10)]);
    pair.replicate(&long);
    let (whole, disk) = (encode_after(&pair.leader, FIRST).unwrap(), pair.damaged(&[]));
    let replica = pair.open_beside_leader(&disk).unwrap();
    let (name, offset) = find(&disk, &long[0]);
    disk.flip(&name, offset + (700 << 10), 1).unwrap();
    assert!(matches!(encode_after(&replica, FIRST), Err(Error::Damaged(_))));
    assert!(encode_after(&replica, FIRST).unwrap() == whole);
}

/// Jobs that compress, of which each has a start that does not.
fn texts(numbers: std::ops::Range<usize>) -> Vec<Bytes> {
    numbers.map(|number| [&job(number, 600)[..], &[b'x'; 2400]].concat().into()).collect()
}

#[test]
fn compaction_gets_what_it_lacks_and_a_compacted_value_is_mended() {
    let (pair, pushed) = (Pair::new(), texts(0..200));
    let kept = Vec::from_iter(pushed.iter().step_by(5).cloned());
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    // The first loses its record's header too.
    let disk = pair.damaged(&kept[2..5]);
    let (name, offset) = find(&pair.disk, &kept[2]);
    disk.flip(&name, offset - 16, 1).unwrap();
    let replica = pair.open_beside_leader(&disk).unwrap();

    let thin_out = |txn: &mut Txn| {
        let mut dropped = pushed.iter().filter(|job| !kept.contains(job));
        dropped.try_for_each(|job| txn.list_remove(Db::default(), b"jobs", 1, job).map(drop))
    };
    let (mut session, mut attempt) = (pair.engine.lock(), Attempt::default());
    session
        .run(&mut attempt, |txn| {
            txn.never_retry();
            thin_out(txn)
        })
        .unwrap();
    session.finish();
    work(&pair.leader).unwrap();
    ship(&pair.leader, &replica);
    for replica in [&pair.leader, &replica] {
        replica.retain(Retention { present: u64::MAX, all: u64::MAX });
        commit_all(replica);
        (0..3).for_each(|_| checkpoint(replica));
        assert!(figure(&replica.engine().unwrap(), "compactions_total") > 2);
    }
    assert_eq!((mended(&replica), contents_alone(&disk)), (3, kept.clone()));

    let disk = disk.after_power_loss();
    disk.flip(&name, 4096 + 100, 1).unwrap();
    let replica = pair.open_beside_leader(&disk).unwrap();
    assert_eq!((contents(&replica), mended(&replica)), (kept.clone(), 1));
    assert_eq!(contents_alone(&disk), kept);
}

#[test]
fn a_snapshot_does_not_spread_damage() {
    let (pair, pushed) = (Pair::new(), jobs(0..100));
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    let sender = pair.open_beside_leader(&pair.damaged(&[1, 99].map(|it| pushed[it].clone())));
    let disk = SimDisk::new(3);
    let receiver = open(&disk).unwrap();
    receiver.join(7).unwrap();
    receiver.install(&receive(&sender.unwrap(), &receiver).unwrap()).unwrap();
    assert_eq!(contents_alone(&disk), pushed);
}

#[test]
fn a_torn_write_from_before_the_group_is_no_damage() {
    let (disk, pushed) = (SimDisk::new(1), jobs(0..4));
    let alone = Engine::open_on(Time::default().environment(disk.clone(), 99), small_options());
    let alone = alone.unwrap();
    pushed.chunks(2).for_each(|jobs| _ = push(&alone, jobs));
    let disk = disk.after_power_loss();
    let (name, offset) = find(&disk, &pushed[3]);
    disk.flip(&name, offset, 1).unwrap();

    let receiver = Arc::new(open(&SimDisk::new(2)).unwrap());
    receiver.join(7).unwrap();
    let founder = open_with(&disk, Some(Arc::new(Peer(receiver.clone())))).unwrap();
    founder.found(7, "members".into()).unwrap();
    receiver.install(&receive(&founder, &receiver).unwrap()).unwrap();
    assert_eq!((contents(&receiver), founder.is_damaged()), (jobs(0..2), false));
}

#[test]
fn an_entry_that_no_peer_supplies_is_reported() {
    let pair = Pair::new();
    (0..3).for_each(|round| pair.replicate(&jobs(2 * round..2 * round + 2)));
    let (disk, empty) = (pair.disk.after_power_loss(), open(&SimDisk::new(3)).unwrap());
    empty.join(7).unwrap();
    let replica = open_with(&disk, Some(Arc::new(Peer(Arc::new(empty))))).unwrap();
    let (name, offset) = find(&disk, &jobs(1..2)[0]);
    disk.flip(&name, offset, 1).unwrap();
    assert!(matches!(replica.read(1, last(&replica).index, u64::MAX), Err(Error::Damaged(_))));
    assert!(replica.is_damaged());
}

#[test]
fn a_log_whose_file_is_cut_short_is_not_taken_for_the_whole() {
    let pair = Pair::new();
    (0..3).for_each(|round| pair.replicate(&jobs(2 * round..2 * round + 2)));
    let (name, offset) = find(&pair.disk, &jobs(3..4)[0]);
    for bytes in [offset, offset / 4096 * 4096, offset.next_multiple_of(4096)] {
        let disk = pair.disk.after_power_loss();
        disk.open(&name, Mode::Write(Caching::Direct)).unwrap().truncate(bytes).unwrap();
        assert!(matches!(open(&disk), Err(Error::Damaged(_))), "{bytes}");
    }
}

#[test]
fn a_peer_that_lacks_a_later_term_supplies_an_earlier_ones_records() {
    let pair = Pair::new();
    pair.replicate(&jobs(0..2));
    checkpoint(&pair.follower);
    // After its start the peer knows of no commit, and it has not heard of the next leader.
    let peer = Arc::new(open(&pair.disk.after_power_loss()).unwrap());
    let entries = jobs(2..4);
    push(&pair.engine, &entries);
    [&pair.follower, &*peer].into_iter().for_each(|it| ship(&pair.leader, it));
    work(&peer).unwrap();
    lead(&pair.follower, 2);
    let disk = pair.disk.after_power_loss();
    let replica = open_with(&disk, Some(Arc::new(Peer(peer)))).unwrap();
    let (name, offset) = find(&disk, &entries[1]);
    disk.flip(&name, offset, 1).unwrap();
    commit_all(&replica);
    assert_eq!((contents(&replica), mended(&replica)), (jobs(0..4), 1));
}

#[test]
fn a_peer_with_another_value_at_the_address_supplies_nothing() {
    let pair = Pair::new();
    pair.replicate(&jobs(0..2));
    // Two leaders go on from the same log, so their values get the same address.
    let other = open(&pair.disk.after_power_loss()).unwrap();
    let (own, others) = ([job(1000, 3000)], [job(2000, 3000)]);
    let engine = lead(&pair.follower, 2);
    [&own[..], &jobs(2..4), &jobs(4..6)].into_iter().for_each(|jobs| _ = push(&engine, jobs));
    push(&lead(&other, 3), &others);
    commit_all(&other);
    let opened = open_with(&pair.damaged(&own), Some(Arc::new(Peer(Arc::new(other)))));
    assert!(matches!(opened, Err(Error::Damaged(_))));
}

#[test]
fn a_damaged_chunk_cannot_be_mended_and_is_reported() {
    let (pair, pushed) = (Pair::new(), Vec::from_iter((0..3000).map(|number| job(number, 100))));
    pair.replicate(&pushed);
    checkpoint(&pair.follower);
    let disk = pair.disk.after_power_loss();
    let mut names = disk.list().unwrap().into_iter().map(|file| file.name);
    disk.flip(&names.find(|name| name.starts_with("cold")).unwrap(), 20_000, 1).unwrap();
    let replica = pair.open_beside_leader(&disk).unwrap();
    assert!(!replica.is_damaged());
    let range = replica.inspect(|txn| txn.list_range(Db::default(), b"jobs", 0, -1));
    assert!(range.unwrap().any(|item| matches!(item, Err(Error::Damaged(_)))));
    assert!(replica.is_damaged());
}
