//! An export to RDB, which cannot hold all that a store does.

use std::io::Write;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use forebay_rdb::{Concessions, Names, Target, held_jobs};

use super::Source;
use crate::show;

#[derive(Args)]
pub struct Options {
    /// For RDB: the oldest Redis that must load the file
    #[arg(long, value_name = "VERSION", default_value = "7.2")]
    redis: Release,
    /// For RDB, which has no leased, delayed, parked or waiting jobs: what becomes of them
    #[arg(long, value_name = "CHOICE", default_value = "refuse")]
    held_jobs: HeldJobs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Release {
    /// Also Valkey
    #[value(name = "7.2")]
    Old,
    /// Keeps the idempotent adds and released entries of streams
    #[value(name = "8.8")]
    New,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum HeldJobs {
    /// Fail if there are any
    Refuse,
    /// Append them to their lists
    Ready,
    /// Leave them out
    Drop,
}

impl Options {
    /// Writes the file, and returns notes for the user on what it holds and lacks.
    pub fn write(&self, source: &Source, output: impl Write) -> Result<Vec<String>> {
        let mut notes = self.check_queues(source)?;
        let target =
            if matches!(self.redis, Release::Old) { Target::Redis7_2 } else { Target::Redis8_8 };
        let mut writer = forebay_rdb::Writer::file(output, target);
        let keys = source.write(&mut writer, self.held_jobs == HeldJobs::Ready)?;
        notes.insert(0, format!("exported: {}", show::count(keys, "key")));
        notes.extend(describe(writer.concessions()));
        writer.finish()?.flush()?;
        Ok(notes)
    }

    /// Returns notes on the queue state that RDB cannot hold. If held jobs would be lost without
    /// the user's consent, it fails before anything is written.
    fn check_queues(&self, source: &Source) -> Result<Vec<String>> {
        let (mut jobs, mut policies) = (0, 0);
        for &db in &source.databases {
            source.each_name(db, Names::Queues, |txn, name| {
                jobs += held_jobs(txn, db, name)?;
                let rules = (txn.queue_policy(db, name)?, txn.queue_controls(db, name)?);
                policies += u64::from(rules != Default::default());
                if jobs > 0 && self.held_jobs == HeldJobs::Refuse {
                    bail!(
                        "RDB cannot hold its {}; export to .jsonl, or choose --held-jobs ready or drop",
                        show::count(jobs, "leased, delayed or parked job")
                    );
                }
                Ok(())
            })?;
        }
        let fate = if self.held_jobs == HeldJobs::Drop { "left out" } else { "made ready" };
        let notes = [
            (jobs, format!("{fate}: {}", show::count(jobs, "leased, delayed or parked job"))),
            (policies, format!("left out: the policy of {}", show::count(policies, "queue"))),
        ];
        Ok(notes.into_iter().filter(|(count, _)| *count > 0).map(|(_, note)| note).collect())
    }
}

fn describe(concessions: Concessions) -> impl Iterator<Item = String> {
    let notes = [
        (concessions.released_entries, "released entry", "given to a consumer named \"released\""),
        (concessions.idempotent_streams, "stream", "without its idempotent adds"),
        (
            concessions.disputed_streams,
            "stream",
            "with a value of a size that Redis 8.8 and Valkey 9.1 cannot read in this form",
        ),
    ];
    let notes = notes.into_iter().filter(|(count, ..)| *count > 0);
    notes.map(|(count, noun, what)| {
        format!("warning: {} {what}; --redis 8.8 avoids that", show::count(count, noun))
    })
}
