//! Recognizes the parts of Redis's append-only log by their names.
//!
//! The RDB reader recognizes them by their bytes too. Names also cover the folder, a part that is
//! still empty, and a base file that a replica took unchanged from its primary.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

/// Whether `path` is an append-only file, a part of a log, or a folder that holds a log.
pub fn is_append_only_log(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_log_file(&entry.file_name())),
        Err(_) => path.exists() && path.file_name().is_some_and(is_log_file),
    }
}

fn is_log_file(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    match name.rsplit('.').collect::<Vec<_>>()[..] {
        ["aof", _, ..] | ["manifest", "aof", ..] => true,
        ["rdb", "base", sequence, _, ..] => sequence.parse::<u64>().is_ok(),
        _ => false,
    }
}
