//! `import`: adds the keys of a file to a store.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use forebay_engine::offline::{self, Progress};
use forebay_engine::{Error, Options};
use forebay_rdb::{Cause, Event, Loader};

use super::append_only::{is_append_only_log, newer_log_beside};
use super::{Format, is_pipe};
use crate::progress::Bar;
use crate::select::Selection;
use crate::{jsonl, show};

/// This many skipped keys are named. Any further ones are only counted.
const NAMED_SKIPS_MAX: u64 = 100;

#[derive(Args)]
pub struct Import {
    /// The store's directory, which is made if it does not exist
    dir: PathBuf,
    /// The file, or - for standard input
    file: PathBuf,
    /// The file's format [default: by its extension]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    selection: Selection,
    /// Replace keys that exist, instead of failing
    #[arg(long)]
    replace: bool,
    /// Leave out keys of types that forebay lacks, instead of failing
    #[arg(long)]
    skip_unsupported: bool,
}

/// Decides which events reach the store.
struct Filter<'a> {
    options: &'a Import,
    loader: Loader<'a, offline::Import>,
    bar: &'a Bar,
    /// Whether the current key is chosen.
    is_chosen: bool,
    skipped: u64,
    ignored: BTreeMap<&'static str, u64>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let name = if is_pipe(&self.file) {
            "standard input".into()
        } else {
            self.file.display().to_string()
        };
        ensure!(
            is_pipe(&self.file) || !is_append_only_log(&self.file),
            "nothing was imported from {name}: {}",
            Cause::AppendOnly
        );
        let format = Format::choose(self.format, &self.file)?;
        let (source, source_bytes) = self.open().with_context(|| format!("cannot read {name}"))?;
        if matches!(format, Format::Rdb)
            && let Some(log) = newer_log_beside(&self.file)
        {
            eprintln!(
                "warning: {name} may be out of date, since {} was written after it; \
                 `redis-cli SAVE` makes a dump that holds every change",
                log.display()
            );
        }
        let mut import = offline::Import::begin(&self.dir, Options::default())?;
        let bar = Bar::new();
        bar.begin("importing", source_bytes);
        let source = &mut bar.0.wrap_read(source);
        let mut filter = Filter {
            options: &self,
            loader: Loader::new(&mut import, self.replace),
            bar: &bar,
            is_chosen: false,
            skipped: 0,
            ignored: BTreeMap::new(),
        };
        match format {
            Format::Rdb => forebay_rdb::read_file(source, source_bytes, |event| filter.take(event)),
            Format::Jsonl => jsonl::read(source, |event| filter.take(event)),
        }
        .and_then(|()| filter.finish())
        .with_context(|| format!("nothing was imported from {name}"))?;
        let summary = filter.summary();
        import.commit(&bar)?;
        drop(bar);
        Ok(io::stdout().write_all(summary.as_bytes())?)
    }

    /// The input, with its size unless it is a pipe.
    fn open(&self) -> Result<(Box<dyn Read>, Option<u64>)> {
        if is_pipe(&self.file) {
            return Ok((Box::new(io::stdin().lock()), None));
        }
        let file = File::open(&self.file)?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "it is a folder");
        Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
    }
}

impl Filter<'_> {
    #[inline]
    fn take(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Begin(key) => {
                self.is_chosen = self.options.selection.has(key.db, key.name);
            }
            Event::Unsupported { db, name, what, .. } if self.options.selection.has(db, name) => {
                self.skip(&format!("{} is {what}", show::key(db, name)))?;
            }
            Event::Library(_) if self.options.selection.is_whole() => {
                return Ok(self.loader.load(event)?);
            }
            Event::Library(_) => return self.take(Event::Ignored("a function library")),
            Event::Ignored(what) => *self.ignored.entry(what).or_default() += 1,
            _ => {}
        }
        if !self.is_chosen {
            return Ok(());
        }
        self.loader.load(event).map_err(|error| self.explain(error))
    }

    fn finish(&mut self) -> Result<()> {
        self.bar.begin("adding sorted keys", None);
        self.loader.finish().map_err(|error| self.explain(error))
    }

    fn skip(&mut self, reason: &str) -> Result<()> {
        ensure!(
            self.options.skip_unsupported,
            "{reason}, which forebay lacks; --skip-unsupported leaves such keys out"
        );
        self.skipped += 1;
        if self.skipped <= NAMED_SKIPS_MAX {
            self.bar.0.suspend(|| eprintln!("skipped: {reason}"));
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, error: Error) -> anyhow::Error {
        let (db, name) = self.loader.last_key();
        let key = show::key(db, name);
        if self.loader.tally.replaced > 0 && !self.options.replace {
            return anyhow::anyhow!(
                "{key} exists in the store, or earlier in the file; --replace overwrites it"
            );
        }
        anyhow::Error::from(error).context(key)
    }

    fn summary(&self) -> String {
        let tally = self.loader.tally;
        let notes = [
            ("replaced", tally.replaced),
            ("left out as expired", tally.expired),
            ("left out as empty", tally.empty),
            ("skipped as unsupported", self.skipped),
        ];
        let notes = notes.into_iter().filter(|(_, count)| *count > 0);
        let lines = [("imported", tally.keys)].into_iter().chain(notes);
        let libraries =
            (tally.libraries > 0).then(|| format!("function libraries: {}\n", tally.libraries));
        let ignored =
            self.ignored.iter().map(|(what, count)| format!("not imported: {what} ({count})\n"));
        lines
            .map(|(note, count)| format!("{note}: {}\n", show::count(count, "key")))
            .chain(libraries)
            .chain(ignored)
            .collect()
    }
}
