//! Streams and their consumer groups.

use forebay_engine::{
    ConsumerGroup, End, Fields, NewId, PendingQuery, References, Release, Result, Stream,
    StreamError, StreamId, Takeover, Trim, TrimBound, Txn,
};

use super::{Family, items, reply};
use crate::simulation::command::{Args, Verb};
use crate::simulation::reply::Reply;

pub const FAMILY: Family = Family {
    prefix: "stream",
    summary: None,
    verbs: &[
        Verb::new("stream-add", 22, |txn, a| {
            let mut stream = txn.stream_or_create(a.key.db, &a.key.name)?;
            let add = |value: &bytes::Bytes| {
                added(stream.add(NewId::Auto, &Fields::new([&b"job"[..], value])))
            };
            reply(a.values.iter().map(add).collect::<Result<Vec<_>>>())
        }),
        Verb::new("stream-add-once", 3, |txn, a| {
            let mut stream = txn.stream_or_create(a.key.db, &a.key.name)?;
            let fields = Fields::new([&b"job"[..], a.value()]);
            added(stream.add_once(consumer(a), &a.count.to_le_bytes(), &fields))
        }),
        Verb::new("stream-range", 2, |txn, a| {
            on_stream(txn, a, |stream| {
                items(stream.range(StreamId::ZERO..=StreamId::MAX, a.end, a.count)?)
            })
        }),
        Verb::new("stream-delete", 4, |txn, a| {
            on_stream(txn, a, |stream| {
                let id = some_id(stream, a)?;
                stream.delete(id, references(a)).map(Reply::debug)
            })
        }),
        Verb::new("stream-trim", 3, |txn, a| {
            on_stream(txn, a, |stream| {
                let bound = TrimBound::MaxLen(stream.len().saturating_sub(a.count));
                reply(stream.trim(Trim {
                    bound,
                    approximate: a.flag,
                    limit: u64::MAX,
                    references: references(a),
                }))
            })
        }),
        Verb::new("group-read", 14, |txn, a| {
            on_group(txn, a, |group| {
                items(group.read_new(consumer(a), a.count + 1, a.index != 0)?)
            })
        }),
        Verb::new("group-acknowledge", 7, |txn, a| {
            on_group(txn, a, |group| {
                let ids = pending(group, a)?;
                reply(group.acknowledge(ids))
            })
        }),
        Verb::new("group-release", 2, |txn, a| {
            on_group(txn, a, |group| {
                let ids = pending(group, a)?;
                reply(group.release(ids, Release::Counted, false))
            })
        }),
        Verb::new("group-claim", 4, |txn, a| {
            on_group(txn, a, |group| {
                let terms = Takeover { idle_ms_min: a.index.unsigned_abs(), ..Takeover::default() };
                let claimed =
                    group.auto_claim(consumer(a), StreamId::ZERO, a.count + 1, terms)?.claimed;
                Ok(Reply::debug(Vec::from_iter(claimed.iter().map(|delivery| delivery.id))))
            })
        }),
        Verb::new("group-dismiss", 1, |txn, a| {
            on_group(txn, a, |group| reply(group.delete_consumer(consumer(a))))
        }),
        Verb::new("group-destroy", 1, |txn, a| {
            on_stream(txn, a, |stream| {
                reply(stream.group(group_name(a))?.map(ConsumerGroup::destroy).transpose())
            })
        }),
    ],
};

pub fn describe(txn: &mut Txn, a: &Args) -> Result<Reply> {
    on_stream(txn, a, |stream| {
        let mut parts = vec![
            Reply::debug((stream.info()?, stream.idempotence()?, stream.remembered()?)),
            items(stream.range(StreamId::ZERO..=StreamId::MAX, End::Left, u64::MAX)?)?,
        ];
        stream.each_group(|group| {
            let pending = group.pending(PendingQuery::default())?;
            parts.push(Reply::debug((group.info()?, group.consumers()?, pending)));
            Result::<()>::Ok(())
        })?;
        Ok(parts.into())
    })
}

fn on_stream(
    txn: &mut Txn,
    a: &Args,
    act: impl FnOnce(&mut Stream) -> Result<Reply>,
) -> Result<Reply> {
    txn.stream(a.key.db, &a.key.name)?.as_mut().map_or(Ok(Reply::Nil), act)
}

/// Makes the group if need be.
fn on_group(
    txn: &mut Txn,
    a: &Args,
    act: impl FnOnce(&mut ConsumerGroup) -> Result<Reply>,
) -> Result<Reply> {
    on_stream(txn, a, |stream| {
        stream.create_group(group_name(a), StreamId::ZERO, None)?;
        act(&mut stream.group(group_name(a))?.unwrap())
    })
}

fn added(outcome: Result<impl std::fmt::Debug, StreamError>) -> Result<Reply> {
    match outcome {
        Err(StreamError::Engine(error)) => Err(error),
        outcome => Ok(Reply::debug(outcome)),
    }
}

fn group_name(a: &Args) -> &'static [u8] {
    if a.other_end == End::Left { b"mail" } else { b"audit" }
}

fn consumer(a: &Args) -> &'static [u8] {
    [b"w0", b"w1", b"w2"][a.other_index.rem_euclid(3) as usize]
}

fn references(a: &Args) -> References {
    [References::Keep, References::Delete, References::Acknowledged][a.index.rem_euclid(3) as usize]
}

fn some_id(stream: &mut Stream, a: &Args) -> Result<StreamId> {
    let entries = stream.range(StreamId::ZERO..=StreamId::MAX, a.end, a.count + 1)?;
    let last = entries.collect::<Result<Vec<_>>>()?.pop();
    Ok(last.map_or(StreamId::ZERO, |item| forebay_engine::StreamEntry::from(item).id))
}

/// Every second of the oldest pending entries.
fn pending(group: &mut ConsumerGroup, a: &Args) -> Result<Vec<StreamId>> {
    let entries = group.pending(PendingQuery { count: a.count + 1, ..PendingQuery::default() })?;
    Ok(entries.iter().step_by(2).map(|entry| entry.id).collect())
}
