//! What every scenario starts from, and the figures that many of them share.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::load::{Content, Ledger, Measurement, Order, Payloads, Phase, Session};
use crate::options::Scale;
use crate::report::Figure;
use crate::servers::{Fsync, Product, Server, ServerOptions, Settings};
use crate::system::{LoopMount, MIB, disk_bytes, wait_for};

pub const BUDGET: &str = "64mb";
/// The budget and the 16 MiB by which the process may exceed it.
pub const RSS_MIB_MAX: f64 = 80.0;
/// What a store that holds nothing may take on disk.
const EMPTY_DISK_MIB_MAX: u64 = 128;

#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub product: &'a Product,
    pub options: &'a ServerOptions,
    pub fsync: Fsync,
    pub scale: Scale,
    /// The folder for pictures, if any is wanted.
    pub out: Option<&'a Path>,
}

impl Stage<'_> {
    /// Runs `script` on a new server with this memory budget.
    pub fn on_server<T>(
        &self,
        maxmemory: &str,
        script: impl FnOnce(&mut Server) -> Result<T>,
    ) -> Result<T> {
        let settings = Settings::new(self.fsync, maxmemory);
        let mut server = Server::start(self.product, &settings, &self.options.dir)?;
        script(&mut server).map_err(|error| server.explain(error))
    }

    /// Runs `script` on this stage's server and then on Redis.
    pub fn beside_redis<T>(&self, script: impl Fn(&Stage) -> Result<T>) -> Result<(T, T)> {
        let redis = self.options.product("redis")?;
        Ok((script(self)?, script(&Stage { product: &redis, ..*self }).context("on Redis")?))
    }

    /// A filesystem of its own for a store, or `None` without the right to mount one.
    pub fn mount(&self, bytes: u64) -> Result<Option<LoopMount>> {
        if !rustix::process::geteuid().is_root() {
            eprintln!("  skipped: mounting a filesystem needs root");
            return Ok(None);
        }
        LoopMount::new(&self.options.dir, bytes).map(Some)
    }
}

/// A session for up to 16 producers. Large payloads are random, so that they take their size on disk.
pub fn session(server: &Server, payload_bytes: usize, order: Order) -> Session {
    let content = if payload_bytes > 4096 { Content::Random } else { Content::Json };
    server.session(Payloads::generate(content, payload_bytes), Ledger::new(16, order))
}

/// Runs a phase that takes a while, saying so.
pub fn perform(session: &mut Session, phase: &Phase) -> Result<Measurement> {
    eprintln!("  running {}", phase.name);
    session.run(phase)
}

pub fn expect_count(session: &Session, command: &str, expected: u64) -> Result<()> {
    let reply = session.call(command)?;
    ensure!(reply == [expected.to_string()], "{command} gave {reply:?}, not {expected}");
    Ok(())
}

pub fn rate(name: &str, measurement: &Measurement) -> Figure {
    Figure::new(name, measurement.rate(), "jobs/s")
}

pub fn peak_rss(server: &Server) -> Result<Figure> {
    Ok(Figure::mib("peak RSS", server.peak_rss_bytes()?).at_most(RSS_MIB_MAX))
}

/// Kills the server, and times a cold start up to the answer to `first_command`.
pub fn crash(server: &mut Server, session: &mut Session, first_command: &str) -> Result<Figure> {
    server.stop(Signal::KILL)?;
    let time = server.start_cold(session, first_command)?;
    Ok(Figure::new("first answer after kill -9", time.as_secs_f64(), "s").at_most(1.0))
}

/// The size of a store shortly after its last key has gone.
pub fn disk_when_drained(server: &Server) -> Result<Figure> {
    let left = await_shrinking(server, EMPTY_DISK_MIB_MAX * MIB, Duration::from_secs(10))?;
    Ok(Figure::mib("disk within 10 s of the drain", left).at_most(EMPTY_DISK_MIB_MAX as f64))
}

/// Waits up to `limit` for the store to shrink to `bound_bytes`, and returns its size.
pub fn await_shrinking(server: &Server, bound_bytes: u64, limit: Duration) -> Result<u64> {
    let mut bytes = 0;
    wait_for(limit, Duration::from_millis(100), || {
        bytes = disk_bytes(&server.data)?;
        Ok(bytes <= bound_bytes)
    })?;
    Ok(bytes)
}
