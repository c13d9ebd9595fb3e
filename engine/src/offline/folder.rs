//! Tells a store from any other folder, and its files from any others.

use std::path::Path;

use crate::checkpoint::Manifest;
use crate::error::{Error, Result};
use crate::io::{Access, Backend, Mode};
use crate::journal::tail;
use crate::runtime::{Environment, recovery};
use crate::segment::format::{FileHeader, Role};
use crate::segment::{Directory, FileName};

/// The subfolder that an import works in.
pub(super) const IMPORT_STAGE: &str = "import.tmp";
/// The file in which a repair notes where it started.
pub(super) const REPAIR_NOTE: &str = "repair.tmp";
/// The subfolder in which a repair gathers the originals.
pub(super) const ORIGINALS_DRAFT: &str = "before-repair.tmp";

/// Whether `path` is in a store, under a name that the store uses or may come to use.
pub fn belongs_to_store(path: &Path) -> bool {
    let is_taken = |name: &str| {
        FileName::parse(name).is_some()
            || [IMPORT_STAGE, REPAIR_NOTE, ORIGINALS_DRAFT].contains(&name)
    };
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_taken)
        && path.parent().is_some_and(|folder| ensure_store(folder).is_ok())
}

/// Whether `path` holds a store that has been written to or closed. A first import that was killed
/// leaves one that has not. A store that is locked or cannot be read counts as used.
pub fn holds_used_store(path: &Path, backend: Backend) -> bool {
    if ensure_store(path).is_err() {
        return false;
    }
    // This spares the usual start from opening the store twice.
    let is_checkpoint = |entry: std::fs::DirEntry| {
        matches!(
            entry.file_name().to_str().and_then(FileName::parse),
            Some(FileName::Checkpoint(_))
        )
    };
    let has_checkpoint = std::fs::read_dir(path).into_iter().flatten().flatten().any(is_checkpoint);
    if has_checkpoint && !path.join(IMPORT_STAGE).exists() {
        return true;
    }
    let opened = Environment::system(path, backend, Access::ReadOnly);
    opened.and_then(|system| is_used(&Directory::new(system.disk, system.seed))).unwrap_or(true)
}

fn is_used(directory: &Directory) -> Result<bool> {
    let names: Vec<_> = directory.list()?.into_iter().map(|(name, _)| name).collect();
    if !names.contains(&FileName::Manifest) {
        return Ok(!names.into_iter().all(recovery::precedes_first_manifest));
    }
    let manifest = Manifest::read(directory)?;
    if manifest.checkpoint_number > 0 {
        return Ok(true);
    }
    let mut has_operations = false;
    let tail = tail::read(directory, manifest.journal_start, |commit| {
        has_operations |= !commit.operations.is_empty();
        Ok(())
    })?;
    Ok(has_operations || tail.damage.is_some())
}

/// Says why a folder is no store, if it is none.
pub(super) fn ensure_store(path: &Path) -> Result<()> {
    let entries = std::fs::read_dir(path).map_err(|cause| {
        Error::invalid(format!("cannot read the directory {}: {cause}", path.display()))
    })?;
    let names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
    let files: Vec<_> = names.iter().filter_map(|name| FileName::parse(name.to_str()?)).collect();
    // `MANIFEST` and `reserve` prove nothing, since other programs use those names too.
    let why = if files.iter().any(|name| !matches!(name, FileName::Manifest | FileName::Reserve)) {
        return Ok(());
    } else if files.contains(&FileName::Manifest) {
        if !has_foreign_manifest(path) {
            return Ok(());
        }
        "its MANIFEST is not forebay's, and it has no segments"
    } else if names.iter().any(|name| name == "appendonlydir" || name == "appendonly.aof") {
        "it holds Redis's append-only log, and a dump beside that may be out of date; \
         `forebay-tool import` takes a new one from `redis-cli --rdb`"
    } else if names.iter().any(|name| name == "dump.rdb") {
        "it holds Redis's data, which `forebay-tool import` takes from dump.rdb"
    } else {
        "it has no MANIFEST and no segments"
    };
    Err(Error::invalid(format!("{} is no forebay store: {why}", path.display())))
}

/// A manifest that is locked or cannot be read may still be ours.
fn has_foreign_manifest(path: &Path) -> bool {
    let header = Environment::system(path, Backend::Threads, Access::ReadOnly).and_then(|system| {
        let file = Directory::new(system.disk, system.seed).open(FileName::Manifest, Mode::Read)?;
        FileHeader::read(&file, &[Role::Manifest], 0)
    });
    matches!(header, Err(Error::Damaged(_)))
}
