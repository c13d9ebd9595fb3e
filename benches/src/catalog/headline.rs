//! The rows by which forebay's speed is stated.

use super::lists::{brief, fill, move_then_remove, pop, push_then_pop, shared_backlog};
use super::{Judged, Workload, crowds};
use crate::load::{Content, Expect, Pick};
use crate::options::{Label, Scale};

pub fn workloads(scale: Scale) -> Vec<Workload> {
    let label = |name, about| Label::new("headline", name, about);
    let queue = |name, about, shape, count, target| Workload {
        target,
        judged: Judged::Together,
        ..Workload::new(label(name, about), 100, push_then_pop(scale, shape, count))
    };
    let pushes = |name, about, bytes, shape, count, target| Workload {
        target,
        ..crowds::pushes(scale, label(name, about), bytes, shape, count)
    };
    let (large_backlog, large_share) = shared_backlog(scale, 16 << 10, 65_536);
    let (job_backlog, job_share) = shared_backlog(scale, 4 << 10, 150_000);
    let indexed = scale.count(5_000_000);
    let lookups = brief(scale, (16, 4), "LINDEX @queue {n}", Expect::VALUE, 1_000_000);

    vec![
        queue("pipelined", "100 B RPUSH then LPOP, 16 x 32", (16, 32), 1_000_000, 3.0),
        queue("unpipelined", "100 B RPUSH then LPOP, 50 x 1", (50, 1), 100_000, 2.0),
        pushes("one-client", "100 B RPUSH, 1 x 1", 100, (1, 1), 10_000, 1.5),
        pushes("push-16kb-json", "16 KiB RPUSH of JSON, 16 x 4", 16 << 10, (16, 4), 65_536, 4.0),
        Workload {
            content: Content::Random,
            ..pushes(
                "push-16kb-random",
                "16 KiB RPUSH of random bytes, 16 x 4",
                16 << 10,
                (16, 4),
                65_536,
                4.0,
            )
        },
        Workload {
            backlog: Some(large_backlog),
            cold: true,
            target: 1.5,
            ..Workload::new(
                label("cold-pop", "LPOP of a cold 1 GiB backlog of 16 KiB, 16 x 4"),
                16 << 10,
                [pop((16, 4), large_share).within(scale.seconds(1.0))],
            )
        },
        Workload {
            backlog: Some(job_backlog),
            cold: true,
            target: 2.5,
            ..Workload::new(
                label(
                    "cold-move",
                    "LMOVE then LREM over a cold backlog of 150,000 x 4 KiB, 16 x 4",
                ),
                4 << 10,
                [move_then_remove((16, 4), job_share).within(scale.seconds(1.0))],
            )
        },
        Workload {
            backlog: Some(fill(100, indexed)),
            target: 3.0,
            ..Workload::new(
                label("lindex", "random LINDEX in 5 million x 100 B, 16 x 4"),
                100,
                [lookups.picking(Pick::Below(indexed))],
            )
        },
    ]
}
