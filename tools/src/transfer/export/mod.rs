//! `export`: writes a store's keys to a file.

mod rdb;

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use forebay_engine::offline::{self, Progress};
use forebay_rdb::{Event, Names, unload, unload_queue};

use super::{Format, is_pipe};
use crate::progress::Bar;
use crate::select::Selection;
use crate::{jsonl, show};

type Source<'a> = forebay_rdb::Source<'a, anyhow::Error>;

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
    #[command(flatten)]
    rdb: rdb::Options,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let format = Format::choose(self.format, &self.file)?;
        let source = Source {
            engine: &offline::open_read_only(&self.dir)?,
            databases: self.selection.databases()?,
            is_chosen: &|db, name| self.selection.has(db.index() as u64, name),
            has_libraries: self.selection.is_whole(),
            locate: |error, db, name| error.context(show::key(db.index() as u64, name)),
        };
        let bar = Bar::new();
        bar.begin("exporting", None);
        let write = |output: &mut dyn Write| {
            let output = BufWriter::with_capacity(256 << 10, bar.0.wrap_write(output));
            match format {
                Format::Rdb => self.rdb.write(&source, output),
                Format::Jsonl => write_jsonl(&source, output),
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
}

fn write_jsonl(source: &Source, output: impl Write) -> Result<Vec<String>> {
    let (mut writer, mut keys) = (jsonl::Writer::new(output)?, 0);
    let mut emit = |event: Event<'_>| -> Result<()> { Ok(writer.write(event)?) };
    source.each_library(&mut emit)?;
    // Queues come last, so that an import has their lists before any job returns to one.
    for names in [Names::Keys, Names::Queues] {
        for &db in &source.databases {
            source.each_name(db, names, |txn, name| {
                let unload = if names == Names::Queues { unload_queue } else { unload };
                unload(txn, db, name, &mut emit).map(|exists| keys += u64::from(exists))
            })?;
        }
    }
    writer.finish()?.flush()?;
    Ok(vec![format!("exported: {}", show::count(keys, "key"))])
}

/// Writes a file under another name first, unless it is a device or a named pipe.
fn replace_file<T>(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    ensure!(
        !offline::belongs_to_store(&path),
        "that name belongs to the store in its folder; choose another"
    );
    let folder = path.parent().unwrap_or(&path);
    let mut draft = tempfile::Builder::new().prefix(".forebay-export-").tempfile_in(folder)?;
    let outcome = write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(outcome)
}
