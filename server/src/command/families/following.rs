//! Following a Redis, taking over from it, and the way back.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use forebay_engine::batch::Ticket;
use forebay_rdb::Writer;

use crate::command::blocking;
use crate::command::caller::DumpRequest;
use crate::command::piped::{self, Sink};
use crate::command::prelude::*;
use crate::command::replay::describe_key;
use crate::config::Endpoint;
use crate::state::{Answer, CUTOVER_CHANNEL, LinkStatus, Order, Server, Source};

/// A Sentinel sends its order in a transaction.
const ORDER: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);
const ADMIN: Flags = ORDER.union(Flags::NO_MULTI);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Moving data", commands: &[
    Command::engine("replicaof", 3, Keys::None, replicaof).with(ORDER)
        .doc("host port|NO ONE", "Makes an empty server follow a Redis, also after a restart, or has it take writes."),
    Command::engine("slaveof", 3, Keys::None, replicaof).with(ORDER)
        .doc("host port|NO ONE", "The same as REPLICAOF."),
    Command::query("cutover", 1, cutover).with(ADMIN)
        .doc("", "Returns a channel and a token. A follower takes writes once its source has published that."),
    Command::local("replconf", -1, replconf).with(ADMIN)
        .doc("option value [option value ...]", "Takes what `redis-cli --rdb` says before SYNC."),
    Command::local("sync", 1, sync).with(ADMIN)
        .doc("", "Sends `redis-cli --rdb` all data as of one moment. Held jobs are at the ends of their lists."),
]};

const UNBLOCKED: Failure = Failure::line(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

fn replicaof(cx: &mut Context, args: Args) -> Outcome {
    let promotes = args.is(1, "no") && args.is(2, "one");
    if cx.is_nested && (promotes || !cx.txn.is_following()) {
        // The old server's Sentinel must not make a follower of the one that has taken over.
        return Err(Failure::line(
            "ERR in a transaction, REPLICAOF can only give a follower another source",
        ));
    } else if promotes {
        return promote(cx);
    } else if cx.caller.server.store.member().is_some() {
        return Err(Failure::line(
            "ERR a member of a group cannot follow a Redis; have a single node do that, \
             and grow the group from it",
        ));
    }
    let (host, port) = (String::from_utf8_lossy(&args[1]), String::from_utf8_lossy(&args[2]));
    port.parse::<u16>().or(Err(Failure::line("ERR Invalid master port")))?;
    let endpoint = Endpoint::of(&host, &port).map_err(Failure::err)?;
    let (upstream, order) =
        (&cx.caller.server.upstream, cx.caller.server.upstream.order.borrow().clone());
    match order {
        Order::Promote => return Err(Failure::line("ERR the server is being promoted; try again")),
        Order::Follow(source) if source.endpoint == endpoint && !upstream.status().is_stopped => {
            return Ok(Reply::status("OK Already connected to specified master"));
        }
        _ => {}
    }
    let source = Source::new(endpoint);
    source.begin(cx.txn, &cx.caller.config)?;
    // A worker that waits here would take the source's jobs.
    for client in cx.caller.server.clients.all() {
        blocking::unblock(cx.txn, &client, Answer::Reply(UNBLOCKED.into(), Ticket::default()));
    }
    cx.caller.effects.then(|server| server.upstream.follow(source));
    Ok(Reply::OK)
}

fn promote(cx: &mut Context) -> Outcome {
    if !cx.txn.is_following() {
        return Ok(Reply::OK);
    } else if cx.caller.server.store.member().is_some() {
        // The group was founded on a store that had not been promoted.
        return Source::end(cx.txn).map(|()| Reply::OK).map_err(Failure::from);
    }
    cx.caller.server.upstream.order.send_replace(Order::Promote);
    cx.caller.defer(async |server| {
        let mut orders = server.upstream.order.subscribe();
        match *orders.wait_for(|order| *order != Order::Promote).await.map_err(Failure::err)? {
            Order::Follow(_) => Err(Failure::line(
                "ERR the source's new dump is not whole, so this server would be empty; wait for \
                 the dump, restore the earlier copy (before-resync in BACKUPS LIST), or \
                 remove that to start empty",
            )),
            _ => Ok(Reply::OK),
        }
    });
    Ok(Reply::NOTHING)
}

fn cutover(caller: &mut Caller, _: Args) -> Outcome {
    let source = caller.server.upstream.status().source.clone();
    let source = source.ok_or(Failure::line("ERR this server follows no other; see REPLICAOF"))?;
    Ok(Reply::array([CUTOVER_CHANNEL.into(), source.token]))
}

/// The reply to ROLE, if the server follows a source.
pub(super) fn role(server: &Server) -> Option<Reply> {
    let link = server.upstream.status().clone();
    let state = if link.is_up() {
        "connected"
    } else if link.is_connected {
        "sync"
    } else {
        "connect"
    };
    let Endpoint { host, port } = link.source?.endpoint;
    Some(Reply::Array(vec![
        "slave".into(),
        host.into(),
        u64::from(port).into(),
        state.into(),
        link.durable_offset.into(),
    ]))
}

/// INFO's section on replication, likewise.
pub(super) fn info_fields(server: &Server) -> Option<Vec<(&'static str, String)>> {
    let link = server.upstream.status().clone();
    let LinkStatus { source, history, durable_offset, .. } = &link;
    let (Endpoint { host, port }, flag) =
        (&source.as_ref()?.endpoint, |is_set: bool| u8::from(is_set).to_string());
    let silence_s = link
        .heard
        .filter(|_| link.is_connected)
        .map_or(-1, |heard| heard.elapsed().as_secs() as i64);
    let problem = link.problem.as_deref().unwrap_or_default();
    Some(vec![
        ("role", "slave".into()),
        ("master_host", host.clone()),
        ("master_port", port.to_string()),
        ("master_link_status", if link.is_up() { "up" } else { "down" }.into()),
        ("master_link_stopped", flag(link.is_stopped)),
        ("master_link_error", problem.replace(char::is_control, " ")),
        ("master_last_io_seconds_ago", silence_s.to_string()),
        ("master_sync_in_progress", flag(link.is_syncing())),
        ("slave_read_repl_offset", link.received_offset.to_string()),
        ("slave_repl_offset", durable_offset.to_string()),
        ("slave_lag_bytes", link.lag_bytes().to_string()),
        ("slave_skipped_keys", link.skipped_keys.to_string()),
        // No Sentinel promotes a replica of this priority.
        ("slave_priority", "0".into()),
        ("slave_read_only", "1".into()),
        ("connected_slaves", "0".into()),
        ("master_replid", history.clone()),
        ("master_repl_offset", durable_offset.to_string()),
    ])
}

const NO_STREAM: Failure = Failure::line(
    "ERR nothing can follow this server; `redis-cli --rdb` of Redis 6.2 or later gets a dump, and a \
     group has replicas",
);

fn replconf(caller: &mut Caller, args: Args) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(Failure::SYNTAX);
    }
    for pair in args.skip(1).chunks(2) {
        caller.dump_request = match (&*pair.keyword(0), &*pair.keyword(1)) {
            (b"capa", _) => caller.dump_request,
            (b"rdb-only", b"1") => caller.dump_request.or(Some(DumpRequest::Everything)),
            (b"rdb-filter-only", b"functions") => Some(DumpRequest::Functions),
            _ => return Err(NO_STREAM),
        };
    }
    Ok(Reply::OK)
}

