//! XINFO.

use forebay_engine::{
    ConsumerGroup, ConsumerInfo, PendingEntry, PendingQuery, Stream, StreamEntry, StreamId,
};

use super::{no_group, replies};
use crate::command::prelude::*;

const FULL_COUNT: u64 = 10;
/// Redis keeps entries in a tree of nodes of at most this many. Clients expect its figures.
const NODE_ENTRIES: u64 = 100;

fn find<'t, 'e>(cx: &'t mut Context<'_, 'e>, args: Args) -> Result<Stream<'t, 'e>, Error> {
    cx.txn.stream(cx.db, &args[2])?.ok_or(Error::NoSuchKey)
}

/// With FULL: how many entries, and pending entries, to show.
fn full_count(args: Args) -> Result<Option<u64>, Failure> {
    match args.len() {
        3 => Ok(None),
        4 if args.is(3, "full") => Ok(Some(FULL_COUNT)),
        6 if args.is(3, "full") && args.is(4, "count") => Ok(Some(match args.integer(5)? {
            0 => u64::MAX,
            count => count.try_into().unwrap_or(FULL_COUNT),
        })),
        _ => Err(args.subcommand_syntax()),
    }
}

pub fn stream(cx: &mut Context, args: Args) -> Outcome {
    let mut stream = find(cx, args)?;
    let full_count = full_count(args)?;
    let (info, idempotence) = (stream.info()?, stream.idempotence()?);
    let (producers, remembered) = stream.remembered()?;
    let nodes = info.len.div_ceil(NODE_ENTRIES);
    let mut fields: Vec<(&str, Reply)> = vec![
        ("length", info.len.into()),
        ("radix-tree-keys", nodes.into()),
        ("radix-tree-nodes", (nodes + 1).into()),
        ("last-generated-id", info.last_id.into()),
        ("max-deleted-entry-id", info.max_deleted_id.into()),
        ("entries-added", info.entries_added.into()),
        ("recorded-first-entry-id", info.first_id.into()),
        ("idmp-duration", idempotence.window.duration_s.into()),
        ("idmp-maxsize", idempotence.window.adds_max.into()),
        ("pids-tracked", producers.into()),
        ("iids-tracked", remembered.into()),
        ("iids-added", idempotence.added.into()),
        ("iids-duplicates", idempotence.duplicates.into()),
    ];
    match full_count {
        Some(count) => {
            let entries = stream.range(StreamId::ZERO..=StreamId::MAX, End::Left, count)?;
            let groups = describe_groups(stream, |group| full_group(group, count))?;
            fields.extend([("entries", replies::entries(entries)), ("groups", groups)]);
        }
        None => {
            let mut outermost = |end| stream.outermost(end).map(Option::<StreamEntry>::into);
            fields.extend([
                ("groups", info.groups.into()),
                ("first-entry", outermost(End::Left)?),
                ("last-entry", outermost(End::Right)?),
            ]);
        }
    }
    Ok(Reply::map(fields))
}

fn describe_groups(
    mut stream: Stream,
    mut describe: impl FnMut(&mut ConsumerGroup) -> Outcome,
) -> Outcome {
    let mut groups = Vec::new();
    stream.each_group(|group| describe(group).map(|reply| groups.push(reply)))?;
    Ok(Reply::Array(groups))
}

fn full_group(group: &mut ConsumerGroup, count: u64) -> Outcome {
    let info = group.info()?;
    let mut consumers = Vec::new();
    for consumer in group.consumers()? {
        let pending = full_pending(group, Some(&consumer.name), count)?;
        consumers.push(Reply::map([
            ("name", consumer.name.into()),
            ("seen-time", consumer.seen_ms.into()),
            ("active-time", or_never(consumer.active_ms)),
            ("pel-count", consumer.pending.into()),
            ("pending", pending),
        ]));
    }
    Ok(Reply::map([
        ("name", Reply::copied(group.name())),
        ("last-delivered-id", info.last_id.into()),
        ("entries-read", info.entries_read.into()),
        ("lag", info.lag.into()),
        ("pel-count", info.pending.into()),
        ("nacked-count", info.released.into()),
        ("pending", full_pending(group, None, count)?),
        ("consumers", Reply::Array(consumers)),
    ]))
}

/// A consumer's pending entries, or the group's with their holders.
fn full_pending(group: &mut ConsumerGroup, consumer: Option<&[u8]>, count: u64) -> Outcome {
    let query = PendingQuery { consumer, count, ..PendingQuery::default() };
    let names_holder = consumer.is_none();
    let describe = move |entry: PendingEntry| {
        let holder = entry.consumer.unwrap_or_default().into();
        let mut items = vec![entry.id.into()];
        items.extend(names_holder.then_some(holder));
        items.extend([entry.delivered_ms, entry.deliveries].map(Reply::from));
        Reply::Array(items)
    };
    Ok(Reply::each(group.pending(query)?, describe))
}

fn or_never(ms: Option<u64>) -> Reply {
    ms.map_or(Reply::Integer(-1), Reply::from)
}

pub fn groups(cx: &mut Context, args: Args) -> Outcome {
    describe_groups(find(cx, args)?, |group| {
        let info = group.info()?;
        Ok(Reply::map([
            ("name", Reply::copied(group.name())),
            ("consumers", info.consumers.into()),
            ("pending", info.pending.into()),
            ("last-delivered-id", info.last_id.into()),
            ("entries-read", info.entries_read.into()),
            ("lag", info.lag.into()),
        ]))
    })
}

pub fn consumers(cx: &mut Context, args: Args) -> Outcome {
    let now_ms = cx.txn.now_ms();
    let since = move |ms| now_ms.saturating_sub(ms);
    let describe = move |consumer: ConsumerInfo| {
        Reply::map([
            ("name", consumer.name.into()),
            ("pending", consumer.pending.into()),
            ("idle", since(consumer.seen_ms).into()),
            ("inactive", or_never(consumer.active_ms.map(since))),
        ])
    };
    let group = find(cx, args)?.into_group(&args[3])?;
    let consumers = group.ok_or_else(|| no_group(args))?.consumers()?;
    Ok(Reply::each(consumers, describe))
}
