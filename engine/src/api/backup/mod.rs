//! A copy of a running store that costs only hard links.
//!
//! A linked file is never recycled or overwritten, and compaction replaces a name and not its
//! bytes. The journal's current file is copied, since what is added to it would count.

mod folder;
mod pulled;

use std::fs;
use std::path::{Path, PathBuf};

pub use folder::{BackupInfo, BackupList, Backups};
pub(crate) use pulled::{is_pulled, mark_as_pulled, open_for_writing};

use self::folder::check_name;
use super::{Engine, Snapshot};
use crate::error::{Error, Result, failed};
use crate::io::{Access, Scratch};
use crate::options::Options;
use crate::runtime::Environment;
use crate::segment::FileName;
use crate::segment::copy::{copy_start, link_files, sync_folder};

const FORK: &str = ".fork";
/// Only one backup is made at a time.
const DRAFT: &str = ".unfinished";

/// See [`Engine::fork`]. Dropping it removes its files.
pub struct Fork {
    /// It is read-only.
    pub engine: Engine,
    _files: ForkFiles,
}

struct ForkFiles(Backups);

impl Drop for ForkFiles {
    fn drop(&mut self) {
        self.0.discard(FORK);
    }
}

impl Engine {
    /// Makes `backups/NAME` in the store's directory a store of its own that holds every
    /// transaction so far, and returns its path. This blocks while it takes a checkpoint.
    pub fn backup(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        self.link_as(name)
    }

    /// The same for a backup that the application removes by itself. Its name is
    /// [`Backups::internal_name`], which [`Engine::backup`] cannot make.
    pub fn internal_backup(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        self.link_as(&Backups::internal_name(name))
    }

    /// The backups that have been made so.
    pub fn backups(&self) -> Backups {
        Backups::of(self.runtime.directory.disk.path())
    }

    /// Takes a checkpoint and returns its files, for a [`Pull`](crate::offline::Pull) on another
    /// machine. This blocks.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.block_on(self.checkpoint())?;
        Snapshot::new(self.runtime.clone())
    }

    /// Opens a second engine on all transactions so far, for one who reads the whole store at one
    /// moment. It costs hard links, and there can be one at a time. This blocks like a backup.
    pub fn fork(&self, options: Options) -> Result<Fork> {
        let folder = self.link_as(FORK)?;
        let files = ForkFiles(self.backups());
        let mut system = Environment::system(&folder, options.backend, Access::ReadOnly)?;
        system.disk = Scratch::in_folder(system.disk, folder);
        let engine = Engine::open_on(system, options)?;
        // Keys that expire would leave tombstones, which a read-only engine has to keep in RAM.
        engine.transact(|txn| {
            txn.freeze_until(u64::MAX);
            Ok(())
        })?;
        Ok(Fork { engine, _files: files })
    }

    fn link_as(&self, name: &str) -> Result<PathBuf> {
        let backups = self.backups();
        let (draft, path) = (backups.folder().join(DRAFT), backups.folder().join(name));
        self.block_on(self.checkpoint())?;
        self.runtime.with_files_at_rest(|| {
            self.runtime.check_writable()?;
            if path.symlink_metadata().is_ok() {
                return Err(Error::invalid(format!("the backup {} exists", path.display())));
            }
            // There is a draft only if an earlier one could not be removed.
            _ = fs::remove_dir_all(&draft);
            let made = self.link_checkpoint(&draft).and_then(|()| {
                fs::rename(&draft, &path).map_err(failed("rename", &draft))?;
                sync_folder(backups.folder()).and_then(|()| self.runtime.directory.sync())
            });
            made.inspect_err(|_| _ = fs::remove_dir_all(&draft))
        })?;
        Ok(path)
    }

    fn link_checkpoint(&self, to: &Path) -> Result<()> {
        let manifest = self.runtime.state().checkpoint.manifest.clone();
        let (from, end) = (self.runtime.directory.disk.path(), manifest.journal_start);
        let names = self.runtime.directory.list()?.into_iter().map(|(name, _)| name);
        let is_whole = |name: &FileName| match *name {
            FileName::Manifest => true,
            FileName::Checkpoint(number) => number == manifest.checkpoint_number,
            FileName::Segment(id) => id.is_cold() || id < end.segment(),
            // A backup of a group's member is a single node's store.
            FileName::Reserve | FileName::Draft(_) | FileName::Identity | FileName::Plan => false,
        };
        link_files(from, to, names.filter(is_whole))?;
        let name = FileName::Segment(end.segment()).to_string();
        copy_start(&from.join(&name), &to.join(&name), end.offset().into())
            .map_err(failed("copy", &to.join(name)))?;
        sync_folder(to)
    }
}
