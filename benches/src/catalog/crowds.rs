//! Many clients that do not pipeline, and a disk that takes a millisecond.

use super::Workload;
use super::lists::{Shape, brief, pop, push};
use crate::load::{Crew, Expect, Jobs, Order};
use crate::options::{Label, Scale};

const PRODUCERS: Shape = (50, 1);
/// Numbers of connections, with the target for pushes on that many.
const CROWDS: [(usize, f64); 4] = [(50, 2.0), (200, 1.4), (1000, 1.25), (4000, 1.25)];

pub fn workloads(scale: Scale) -> Vec<Workload> {
    let pushing = CROWDS.map(|(clients, target)| {
        let about = format!("100 B RPUSH, {clients} x 1");
        let label = Label::new("crowds", format!("push-{clients}"), about);
        Workload { target, ..pushes(scale, label, 100, (clients, 1), 300_000) }
    });
    let waiting = CROWDS.into_iter().flat_map(|(workers, _)| blocked_workers(scale, workers));
    let slow = |name, about, bytes, shape, count, target| Workload {
        target,
        has_slow_disk: true,
        ..pushes(scale, Label::new("slow-disk", name, about), bytes, shape, count)
    };
    let slow = [
        slow(
            "slow-unpipelined",
            "100 B RPUSH on the slow disk, 50 x 1",
            100,
            (50, 1),
            100_000,
            5.0,
        ),
        slow(
            "slow-pipelined",
            "100 B RPUSH on the slow disk, 16 x 32",
            100,
            (16, 32),
            500_000,
            5.0,
        ),
        slow("slow-16kb", "16 KiB RPUSH on the slow disk, 16 x 4", 16 << 10, (16, 4), 30_000, 4.0),
    ];
    pushing.into_iter().chain(waiting).chain(slow).collect()
}

/// Pushes that are read back afterwards.
pub fn pushes(scale: Scale, label: Label, bytes: usize, shape: Shape, count: u64) -> Workload {
    Workload {
        read_back: Some(pop((4, 16), Jobs::Outstanding).within(scale.seconds(0.1))),
        ..Workload::new(label, bytes, [push(shape, scale.count(count)).within(scale.seconds(1.0))])
    }
}

fn blocked_workers(scale: Scale, workers: usize) -> [Workload; 2] {
    let feed = |crew: Crew| {
        brief(scale, PRODUCERS, "LPUSH @queue {new}", Expect::Success, 200_000).followed_by(crew)
    };
    let row = |name: &str, calls: &str, crew| {
        let about = format!("100 B LPUSH, 50 x 1, to {workers} workers in {calls}");
        let label = Label::new("crowds", format!("{name}-{workers}"), about);
        Workload { target: 1.5, order: Order::Any, ..Workload::new(label, 100, [feed(crew)]) }
    };
    let crew = || Crew::new(workers, 1);
    let lease = Expect::Take { first: 2, count: 1, receipt: Some(1) };
    let claiming = (crew().send("QCLAIM 1 @queue RIGHT LEASE 600000 BLOCK 0", lease))
        .then("QACK @queue {receipt}", Expect::Integer(1));
    let moving = (crew().send("BLMOVE @queue @working RIGHT RIGHT 0", Expect::JOB))
        .then("LREM @working 1 {value}", Expect::Integer(1));
    [
        row("brpop", "BRPOP", crew().send("BRPOP @queue 0", Expect::job_at(1))),
        Workload {
            on_peers: Some(vec![feed(moving)]),
            ..row("qclaim", "QCLAIM, then QACK (peers: BLMOVE, then LREM)", claiming)
        },
    ]
}
