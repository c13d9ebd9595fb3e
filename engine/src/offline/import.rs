//! Adds any amount of data to a store, all or nothing.
//!
//! An engine runs on hard links to the store's files in a subfolder, the *stage*. It journals only
//! values, not operations, and frees no segment. So its new files can be moved into the store
//! without changing it, and the import takes effect when the manifest is moved last.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::folder::{IMPORT_STAGE, ensure_store};
use super::image::journal_numbers;
use super::{Bulk, KeySorter, Progress, remove_folder};
use crate::api::{Engine, open_for_writing};
use crate::checkpoint::Manifest;
use crate::error::{Error, Result, failed};
use crate::io::{Access, Backend};
use crate::journal::{Position, Ticket};
use crate::keyspace::{Keyspace, Kind};
use crate::options::Options;
use crate::runtime::{Caller, Environment, ensure_single, recovery};
use crate::segment::copy::link_files;
use crate::segment::{Directory, FileName, SegmentId, Sorter};
use crate::txn::{Attempt, BulkLoad, Logging, Txn};

/// The memory budget for keys and data on their way to disk.
const MEMORY_BYTES: u64 = 64 << 20;
/// Values are written once this many wait, while as many again are gathered.
const BATCH_BYTES: u64 = 2 << 20;

/// An import in progress. Dropping it leaves the store as it was.
pub struct Import {
    engine: Engine,
    /// `None` once a transaction has failed, since undoing it may have undone evictions.
    load: Option<BulkLoad>,
    /// The end of the batch that is being written.
    writing: Ticket,
    /// Where the store's own journal ends.
    old_end: Position,
    // Declared last, so that the engine has stopped before its files are removed.
    target: Target,
}

struct Target {
    directory: Directory,
    path: PathBuf,
    /// Whether the import made the folder and the store, which it then removes if it fails.
    made_folder: bool,
    made_store: bool,
}

impl Import {
    /// Locks the store at `path`, which is made if there is none.
    pub fn begin(path: &Path, options: Options) -> Result<Self> {
        options.validate()?;
        if path.join(FileName::Manifest.to_string()).exists() {
            ensure_store(path)?;
        }
        let made_folder = !path.exists();
        let environment = open_for_writing(path, Backend::Threads)?;
        let directory = Directory::new(environment.disk, environment.seed);
        ensure_single(&directory, Access::ReadWrite)?;
        let mut target = Target { directory, path: path.into(), made_folder, made_store: false };
        let had_files = !target.directory.list()?.is_empty();
        recovery::open_manifest(
            &target.directory,
            true,
            &Keyspace::new((0, 0)),
            environment.clock.unix_ms(),
        )?;
        target.made_store = !had_files;

        let stage = path.join(IMPORT_STAGE);
        discard_stage(path)?;
        let names = target.directory.list()?.into_iter().map(|(name, _)| name);
        link_files(path, &stage, names.filter(|name| *name != FileName::Reserve))?;
        let staged = Environment::system(&stage, options.backend, Access::ReadWrite)?;
        let runtime = recovery::recover(staged, Options { memory_bytes: MEMORY_BYTES, ..options })?;
        let (old_end, load) = {
            let mut state = runtime.state();
            state.set_logging(Logging::Values);
            (state.journal.first_kept(), Some(BulkLoad::begin(&mut state)))
        };
        let engine = Engine::start(runtime)?;
        Ok(Self { engine, load, writing: Ticket::default(), old_end, target })
    }

    /// Runs one transaction, which should add no more than a few hundred kilobytes beside any one
    /// large value. It waits while the disk is behind. After an error the import can only be dropped.
    pub fn run<T, E: From<Error>>(
        &mut self,
        operation: impl FnOnce(&mut Txn) -> Result<T, E>,
    ) -> Result<T, E> {
        let runtime = &self.engine.runtime;
        let (mut load, mut session) = (self.load.take().ok_or_else(has_failed)?, runtime.lock());
        let outcome = session.run(&mut Attempt::default(), |txn| {
            txn.never_retry();
            operation(txn)
        })?;
        load.collect(session.state())?;
        self.load = Some(load);
        let mut awaited = Ticket::default();
        if session.state().journal.pending_bytes() >= BATCH_BYTES {
            let position = runtime.seal_batch(session.state());
            awaited = std::mem::replace(&mut self.writing, Ticket { position, check: 0 });
        }
        session.finish();
        runtime.block_on(runtime.durable(awaited, Caller::Async))?;
        Ok(outcome)
    }

