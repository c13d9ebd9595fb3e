//! INFO.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use forebay_engine::Stats;

use super::{following, group};
use crate::command::prelude::*;
use crate::command::table;
use crate::config::Setting;
use crate::memory;
use crate::state::{Activity, Direction, Scope, Server, unix_time};

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::engine("info", -1, Keys::None, info)
        .doc("[section ...]", "Describes the daemon. `commandstats` and `latencystats` appear only by name or under `all`."),
    Command::engine("memory|stats", 2, Keys::None, memory_stats)
        .doc("", "Says what the process's memory is used for."),
    Command::engine("memory|doctor", 2, Keys::None, memory_doctor)
        .doc("", "Sums that up in words."),
]};

type Section = fn(&mut Report, &Server, &Stats);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", persistence),
    ("Storage", storage),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Latencystats", latencystats),
    ("Cluster", |report, _, _| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

struct Report(String);

impl Report {
    fn field(&mut self, name: impl Display, value: impl Display) {
        _ = write!(self.0, "{name}:{value}\r\n");
    }

    /// A size in bytes, and again for people.
    fn size(&mut self, name: &str, bytes: u64) {
        self.field(name, bytes);
        let power = (bytes.max(1).ilog2() / 10).min(4);
        let human = match ["B", "K", "M", "G", "T"][power as usize] {
            "B" => format!("{bytes}B"),
            unit => format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64),
        };
        self.field(format_args!("{name}_human"), human);
    }
}

fn info(cx: &mut Context, args: Args) -> Outcome {
    let is_named = |name| (1..args.len()).any(|index| args.is(index, name));
    let (wants_all, wants_default) =
        (is_named("all") || is_named("everything"), args.len() == 1 || is_named("default"));
    let (mut report, stats) = (Report(String::new()), cx.txn.stats());
    for (title, section) in SECTIONS {
        if wants_all
            || is_named(title)
            || (wants_default && !["Commandstats", "Latencystats"].contains(title))
        {
            let gap = if report.0.is_empty() { "" } else { "\r\n" };
            _ = write!(report.0, "{gap}# {title}\r\n");
            section(&mut report, &cx.caller.server, &stats);
        }
    }
    Ok(Reply::text(report.0))
}

fn server(report: &mut Report, server: &Server, _: &Stats) {
    let (config, uptime, system) =
        (server.config(), server.started.elapsed().as_secs(), rustix::system::uname());
    report.field("redis_version", crate::REDIS_VERSION);
    report.field("forebay_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", "standalone");
    report.field(
        "os",
        format_args!("Linux {} {}", system.release().to_string_lossy(), std::env::consts::ARCH),
    );
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &server.run_id);
    report.field("tcp_port", config.client_port());
    report.field("server_time_usec", unix_time().as_micros());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("io_threads", config.io_threads);
    report.field("redis_build_id", env!("CARGO_PKG_VERSION"));
    let file = server.config_file.as_ref().map(|file| file.to_string_lossy());
    report.field("config_file", file.unwrap_or_default().escape_debug());
}

fn clients(report: &mut Report, server: &Server, stats: &Stats) {
    report.field("connected_clients", server.clients.count());
    report.field("maxclients", server.config().clients_max);
    report.field("blocked_clients", stats.blocked + server.pause.waiting.load(Relaxed));
    report.field("tracking_clients", server.tracking.counts().clients);
    let activities = Vec::from_iter(server.clients.all().iter().map(|client| client.activity()));
    report.field("pubsub_clients", activities.iter().filter(|it| it.is_subscribed()).count());
    report.field("watching_clients", activities.iter().filter(|it| it.watched > 0).count());
    let most = |bytes: fn(&Activity) -> usize| activities.iter().map(bytes).max().unwrap_or(0);
    report.field("client_recent_max_input_buffer", most(|it| it.input_bytes));
    report.field("client_recent_max_output_buffer", most(|it| it.output_bytes));
    report.field("client_request_bytes", server.clients.buffers().used_bytes(Direction::Input));
    report.field("client_spool_file_bytes", server.spooler.file_bytes());
}

/// What the keys and their chunks take of RAM.
fn dataset_bytes(stats: &Stats) -> u64 {
    ["keyspace_memory_bytes", "cache_bytes"].into_iter().filter_map(|name| stats.figure(name)).sum()
}

fn client_bytes(server: &Server) -> usize {
    [Direction::Input, Direction::Output]
        .map(|it| server.clients.buffers().used_bytes(it))
        .iter()
        .sum()
}

