//! The metrics page, and its part about the process, the store and the commands.

use std::time::Instant;

use forebay_engine::{Error, Stats};
use forebay_group::Role;
use tokio::sync::Mutex;

use super::key_scan::KeyScan;
use super::page::{Page, label};
use super::{backlog, group, traffic};
use crate::command::table;
use crate::memory;
use crate::state::{Server, Shared};
use crate::tuning::KEY_SCAN_TIME;

/// A member of a group has no `server` before its first snapshot.
pub(super) async fn render(
    shared: &Shared,
    server: Option<&Server>,
    key_scan: &Mutex<KeyScan>,
) -> Result<String, Error> {
    let (mut page, status) = (Page::default(), shared.store.status());
    status.iter().for_each(|status| group::render(&mut page, status));
    let Some(server) = server else { return Ok(page.0) };
    let stats = server.engine.lock_async().await.stats();
    process(&mut page, server, &stats);
    storage(&mut page, &stats);
    commands(&mut page, server);
    upstream(&mut page, server);
    // Only the leader describes the queues, so that a sum over all members counts each once.
    if status.is_some_and(|status| status.role != Role::Leader) {
        return Ok(page.0);
    }
    // Scrapes that come together take turns, and the wait counts against their time.
    let asked = Instant::now();
    let mut key_scan = key_scan.lock().await;
    let totals = key_scan.advance(server, KEY_SCAN_TIME.saturating_sub(asked.elapsed())).await?;
    drop(key_scan);
    backlog::render(&mut page, server, totals).await;
    traffic::render(&mut page, &server.look(|txn| Ok(txn.queue_traffic())).await?);
    Ok(page.0)
}

fn process(page: &mut Page, server: &Server, engine: &Stats) {
    let (config, stats) = (server.config(), &server.stats);
    page.single("uptime_seconds", "Time since the start.", server.started.elapsed().as_secs());
    page.single("resident_bytes", "The resident set.", memory::resident_bytes().0);
    page.single("maxmemory_bytes", "The memory budget.", config.memory_budget());
    page.single("maxdisk_bytes", "The disk budget; 0 for none.", config.disk_bytes.unwrap_or(0));
    let backups = server.backups.usage();
    page.single("backups", "Backups in the data directory.", backups.count);
    page.single("backups_kept_bytes", "What removing them would free.", backups.kept_bytes);
    page.single("connected_clients", "Open connections.", server.clients.count());
    page.single("blocked_clients", "Connections that wait for a key.", engine.blocked);
    page.single("connections_total", "Connections accepted.", stats.connections.get());
    let rejected = stats.rejected_connections.get();
    page.single("rejected_connections_total", "Connections refused.", rejected);
    let evicted = stats.input_disconnections.get() + stats.output_disconnections.get();
    page.single("shed_connections_total", "Connections closed for holding too much.", evicted);
    page.single("net_input_bytes_total", "Bytes read from clients.", stats.input_bytes.get());
    page.single("net_output_bytes_total", "Bytes written to clients.", stats.output_bytes.get());
    page.single("expired_keys_total", "Keys removed at their deadline.", engine.expired_keys);
    page.describe("keys", "gauge", "Keys in each database that has any.");
    for (db, (keys, _)) in engine.keyspace.iter().enumerate().filter(|(_, (keys, _))| *keys > 0) {
        page.sample("keys", &format!("db=\"{db}\""), keys);
    }
    page.describe("errors_total", "counter", "Error replies by code.");
    for (code, count) in stats.errors() {
        page.sample("errors_total", &label("code", code.as_bytes()), count);
    }
}

fn storage(page: &mut Page, stats: &Stats) {
    for (&(name, value), meaning) in stats.figures.iter().zip(&stats.meanings) {
        // Prometheus counts time in seconds.
        match name.strip_suffix("_microseconds_total") {
            Some(stem) => {
                page.single(&format!("storage_{stem}_seconds_total"), meaning, value as f64 / 1e6)
            }
            None => page.single(&format!("storage_{name}"), meaning, value),
        }
    }
}

fn commands(page: &mut Page, server: &Server) {
    let help = "Time that commands ran, without their wait for the disk.";
    page.describe("command_seconds", "histogram", help);
    for entry in table::rows() {
        let stats = &server.stats.commands[entry.index];
        if stats.calls() == 0 {
            continue;
        }
        let command = format!("command=\"{}\"", entry.name);
        let decades = Vec::from_iter(stats.histogram().filter(|(micros, _)| micros % 10 == 0));
        let calls = stats.calls();
        let bounds =
            decades.into_iter().map(|(micros, calls)| ((micros as f64 / 1e6).to_string(), calls));
        for (bound, calls) in bounds.chain([("+Inf".into(), calls)]) {
            page.sample("command_seconds_bucket", &format!("{command},le=\"{bound}\""), calls);
        }
        page.sample("command_seconds_sum", &command, stats.nanos.get() as f64 / 1e9);
        page.sample("command_seconds_count", &command, calls);
    }
}

fn upstream(page: &mut Page, server: &Server) {
    let link = server.upstream.status().clone();
    if link.source.is_some() {
        page.single(
            "source_link_up",
            "Whether the copy of the source is whole and is being kept up.",
            u8::from(link.is_up()),
        );
        page.single(
            "source_lag_bytes",
            "What has come from the source and is not stored yet.",
            link.lag_bytes(),
        );
        page.single(
            "source_skipped_keys",
            "Keys of the source that were left out.",
            link.skipped_keys,
        );
    }
}