    /// Starts to gather a hash, set or sorted set that may be large. Only one can be at a time.
    pub fn bulk(&self, kind: Kind) -> Bulk {
        let offload_bytes = self.engine.runtime.state().options.offload_bytes;
        Bulk::new(kind, offload_bytes, self.sorter())
    }

    /// Starts to gather keys that are to be added in the order that is quickest.
    pub fn key_sorter(&self) -> KeySorter {
        KeySorter(self.sorter())
    }

    fn sorter(&self) -> Sorter {
        Sorter::new(self.engine.runtime.directory.clone(), MEMORY_BYTES)
    }

    /// Makes all that was added part of the store.
    pub fn commit(mut self, progress: &dyn Progress) -> Result<()> {
        progress.begin("writing a checkpoint", None);
        let (mut load, runtime) = (self.load.take().ok_or_else(has_failed)?, &self.engine.runtime);
        runtime
            .update(|state| load.collect(state).and_then(|()| load.finish(state, &**runtime)))?;
        self.engine.block_on(self.engine.checkpoint())?;
        self.engine.close()?;
        let (staged, directory) = (&self.engine.runtime.directory, &self.target.directory);

        // Files after the end of the store's journal are removed first, so that the stage's
        // segments continue it.
        let after_end = Position::new(self.old_end.segment_number() + 1, 0);
        for number in journal_numbers(directory, after_end)?.into_iter().rev() {
            directory.remove(FileName::Segment(SegmentId::hot(number)))?;
        }
        let names: Vec<_> = staged.list()?.into_iter().map(|(name, _)| name).collect();
        for &name in names
            .iter()
            .filter(|name| matches!(name, FileName::Segment(_) | FileName::Checkpoint(_)))
        {
            self.target.adopt(name)?;
        }
        let old = Manifest::read(directory)?;
        directory.sync()?;
        self.target.adopt(FileName::Manifest)?;
        (self.target.made_folder, self.target.made_store) = (false, false);
        let directory = &self.target.directory;
        directory.sync()?;
        directory.remove(FileName::Checkpoint(old.checkpoint_number))
    }
}

impl Target {
    /// Moves a file in from the stage, unless it is a link to the one that is here.
    fn adopt(&self, name: FileName) -> Result<()> {
        let (from, to) =
            (self.path.join(IMPORT_STAGE).join(name.to_string()), self.path.join(name.to_string()));
        let inode = |path| fs::metadata(path).map(|metadata| metadata.ino()).ok();
        if inode(&from) == inode(&to) {
            return Ok(());
        }
        if matches!(name, FileName::Segment(id) if !id.is_cold()) {
            // A power cut must not keep this journal file and lose the one before.
            self.directory.sync()?;
        }
        fs::rename(&from, &to).map_err(failed("move", &from))
    }

    fn clean_up(&self) -> Result<()> {
        discard_stage(&self.path)?;
        if self.made_store {
            self.directory.remove(FileName::Manifest)?;
            self.directory
                .list()?
                .into_iter()
                .try_for_each(|(name, _)| self.directory.remove(name))?;
            self.directory.disk.remove("LOCK").map_err(failed("remove", &self.path))?;
        }
        if self.made_folder {
            fs::remove_dir(&self.path).map_err(failed("remove", &self.path))?;
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Err(error) = self.clean_up() {
            tracing::warn!("{error}");
        }
    }
}

fn has_failed() -> Error {
    Error::invalid("an earlier part of the import has failed")
}

/// Removes what an import left behind.
pub(super) fn discard_stage(store: &Path) -> Result<()> {
    remove_folder(&store.join(IMPORT_STAGE))
}
