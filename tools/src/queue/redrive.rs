//! `queue redrive`: one pass through a dead-letter list.
//!
//! The server moves each job in one step and checks its origin itself. So this can be killed at any
//! point, or run beside other clients, and no job is lost, doubled or sent to the wrong queue.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::output::{Field, Output};
use super::server::Server;
use super::{Key, State};
use crate::show;

/// How many dead letters are looked at in a step.
const PAGE_JOBS: u64 = 500;

#[derive(Args)]
pub struct Redrive {
    #[command(flatten)]
    list: Key,
    /// Only the jobs that came from this queue
    #[arg(long, value_name = "KEY")]
    origin: Option<OsString>,
    /// Only among this many jobs from the head of the list
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
}

/// What became of the jobs of one origin.
#[derive(Default)]
struct Tally {
    moved: u64,
    left: u64,
}

/// A queue's name, or `None` for elements that no queue has dead-lettered.
type Origin = Option<Vec<u8>>;

impl Redrive {
    pub fn run(&self, server: &mut Server, output: &mut Output) -> Result<()> {
        let key = self.list.name();
        let info = server.info(key)?;
        ensure!(info.number("paused") == 0, "\"{}\" is paused", show::escaped(key));
        // Jobs that die again meanwhile come behind these, and are not sent round once more.
        let mut unseen = info.number("ready").min(self.limit.unwrap_or(u64::MAX));
        let (mut index, mut tallies) = (0, BTreeMap::<Origin, Tally>::new());
        while unseen > 0 {
            let options = ("COUNT", unseen.min(PAGE_JOBS), "NOELEMENTS");
            let (_, jobs) = server.jobs(key, State::Ready, &index.to_string(), options)?;
            let (mut span, mut counts) = (jobs.len() as u64, BTreeMap::<Origin, u64>::new());
            unseen = if span == 0 { 0 } else { unseen - span };
            let wanted = self.origin.as_ref().map(|origin| origin.as_bytes());
            for origin in jobs.iter().map(|job| job.bytes("origin")) {
                if wanted.is_none() || origin == wanted {
                    *counts.entry(origin.map(Vec::from)).or_default() += 1;
                }
            }
            for (origin, count) in counts {
                let tally = tallies.entry(origin.clone()).or_default();
                // Once a job has stayed behind, a later one of its queue must not overtake it.
                let moved =
                    match origin.filter(|origin| tally.left == 0 && span > 0 && origin != key) {
                        Some(origin) => send_back(server, key, &origin, index, span)?,
                        None => 0,
                    };
                span -= moved;
                tally.moved += moved;
                tally.left += count.saturating_sub(moved);
            }
            index += span;
        }
        if tallies.is_empty() {
            return output.remark("no dead letters");
        }
        tallies.iter().try_for_each(|(origin, tally)| report(output, origin.as_deref(), tally))
    }
}

/// Moves what came from `origin` among `count` jobs, as far as it has room.
fn send_back(
    server: &mut Server,
    key: &[u8],
    origin: &[u8],
    index: u64,
    count: u64,
) -> Result<u64> {
    match server.try_call("QREDRIVE", (key, origin, "START", index, "COUNT", count)) {
        Err(error) if matches!(error.code(), Some("FULL" | "WRONGTYPE")) => Ok(0),
        Err(error) => bail!("QREDRIVE failed: {error}"),
        Ok(moved) => Ok(moved),
    }
}

fn report(
    output: &mut Output,
    origin: Option<&[u8]>,
    &Tally { moved, left }: &Tally,
) -> Result<()> {
    let fields = [
        ("origin", origin.map_or(Field::Nothing, Field::from)),
        ("moved", moved.into()),
        ("left", left.into()),
    ];
    output.line(&fields.into_iter().collect(), || {
        let Some(origin) = origin.map(show::escaped) else {
            return format!("left {} without an origin", show::count(left, "job"));
        };
        let sent = format!("sent {} back to \"{origin}\"", show::count(moved, "job"));
        if left == 0 { sent } else { format!("{sent}, and left {left} that it did not take") }
    })
}