fn memory_stats(cx: &mut Context, _: Args) -> Outcome {
    let (server, stats) = (&cx.caller.server, cx.txn.stats());
    let (allocated, (resident, peak)) = (memory::allocated_bytes(), memory::resident_bytes());
    let (dataset, keys) =
        (dataset_bytes(&stats), stats.keyspace.iter().map(|it| it.0 as u64).sum::<u64>());
    let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    Ok(Reply::map([
        ("peak.allocated", Reply::from(peak.max(allocated))),
        ("total.allocated", allocated.into()),
        ("clients.normal", client_bytes(server).into()),
        ("lua.caches", server.scripts.used_bytes().into()),
        ("overhead.total", allocated.saturating_sub(dataset).into()),
        ("keys.count", keys.into()),
        ("keys.bytes-per-key", dataset.checked_div(keys).unwrap_or(0).into()),
        ("dataset.bytes", dataset.into()),
        ("dataset.percentage", (100.0 * ratio(dataset, allocated)).into()),
        ("peak.percentage", (100.0 * ratio(allocated, peak.max(allocated))).into()),
        ("allocator.allocated", allocated.into()),
        ("fragmentation", ratio(resident, allocated).into()),
        ("fragmentation.bytes", resident.saturating_sub(allocated).into()),
        ("disk.bytes", stats.figure("disk_bytes").into()),
    ]))
}

fn memory_doctor(cx: &mut Context, _: Args) -> Outcome {
    let (server, stats) = (&cx.caller.server, cx.txn.stats());
    Ok(Reply::text(format!(
        "{} bytes are resident, of a budget of {}. Data takes {}, clients' buffers {} and scripts {}.\n\
         Data that does not fit is on disk; see INFO storage.\n",
        memory::resident_bytes().0,
        cx.caller.config.memory_budget(),
        dataset_bytes(&stats),
        client_bytes(server),
        server.scripts.used_bytes(),
    )))
}

fn memory(report: &mut Report, server: &Server, stats: &Stats) {
    let (allocated, (resident, resident_peak)) =
        (memory::allocated_bytes(), memory::resident_bytes());
    report.size("used_memory", allocated);
    report.size("used_memory_rss", resident);
    report.size("used_memory_lua", server.scripts.used_bytes() as u64);
    report.field("number_of_cached_scripts", server.scripts.cached());
    let catalog = server.scripts.catalog();
    report.field("number_of_libraries", catalog.libraries().count());
    report.field("number_of_functions", catalog.function_count());
    report.field("used_memory_dataset", dataset_bytes(stats));
    report.field("used_memory_overhead", allocated.saturating_sub(dataset_bytes(stats)));
    report.field("mem_clients_normal", client_bytes(server));
    report.field("mem_fragmentation_bytes", resident.saturating_sub(allocated));
    report.field("allocator_allocated", allocated);
    report.field("lazyfree_pending_objects", stats.figure("release_backlog_keys").unwrap_or(0));
    report.size("total_system_memory", crate::config::machine_memory_bytes());
    report.field("evicted_scripts", server.scripts.evicted());
    report.size("used_memory_peak", resident_peak.max(allocated));
    report.size("maxmemory", server.config().memory_budget());
    report.field("maxmemory_policy", "noeviction");
    report.field(
        "mem_fragmentation_ratio",
        format_args!("{:.2}", resident as f64 / allocated.max(1) as f64),
    );
    report.field("mem_allocator", "jemalloc");
}

fn persistence(report: &mut Report, server: &Server, stats: &Stats) {
    // Connections are served only after recovery, a failed write stops the daemon, and the journal
    // saves every change.
    report.field("loading", u8::from(server.upstream.is_loading()));
    report.field("rdb_changes_since_last_save", 0);
    report.field("aof_enabled", 1);
    for name in ["aof_last_write_status", "aof_last_bgrewrite_status", "rdb_last_bgsave_status"] {
        report.field(name, "ok");
    }
    report.field("rdb_saves", stats.figure("checkpoints_total").unwrap_or(0));
    report.field("aof_rewrite_in_progress", u8::from(stats.checkpointing));
    report.field("rdb_bgsave_in_progress", u8::from(stats.checkpointing));
    report.field("rdb_last_save_time", stats.last_checkpoint_ms / 1000);
    report.field("maxdisk", server.config().disk_bytes.unwrap_or(0));
    let backups = server.backups.usage();
    report.field("backups", backups.count);
    report.field("backups_kept_bytes", backups.kept_bytes);
    if let Some(setting) = Setting::find("appendfsync") {
        report.field(setting.name, (setting.get)(&server.config()));
    }
}

fn storage(report: &mut Report, _: &Server, stats: &Stats) {
    stats.fields().into_iter().for_each(|(name, value)| report.field(name, value));
}

