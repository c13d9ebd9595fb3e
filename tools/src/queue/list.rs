//! `queue list`, `show` and `jobs`, which change nothing.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::output::{Field, Fields, Output};
use super::server::Server;
use super::{Key, State};
use crate::show;

/// How many jobs are asked for at a time.
const PAGE_JOBS: u64 = 1000;

pub fn queues(server: &mut Server, output: &mut Output, pattern: &[u8]) -> Result<()> {
    let row = |cells: &dyn Fn(&str) -> String, oldest: &str, name: &str| {
        let counts = State::value_variants().iter().map(|it| format!("{:>9} ", cells(it.name())));
        format!("{}{oldest:>9}  {name}", counts.collect::<String>())
    };
    output.remark(&row(&str::to_uppercase, "OLDEST", "QUEUE"))?;
    let mut cursor = 0;
    loop {
        let (next, mut keys): (u64, Vec<Vec<u8>>) =
            server.call("QLIST", ("MATCH", pattern, "CURSOR", cursor))?;
        keys.sort();
        for (key, info) in keys.iter().zip(server.infos(&keys)?) {
            let Some(info) = info.map(|info| info.after("key", key)) else { continue };
            output.line(&info, || {
                let pause = if info.number("paused") > 0 { " (paused)" } else { "" };
                let oldest = show::duration(info.number("oldest-age-ms"));
                row(&|state| info.number(state).to_string(), &oldest, &(show::escaped(key) + pause))
            })?;
        }
        cursor = next;
        if cursor == 0 {
            return Ok(());
        }
    }
}

pub fn one_queue(server: &mut Server, output: &mut Output, key: &[u8]) -> Result<()> {
    let info = server.info(key)?.after("key", key);
    output.line(&info, || {
        let lines =
            info.0.iter().map(|(name, value)| format!("{name:16} {}", text(value, usize::MAX)));
        lines.collect::<Vec<_>>().join("\n")
    })
}

#[derive(Args)]
pub struct Jobs {
    #[command(flatten)]
    queue: Key,
    /// Only the jobs in this state
    state: Option<State>,
    /// Only the jobs of this group
    #[arg(long)]
    group: Option<OsString>,
    /// The most jobs of each state, or 0 for all
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    limit: u64,
    /// Leave out the elements, which saves reading them
    #[arg(long)]
    no_elements: bool,
    /// Cut an element after this many bytes, unless the output is JSON
    #[arg(long, value_name = "BYTES", default_value_t = 80)]
    width: usize,
}

impl Jobs {
    pub fn run(&self, server: &mut Server, output: &mut Output) -> Result<()> {
        match self.state {
            Some(state) => self.print(server, output, state),
            None => {
                // A key that holds another type has no ready jobs to ask for, but may have others.
                let info = server.info(self.queue.name())?;
                let mut states =
                    State::value_variants().iter().filter(|it| info.number(it.name()) > 0);
                states.try_for_each(|&state| self.print(server, output, state))
            }
        }
    }

    fn print(&self, server: &mut Server, output: &mut Output, state: State) -> Result<()> {
        let (mut cursor, mut left) =
            ("0".to_owned(), if self.limit == 0 { u64::MAX } else { self.limit });
        loop {
            let group = self.group.as_ref().map(|group| ("GROUP", group.as_bytes()));
            let options =
                ("COUNT", left.min(PAGE_JOBS), group, self.no_elements.then_some("NOELEMENTS"));
            let (next, jobs) = server.jobs(self.queue.name(), state, &cursor, options)?;
            (cursor, left) = (next, left.saturating_sub(jobs.len() as u64));
            for job in jobs.into_iter().map(|job| job.after("state", state.name().as_bytes())) {
                output.line(&job, || self.describe(state, &job))?;
            }
            if cursor == "0" {
                return Ok(());
            } else if left == 0 {
                return output.remark(&format!("{} ... (--limit 0 shows all)", state.name()));
            }
        }
    }

    /// The state and the ID first, so that a script can cut them out, and the element last.
    fn describe(&self, state: State, job: &Fields) -> String {
        let id = job.bytes("id").map_or("-".into(), show::escaped);
        let mut words = vec![state.name().to_owned(), id];
        for (name, value) in job.0.iter().filter(|it| !["state", "id", "element"].contains(&&*it.0))
        {
            words.push(match name.strip_suffix("-ms") {
                Some(event) => format!("{event}={}", show::time(job.number(name))),
                None => format!("{name}={}", text(value, usize::MAX)),
            });
        }
        words.extend(job.bytes("element").map(|element| text(&element.into(), self.width)));
        words.join(" ")
    }
}

fn text(value: &Field, width: usize) -> String {
    match value {
        Field::Number(number) => number.to_string(),
        Field::Bytes(bytes) if bytes.len() > width => {
            format!("\"{}\"...", show::escaped(&bytes[..width]))
        }
        Field::Bytes(bytes) => format!("\"{}\"", show::escaped(bytes)),
        Field::Nothing => "-".into(),
    }
}
