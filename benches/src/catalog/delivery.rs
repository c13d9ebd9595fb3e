//! Jobs that are acknowledged: consumer groups and leases.

use super::Workload;
use super::lists::{Shape, brief, move_then_remove, shared_backlog};
use crate::load::{Crew, Expect, Jobs, Order, Phase};
use crate::options::{Label, Scale};

pub const CREATE_GROUP: &str = "XGROUP CREATE @stream workers 0 MKSTREAM";
pub const ADD_ENTRY: &str = "XADD @stream * job {new}";

pub fn read_then_acknowledge((connections, depth): Shape) -> Phase {
    let entry = Expect::Take { first: 3, count: 1, receipt: Some(1) };
    let crew = Crew::new(connections, depth)
        .send("XREADGROUP GROUP workers worker COUNT 1 STREAMS @stream >", entry)
        .then("XACK @stream workers {receipt}", Expect::Integer(1));
    Phase::new("XREADGROUP+XACK", crew, Jobs::Outstanding)
}

fn claim_then_acknowledge((connections, depth): Shape, options: &str, jobs: Jobs) -> Phase {
    let job = Expect::Take { first: 2, count: 1, receipt: Some(1) };
    let crew = Crew::new(connections, depth)
        .send(format!("QCLAIM 1 @queue LEFT LEASE 600000 {options}"), job)
        .then("QACK @queue {receipt}", Expect::Integer(1));
    Phase::new("QCLAIM+QACK", crew, jobs)
}

/// With no groups this is the row to compare the others with. The peers do the same jobs in no order.
fn grouped(scale: Scale, name: &'static str, groups: u64) -> Workload {
    // A claim may have to wait for an acknowledgement, which must not be behind it in a pipeline.
    const SHAPE: Shape = (64, 1);
    let about = format!(
        "1 KiB QPUSH to {groups} groups, then QCLAIM and QACK (peers: RPUSH, LMOVE and LREM), 64 x 1"
    );
    let group = if groups > 0 { format!("GROUP g{{n%{groups}}}") } else { String::new() };
    let push = |command: &str| brief(scale, SHAPE, command, Expect::Success, 100_000);
    let phases = [
        push(&format!("QPUSH @queue RIGHT {group} ELEMENTS {{new}}")),
        claim_then_acknowledge(SHAPE, "BLOCK 0", Jobs::Outstanding),
    ];
    Workload {
        order: Order::Any,
        on_peers: Some(vec![
            push("RPUSH @queue {new}"),
            move_then_remove(SHAPE, Jobs::Outstanding),
        ]),
        ..Workload::new(Label::new("delivery", name, about), 1 << 10, phases)
    }
}

pub fn workloads(scale: Scale) -> Vec<Workload> {
    let stream = |name, shape: Shape| {
        let about = format!("1 KiB XADD, then XREADGROUP and XACK, {} x {}", shape.0, shape.1);
        let phases = [
            brief(scale, shape, ADD_ENTRY, Expect::Success, 100_000),
            read_then_acknowledge(shape),
        ];
        Workload {
            setup: Some(CREATE_GROUP),
            length: None,
            target: 2.0,
            ..Workload::new(Label::new("delivery", name, about), 1 << 10, phases)
        }
    };
    let lease = |name, backlog_about, bytes, cold| {
        let about =
            format!("QCLAIM then QACK (peers: LMOVE then LREM) over {backlog_about}, 16 x 4");
        let (backlog, share) = shared_backlog(scale, bytes, 150_000);
        let claim = claim_then_acknowledge((16, 4), "", share).within(scale.seconds(1.0));
        Workload {
            backlog: Some(backlog),
            cold,
            on_peers: Some(vec![move_then_remove((16, 4), share).within(scale.seconds(1.0))]),
            target: 2.5,
            ..Workload::new(Label::new("delivery", name, about), bytes, [claim])
        }
    };
    vec![
        stream("stream", (16, 4)),
        stream("stream-pipelined", (16, 32)),
        lease("lease", "a backlog of 1 KiB", 1 << 10, false),
        lease("lease-cold", "a cold backlog of 4 KiB", 4 << 10, true),
        grouped(scale, "groups-none", 0),
        grouped(scale, "groups-100", 100),
        grouped(scale, "groups-10000", 10_000),
    ]
}
