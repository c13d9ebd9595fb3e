//! Metrics in Prometheus's text format.

use std::fmt::{Display, Write};

use forebay_engine::{Error, GroupInfo, QueueInfo, Stats};

use super::queues::{self, Survey};
use super::streams::{self, Stream};
use crate::command::table;
use crate::memory;
use crate::state::{LATENCY_BOUNDS_MICROS, Server};

/// The text so far.
#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP forebay_{name} {help}\n# TYPE forebay_{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: impl Display, value: impl Display) {
        _ = writeln!(self.0, "forebay_{name}{labels} {value}");
    }

    /// A metric without labels. Its name says whether it is a counter.
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, "", value);
    }
}

pub(super) async fn render(server: &Server) -> Result<String, Error> {
    let mut page = Page::default();
    let stats = server.with_txn(|txn| Ok(txn.stats())).await?;
    process(&mut page, server, &stats);
    storage(&mut page, &stats);
    commands(&mut page, server);
    queues(&mut page, &queues::survey(server).await?);
    streams(&mut page, &streams::survey(server).await?);
    Ok(page.0)
}

fn process(page: &mut Page, server: &Server, engine: &Stats) {
    let (config, stats) = (server.config(), &server.stats);
    page.single("uptime_seconds", "Time since the start.", server.started.elapsed().as_secs());
    page.single("resident_bytes", "The resident set.", memory::resident_bytes().0);
    page.single("maxmemory_bytes", "The memory budget.", config.memory_budget());
    page.single("maxdisk_bytes", "The disk budget; 0 for none.", config.disk_bytes.unwrap_or(0));
    page.single("connected_clients", "Open connections.", server.clients.count());
    page.single("blocked_clients", "Connections that wait for a key.", engine.blocked);
    page.single("connections_total", "Connections accepted.", stats.connections.get());
    page.single(
        "rejected_connections_total",
        "Connections refused.",
        stats.rejected_connections.get(),
    );
    let shed = stats.input_disconnections.get() + stats.output_disconnections.get();
    page.single("shed_connections_total", "Connections closed for holding too much.", shed);
    page.single("net_input_bytes_total", "Bytes read from clients.", stats.input_bytes.get());
    page.single("net_output_bytes_total", "Bytes written to clients.", stats.output_bytes.get());
    page.single("expired_keys_total", "Keys removed at their deadline.", engine.expired_keys);
    page.describe("keys", "gauge", "Keys in each database that has any.");
    for (db, (keys, _)) in engine.keyspace.iter().enumerate().filter(|(_, (keys, _))| *keys > 0) {
        page.sample("keys", format_args!("{{db=\"{db}\"}}"), keys);
    }
    page.describe("errors_total", "counter", "Error replies by code.");
    for (code, count) in stats.errors() {
        page.sample("errors_total", format_args!("{{code=\"{code}\"}}"), count);
    }
}

fn storage(page: &mut Page, stats: &Stats) {
    for (field, value) in &stats.figures {
        page.single(
            &format!("storage_{field}"),
            &format!("The field {field} of INFO storage."),
            value,
        );
    }
}

fn commands(page: &mut Page, server: &Server) {
    page.describe(
        "command_seconds",
        "histogram",
        "Time that commands ran, without their wait for the disk.",
    );
    for entry in table::rows() {
        let stats = &server.stats.commands[entry.index];
        if stats.calls() == 0 {
            continue;
        }
        let bounds = LATENCY_BOUNDS_MICROS
            .iter()
            .map(|&micros| (micros as f64 / 1e6).to_string())
            .chain(["+Inf".into()]);
        let (command, mut calls) = (format!("command=\"{}\"", entry.name), 0);
        for (bound, bucket) in bounds.zip(&stats.buckets) {
            calls += bucket.get();
            page.sample(
                "command_seconds_bucket",
                format_args!("{{{command},le=\"{bound}\"}}"),
                calls,
            );
        }
        page.sample(
            "command_seconds_sum",
            format_args!("{{{command}}}"),
            stats.nanos.get() as f64 / 1e9,
        );
        page.sample("command_seconds_count", format_args!("{{{command}}}"), calls);
    }
}

fn queues(page: &mut Page, survey: &Survey) {
    type Gauge = (&'static str, &'static str, fn(&QueueInfo) -> f64);
    #[rustfmt::skip]
    const GAUGES: [Gauge; 6] = [
        ("queue_length", "Ready jobs.", |info| info.ready as f64),
        ("queue_bytes", "Their total length.", |info| info.bytes as f64),
        ("queue_oldest_seconds", "The age of the oldest.", |info| info.oldest_age_ms as f64 / 1e3),
        ("queue_leased", "Jobs that workers have claimed.", |info| info.leased as f64),
        ("queue_delayed", "Jobs whose time has not come.", |info| info.delayed as f64),
        ("queue_parked", "Jobs that wait for a key that can take them.", |info| info.parked as f64),
    ];
    page.single("queues", "All lists.", survey.lists);
    page.single("queued_jobs", "Elements in all lists.", survey.jobs);
    for (name, help, value) in GAUGES {
        page.describe(name, "gauge", help);
        for queue in &survey.largest {
            page.sample(
                name,
                format_args!("{{db=\"{}\",queue=\"{}\"}}", queue.db.index(), label(&queue.key)),
                value(&queue.info),
            );
        }
    }
}

fn streams(page: &mut Page, streams: &[Stream]) {
    type Gauge = (&'static str, &'static str, fn(&GroupInfo) -> Option<i64>);
    #[rustfmt::skip]
    const GAUGES: [Gauge; 2] = [
        ("group_lag", "Entries that a group has yet to deliver.", |info| info.lag),
        ("group_pending", "Entries not yet acknowledged.", |info| info.pending.try_into().ok()),
    ];
    let labels =
        |stream: &Stream| format!("db=\"{}\",stream=\"{}\"", stream.db.index(), label(&stream.key));
    page.describe("stream_length", "gauge", "Entries in a stream.");
    for stream in streams {
        page.sample("stream_length", format!("{{{}}}", labels(stream)), stream.len);
    }
    for (name, help, value) in GAUGES {
        page.describe(name, "gauge", help);
        for stream in streams {
            for (group, info) in &stream.groups {
                if let Some(value) = value(info) {
                    let labels = format!("{{{},group=\"{}\"}}", labels(stream), label(group));
                    page.sample(name, labels, value);
                }
            }
        }
    }
}

/// A key as a label's value. Different keys get different labels, of bounded length.
fn label(key: &[u8]) -> String {
    const KEY_BYTES_MAX: usize = 200;
    let mut name = String::new();
    for chunk in key[..key.len().min(KEY_BYTES_MAX)].utf8_chunks() {
        _ = write!(name, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii());
    }
    if key.len() > KEY_BYTES_MAX {
        _ = write!(name, "...{:016x}", xxhash_rust::xxh3::xxh3_64(key));
    }
    name.replace('\\', "\\\\").replace('"', "\\\"")
}
