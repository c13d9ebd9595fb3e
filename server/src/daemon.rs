//! The daemon's life: start, housekeeping and stop.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use forebay_engine::{Engine, Error};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::command::table;
use crate::config::{Config, Loaded};
use crate::net::{Listeners, busy_poll, standby};
use crate::redis_files;
use crate::state::{Server, Signals};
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
        .on_thread_park(busy_poll::before_sleep)
        .enable_all()
        .build()?;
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
async fn serve(config: Config, file: Option<PathBuf>) -> Result<Arc<Server>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // A closed terminal is no reason to stop.
    let _hangup = signal(SignalKind::hangup())?;
    let engine = open(&config)?;
    let listeners = Listeners::bind(&config).inspect_err(|_| _ = engine.close())?;
    let (version, maxmemory) = (env!("CARGO_PKG_VERSION"), config.memory_budget());
    tracing::info!(version, dir = ?config.dir, maxmemory, "ready to accept connections");
    // Under systemd, the services that depend on this one start now. Elsewhere it does nothing.
    if let Err(error) = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell the service manager that the daemon is ready");
    }

    let server = Arc::new(Server::new(engine, config, file, table::rows().count()));
    tokio::spawn(housekeeping(Arc::clone(&server)));
    tokio::spawn(busy_poll::run());
    let mut accepting = accept(listeners, &server);
    let cause = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        () = server.shutdown.notified() => "SHUTDOWN",
        error = server.engine.failed() => bail!("the store can take no more writes: {error}"),
    };
    tracing::info!(cause, "stopping");
    accepting.shutdown().await;
    drain(&server).await;
    Ok(server)
}

fn open(config: &Config) -> Result<Engine> {
    Engine::open(&config.dir, config.engine_options()).map_err(|error| {
        let dir = config.dir.display();
        let remedy = match error {
            Error::Damaged(_) => format!("; `forebay-tool repair {dir}` saves what can be read"),
            _ => String::new(),
        };
        anyhow!("cannot open the store in {dir}: {error}{remedy}")
    })
}

fn accept(mut listeners: Listeners, server: &Arc<Server>) -> JoinSet<()> {
    let mut tasks: JoinSet<()> = listeners.take_resp(server).into_iter().collect();
    for listener in listeners.http {
        tasks.spawn(crate::http::serve(listener, Arc::clone(server)));
    }
    tasks
}

/// Samples the rates of INFO, and closes idle and stalled connections.
async fn housekeeping(server: Arc<Server>) {
    let mut ticks = interval(tuning::HOUSEKEEPING_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let now_ms = server.started.elapsed().as_millis() as u64;
        if now_ms / 1000 != server.clients.now_ms() / 1000 {
            server.stats.sample();
        }
        let stats = server.try_session().map(|mut session| session.stats());
        if let Some(room_bytes) = stats.as_ref().and_then(|stats| stats.figure("disk_room_bytes")) {
            server.spooler.set_disk_room(room_bytes);
        }
        let is_space_short = || stats.is_some_and(|stats| stats.under_pressure);
        server.clients.tick(now_ms, server.config().idle_seconds, is_space_short);
    }
}

/// Lets each connection finish the requests that have arrived. A script that outlasts the grace
/// period is rolled back.
async fn drain(server: &Server) {
    server.clients.all().iter().for_each(|client| client.signal(Signals::DRAIN));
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
    server.busy.interrupt_for_shutdown();
}
