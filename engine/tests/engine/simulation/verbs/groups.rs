//! The consumer groups of streams.

use forebay_engine::{
    ConsumerGroup, End, PendingQuery, Release, Result, StreamEntry, StreamId, Takeover, Txn,
};

use super::streams::{entries, on_model_stream, on_stream};
use super::{array, items, reply};
use crate::simulation::command::{Args, Verb};
use crate::simulation::model::Model;
use crate::simulation::model::group::{Group, Member};
use crate::simulation::model::stream::Stream;
use crate::simulation::reply::Reply;

pub const READ: Verb = Verb {
    name: "group-read",
    weight: 14,
    engine: |txn, a| {
        txn.nested(|txn| {
            on_group(txn, a, |group| {
                reply(items::<StreamEntry>(group.read_new(
                    consumer(a),
                    a.count + 1,
                    a.index != 0,
                )?))
            })
        })
    },
    model: |model, a, _| {
        on_model_group(model, a, |group, stream, member| {
            entries(stream, group.read_new(stream, member, a.count + 1, a.index != 0))
        })
    },
};

pub const ACKNOWLEDGE: Verb = Verb {
    name: "group-acknowledge",
    weight: 7,
    engine: |txn, a| {
        on_group(txn, a, |group| reply(pending(group, a).and_then(|ids| group.acknowledge(ids))))
    },
    model: |model, a, _| {
        on_model_group(model, a, |group, _, _| group.acknowledge(&model_pending(group, a)).into())
    },
};

pub const RELEASE: Verb = Verb {
    name: "group-release",
    weight: 2,
    engine: |txn, a| {
        on_group(txn, a, |group| {
            reply(pending(group, a).and_then(|ids| group.release(ids, Release::Counted, false)))
        })
    },
    model: |model, a, _| {
        on_model_group(model, a, |group, _, _| group.release(&model_pending(group, a)).into())
    },
};

pub const CLAIM: Verb = Verb {
    name: "group-claim",
    weight: 4,
    engine: |txn, a| {
        on_group(txn, a, |group| {
            let terms = Takeover { idle_ms_min: a.index.unsigned_abs(), ..Takeover::default() };
            let found = group.auto_claim(consumer(a), StreamId::ZERO, a.count + 1, terms)?;
            let claimed = found.claimed.into_iter();
            let claimed = claimed.map(|it| StreamEntry { id: it.id, fields: it.fields.unwrap() });
            Ok((array(claimed), found.deleted).into())
        })
    },
    model: |model, a, _| {
        on_model_group(model, a, |group, stream, member| {
            let (count, idle_ms) = (a.count as usize + 1, a.index.unsigned_abs());
            let (claimed, deleted) = group.auto_claim(stream, member, count, idle_ms);
            (entries(stream, claimed), deleted).into()
        })
    },
};

pub const DISMISS: Verb = Verb {
    name: "group-dismiss",
    weight: 1,
    engine: |txn, a| on_group(txn, a, |group| reply(group.delete_consumer(consumer(a)))),
    model: |model, a, _| {
        on_model_group(model, a, |group, _, member| group.dismiss(member.name).into())
    },
};

fn on_group(
    txn: &mut Txn,
    a: &Args,
    act: impl FnOnce(&mut ConsumerGroup) -> Result<Reply>,
) -> Result<Reply> {
    on_stream(txn, a, |stream| stream.group(name(a))?.as_mut().map_or(Ok(Reply::Nil), act))
}

fn on_model_group(
    model: &mut Model,
    a: &Args,
    act: impl FnOnce(&mut Group, &Stream, Member) -> Reply,
) -> Result<Reply> {
    let member = Member { name: consumer(a), now_ms: model.now_ms };
    on_model_stream(model, a, |stream| {
        let Some(mut group) = stream.groups.remove(name(a)) else {
            return Reply::Nil;
        };
        let reply = act(&mut group, stream, member);
        stream.groups.insert(name(a), group);
        reply
    })
}

pub fn name(a: &Args) -> &'static [u8] {
    if a.other_end == End::Left { b"mail" } else { b"audit" }
}

pub fn consumer(a: &Args) -> &'static [u8] {
    a.pick(&[b"w0", b"w1", b"w2"])
}

/// Every second of the oldest pending entries.
fn pending(group: &mut ConsumerGroup, a: &Args) -> Result<Vec<StreamId>> {
    let entries = group.pending(PendingQuery { count: a.count + 1, ..PendingQuery::default() })?;
    Ok(entries.iter().step_by(2).map(|entry| entry.id).collect())
}

fn model_pending(group: &Group, a: &Args) -> Vec<StreamId> {
    group.pending.keys().copied().take(a.count as usize + 1).step_by(2).collect()
}
