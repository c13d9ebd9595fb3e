//! The mark of a directory that holds only a backup from another machine.
//!
//! The next pull may overwrite such a store. Whatever else writes to it removes the mark first, since
//! the store may from then on hold what exists nowhere else.

use std::path::Path;

use crate::api::{Backups, complete_install, discard_staged};
use crate::error::{Error, Result};
use crate::io::{Access, Backend, Caching, Mode};
use crate::runtime::Environment;
use crate::segment::{Directory, FileName};

const MARK: &str = "backup.pulled";

pub(crate) fn is_pulled(directory: &Directory) -> bool {
    directory.disk.open(MARK, Mode::Read).is_ok()
}

pub(crate) fn mark_as_pulled(directory: &Directory) -> Result<()> {
    directory.open(MARK, Mode::Create(Caching::Buffered))?.sync()?;
    directory.sync()
}

/// Locks a store for changes, and ends what backups have left unfinished in it. A pulled backup
/// becomes an ordinary store.
pub(crate) fn open_for_writing(path: &Path, backend: Backend) -> Result<Environment> {
    let system = Environment::system(path, backend, Access::ReadWrite)?;
    // The engine draws its salts from the seed too, and must not get the same ones.
    let directory = Directory::new(system.disk.clone(), !system.seed);
    if is_pulled(&directory) {
        directory.remove_drafts()?;
        complete_install(&directory)?;
        if !directory.list()?.iter().any(|(name, _)| *name == FileName::Manifest) {
            return Err(Error::invalid(format!(
                "{} holds only a part of its first backup; run `forebay-tool backup` again",
                path.display()
            )));
        }
        discard_staged(&directory)?;
        directory.remove(MARK)?;
        directory.sync()?;
    }
    Backups::of(path).discard_unfinished();
    Ok(system)
}
