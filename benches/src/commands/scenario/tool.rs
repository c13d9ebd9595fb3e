//! `forebay-tool` on cold files, beside Redis and beside the device.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::disk::Striped;
use super::stage::{BUDGET, Stage, perform, session};
use crate::catalog::lists::{drain, fill, single};
use crate::commands::device::disk::DirectFile;
use crate::load::{Expect, Jobs, Order, Phase};
use crate::report::Figure;
use crate::system::{MIB, disk_bytes, evict, run_program, scratch_folder};

/// Runs a subcommand on `store` with nothing of it in the page cache, and returns its seconds.
fn time_tool(stage: &Stage, subcommand: &str, store: &Path, file: Option<&Path>) -> Result<f64> {
    evict(store)?;
    let arguments = [subcommand.as_ref(), store.as_os_str()];
    time_program(stage, &Vec::from_iter(arguments.into_iter().chain(file.map(Path::as_os_str))))
}

fn time_program(stage: &Stage, arguments: &[&OsStr]) -> Result<f64> {
    ensure!(stage.product.is_forebay(), "only forebay has the tool");
    eprintln!("  running {}", arguments[0].display());
    let mut command = Command::new(stage.product.binary.with_file_name("forebay-tool"));
    command.args(arguments);
    let start = Instant::now();
    run_program(&mut command)?;
    Ok(start.elapsed().as_secs_f64())
}

pub fn import(stage: &Stage) -> Result<Vec<Figure>> {
    let count = |full| stage.scale.count(full);
    let keys = Jobs::Count(count(500_000));
    let records = [
        single((16, 32), "HSET @job:{n} data {value} status queued", Expect::Success, keys),
        single((16, 32), "HGET @job:{n} data", Expect::VALUE, keys),
    ];
    let datasets = [
        ("a list of 100 B", 100, [fill(100, count(5_000_000)), drain(100)]),
        ("a list of 16 KiB", 16 << 10, [fill(16 << 10, count(32_768)), drain(16 << 10)]),
        ("small hashes", 100, records),
    ];
    let mut figures = Vec::new();
    for (name, payload_bytes, phases) in datasets {
        let (ours, redis) = move_from_redis(stage, payload_bytes, &phases)?;
        figures.push(
            Figure::new(format!("import of {name} (target: Redis's load)"), ours, "s")
                .at_most(redis),
        );
    }
    Ok(figures)
}

/// The seconds that the import and Redis's own start take on the dump of what `write` makes.
fn move_from_redis(
    stage: &Stage,
    payload_bytes: usize,
    [write, read_back]: &[Phase; 2],
) -> Result<(f64, f64)> {
    let mut product = stage.options.product("redis")?;
    product.flags.push(("appendonly".to_owned(), "no".to_owned()));
    Stage { product: &product, ..*stage }.on_server(BUDGET, |redis| {
        let mut session = session(redis, payload_bytes, Order::Queue);
        perform(&mut session, write)?;
        session.call("SAVE")?;
        redis.stop(Signal::KILL)?;
        let loading = redis.start_cold(&mut session, "DBSIZE")?;
        evict(&redis.data)?;

        stage.on_server(BUDGET, |server| {
            server.stop(Signal::TERM)?;
            let seconds =
                time_tool(stage, "import", &server.data, Some(&redis.data.join("dump.rdb")))?;
            server.start_cold(&mut session, "DBSIZE")?;
            perform(&mut session, read_back)?;
            Ok((seconds, loading.as_secs_f64()))
        })
    })
}

pub fn maintain(stage: &Stage) -> Result<Vec<Figure>> {
    let folder = scratch_folder(&stage.options.dir)?;
    let (mut device, probed_mib) = (DirectFile::new(folder.path())?, stage.scale.count(512));
    let (write_speed, read_speed) =
        (device.write_through(probed_mib)?, device.read_through(probed_mib)?);
    let speed = |name: &str, bytes: u64, seconds: f64| {
        Figure::new(name, bytes as f64 / MIB as f64 / seconds, "MiB/s")
    };

    stage.on_server(BUDGET, |server| {
        let mut store = Striped::fill(stage, server)?;
        let (url, copy) =
            (format!("redis://{}", server.endpoint.address), scratch_folder(&stage.options.dir)?);
        let pull = || time_program(stage, &["backup".as_ref(), url.as_ref(), copy.path().as_ref()]);
        let (first_pull, second_pull) = (pull()?, pull()?);
        drop(copy);
        server.stop(Signal::TERM)?;
        let (data, full_bytes) = (server.data.clone(), disk_bytes(&server.data)?);
        let mut figures = vec![
            Figure::new("device's sequential read", read_speed, "MiB/s"),
            Figure::new("device's sequential write", write_speed, "MiB/s"),
            Figure::mib("store", full_bytes),
            speed("backup over loopback, with its check", full_bytes, first_pull),
            Figure::new("backup of the same again", second_pull, "s"),
            Figure::new("inspect", time_tool(stage, "inspect", &data, None)?, "s"),
            speed("verify", full_bytes, time_tool(stage, "verify", &data, None)?)
                .at_least(0.8 * read_speed),
        ];
        for format in ["rdb", "jsonl"] {
            let file = folder.path().join("export").with_extension(format);
            let seconds = time_tool(stage, "export", &data, Some(&file))?;
            figures.push(speed(&format!("export to {format}"), full_bytes, seconds));
            std::fs::remove_file(file)?;
        }

        // Killed at once, so that the daemon leaves the compaction to the tool.
        server.start_cold(&mut store.session, "DEL @queue")?;
        server.stop(Signal::KILL)?;
        let sparse_bytes = disk_bytes(&data)?;
        let seconds = time_tool(stage, "compact", &data, None)?;
        figures.extend([
            speed("compact, of the store", sparse_bytes, seconds),
            speed("compact, of the live jobs", store.live_bytes(), seconds),
            Figure::mib("live jobs", store.live_bytes()),
            Figure::mib("store after compact", disk_bytes(&data)?),
        ]);
        server.start_cold(&mut store.session, "PING")?;
        store.drain_behind()?;
        Ok(figures)
    })
}
