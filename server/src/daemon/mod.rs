//! The daemon's life: start, housekeeping and stop.

mod member;
mod reload;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, bail};
use forebay_engine::{Engine, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use self::reload::Reloader;
use crate::acl::Users;
use crate::command::table;
use crate::config::{Config, Loaded};
use crate::follow;
use crate::net::{Certificates, Front, Listeners, busy_poll, standby};
use crate::redis_files;
use crate::state::{self, Server, Shared};
use crate::tuning;

/// Serves until SIGTERM, SIGINT or SHUTDOWN, or until the store fails.
pub fn run(loaded: Loaded) -> Result<()> {
    let Loaded { config, file, ignored, substituted, redis_names } = loaded;
    for directive in ignored {
        tracing::warn!(directive, "ignoring a setting that means nothing here");
    }
    for substitution in substituted {
        tracing::warn!("{substitution}");
    }
    redis_files::ensure_imported(&config.dir, config.backend, &redis_names)?;
    prepare_descriptors();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(config.io_threads)
        .max_blocking_threads(standby::SPARE_THREADS)
        .thread_name("forebay-net")
        .thread_stack_size(crate::script::STACK_BYTES)
        .max_io_events_per_tick(tuning::SOCKETS_PER_POLL)
        .event_interval(tuning::TASKS_PER_POLL)
        .global_queue_interval(tuning::SHARED_QUEUE_INTERVAL)
        .on_thread_park(busy_poll::before_sleep)
        .enable_all()
        .build()?;
    if config.raft_listen.is_some() {
        let group_runtime = member::runtime()?;
        let served = runtime.block_on(member::serve(config, file, group_runtime.handle().clone()));
        // Their tasks may be waiting for other nodes, or for a script that has outlasted the stop.
        runtime.shutdown_background();
        group_runtime.shutdown_background();
        return served.inspect(|()| tracing::info!("stopped"));
    }
    let server = match runtime.block_on(serve(config, file)) {
        Ok(server) => server,
        Err(error) => {
            runtime.shutdown_background();
            return Err(error);
        }
    };
    drop(runtime);
    server.engine.close().context("cannot close the store")?;
    tracing::info!("stopped");
    Ok(())
}

/// Raises the limit on open files, and has the kernel make room for them now. Each time that its
/// table doubles later, the thread that accepts would stand still for tens of milliseconds.
fn prepare_descriptors() {
    let files_max = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: files_max, maximum: files_max });
    let last = files_max.unwrap_or(u64::MAX).min(tuning::EXPECTED_DESCRIPTORS) - 1;
    _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), last as i32);
}

/// Returns once the connections have been drained.
async fn serve(mut config: Config, file: Option<PathBuf>) -> Result<Arc<Server>> {
    let (mut signals, users) = (Signals::new()?, Users::configured(&config, table::acl_rows())?);
    let certificates = Certificates::read(&config)?;
    let engine = Engine::open(&config.dir, config.engine_options()).map_err(|error| {
        let remedy =
            format!("`forebay-tool repair {}` saves what can be read", config.dir.display());
        cannot_open(&config, error, &remedy)
    })?;
    let mut prepare = || {
        let stored =
            engine.transact(|txn| users.drop_voided(txn).and_then(|()| users.refreshed(txn)))?;
        let source = follow::resume(&engine, &mut config)?;
        anyhow::Ok((Listeners::bind(&config, &certificates)?, stored, source))
    };
    let (listeners, stored, source) = prepare().inspect_err(|_| _ = engine.close())?;
    announce(&config);
    let server = Arc::new(Server::new(engine, config, file, stored.unwrap_or(users)));
    source.map_or(Ok(()), |source| follow::start(&server, source))?;
    let front = Front::Single(Arc::clone(&server));
    let reloader = Reloader::new(Arc::clone(server.shared()), front.clone(), certificates);
    let mut accepting = start(listeners, server.shared(), front);
    accepting.spawn(follow::run(Arc::clone(&server)));
    tokio::select! {
        () = signals.wait(server.shared(), reloader) => {}
        error = server.engine.failed() => bail!("the store can take no more writes: {error}"),
    };
    accepting.shutdown().await;
    drain(&server).await;
    // A script that has outlasted the grace period is rolled back.
    server.busy.interrupt_for_shutdown();
    Ok(server)
}

