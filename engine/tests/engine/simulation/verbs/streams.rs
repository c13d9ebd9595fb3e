//! The entries of streams.

use bytes::Bytes;
use forebay_engine::{
    ConsumerGroup, End, Error, Fields, NewId, PendingQuery, References, Result, StreamEntry,
    StreamError, StreamId, Trim, TrimBound, Txn,
};

use super::{Family, array, groups, items, reply};
use crate::simulation::command::{Args, Verb};
use crate::simulation::model::stream::Stream;
use crate::simulation::model::{Model, from_end};
use crate::simulation::reply::Reply;

/// An approximate trim may keep fewer than this many entries that an exact one removes.
const TRIM_SLACK: u64 = 100;

pub const ALL: Verb = Verb {
    name: "stream-contents",
    weight: 1,
    engine: |txn, a| {
        on_stream(txn, a, |stream| {
            let info = stream.info()?;
            let mut parts = vec![
                Reply::debug((
                    info.first_id,
                    info.last_id,
                    info.max_deleted_id,
                    info.entries_added,
                )),
                Reply::debug((stream.idempotence()?, stream.remembered()?.1)),
                range(stream, End::Left, u64::MAX)?.into(),
            ];
            stream.each_group(|group| {
                let (info, pending) = (group.info()?, group.pending(PendingQuery::default())?);
                let members = group.consumers()?;
                parts.push(Reply::debug((group.name(), info.last_id, info.entries_read, members)));
                parts.push(array(pending.iter().map(Reply::debug)));
                Result::<()>::Ok(())
            })?;
            Ok(parts.into())
        })
    },
    model: |model, a, _| {
        let now_ms = model.now_ms;
        on_model_stream(model, a, |it| {
            let mut parts = vec![
                Reply::debug((it.first_id(), it.last_id, it.max_deleted_id, it.entries_added)),
                Reply::debug((it.idempotence, it.remembered(now_ms))),
                entries(it, it.entries.keys().copied()),
            ];
            for (name, group) in &it.groups {
                parts.push(Reply::debug((
                    name,
                    group.last_id,
                    group.entries_read,
                    group.consumers(),
                )));
                parts.push(array(group.pending.values().map(Reply::debug)));
            }
            parts.into()
        })
    },
};

/// It may also make a group, so that there are groups whichever verbs a seed leaves out.
const ADD: Verb = Verb {
    name: "stream-add",
    weight: 22,
    engine: |txn, a| {
        txn.nested(|txn| {
            let mut stream = txn.stream_or_create(a.key.db, &a.key.name)?;
            if a.flag {
                stream.create_group(groups::name(a), StreamId::ZERO, None)?;
            }
            let add = |value| stream.add(NewId::Auto, &fields(value)).map_err(engine_error);
            reply(a.values.iter().map(add).collect::<Result<Vec<_>>>())
        })
    },
    model: |model, a, _| {
        let now_ms = model.now_ms;
        model.edit(&a.key, |stream: &mut Stream| {
            if a.flag {
                stream.groups.entry(groups::name(a)).or_default();
            }
            array(a.values.iter().map(|value| stream.add(value, now_ms)))
        })
    },
};

const ADD_ONCE: Verb = Verb {
    name: "stream-add-once",
    weight: 3,
    engine: |txn, a| {
        on_stream(txn, a, |stream| {
            let (producer, name) = add_name(a);
            reply(stream.add_once(producer, &[name], &fields(a.value())).map_err(engine_error))
        })
    },
    model: |model, a, _| {
        let now_ms = model.now_ms;
        on_model_stream(model, a, |stream| stream.add_once(add_name(a), a.value(), now_ms).into())
    },
};

const RANGE: Verb = Verb {
    name: "stream-range",
    weight: 2,
    engine: |txn, a| on_stream(txn, a, |stream| reply(range(stream, a.end, a.count))),
    model: |model, a, _| {
        on_model_stream(model, a, |stream| {
            entries(stream, from_end(stream.entries.keys().copied(), a.end).take(a.count as usize))
        })
    },
};

