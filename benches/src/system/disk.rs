//! Disk space, the page cache and scratch filesystems.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise, statfs, syncfs};
use tempfile::TempDir;

use super::run_program;

/// A new folder under `parent`, deleted when dropped.
pub fn scratch_folder(parent: &Path) -> Result<TempDir> {
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    let folder = (tempfile::Builder::new().prefix("forebay-bench-").tempdir_in(parent))
        .with_context(|| format!("cannot create a folder in {}", parent.display()))?;
    ensure!(
        statfs(parent)?.f_type as u32 != TMPFS_MAGIC,
        "{} is in RAM, where a sync costs nothing: give --dir a folder on a disk",
        parent.display()
    );
    Ok(folder)
}

/// The space that the files under `folder` take, holes excluded.
pub fn disk_bytes(folder: &Path) -> Result<u64> {
    Ok(files_under(folder)?.iter().map(|(_, metadata)| metadata.blocks() * 512).sum())
}

/// How much of the files under `folder` is in the page cache, if `fincore` can tell.
pub fn cached_bytes(folder: &Path) -> Result<Option<u64>> {
    let mut fincore = Command::new("fincore");
    fincore.args(["--bytes", "--noheadings", "--output", "RES", "--"]);
    fincore.args(files_under(folder)?.into_iter().map(|(path, _)| path));
    // Its status is not checked: it fails for a file that the server has deleted meanwhile.
    let Ok(output) = fincore.output() else {
        return Ok(None);
    };
    let sizes = String::from_utf8(output.stdout)?;
    Ok(sizes.split_whitespace().map(|size| size.parse::<u64>().ok()).sum())
}

/// Writes out all that is dirty, so that it does not slow the next measurement.
pub fn sync_filesystem(folder: &Path) -> Result<()> {
    Ok(syncfs(File::open(folder)?)?)
}

/// Drops the files under `folder` from the page cache.
pub fn evict(folder: &Path) -> Result<()> {
    sync_filesystem(folder)?;
    for (path, _) in files_under(folder)? {
        if let Some(file) = unless_deleted(File::open(path))? {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}

fn files_under(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut files = Vec::new();
    for entry in unless_deleted(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        match unless_deleted(entry.metadata())? {
            Some(metadata) if metadata.is_dir() => files.extend(files_under(&entry.path())?),
            Some(metadata) if metadata.is_file() => files.push((entry.path(), metadata)),
            _ => {}
        }
    }
    Ok(files)
}

/// A running server deletes files while they are being listed.
fn unless_deleted<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A small ext4 filesystem in a file, unmounted when dropped. Needs root.
pub struct LoopMount {
    pub path: PathBuf,
    _folder: TempDir,
}

impl LoopMount {
    pub fn new(parent: &Path, bytes: u64) -> Result<Self> {
        let folder = scratch_folder(parent)?;
        let (image, path) = (folder.path().join("image"), folder.path().join("mount"));
        File::create(&image)?.set_len(bytes)?;
        fs::create_dir(&path)?;
        run_program(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(&image))?;
        run_program(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(&path))?;
        Ok(Self { path, _folder: folder })
    }
}

impl Drop for LoopMount {
    fn drop(&mut self) {
        // Lazily, because the kernel closes a killed server's ring, and so its files, a little later.
        if let Err(error) = run_program(Command::new("umount").arg("--lazy").arg(&self.path)) {
            eprintln!("{error:#}");
        }
    }
}
