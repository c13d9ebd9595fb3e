//! A store into a file.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use forebay_engine::offline::{self, Progress};
use forebay_engine::{Attempt, Db, Engine, Kind, Policy, Txn};
use forebay_rdb::{Concessions, Event, Key, Target, unload, unload_queue};

use super::{Format, is_pipe};
use crate::progress::Bar;
use crate::select::Selection;
use crate::{jsonl, show};

/// The starts of this many keys are read from disk together.
const KEYS_PER_BATCH: usize = 128;

#[derive(Args)]
pub struct Export {
    /// The store's directory
    dir: PathBuf,
    /// The file, which is replaced once the export is whole, or - for standard output
    file: PathBuf,
    /// The file's format [default: by its extension]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    /// For RDB: the oldest Redis that must load the file
    #[arg(long, value_name = "VERSION", default_value = "7.2")]
    redis: Release,
    /// For RDB, which has no leased, delayed or parked jobs: what becomes of them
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

impl Export {
    pub fn run(self) -> Result<()> {
        let format = Format::choose(self.format, &self.file)?;
        let engine = offline::open_read_only(&self.dir)?;
        let bar = Bar::new();
        bar.begin("exporting", None);
        let write = |output: &mut dyn Write| {
            let output = BufWriter::with_capacity(256 << 10, bar.0.wrap_write(output));
            match format {
                Format::Rdb => self.write_rdb(&engine, output),
                Format::Jsonl => self.write_jsonl(&engine, output),
            }
        };
        let notes = if is_pipe(&self.file) {
            ensure!(
                format == Format::Jsonl || !io::stdout().is_terminal(),
                "RDB is not written to a terminal"
            );
            write(&mut io::stdout().lock())?
        } else {
            replace_file(&self.file, write)
                .with_context(|| format!("nothing was exported to {}", self.file.display()))?
        };
        drop(bar);
        notes.iter().for_each(|note| eprintln!("{note}"));
        Ok(())
    }

    /// Visits the chosen keys of a database, or else the chosen names that have a queue.
    fn each_name(
        &self,
        engine: &Engine,
        db: Db,
        of_queues: bool,
        mut visit: impl FnMut(&mut Txn, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut cursor, mut current) = (Some(0), Vec::<Vec<u8>>::new());
        while cursor.is_some() || !current.is_empty() {
            let mut next = Vec::new();
            engine.transact(|txn| {
                let mut note = |name: &[u8]| {
                    next.extend(self.selection.has(db.index() as u64, name).then(|| name.to_vec()))
                };
                let after = match cursor {
                    None => 0,
                    Some(cursor) if of_queues => {
                        txn.queue_scan(db, cursor, KEYS_PER_BATCH, note)?
                    }
                    Some(cursor) => txn.scan(db, cursor, KEYS_PER_BATCH, |name, _| note(name))?,
                };
                cursor = Some(after).filter(|&after| after != 0);
                current.iter().chain(&next).for_each(|name| txn.prefetch(db, name));
                Ok(())
            })?;
            for name in std::mem::replace(&mut current, next) {
                let visited = engine.lock().run(&mut Attempt::default(), |txn| visit(txn, &name));
                visited.with_context(|| show::key(db.index() as u64, &name))?;
            }
        }
        Ok(())
    }

    fn write_jsonl(&self, engine: &Engine, output: impl Write) -> Result<Vec<String>> {
        let (mut writer, mut keys) = (jsonl::Writer::new(output)?, 0);
        let mut emit = |event: Event<'_>| -> Result<()> { Ok(writer.write(event)?) };
        // Queues come last, so that an import has their lists before any job returns to one.
        for of_queues in [false, true] {
            for db in self.selection.databases()? {
                self.each_name(engine, db, of_queues, |txn, name| {
                    let unload = if of_queues { unload_queue } else { unload };
                    unload(txn, db, name, &mut emit).map(|exists| keys += u64::from(exists))
                })?;
            }
        }
        writer.finish()?.flush()?;
        Ok(vec![format!("exported: {}", show::count(keys, "key"))])
    }

    fn write_rdb(&self, engine: &Engine, output: impl Write) -> Result<Vec<String>> {
        let databases = self.selection.databases()?;
        let mut notes = self.survey_queues(engine, &databases)?;
        let target =
            if matches!(self.redis, Release::Old) { Target::Redis7_2 } else { Target::Redis8_8 };
        let (mut writer, mut keys) = (forebay_rdb::Writer::file(output, target), 0);
        let mut emit = |event: Event<'_>| -> Result<()> {
            keys += u64::from(event == Event::End);
            Ok(writer.write(event)?)
        };
        for db in databases {
            let merges = |txn: &mut Txn, name: &[u8]| {
                Ok::<_, anyhow::Error>(
                    self.held_jobs == HeldJobs::Ready && held(txn, db, name)? > 0,
                )
            };
            self.each_name(engine, db, false, |txn, name| match merges(txn, name)? {
                true => Ok(()),
                false => unload(txn, db, name, &mut emit).map(drop),
            })?;
            self.each_name(engine, db, true, |txn, name| match merges(txn, name)? {
                true => unload_with_held_jobs(txn, db, name, &mut emit),
                false => Ok(()),
            })?;
        }
        notes.insert(0, format!("exported: {}", show::count(keys, "key")));
        notes.extend(describe(writer.concessions()));
        writer.finish()?.flush()?;
        Ok(notes)
    }

    /// Says what of the queues RDB cannot hold, or refuses before anything is written.
    fn survey_queues(&self, engine: &Engine, databases: &[Db]) -> Result<Vec<String>> {
        let (mut jobs, mut policies) = (0, 0);
        for &db in databases {
            self.each_name(engine, db, true, |txn, name| {
                jobs += held(txn, db, name)?;
                policies += u64::from(txn.queue_policy(db, name)? != Policy::default());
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

fn held(txn: &mut Txn, db: Db, name: &[u8]) -> Result<u64> {
    let mut count = 0;
    for holding in forebay_engine::Holding::ALL {
        count += txn.queue_held(db, name, holding)?.iter().map(|jobs| jobs.len()).sum::<u64>();
    }
    Ok(count)
}

/// A list whose held jobs follow its elements. It has no deadline, since they had none.
fn unload_with_held_jobs(
    txn: &mut Txn,
    db: Db,
    name: &[u8],
    emit: &mut impl FnMut(Event<'_>) -> Result<()>,
) -> Result<()> {
    let ready = txn.list_len(db, name).context("its held jobs have no list to go to")?;
    let len = ready + held(txn, db, name)?;
    emit(Event::Begin(Key {
        db: db.index() as u64,
        name,
        kind: Kind::List,
        deadline_ms: None,
        len,
        bytes: 0,
    }))?;
    let mut emit_jobs = |event: Event<'_>| match event {
        Event::Held(.., job) => emit(Event::Element(job)),
        item if item.is_item() => emit(item),
        _ => Ok(()),
    };
    unload(txn, db, name, &mut emit_jobs)?;
    unload_queue(txn, db, name, &mut emit_jobs)?;
    emit(Event::End)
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

/// Writes a file under another name first, unless it is a device or a named pipe.
fn replace_file<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let mut draft = tempfile::Builder::new().prefix(".forebay-export-").tempfile_in(folder)?;
    let outcome = write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(outcome)
}
