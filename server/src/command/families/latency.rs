//! LATENCY: the commands that were slow, by the second, and how long each command takes.

use std::fmt::Write;

use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::command::table::{self, Entry};
use crate::state::{Spikes, unix_time};

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::query("latency|latest", 2, latest).with(ADMIN)
        .doc("", "Returns the last and the worst spike of `command` and of `fast-command`."),
    Command::query("latency|history", 3, history).with(ADMIN)
        .doc("event", "Returns an event's last 160 spikes."),
    Command::query("latency|graph", 3, graph).with(ADMIN)
        .doc("event", "Draws them."),
    Command::query("latency|doctor", 2, doctor).with(ADMIN)
        .doc("", "Sums the spikes up in words."),
    Command::local("latency|reset", -2, reset).with(ADMIN)
        .doc("[event ...]", "Forgets the spikes of some events, or of all."),
    Command::query("latency|histogram", -2, histogram).with(ADMIN)
        .doc("[command ...]", "Counts each command's calls by how long they ran."),
]};

fn spikes(caller: &Caller, event: &[u8]) -> Option<Spikes> {
    caller.server.latency.all().remove(str::from_utf8(event).ok()?)
}

fn latest(caller: &mut Caller, _: Args) -> Outcome {
    Ok(Reply::array(caller.server.latency.all().into_iter().filter_map(|(event, spikes)| {
        let &(time_s, millis) = spikes.samples.back()?;
        Some(Reply::Array(vec![event.into(), time_s.into(), millis.into(), spikes.worst_ms.into()]))
    })))
}

fn history(caller: &mut Caller, args: Args) -> Outcome {
    let samples = spikes(caller, &args[2]).unwrap_or_default().samples;
    Ok(Reply::array(samples.into_iter().map(|(time_s, millis)| Reply::array([time_s, millis]))))
}

fn graph(caller: &mut Caller, args: Args) -> Outcome {
    const WIDTH: u64 = 60;
    let event = excerpt(&args[2]);
    let Spikes { samples, worst_ms } = spikes(caller, &args[2])
        .ok_or_else(|| Failure::err(format_args!("No samples available for event '{event}'")))?;
    let lengths = || samples.iter().map(|(_, millis)| *millis);
    let (low, high) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(1));
    let mut text =
        format!("{event} - high {high} ms, low {low} ms (all time high {worst_ms} ms)\n");
    for (time_s, millis) in &samples {
        let (age_s, bar) =
            (unix_time().as_secs().saturating_sub(*time_s), (millis * WIDTH / high).max(1));
        _ = writeln!(text, "{age_s:>7} s ago {millis:>6} ms {}", "#".repeat(bar as usize));
    }
    Ok(Reply::text(text))
}

fn doctor(caller: &mut Caller, _: Args) -> Outcome {
    let (all, mut text) = (caller.server.latency.all(), String::new());
    for (event, Spikes { samples, worst_ms }) in &all {
        let mean_ms =
            samples.iter().map(|(_, millis)| millis).sum::<u64>() / samples.len().max(1) as u64;
        _ = writeln!(
            text,
            "{event}: {} latency spikes, of {mean_ms} ms on average and {worst_ms} ms at worst.",
            samples.len()
        );
    }
    text += match (all.is_empty(), caller.config.latency_ms) {
        (true, 0) => {
            "Latency monitoring is disabled. Set latency-monitor-threshold to turn it on.\n"
        }
        (true, _) => "No command has run for as long as latency-monitor-threshold.\n",
        (false, _) => "SLOWLOG GET names the commands. Waits for the disk are in INFO storage.\n",
    };
    Ok(Reply::text(text))
}

fn reset(caller: &mut Caller, args: Args) -> Outcome {
    let is_chosen =
        |event: &str| args.len() == 2 || args.skip(2).iter().any(|it| it == event.as_bytes());
    Ok(caller.server.latency.reset(is_chosen).into())
}

fn histogram(caller: &mut Caller, args: Args) -> Outcome {
    let is_chosen = |entry: &&Entry| {
        let container = entry.name.split('|').next().unwrap_or_default();
        args.len() == 2
            || (2..args.len()).any(|at| args.is(at, entry.name) || args.is(at, container))
    };
    Ok(Reply::map(table::rows().filter(is_chosen).filter_map(|entry| {
        let stats = &caller.server.stats.commands[entry.index];
        let mut buckets = Vec::from_iter(
            stats.histogram().filter(|&(micros, calls)| micros.is_power_of_two() && calls > 0),
        );
        buckets.dedup_by_key(|(_, calls)| *calls);
        let fields = [("calls", stats.calls().into()), ("histogram_usec", Reply::map(buckets))];
        (stats.calls() > 0).then(|| (entry.name, Reply::map(fields)))
    })))
}
