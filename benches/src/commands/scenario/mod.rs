//! `scenario`: promises about memory, disk, restarts and isolation, each beside its target.

mod backlog;
mod cpu;
mod disk;
mod frameworks;
mod group;
mod growth;
mod keys;
mod library;
mod library_spill;
mod memory;
mod neighbour;
mod redis_benchmark;
mod stage;
mod timers;
mod tool;
mod trees;

use anyhow::Result;

use crate::options::{Label, RunOptions};
use crate::report::{Figure, Figures, Report};
use crate::servers::{Fsync, Product, ServerOptions};
use crate::system::{check_interrupt, scratch_folder};
use stage::Stage;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    servers: ServerOptions,
    /// The durability of all servers
    #[arg(long, default_value = "always")]
    appendfsync: Fsync,
}

type Script = fn(&Stage) -> Result<Vec<Figure>>;

/// All but `cpu`, `group`, `keys` and `long`.
const DEFAULT_GROUPS: [&str; 8] =
    ["backlog", "memory", "timers", "trees", "disk", "isolation", "frameworks", "programs"];

#[rustfmt::skip]
const SCENARIOS: &[(&str, &str, Script, &str)] = &[
    ("backlog", "backlog-16kb", backlog::large_jobs, "fill with 250,000 x 16 KiB, kill, restart cold, drain"),
    ("backlog", "backlog-100b", backlog::small_jobs, "the same with 20 million x 100 B"),
    ("backlog", "many-lists", backlog::many_lists, "100,000 lists of 200 x 100 B, pushed and popped at random"),
    ("backlog", "stream", backlog::stream, "a 4 GiB stream of 1 KiB entries, read by a group after a kill"),
    ("backlog", "delayed", backlog::delayed, "10 million delayed jobs, counted after a kill"),
    ("memory", "script-moves", memory::script_moves, "a script moves a list of 300,000 x 700 B with LMOVE"),
    ("memory", "script-counts", memory::script_counts, "a script of 3 million INCRs"),
    ("memory", "bullmq-adds", memory::bullmq_adds, "2 million jobs added as BullMQ does"),
    ("memory", "woken-workers", memory::woken_workers, "300 blocked workers woken onto cold jobs of 800 kB"),
    ("memory", "exec-of-pops", memory::exec_of_pops, "EXEC of 3,000 cold pops of 80 kB"),
    ("memory", "unread-pipeline", memory::unread_pipeline, "a million LPOPs, sent before any reply is read"),
    ("memory", "delete-consumer", memory::delete_consumer, "XGROUP DELCONSUMER with 600,000 entries pending"),
    ("memory", "remove-by-score", memory::remove_by_score, "ZREMRANGEBYSCORE of 300,000 x 400 B"),
    ("memory", "huge-elements", memory::huge_elements, "pushes and pops of 20 MB"),
    ("memory", "many-workers", memory::many_workers, "500 workers pop jobs of 500 kB, at 32mb"),
    ("memory", "smaller-start", memory::smaller_start, "a start on 3 million keys that were written with 1gb"),
    ("memory", "smaller-budget", memory::smaller_budget, "the same by CONFIG SET maxmemory"),
    ("memory", "leases-full-disk", memory::leases_on_a_full_disk, "200,000 leases end while another program fills the disk, at 32mb (needs root)"),
    ("timers", "overdue", timers::overdue, "a start with a million delayed jobs that have fallen due"),
    ("timers", "parked", timers::parked, "10,000 idle queues with a parked job each"),
    ("trees", "schedule-600k", trees::small_schedule, "ZADD of 600,000 x 400 B at 128mb, then ZSCAN in a script; beside Redis"),
    ("trees", "schedule-1m", trees::large_schedule, "the same with a million, at 256mb"),
    ("trees", "delete-hashes", trees::delete_hashes, "a script reads and deletes 300,000 hashes of 900 B, at 256mb; beside Redis"),
    ("trees", "due-jobs", trees::due_jobs, "a script moves 100,000 x 1.4 kB from a sorted set to a list, at 1gb; beside Redis"),
    ("trees", "lease-acks", trees::lease_acks, "QACK of 300,000 x 200 B at 32mb, in order and at random"),
    ("trees", "stream-acks", trees::stream_acks, "the same with XACK"),
    ("trees", "push-ids", trees::push_ids, "the same with QPUSH, and IDs that count up or are random"),
    ("trees", "large-members", trees::large_members, "what ZPOPMIN of 5,000 x 100 kB reads, at 32mb"),
    ("disk", "sparse", disk::sparse, "one job in ten of 100,000 x 32 KiB stays behind"),
    ("disk", "full-disk", disk::full, "a 600 MiB filesystem filled with 50 kB jobs, restarted and drained (needs root)"),
    ("isolation", "during-checkpoints", neighbour::checkpoints, "a second client's p99 during checkpoints"),
    ("isolation", "during-compaction", neighbour::compaction, "the same during compaction"),
    ("isolation", "during-del", neighbour::huge_delete, "the same during DEL of 20 million jobs"),
    ("isolation", "during-lrem", neighbour::cold_remove, "the same during LREM over 5 million cold jobs"),
    ("isolation", "stalled-clients", neighbour::stalled_clients, "half-sent requests, and LRANGEs of 500 MiB that nobody reads"),
    ("frameworks", "celery", frameworks::celery, "a 2 GiB backlog shaped like Celery's"),
    ("frameworks", "sidekiq", frameworks::sidekiq, "a 2 GiB backlog shaped like Sidekiq's"),
    ("frameworks", "rq", frameworks::rq, "100,000 x 16 KiB shaped like RQ's jobs, beside Redis"),
    ("frameworks", "bullmq", frameworks::bullmq, "100,000 x 16 KiB shaped like BullMQ's jobs, beside Redis"),
    ("frameworks", "bytes-per-key", frameworks::bytes_per_key, "the memory of a million small keys, beside Redis"),
    ("cpu", "real-bullmq", cpu::real_bullmq, "the server's CPU for 50,000 jobs of BullMQ itself, beside Redis (needs Node and bullmq)"),
    ("cpu", "light-load", cpu::light_load, "the server's CPU at 100, 1,000 and 5,000 jobs a second, beside Redis"),
    ("programs", "redis-benchmark", redis_benchmark::list_tests, "redis-benchmark's list tests, beside Redis"),
    ("programs", "library", library::push_then_pop, "the engine in this process, as threads x jobs per transaction"),
    ("programs", "library-spill", library_spill::run, "the same on 400,000 keys, grouped jobs and one huge transaction, at 64mb"),
    ("programs", "tool-import", tool::import, "forebay-tool import, beside Redis loading the same RDB file"),
    ("programs", "tool-store", tool::maintain, "forebay-tool backup, inspect, verify, export and compact, beside the device"),
    ("group", "group-pipelined", group::pipelined, "100 B pushes, 16 x 32, on three nodes; beside Redis, RabbitMQ and NATS"),
    ("group", "group-unpipelined", group::unpipelined, "the same, 50 x 1"),
    ("group", "group-16kb", group::large_jobs, "the same with 16 KiB of random bytes, 16 x 4"),
    ("group", "failover", group::failover, "the pause in writes when a leader under load is killed, stopped or hands over"),
    ("group", "failover-backlog", group::failover_with_backlog, "the same with 100,000 x 16 KiB, 20 million x 100 B and a million keys"),
    ("group", "snapshot", group::snapshot, "two empty nodes get a store of 10 GB"),
    ("keys", "bullmq-20m", keys::bullmq, "20 million jobs with BullMQ's commands: fill, kill, restart cold, drain; beside Redis and Kvrocks"),
    ("keys", "rq-20m", keys::rq, "the same with RQ's commands and random IDs"),
    ("keys", "expiring-100m", keys::expiring, "100 million small keys with TTLs: fill, kill, restart cold, expire"),
    ("keys", "random-names", keys::random_names, "the bytes written for 20 million x 100 B under random names"),
    ("long", "backlog-200m", backlog::huge, "200 million x 100 B, beside 20 million"),
    ("long", "growth", growth::memory_by_backlog, "peak RSS as a list grows to 4 million x 1 KiB, beside Redis; --out draws it"),
    ("long", "soak", backlog::soak, "ten minutes of steady pushes and pops"),
];

pub fn run(args: &Args) -> Result<()> {
    let scenarios = SCENARIOS
        .iter()
        .map(|&(group, name, script, about)| (Label::new(group, name, about), script));
    let Some(scenarios) = args.run.choose(scenarios.collect(), |row| &row.0, &DEFAULT_GROUPS)?
    else {
        return Ok(());
    };
    let (products, scale) = (args.servers.products(false)?, args.run.scale(1));
    scratch_folder(&args.servers.dir)?;
    let mut report = Report::new(products.iter().map(Product::describe))?;
    let mut figures = Figures::default();
    for (label, script) in scenarios {
        let turns = (0..scale.rounds).flat_map(|_| &products);
        for product in turns.take_while(|_| check_interrupt().is_ok()) {
            let subject = format!("{} on {}", label.name, product.name);
            eprintln!("{subject}: {}", label.about);
            let (options, out) = (&args.servers, args.run.out.as_deref());
            match script(&Stage { product, options, fsync: args.appendfsync, scale, out }) {
                Ok(measured) => figures.add(&label.name, &product.name, measured),
                Err(error) => report.note_failure(&subject, &error, product.is_forebay()),
            }
        }
    }
    report.publish("scenario", &figures.table().to_string(), &figures, args.run.out.as_deref())
}
