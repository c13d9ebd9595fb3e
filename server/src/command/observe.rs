//! Shows commands to monitors, the counters and the slow log, without their secrets.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::Db;

use super::table::Entry;
use super::{Caller, Flags, Outcome};
use crate::config::{FIXED, Setting};
use crate::resp::{Args, Reply, words};
use crate::state::{Message, unix_time};

/// Queues a line about a command for each monitor.
#[inline]
pub(super) fn announce(caller: &mut Caller, db: Db, in_script: bool, entry: &Entry, args: Args) {
    if caller.server.pubsub.is_monitored() && !entry.is(Flags::ADMIN) {
        let line = monitor_line(caller, db, in_script, entry, args);
        let monitors = caller.server.pubsub.monitors().into_iter();
        caller.outbox.extend(monitors.map(|monitor| (monitor, Message::Monitored(line.clone()))));
    }
}

fn monitor_line(caller: &Caller, db: Db, in_script: bool, entry: &Entry, args: Args) -> Bytes {
    let endpoints = &caller.client.endpoints;
    let source = match endpoints.peer.strip_suffix(":0") {
        _ if in_script => "lua".into(),
        Some(path) if endpoints.is_unix => format!("unix:{path}"),
        _ => endpoints.peer.clone(),
    };
    let now = unix_time();
    let mut line =
        format!("{}.{:06} [{} {source}]", now.as_secs(), now.subsec_micros(), db.index())
            .into_bytes();
    for argument in redacted(entry, args) {
        line.push(b' ');
        words::quote(argument, &mut line);
    }
    line.into()
}

/// Counts a command that has run, unless it is to be run again.
#[inline]
pub(super) fn record(
    caller: &Caller,
    entry: &Entry,
    args: Args,
    elapsed: Duration,
    outcome: &Outcome,
) {
    let (server, config) = (&caller.server, &caller.config);
    let stats = &server.stats.commands[entry.index];
    match outcome {
        Err(failure) if failure.is_retry() => return,
        Err(failure) => {
            stats.failed.add(1);
            server.stats.record_error(&failure.clone().into_line());
        }
        Ok(Reply::Error(line)) => {
            stats.failed.add(1);
            server.stats.record_error(line);
        }
        Ok(_) => {}
    }
    stats.record(elapsed);
    let is_slow = u64::try_from(config.slowlog_micros)
        .is_ok_and(|micros| elapsed >= Duration::from_micros(micros));
    // The commands of a transaction are logged one by one instead.
    if is_slow && entry.name != "exec" {
        server.slowlog.record(redacted(entry, args), elapsed, &caller.client, config.slowlog_len);
    }
}

fn redacted<'a>(entry: &Entry, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let name = entry.name;
    (0..args.len()).map(move |index| {
        let follows =
            |word, distance| index.checked_sub(distance).is_some_and(|at| args.is(at, word));
        let is_secret = match name {
            "auth" => index > 0,
            "hello" => follows("auth", 1) || follows("auth", 2),
            "config|set" => {
                follows("requirepass", 1)
                    || (index > 2 && index % 2 == 1 && !is_public_setting(args.at(index - 1)))
            }
            _ => false,
        };
        if is_secret { b"(redacted)" } else { args.at(index) }
    })
}

/// An unknown name counts as secret: it may be Redis's `masterauth`, or `requirepass` misspelt.
fn is_public_setting(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    Setting::find(&name).is_some_and(|setting| !setting.is_secret())
        || FIXED.iter().any(|(fixed, _)| *fixed == name)
}