const DELETE: Verb = Verb {
    name: "stream-delete",
    weight: 4,
    engine: |txn, a| {
        on_stream(txn, a, |stream| {
            let id = range(stream, a.end, a.count + 1)?.pop().map(|entry| entry.id);
            stream.delete(id.unwrap_or_default(), references(a)).map(Reply::debug)
        })
    },
    model: |model, a, _| {
        on_model_stream(model, a, |stream| {
            let ids = from_end(stream.entries.keys().copied(), a.end);
            let id = ids.take(a.count as usize + 1).next_back();
            Reply::debug(stream.delete(id.unwrap_or_default(), references(a)))
        })
    },
};

const TRIM: Verb = Verb {
    name: "stream-trim",
    weight: 3,
    engine: |txn, a| {
        on_stream(txn, a, |stream| {
            let bound = TrimBound::MaxLen(stream.len().saturating_sub(a.count));
            let references = references(a);
            reply(stream.trim(Trim { bound, approximate: a.flag, limit: u64::MAX, references }))
        })
    },
    model: |model, a, seen| {
        on_model_stream(model, a, |stream| {
            let excess = a.count.min(stream.entries.len() as u64);
            let is_legal = |&count: &u64| a.flag && (count..count + TRIM_SLACK).contains(&excess);
            stream.trim(seen.number().filter(is_legal).unwrap_or(excess), references(a)).into()
        })
    },
};

const DESTROY_GROUP: Verb = Verb {
    name: "group-destroy",
    weight: 1,
    engine: |txn, a| {
        on_stream(txn, a, |stream| {
            reply(stream.group(groups::name(a))?.map(ConsumerGroup::destroy).transpose())
        })
    },
    model: |model, a, _| {
        on_model_stream(model, a, |stream| stream.groups.remove(groups::name(a)).map(drop).into())
    },
};

pub const FAMILY: Family = Family {
    prefix: "stream",
    summary: None,
    verbs: &[
        ADD,
        ADD_ONCE,
        RANGE,
        DELETE,
        TRIM,
        DESTROY_GROUP,
        groups::READ,
        groups::ACKNOWLEDGE,
        groups::RELEASE,
        groups::CLAIM,
        groups::DISMISS,
    ],
};

pub fn on_stream(
    txn: &mut Txn,
    a: &Args,
    act: impl FnOnce(&mut forebay_engine::Stream) -> Result<Reply>,
) -> Result<Reply> {
    txn.stream(a.key.db, &a.key.name)?.as_mut().map_or(Ok(Reply::Nil), act)
}

pub fn on_model_stream(
    model: &mut Model,
    a: &Args,
    act: impl FnOnce(&mut Stream) -> Reply,
) -> Result<Reply> {
    if model.get(&a.key).is_some() { model.edit(&a.key, act) } else { Ok(Reply::Nil) }
}

/// The model's entries with these IDs.
pub fn entries(stream: &Stream, ids: impl IntoIterator<Item = StreamId>) -> Reply {
    array(ids.into_iter().map(|id| (id, vec![FIELD.into(), stream.entries[&id].clone()])))
}

fn range(stream: &mut forebay_engine::Stream, from: End, count: u64) -> Result<Vec<StreamEntry>> {
    items(stream.range(StreamId::ZERO..=StreamId::MAX, from, count)?)
}

const FIELD: &[u8] = b"job";

fn fields(value: &Bytes) -> Fields {
    Fields::new([FIELD, value])
}

/// No add here gives a stream a reason of its own to refuse.
fn engine_error(error: StreamError) -> Error {
    let StreamError::Engine(error) = error else { panic!("{error}") };
    error
}

/// A producer and one of a few names, so that adds are repeated.
fn add_name(a: &Args) -> (&'static [u8], u8) {
    (groups::consumer(a), (a.count % 8) as u8)
}

fn references(a: &Args) -> References {
    a.pick(&[References::Keep, References::Delete, References::Acknowledged])
}
