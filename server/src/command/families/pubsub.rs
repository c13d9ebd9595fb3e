//! Pub/sub and MONITOR.
//!
//! Subscribing and publishing take the engine's lock although they touch no data. That puts them in
//! one order with transactions, so a subscriber gets exactly the messages counted for it.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::glob;

use crate::command::prelude::*;
use crate::state::{Feed, Scope};

const LISTENS: Flags =
    Flags::PUBSUB.union(Flags::NOSCRIPT).union(Flags::WHILE_SUBSCRIBED).union(Flags::NO_RETRY);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "pubsub", title: "Pub/sub", commands: &[
    Command::engine("publish", 3, Keys::None, |cx, args| publish(cx, args, Scope::Channel)).with(Flags::PUBSUB).with(Flags::MAY_REPLICATE).fast()
        .doc("channel message", "Sends a message, once the writes before it are durable."),
    Command::engine("subscribe", -2, Keys::None, |cx, args| subscribe(cx, args, Scope::Channel, "subscribe")).with(LISTENS)
        .doc("channel [channel ...]", "Listens to channels."),
    Command::engine("unsubscribe", -1, Keys::None, |cx, args| unsubscribe(cx, args, Scope::Channel, "unsubscribe")).with(LISTENS)
        .doc("[channel ...]", "Stops listening to some or all channels."),
    Command::engine("psubscribe", -2, Keys::None, |cx, args| subscribe(cx, args, Scope::Pattern, "psubscribe")).with(LISTENS)
        .doc("pattern [pattern ...]", "Listens to the channels that match patterns."),
    Command::engine("punsubscribe", -1, Keys::None, |cx, args| unsubscribe(cx, args, Scope::Pattern, "punsubscribe")).with(LISTENS)
        .doc("[pattern ...]", "Stops listening to some or all patterns."),
    Command::engine("spublish", 3, Keys::None, |cx, args| publish(cx, args, Scope::Shard)).with(Flags::PUBSUB).with(Flags::MAY_REPLICATE).fast()
        .doc("channel message", "PUBLISH among shard channels, which have names of their own."),
    Command::engine("ssubscribe", -2, Keys::None, |cx, args| subscribe(cx, args, Scope::Shard, "ssubscribe")).with(LISTENS)
        .doc("channel [channel ...]", "Listens to shard channels."),
    Command::engine("sunsubscribe", -1, Keys::None, |cx, args| unsubscribe(cx, args, Scope::Shard, "sunsubscribe")).with(LISTENS)
        .doc("[channel ...]", "Stops listening to some or all shard channels."),
    Command::query("pubsub|channels", -2, |caller, args| channels(caller, args, Scope::Channel)).with(Flags::PUBSUB)
        .doc("[pattern]", "Lists the channels that have subscribers."),
    Command::query("pubsub|numsub", -2, |caller, args| numsub(caller, args, Scope::Channel)).with(Flags::PUBSUB)
        .doc("[channel ...]", "Counts each channel's subscribers."),
    Command::query("pubsub|numpat", 2, |caller, _| Ok(caller.server.pubsub.name_count(Scope::Pattern).into())).with(Flags::PUBSUB)
        .doc("", "Counts the patterns that have subscribers."),
    Command::query("pubsub|shardchannels", -2, |caller, args| channels(caller, args, Scope::Shard)).with(Flags::PUBSUB)
        .doc("[pattern]", "Lists the shard channels that have subscribers."),
    Command::query("pubsub|shardnumsub", -2, |caller, args| numsub(caller, args, Scope::Shard)).with(Flags::PUBSUB)
        .doc("[channel ...]", "Counts each shard channel's subscribers."),
    Command::engine("monitor", 1, Keys::None, monitor).with(Flags::ADMIN).with(Flags::NOSCRIPT)
        .doc("", "Shows every command that the daemon runs, without passwords."),
]};

fn publish(cx: &mut Context, args: Args, scope: Scope) -> Outcome {
    let (server, outbox) = (&cx.caller.server, &mut cx.caller.effects.outbox);
    let before = outbox.len();
    server.pubsub.address(
        scope,
        &args[1],
        || args.bytes(2),
        |client, message| outbox.push((Arc::clone(client), message)),
    );
    Ok((outbox.len() - before).into())
}

fn confirmation(caller: &Caller, scope: Scope, kind: &'static str, name: Option<Bytes>) -> Reply {
    let [channels, patterns, shards] = caller.activity().subscriptions;
    let count = if scope == Scope::Shard { shards } else { channels + patterns };
    Reply::Push(vec![kind.into(), name.into(), count.into()])
}

/// Subscriptions cannot go to disk, so they have a limit. Repeating one always works.
fn admit_subscriptions(caller: &Caller, scope: Scope, names: Args) -> Result<(), Failure> {
    let own = &caller.subscriptions[scope as usize];
    let mut new = names.iter().filter(|&name| !own.contains(name)).peekable();
    let limit = 2 * caller.config.client_buffer_bytes();
    if new.peek().is_some() && caller.server.pubsub.heap_bytes_with(new) > limit {
        return Err(Failure::err(format_args!(
            "subscriptions may take at most {limit} bytes, which is half of maxmemory"
        )));
    }
    Ok(())
}

fn subscribe(cx: &mut Context, args: Args, scope: Scope, kind: &'static str) -> Outcome {
    let caller = &mut *cx.caller;
    admit_subscriptions(caller, scope, args.skip(1))?;
    Feed::review(cx.txn, &caller.server);
    let confirmations = (1..args.len()).map(|index| {
        let name = args.bytes(index);
        caller.subscriptions[scope as usize].insert(name.clone());
        caller.server.pubsub.subscribe(scope, name.clone(), &caller.client);
        confirmation(caller, scope, kind, Some(name))
    });
    Ok(Reply::Several(confirmations.collect()))
}

fn unsubscribe(cx: &mut Context, args: Args, scope: Scope, kind: &'static str) -> Outcome {
    let caller = &mut *cx.caller;
    let names: Vec<Bytes> = match args.len() {
        1 => caller.subscriptions[scope as usize].iter().cloned().collect(),
        len => (1..len).map(|index| args.bytes(index)).collect(),
    };
    if names.is_empty() {
        return Ok(confirmation(caller, scope, kind, None));
    }
    let confirmations = names.into_iter().map(|name| {
        caller.subscriptions[scope as usize].remove(&name);
        caller.server.pubsub.unsubscribe(scope, &name, caller.client.id);
        confirmation(caller, scope, kind, Some(name))
    });
    Ok(Reply::Several(confirmations.collect()))
}

fn channels(caller: &mut Caller, args: Args, scope: Scope) -> Outcome {
    if args.len() > 3 {
        return Err(args.subcommand_syntax());
    }
    let names = caller.server.pubsub.names(scope).into_iter();
    Ok(Reply::array(
        names.filter(|name| args.get(2).is_none_or(|pattern| glob::matches(pattern, name))),
    ))
}

fn numsub(caller: &mut Caller, args: Args, scope: Scope) -> Outcome {
    let count = |name| caller.server.pubsub.subscriber_count(scope, name).into();
    Ok(Reply::array(args.skip(2).iter().flat_map(|name| [Reply::copied(name), count(name)])))
}

fn monitor(cx: &mut Context, _: Args) -> Outcome {
    if cx.is_nested {
        return Err(Failure::line("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if std::mem::replace(&mut cx.caller.is_monitor, true) {
        return Ok(Reply::NOTHING);
    }
    cx.caller.server.pubsub.set_monitor(&cx.caller.client, true);
    Ok(Reply::OK)
}
