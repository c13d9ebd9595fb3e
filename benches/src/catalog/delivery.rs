//! Jobs that are acknowledged: consumer groups and leases.

use super::Workload;
use super::lists::{Shape, brief, move_then_remove, shared_backlog};
use crate::load::{Crew, Expect, Jobs, Phase};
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
        let crew = Crew::new(16, 4)
            .send(
                "QCLAIM 1 @queue LEFT LEASE 600000",
                Expect::Take { first: 2, count: 1, receipt: Some(1) },
            )
            .then("QACK @queue {receipt}", Expect::Integer(1));
        let claim = Phase::new("QCLAIM+QACK", crew, share).within(scale.seconds(1.0));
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
    ]
}
