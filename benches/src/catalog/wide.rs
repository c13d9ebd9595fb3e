//! Other sizes and other uses of lists.

use super::Workload;
use super::lists::{brief, churn, fill, pop, push, push_then_pop, single};
use crate::load::{Crew, Expect, Jobs, Order, Phase, Pick};
use crate::options::{Label, Scale, format_bytes};

pub fn workloads(scale: Scale) -> Vec<Workload> {
    [sizes, patterns, waits].into_iter().flat_map(|group| group(scale)).collect()
}

fn sizes(scale: Scale) -> Vec<Workload> {
    // The pairs lie either side of the likely offload thresholds.
    const SIZES: [usize; 11] =
        [10, 500, 1000, 1050, 2000, 2100, 4000, 4200, 64 << 10, 1 << 20, 10 << 20];
    let workloads = SIZES.map(|bytes| {
        let size = format_bytes(bytes as u64);
        let (connections, depth) = if bytes >= 1 << 20 { (4, 1) } else { (16, 4) };
        let about = format!("RPUSH then LPOP of {size}, {connections} x {depth}");
        // Few enough to fit the memory budget.
        let count = ((160 << 20) / bytes as u64).min(200_000);
        let phases = push_then_pop(scale, (connections, depth), count);
        Workload::new(Label::new("sizes", format!("size-{size}"), about), bytes, phases)
    });
    workloads.into()
}

fn patterns(scale: Scale) -> Vec<Workload> {
    let label = |name, about| Label::new("patterns", name, about);
    let briefly = |name, crew, count| {
        Phase::new(name, crew, Jobs::Count(scale.count(count))).within(scale.seconds(1.0))
    };
    let stack = [
        brief(scale, (16, 32), "LPUSH @queue {new}", Expect::Success, 500_000),
        pop((16, 32), Jobs::Outstanding),
    ];
    let queues = scale.count(10_000);
    let interleaved = [
        single(
            (16, 32),
            &format!("RPUSH @queue:{{n%{queues}}} {{new}}"),
            Expect::Success,
            Jobs::Count(queues * 10),
        ),
        single((16, 4), "LPOP @queue:{n/10}", Expect::JOB, Jobs::Outstanding),
    ];
    let hundreds = [
        brief(
            scale,
            (16, 1),
            &format!("RPUSH @queue{}", " {new}".repeat(100)),
            Expect::Success,
            10_000,
        ),
        single(
            (16, 1),
            "LPOP @queue 100",
            Expect::Take { first: 0, count: 100, receipt: None },
            Jobs::Outstanding,
        ),
    ];
    let capped = Crew::new(16, 16)
        .send("LPUSH @log {new}", Expect::Success)
        .send("LTRIM @log 0 999", Expect::Success);
    let paged = scale.count(200_000).max(200);
    let page = brief(
        scale,
        (16, 1),
        "LRANGE @queue {n} {n+99}",
        Expect::Values { first: 0, count: 100 },
        100_000,
    );
    let transaction = Crew::new(16, 8)
        .send("MULTI", Expect::Success)
        .send("RPUSH @queue {new}", Expect::Success)
        .send("LPOP @queue", Expect::Success)
        .send("EXEC", Expect::job_at(1));
    let steady =
        churn((16, 32), "@queue", Jobs::Count(scale.count(1_000_000))).within(scale.seconds(1.0));

    vec![
        Workload {
            order: Order::Stack,
            ..Workload::new(label("stack", "100 B LPUSH then LPOP, 16 x 32"), 100, stack)
        },
        Workload::new(
            label("steady", "100 B RPUSH and LPOP on a nearly empty list, 16 x 32"),
            100,
            [steady],
        ),
        Workload {
            order: Order::Any,
            length: None,
            ..Workload::new(
                label(
                    "interleaved",
                    "10,000 queues of 10 x 1 KiB, filled in turn and drained one at a time",
                ),
                1 << 10,
                interleaved,
            )
        },
        Workload::new(
            label("count-pop", "RPUSH then LPOP of 100 x 100 B at once, 16 x 1"),
            100,
            hundreds,
        ),
        Workload {
            read_back: Some(single((1, 1), "LRANGE @log 0 -1", Expect::Payloads, Jobs::Count(1))),
            length: None,
            ..Workload::new(
                label("capped-log", "100 B LPUSH and LTRIM to 1,000, 16 x 16"),
                100,
                [briefly("LPUSH+LTRIM", capped, 500_000)],
            )
        },
        Workload {
            backlog: Some(fill(100, paged)),
            ..Workload::new(
                label("lrange", "random pages of 100 in 200,000 x 100 B, 16 x 1"),
                100,
                [page.picking(Pick::Below(paged - 99))],
            )
        },
        Workload::new(
            label("transaction", "MULTI, 100 B RPUSH, LPOP, EXEC, 16 x 8"),
            100,
            [briefly("EXEC", transaction, 300_000)],
        ),
    ]
}

fn waits(scale: Scale) -> Vec<Workload> {
    let workers = Crew::new(1000, 1).send("BRPOP @queue 0", Expect::job_at(1));
    let wake = |shape, count| {
        brief(scale, shape, "LPUSH @queue {new}", Expect::Success, count)
            .followed_by(workers.clone())
    };
    let paced = |name, about, bytes, rate: f64| {
        let jobs = scale.count(2 * rate as u64);
        let phases = [push((50, 1), jobs), pop((50, 1), Jobs::Outstanding)];
        let phases = phases.map(|phase| phase.at_rate(rate).within(scale.seconds(2.0)));
        Workload::new(Label::new("latency", name, about), bytes, phases)
    };
    vec![
        Workload::new(
            Label::new(
                "patterns",
                "blocked-workers",
                "100 B LPUSH, 16 x 4, to 1,000 workers in BRPOP",
            ),
            100,
            [wake((16, 4), 200_000)],
        ),
        Workload::new(
            Label::new(
                "latency",
                "wake-up",
                "from LPUSH to one of 1,000 workers in BRPOP, 1,000 a second",
            ),
            100,
            [wake((16, 1), 1000).at_rate(1000.0)],
        ),
        paced(
            "paced-100b",
            "100 B RPUSH then LPOP, 10,000 a second over 50 connections",
            100,
            10_000.0,
        ),
        paced(
            "paced-16kb",
            "16 KiB RPUSH then LPOP, 2,000 a second over 50 connections",
            16 << 10,
            2_000.0,
        ),
    ]
}
