//! Recognizes the parts of Redis's append-only log by their names.
//!
//! The RDB reader recognizes them by their bytes too. Names also cover the folder, a part that is
//! still empty, and a base file that a replica took unchanged from its primary.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

/// Whether `path` is an append-only file, a part of a log, or a folder that holds a log.
pub fn is_append_only_log(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_log_file(&entry.file_name())),
        Err(_) => path.exists() && path.file_name().is_some_and(is_log_file),
    }
}

/// A part of an append-only log beside `dump` that was written after it. The dump then lacks
/// changes, unless copying has changed the files' times.
pub fn newer_log_beside(dump: &Path) -> Option<PathBuf> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let entries = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let (saved, dump) = (modified(dump)?, std::path::absolute(dump).ok()?);
    let neighbours = entries(dump.parent()?);
    neighbours
        .flat_map(|path| entries(&path).chain([path]))
        .find(|path| path.file_name().is_some_and(is_log_file) && modified(path) > Some(saved))
}

fn is_log_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    match name.rsplit('.').collect::<Vec<_>>()[..] {
        ["aof", _, ..] | ["manifest", "aof", ..] => true,
        ["rdb", "base", sequence, _, ..] => sequence.parse::<u64>().is_ok(),
        _ => false,
    }
}