/// The signals that the daemon handles. Those that come during the start wait until it is over.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn new() -> Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for a reason to stop, and meanwhile reloads at each SIGHUP.
    async fn wait(&mut self, shared: &Shared, reloader: Reloader) {
        let cause = tokio::select! {
            never = reloader.run(&mut self.hangup) => never,
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            () = shared.shutdown.notified() => "SHUTDOWN",
        };
        tracing::info!(cause, "stopping");
    }
}

/// `remedy` is for damage.
fn cannot_open(config: &Config, error: Error, remedy: &str) -> anyhow::Error {
    let remedy =
        if matches!(error, Error::Damaged(_)) { format!("; {remedy}") } else { String::new() };
    anyhow!("cannot open the store in {}: {error}{remedy}", config.dir.display())
}

fn announce(config: &Config) {
    let (version, maxmemory) = (env!("CARGO_PKG_VERSION"), config.memory_budget());
    tracing::info!(version, dir = ?config.dir, maxmemory, "ready to accept connections");
    // Under systemd, the services that depend on this one start now. Elsewhere it does nothing.
    if let Err(error) = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell the service manager that the daemon is ready");
    }
}

/// Starts the daemon's tasks, and returns those that accept connections.
fn start(mut listeners: Listeners, shared: &Arc<Shared>, front: Front) -> JoinSet<()> {
    tokio::spawn(housekeeping(Arc::clone(shared), front.clone()));
    tokio::spawn(busy_poll::run());
    let mut tasks: JoinSet<()> = listeners.take_resp(shared, &front).into_iter().collect();
    for listener in listeners.http {
        tasks.spawn(crate::http::serve(listener, Arc::clone(shared)));
    }
    tasks
}

/// Samples the rates of INFO, and closes idle and stalled connections.
async fn housekeeping(server: Arc<Shared>, front: Front) {
    let mut ticks = interval(tuning::HOUSEKEEPING_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let now_ms = server.started.elapsed().as_millis() as u64;
        if now_ms / 1000 != server.clients.now_ms() / 1000 {
            server.stats.sample();
            // A member that does not lead needs the users for its own ports.
            let is_free = |engine: Engine| engine.try_lock_for(tuning::LOCK_TIMEOUT).is_some();
            if server.store.member().is_some() && server.store.engine().is_some_and(is_free) {
                server.refresh_member_users();
            }
        }
        let stats = front.server().and_then(|server| Some(server.try_session()?.stats()));
        if let Some(room_bytes) = stats.as_ref().and_then(|stats| stats.figure("disk_room_bytes")) {
            server.spooler.set_disk_room(room_bytes);
        }
        let least = server.store.member().and_then(|it| it.group.least_peer_memory_bytes());
        server.peer_memory_bytes.store(least.unwrap_or(u64::MAX), Ordering::Relaxed);
        let is_space_short = || stats.is_some_and(|stats| stats.under_pressure);
        server.clients.tick(now_ms, server.config().idle_seconds, is_space_short);
    }
}

/// Lets each connection finish the requests that have arrived.
async fn drain(server: &Shared) {
    server.clients.all().iter().for_each(|client| client.signal(state::Signals::DRAIN));
    let all_closed = async {
        while server.clients.count() > 0 {
            sleep(tuning::SHUTDOWN_INTERVAL).await;
        }
    };
    if timeout(tuning::SHUTDOWN_GRACE, all_closed).await.is_err() {
        tracing::warn!(
            connections = server.clients.count(),
            "closing connections that did not finish in time"
        );
    }
}
