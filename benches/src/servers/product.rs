//! How each kind of server is told to be equally durable.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Forebay,
    /// Redis and Valkey.
    Redis,
    Kvrocks,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Fsync {
    Always,
    Everysec,
}

impl Fsync {
    pub fn name(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::Everysec => "everysec",
        }
    }
}

/// What a measurement asks of its server.
#[derive(Clone)]
pub struct Settings {
    pub fsync: Fsync,
    /// Flags for forebay alone: the peers have all the memory that they want.
    pub forebay: Vec<(&'static str, String)>,
}

impl Settings {
    pub fn new(fsync: Fsync, maxmemory: &str) -> Self {
        Self { fsync, forebay: vec![("maxmemory", maxmemory.to_owned())] }
    }
}

/// An installed server.
#[derive(Clone)]
pub struct Product {
    pub name: String,
    pub family: Family,
    pub binary: PathBuf,
    pub version: String,
    /// The user's flags, which override all others.
    pub flags: Vec<(String, String)>,
}

impl Product {
    pub fn is_forebay(&self) -> bool {
        self.family == Family::Forebay
    }

    pub fn describe(&self) -> String {
        let flags: String =
            self.flags.iter().map(|(name, value)| format!(" --{name} {value}")).collect();
        format!("{}: {}{flags}", self.name, self.version)
    }

    pub fn command(&self, settings: &Settings, port: u16, dir: &Path) -> Command {
        let (port, fsync) = (port.to_string(), settings.fsync.name());
        let mut flags = BTreeMap::from([("bind", "127.0.0.1"), ("port", &port)]);
        match self.family {
            Family::Forebay => {
                flags.insert("appendfsync", fsync);
                flags.extend(settings.forebay.iter().map(|(name, value)| (*name, value.as_str())));
            }
            Family::Redis => {
                flags.extend([("appendonly", "yes"), ("appendfsync", fsync), ("save", "")])
            }
            Family::Kvrocks => flags.extend([
                // Without the sync, its log reaches the kernel and is never synced on a timer.
                (
                    "rocksdb.write_options.sync",
                    if settings.fsync == Fsync::Always { "yes" } else { "no" },
                ),
                ("rocksdb.enable_blob_files", "yes"),
                // A worker waits for its sync, so only other workers' writes can share it.
                ("workers", "16"),
                ("log-dir", "stdout"),
            ]),
        }
        flags.extend(self.flags.iter().map(|(name, value)| (name.as_str(), value.as_str())));

        let mut command = Command::new(&self.binary);
        command.arg("--dir").arg(dir);
        for (name, value) in flags {
            command.arg(format!("--{name}")).arg(value);
        }
        command
    }
}