fn stats(report: &mut Report, server: &Server, engine: &Stats) {
    let stats = &server.stats;
    report.field("total_connections_received", stats.connections.get());
    report.field("total_commands_processed", stats.total_calls());
    report.field("instantaneous_ops_per_sec", stats.commands_per_second.get());
    report.field("total_net_input_bytes", stats.input_bytes.get());
    report.field("total_net_output_bytes", stats.output_bytes.get());
    report.field("rejected_connections", stats.rejected_connections.get());
    report.field("expired_keys", engine.expired_keys);
    report.field("evicted_keys", 0);
    report.field("keyspace_hits", stats.keyspace_hits.get());
    report.field("keyspace_misses", stats.keyspace_misses.get());
    let tracked = server.tracking.counts();
    report.field("tracking_total_keys", tracked.keys);
    report.field("tracking_total_items", tracked.readers);
    report.field("tracking_total_prefixes", tracked.prefixes);
    report.field("pubsub_channels", server.pubsub.name_count(Scope::Channel));
    report.field("pubsub_patterns", server.pubsub.name_count(Scope::Pattern));
    report.field("pubsubshard_channels", server.pubsub.name_count(Scope::Shard));
    report.field("total_error_replies", stats.errors().values().sum::<u64>());
    report.field("client_query_buffer_limit_disconnections", stats.input_disconnections.get());
    report.field("client_output_buffer_limit_disconnections", stats.output_disconnections.get());
    report.field("acl_access_denied_auth", stats.auth_failures.get());
    report.field("acl_access_denied_cmd", stats.denied_commands.get());
    report.field("acl_access_denied_key", stats.denied_keys.get());
    report.field("acl_access_denied_channel", stats.denied_channels.get());
}

fn replication(report: &mut Report, server: &Server, _: &Stats) {
    if let Some(fields) = following::info_fields(server) {
        return fields.into_iter().for_each(|(name, value)| report.field(name, value));
    }
    let status = server.store.status();
    report.field("role", "master");
    report.field("master_repl_offset", status.as_ref().map_or(0, |status| status.committed));
    report.field("connected_slaves", status.iter().flat_map(group::replicas).count());
    status.iter().flat_map(group::info_fields).for_each(|(name, value)| report.field(name, value));
}

fn cpu(report: &mut Report, _: &Server, _: &Stats) {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    // The fields are counted from the end of the program's name, which may contain spaces.
    let ticks = stat.rsplit_once(") ").into_iter().flat_map(|(_, rest)| rest.split(' ').skip(11));
    for (name, ticks) in ["used_cpu_user", "used_cpu_sys"]
        .into_iter()
        .zip(ticks.map_while(|ticks| ticks.parse::<f64>().ok()))
    {
        report.field(
            name,
            format_args!("{:.6}", ticks / rustix::param::clock_ticks_per_second() as f64),
        );
    }
}

fn commandstats(report: &mut Report, server: &Server, _: &Stats) {
    for entry in table::rows() {
        let stats = &server.stats.commands[entry.index];
        let (calls, rejected, failed) = (stats.calls(), stats.rejected.get(), stats.failed.get());
        if calls + rejected > 0 {
            let micros = stats.nanos.get() as f64 / 1000.0;
            let mean = micros / calls.max(1) as f64;
            report.field(
                format_args!("cmdstat_{}", entry.name),
                format_args!(
                    "calls={calls},usec={micros:.0},usec_per_call={mean:.2},\
                     rejected_calls={rejected},failed_calls={failed}"
                ),
            );
        }
    }
}

/// A percentile is given as the bound of the bucket that it falls in.
fn latencystats(report: &mut Report, server: &Server, _: &Stats) {
    for entry in table::rows() {
        let stats = &server.stats.commands[entry.index];
        let percentiles = [50.0, 99.0, 99.9].map(|percent| {
            let rank = percent / 100.0 * stats.calls() as f64;
            let below = stats.histogram().take_while(|&(_, calls)| (calls as f64) < rank).count();
            let micros = stats.histogram().take(below + 1).last().map_or(0, |(micros, _)| micros);
            format!("p{percent}={micros}.000")
        });
        if stats.calls() > 0 {
            report.field(
                format_args!("latency_percentiles_usec_{}", entry.name),
                percentiles.join(","),
            );
        }
    }
}

fn errorstats(report: &mut Report, server: &Server, _: &Stats) {
    for (code, count) in server.stats.errors() {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn keyspace(report: &mut Report, _: &Server, stats: &Stats) {
    for (index, (keys, expires)) in
        stats.keyspace.iter().enumerate().filter(|(_, (keys, _))| *keys > 0)
    {
        // Tools expect the third field, in which 0 means unknown.
        report.field(
            format_args!("db{index}"),
            format_args!("keys={keys},expires={expires},avg_ttl=0"),
        );
    }
}
