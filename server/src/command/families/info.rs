//! INFO.

use std::fmt::{Display, Write};

use forebay_engine::Stats;

use super::group;
use crate::command::prelude::*;
use crate::command::table;
use crate::config::Setting;
use crate::memory;
use crate::state::{Direction, Scope, Server, unix_time};

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::engine("info", -1, Keys::None, info)
        .doc("[section ...]", "Describes the daemon. `commandstats` appears only by name or under `all`."),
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
        if wants_all || is_named(title) || (wants_default && *title != "Commandstats") {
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
    let file = server.config_file.as_ref().map(|file| file.to_string_lossy());
    report.field("config_file", file.unwrap_or_default().escape_debug());
}

fn clients(report: &mut Report, server: &Server, stats: &Stats) {
    report.field("connected_clients", server.clients.count());
    report.field("maxclients", server.config().clients_max);
    report.field("blocked_clients", stats.blocked);
    report.field("client_request_bytes", server.clients.buffers().used_bytes(Direction::Input));
    report.field("client_spool_file_bytes", server.spooler.file_bytes());
}

fn memory(report: &mut Report, server: &Server, _: &Stats) {
    let (allocated, (resident, resident_peak)) =
        (memory::allocated_bytes(), memory::resident_bytes());
    report.size("used_memory", allocated);
    report.size("used_memory_rss", resident);
    report.size("used_memory_lua", server.scripts.used_bytes() as u64);
    report.field("number_of_cached_scripts", server.scripts.cached());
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
    report.field("loading", 0);
    report.field("rdb_changes_since_last_save", 0);
    report.field("aof_enabled", 1);
    report.field("aof_last_write_status", "ok");
    report.field("aof_rewrite_in_progress", u8::from(stats.checkpointing));
    report.field("rdb_bgsave_in_progress", u8::from(stats.checkpointing));
    report.field("rdb_last_save_time", stats.last_checkpoint_ms / 1000);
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
    report.field("pubsub_channels", server.pubsub.name_count(Scope::Channel));
    report.field("pubsub_patterns", server.pubsub.name_count(Scope::Pattern));
    report.field("pubsubshard_channels", server.pubsub.name_count(Scope::Shard));
    report.field("total_error_replies", stats.errors().values().sum::<u64>());
    report.field("client_query_buffer_limit_disconnections", stats.input_disconnections.get());
    report.field("client_output_buffer_limit_disconnections", stats.output_disconnections.get());
    report.field("acl_access_denied_auth", stats.auth_failures.get());
}

fn replication(report: &mut Report, server: &Server, _: &Stats) {
    let status = server.store.status();
    report.field("role", "master");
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
