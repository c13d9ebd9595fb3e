//! The folder within a store that holds its backups.
//!
//! A name that starts with `.` is work in progress, which a start clears away. One that starts with
//! `@` is a backup that the application has made for itself, so no user's backup can be taken for it.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result, failed};
use crate::io::lock_shared;
use crate::segment::FileName;
use crate::segment::copy::sync_folder;

const NAME_BYTES_MAX: usize = 100;
const INTERNAL_PREFIX: char = '@';
/// The unit of [`MetadataExt::blocks`].
const STAT_BLOCK_BYTES: u64 = 512;

/// The backups of a store, which need not be open. Its methods block on the disk.
#[derive(Debug, Clone)]
pub struct Backups(PathBuf);

/// One backup.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackupInfo {
    /// The name of its folder.
    pub name: String,
    /// When its checkpoint was taken, in Unix milliseconds.
    pub created_ms: u64,
    /// The length of its files.
    pub bytes: u64,
    /// What removing it alone would free: the files that neither the store nor another backup has.
    pub kept_bytes: u64,
}

/// All backups of a store.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BackupList {
    /// In the order of their names.
    pub backups: Vec<BackupInfo>,
    /// What removing all of them would free.
    pub kept_bytes: u64,
}

pub(super) fn check_name(name: &str) -> Result<()> {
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

fn check_any_name(name: &str) -> Result<()> {
    check_name(name.strip_prefix(INTERNAL_PREFIX).unwrap_or(name))
}

impl Backups {
    /// The property in which a store that has been pulled keeps a random ID. Its backups have it too,
    /// and so can be told from those of any other store.
    pub const ORIGIN_PROPERTY: &[u8] = b"origin";

    /// Those of the store in this directory.
    pub fn of(store: &Path) -> Self {
        Self(store.join("backups"))
    }

    /// The whole name of what [`Engine::internal_backup`](crate::Engine::internal_backup) makes.
    pub fn internal_name(name: &str) -> String {
        format!("{INTERNAL_PREFIX}{name}")
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    /// Lists and measures them, which takes a system call for each of their files.
    pub fn list(&self) -> Result<BackupList> {
        let (mut list, mut links_met) = (BackupList::default(), HashMap::<u64, u64>::new());
        for (name, folder) in entries(&self.0)? {
            if !folder.is_dir() || check_any_name(&name).is_err() {
                continue;
            }
            let (files, created_ms) = (entries(&self.0.join(&name))?, modified_ms(&folder));
            let mut backup = BackupInfo { name, created_ms, bytes: 0, kept_bytes: 0 };
            for (name, file) in files.into_iter().filter(|(_, file)| file.is_file()) {
                let (met, bytes) =
                    (links_met.entry(file.ino()).or_default(), file.blocks() * STAT_BLOCK_BYTES);
                *met += 1;
                list.kept_bytes += if *met == file.nlink() { bytes } else { 0 };
                backup.kept_bytes += if file.nlink() == 1 { bytes } else { 0 };
                backup.bytes += file.len();
                if FileName::parse(&name) == Some(FileName::Manifest) {
                    backup.created_ms = modified_ms(&file);
                }
            }
            list.backups.push(backup);
        }
        list.backups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(list)
    }

    /// Removes a backup, and says whether there was one. It refuses one that is open for writing.
    pub fn remove(&self, name: &str) -> Result<bool> {
        check_any_name(name)?;
        let (path, hidden) = (self.0.join(name), self.0.join(format!(".removed-{name}")));
        if !path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            return Ok(false);
        }
        let refused = |cause| Error::invalid(format!("cannot remove the backup {name}: {cause}"));
        let _lock = lock_shared(&path).map_err(refused)?;
        // It loses its name first, so that a crash leaves nothing that passes for a whole backup.
        _ = fs::remove_dir_all(&hidden);
        fs::rename(&path, &hidden).map_err(refused)?;
        sync_folder(&self.0)?;
        fs::remove_dir_all(&hidden).map_err(refused).map(|()| true)
    }

    /// Removes the work in progress that a crash has left. It would keep its space for good.
    pub(in crate::api) fn discard_unfinished(&self) {
        let is_ours = |name: &str| {
            [super::FORK, super::DRAFT].contains(&name) || name.starts_with(".removed-")
        };
        for (name, _) in entries(&self.0).unwrap_or_default() {
            if is_ours(&name) {
                self.discard(&name);
            }
        }
    }

    /// Removes work in progress. The folder of backups stays only if it has anything else.
    pub(super) fn discard(&self, name: &str) {
        _ = fs::remove_dir_all(self.0.join(name));
        _ = fs::remove_dir(&self.0);
    }
}

/// What a folder holds, without following links. What is removed meanwhile is left out.
fn entries(folder: &Path) -> Result<Vec<(String, Metadata)>> {
    let read = || {
        let mut found = Vec::new();
        for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
            let Some(entry) = unless_missing(entry)? else { break };
            let name = entry.file_name().to_string_lossy().into_owned();
            found.extend(unless_missing(entry.metadata())?.map(|metadata| (name, metadata)));
        }
        Ok(found)
    };
    read().map_err(failed("list", folder))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn modified_ms(metadata: &Metadata) -> u64 {
    (metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000).max(0).cast_unsigned()
}
