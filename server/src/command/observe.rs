//! Shows commands to monitors, the counters and the slow log, without their secrets.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::Db;

use super::table::Entry;
use super::{Caller, Flags, Outcome};
use crate::config::{FIXED, Setting};
use crate::resp::{Args, Reply, words};
use crate::state::{SlowEntry, unix_time};

/// Queues a line about a command for each monitor.
#[inline]
pub(super) fn announce(caller: &mut Caller, db: Db, in_script: bool, entry: &Entry, args: Args) {
    if caller.server.pubsub.is_monitored() && !entry.is(Flags::ADMIN) {
        let line = monitor_line(caller, db, in_script, entry, args);
        caller.effects.monitor(line, &caller.server, &caller.config);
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

/// Counts a request that has run to its end.
#[inline]
pub(super) fn record(
    caller: &Caller,
    entry: &Entry,
    args: Args,
    elapsed: Duration,
    outcome: &Outcome,
) {
    let server = &caller.server;
    let stats = &server.stats.commands[entry.index];
    if let Some(line) = error_line(outcome) {
        stats.failed.add(1);
        server.stats.record_error(&line);
    }
    stats.record(elapsed);
    if (1..=elapsed.as_millis() as u64).contains(&caller.config.latency_ms) {
        let event = if entry.is(Flags::FAST) { "fast-command" } else { "command" };
        server.latency.record(event, elapsed.as_millis() as u64);
    }
    // The commands of a transaction are logged one by one instead.
    if is_slow(caller, elapsed) && entry.name != "exec" {
        let slow = SlowEntry::new(redacted(entry, args), elapsed, &caller.client);
        server.slowlog.record(slow, caller.config.slowlog_len);
    }
}

/// Counts a command of a transaction or script, once that is final.
#[inline]
pub(super) fn record_nested(
    caller: &mut Caller,
    entry: &Entry,
    args: Args,
    elapsed: Duration,
    outcome: &Outcome,
) {
    caller.effects.nested().count(entry.index, elapsed, error_line(outcome).as_deref());
    if is_slow(caller, elapsed) {
        let slow = SlowEntry::new(redacted(entry, args), elapsed, &caller.client);
        caller.effects.nested().note_slow(slow, caller.config.slowlog_len);
    }
}

#[inline]
fn error_line(outcome: &Outcome) -> Option<Bytes> {
    match outcome {
        Err(failure) if !failure.is_retry() => Some(failure.clone().into_line()),
        Ok(Reply::Error(line)) => Some(line.clone()),
        _ => None,
    }
}

#[inline]
fn is_slow(caller: &Caller, elapsed: Duration) -> bool {
    u64::try_from(caller.config.slowlog_micros)
        .is_ok_and(|micros| elapsed >= Duration::from_micros(micros))
}

fn redacted<'a>(entry: &Entry, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let name = entry.name;
    (0..args.len()).map(move |index| {
        let follows =
            |word, distance| index.checked_sub(distance).is_some_and(|at| args.is(at, word));
        let is_secret = match name {
            "auth" => index > 0,
            "acl|setuser" | "acl|dryrun" => index > 1,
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

/// An unknown name counts as secret: it may be `requirepass` misspelt.
fn is_public_setting(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    Setting::find(&name).is_some_and(|setting| !setting.is_secret())
        || FIXED.iter().any(|(fixed, _)| *fixed == name)
}