fn sync(caller: &mut Caller, _: Args) -> Outcome {
    let (request, server) = (caller.dump_request.ok_or(NO_STREAM)?, Arc::clone(&caller.server));
    if server.upstream.is_loading() {
        return Err(Failure::LOADING);
    } else if server.is_dumping.swap(true, Relaxed) {
        return Err(Failure::line("ERR another dump is being sent; try again when that is done"));
    }
    let send_all = move |mut sink: Sink| {
        let outcome = send_dump(&server, request, &mut sink);
        // A client may ask again as soon as it has the last byte.
        server.is_dumping.store(false, Relaxed);
        match outcome {
            Ok(mark) => _ = sink.send(mark.into()),
            Err(error) if sink.has_begun() => sink.break_off("cannot send a dump", error),
            Err(error) => sink.refuse("cannot send a dump", error),
        }
    };
    piped::spawn("forebay-dump", send_all)
        .inspect_err(|_| caller.server.is_dumping.store(false, Relaxed))
}

/// The size of the dump is not known beforehand, so it lies between two copies of a random mark.
/// Returns the second.
fn send_dump(server: &Server, request: DumpRequest, sink: &mut Sink) -> anyhow::Result<String> {
    let fork = server.engine.fork(server.make_room_for_second_engine())?;
    let source = forebay_rdb::Source::<anyhow::Error> {
        engine: &fork.engine,
        databases: Db::all().filter(|_| request == DumpRequest::Everything).collect(),
        is_chosen: &|_, _| true,
        has_libraries: true,
        locate: |error, db, key| error.context(describe_key(db.index() as u64, key)),
    };
    source.check_held_jobs()?;
    let target = source.exact_target()?;
    let mark: String = (0..40).map(|_| fastrand::digit(16)).collect();
    sink.write_all(format!("$EOF:{mark}\r\n").as_bytes())?;
    let mut writer = Writer::file(sink, target);
    let keys = source.write(&mut writer, true)?;
    writer.finish()?;
    tracing::info!(keys, ?target, "sent a dump");
    Ok(mark)
}
