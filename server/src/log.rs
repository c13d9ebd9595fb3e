//! The daemon's log.

use std::fs::{File, OpenOptions};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::EitherWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::config::{Config, LogFormat};
use crate::tuning;

/// Without one, the log goes to standard error.
static FILE: Mutex<Option<Arc<File>>> = Mutex::new(None);
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Sends this process's log where the settings say.
pub fn init(config: &Config) -> Result<()> {
    open_file(config)?;
    let writer =
        || FILE.lock().clone().map_or_else(|| EitherWriter::A(std::io::stderr()), EitherWriter::B);
    // Reporting a full or closed log on standard error would panic if that is closed too.
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    let (filter, handle) = reload::Layer::new(targets(config.log_level));
    let log = tracing_subscriber::registry().with(filter);
    match config.log_format {
        LogFormat::Text => log.with(lines).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
    }
    FILTER.get_or_init(|| handle);
    Ok(())
}

/// Opens `logfile`, in place of the file that had its name before.
pub(crate) fn open_file(config: &Config) -> Result<()> {
    let Some(path) = &config.log_file else { return Ok(()) };
    let is_new = !path.exists();
    let file = OpenOptions::new().create(true).append(true).open(path);
    is_new.then(|| forebay_engine::offline::inherit_owner(path));
    let file = file.with_context(|| format!("cannot open the log file {}", path.display()))?;
    *FILE.lock() = Some(file.into());
    Ok(())
}

/// Takes effect at once, in every thread.
pub(crate) fn set_level(level: Level) {
    // It fails only if nothing is logging.
    _ = FILTER.get().map(|filter| filter.reload(targets(level)));
}

fn targets(level: Level) -> Targets {
    // openraft reports each failed heartbeat as an error. The group says what matters of that, once.
    let raft_level = (level >= Level::DEBUG).then_some(Level::INFO);
    Targets::new().with_default(level).with_target("openraft", raft_level)
}

/// Limits how often a warning is logged that clients can cause at will.
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(crate) const fn new() -> Throttle {
        Throttle(Mutex::new(None))
    }

    pub(crate) fn allows(&self) -> bool {
        let mut last = self.0.lock();
        let is_due = last.is_none_or(|last| last.elapsed() >= tuning::WARNING_INTERVAL);
        if is_due {
            *last = Some(Instant::now());
        }
        is_due
    }
}
