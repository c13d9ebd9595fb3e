//! A copy of a running store that costs only hard links.
//!
//! A linked file is never recycled or overwritten, and compaction replaces a name and not its
//! bytes. The journal's current file is copied, since what is added to it would count.

use std::fs;
use std::path::{Path, PathBuf};

use super::Engine;
use crate::error::{Error, Result, failed};
use crate::io::{Access, Scratch};
use crate::options::Options;
use crate::runtime::Environment;
use crate::segment::FileName;
use crate::segment::copy::{copy_start, link_files, sync_folder};

/// The folder within a store that holds its backups.
const BACKUPS: &str = "backups";
const NAME_BYTES_MAX: usize = 100;
/// No backup can have this name.
const FORK: &str = ".fork";

/// See [`Engine::fork`]. Dropping it removes its files.
pub struct Fork {
    /// It is read-only.
    pub engine: Engine,
    _folder: Folder,
}

struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
        // The folder of backups stays only if it has any.
        _ = self.0.parent().map(fs::remove_dir);
    }
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.is_empty()
        || name.len() > NAME_BYTES_MAX
        || name.starts_with('.')
        || !name.bytes().all(is_plain)
    {
        return Err(Error::invalid(format!(
            "a backup's name is 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' or '-', and \
                 does not start with '.'"
        )));
    }
    Ok(())
}

impl Engine {
    /// Makes `backups/NAME` in the store's directory a store of its own that holds every
    /// transaction so far, and returns its path. This blocks while it takes a checkpoint.
    pub fn backup(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        self.link_as(name)
    }

    /// Opens a second engine on all transactions so far, for one who reads the whole store at one
    /// moment. It costs hard links, and there can be one at a time. This blocks like a backup.
    pub fn fork(&self, options: Options) -> Result<Fork> {
        let folder = Folder(self.link_as(FORK)?);
        let mut system = Environment::system(&folder.0, options.backend, Access::ReadOnly)?;
        system.disk = Scratch::in_folder(system.disk, folder.0.clone());
        let engine = Engine::open_on(system, options)?;
        // Keys that expire would leave tombstones, which a read-only engine has to keep in RAM.
        engine.transact(|txn| {
            txn.freeze_until(u64::MAX);
            Ok(())
        })?;
        Ok(Fork { engine, _folder: folder })
    }

    /// Removes the backup with this name, if there is one.
    pub fn remove_backup(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let path = self.runtime.directory.disk.path().join(BACKUPS).join(name);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::invalid(format!("cannot remove {}: {error}", path.display())))
            }
            _ => Ok(()),
        }
    }

    /// Removes the files of a fork that a crash has left. They would keep their space for good.
    pub(super) fn discard_fork(&self) {
        drop(Folder(self.runtime.directory.disk.path().join(BACKUPS).join(FORK)));
    }

    fn link_as(&self, name: &str) -> Result<PathBuf> {
        let backups = self.runtime.directory.disk.path().join(BACKUPS);
        // No name can collide with this one, and only one backup is made at a time.
        let (draft, path) = (backups.join(".unfinished"), backups.join(name));
        self.block_on(self.checkpoint())?;
        self.runtime.with_files_at_rest(|| {
            self.runtime.check_writable()?;
            if path.symlink_metadata().is_ok() {
                return Err(Error::invalid(format!("the backup {} exists", path.display())));
            }
            // There is a draft only after a crash.
            _ = fs::remove_dir_all(&draft);
            let made = self.link_checkpoint(&draft).and_then(|()| {
                fs::rename(&draft, &path).map_err(failed("rename", &draft))?;
                sync_folder(&backups).and_then(|()| self.runtime.directory.sync())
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
