//! The daemon's log.

use std::fs::OpenOptions;
use std::time::Instant;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use crate::config::{Config, LogFormat};
use crate::tuning;

/// Sends this process's log where the settings say.
pub fn init(config: &Config) -> Result<()> {
    let writer = match &config.log_file {
        None => BoxMakeWriter::new(std::io::stderr),
        Some(path) => {
            let is_new = !path.exists();
            let file = OpenOptions::new().create(true).append(true).open(path);
            is_new.then(|| forebay_engine::offline::inherit_owner(path));
            BoxMakeWriter::new(
                file.with_context(|| format!("cannot open the log file {}", path.display()))?,
            )
        }
    };
    // Reporting a full or closed log on standard error would panic if that is closed too.
    let log = tracing_subscriber::fmt()
        .with_max_level(config.log_level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    // openraft reports each failed heartbeat as an error. The group says what matters of that, once.
    let raft_level = (config.log_level >= Level::DEBUG).then_some(Level::INFO);
    let targets = Targets::new().with_default(config.log_level).with_target("openraft", raft_level);
    match config.log_format {
        LogFormat::Text => log.finish().with(targets).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(targets).init(),
    }
    Ok(())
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
