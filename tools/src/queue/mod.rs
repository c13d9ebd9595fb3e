//! `queue`: looks into the queues of a running server, and steers them.

mod list;
mod output;
mod redrive;
mod server;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};

use self::output::Output;
use self::server::Server;
use crate::{remote, show};

#[derive(Args)]
pub struct Queue {
    /// The server: `redis://[:PASSWORD@]HOST:PORT[/DB]`, `rediss://...` or `unix:///PATH[?db=DB]`
    #[arg(
        long,
        global = true,
        env = "FOREBAY_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379"
    )]
    url: String,
    /// The password, which is safer in the variable than on the command line
    #[arg(long, global = true, env = "FOREBAY_REQUIREPASS", hide_env_values = true)]
    password: Option<String>,
    #[command(flatten)]
    certificates: remote::Certificates,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the queues with their counts of jobs
    List {
        /// Only names that match this glob
        #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
        pattern: OsString,
    },
    /// Show the counts and the rules of a queue
    Show(Key),
    /// List the jobs of a queue
    Jobs(list::Jobs),
    /// Stop handing out a queue's jobs
    Pause(Key),
    /// Hand them out again
    Resume(Key),
    /// Remove leased, delayed, parked or waiting jobs
    Cancel {
        #[command(flatten)]
        queue: Key,
        /// The jobs, as `jobs` names them
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Make leased, delayed or parked jobs ready now
    Release {
        #[command(flatten)]
        queue: Key,
        /// The jobs, as `jobs` names them
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<String>,
        /// All the jobs in this state
        #[arg(long, value_name = "STATE", value_parser = ["leased", "delayed", "parked"])]
        all: Option<String>,
    },
    /// Send dead letters back to the queues that they came from
    Redrive(redrive::Redrive),
}

#[derive(Args)]
struct Key {
    /// The name of the list
    key: OsString,
}

impl Key {
    fn name(&self) -> &[u8] {
        self.key.as_bytes()
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Ready,
    Leased,
    Delayed,
    Parked,
    Waiting,
}

impl State {
    fn name(self) -> &'static str {
        ["ready", "leased", "delayed", "parked", "waiting"][self as usize]
    }
}

impl Queue {
    pub fn run(self) -> Result<()> {
        let client = self.certificates.client(&self.url, self.password.as_deref())?;
        let server = &mut Server::connect(&client)?;
        let output = &mut Output::new(self.json);
        match self.action {
            Action::List { pattern } => list::queues(server, output, pattern.as_bytes()),
            Action::Show(queue) => list::one_queue(server, output, queue.name()),
            Action::Jobs(jobs) => jobs.run(server, output),
            Action::Pause(queue) => set_paused(server, output, queue.name(), true),
            Action::Resume(queue) => set_paused(server, output, queue.name(), false),
            Action::Cancel { queue, ids } => {
                let count = server.call("QCANCEL", (queue.name(), ids))?;
                report(output, queue.name(), "cancelled", count)
            }
            Action::Release { queue, ids, all } => {
                let chosen = all.map_or(ids, |state| vec!["ALL".into(), state]);
                let count = server.call("QRELEASE", (queue.name(), chosen))?;
                report(output, queue.name(), "released", count)
            }
            Action::Redrive(redrive) => redrive.run(server, output),
        }?;
        output.finish()
    }
}

fn set_paused(server: &mut Server, output: &mut Output, key: &[u8], is_paused: bool) -> Result<()> {
    let (command, done) = if is_paused { ("QPAUSE", "paused") } else { ("QRESUME", "resumed") };
    server.call::<()>(command, key)?;
    let fields = [("key", key.into()), ("paused", u64::from(is_paused).into())];
    output.line(&fields.into_iter().collect(), || format!("{done} \"{}\"", show::escaped(key)))
}

fn report(output: &mut Output, key: &[u8], done: &'static str, count: u64) -> Result<()> {
    let fields = [("key", key.into()), (done, count.into())];
    output.line(&fields.into_iter().collect(), || format!("{done} {}", show::count(count, "job")))
}
