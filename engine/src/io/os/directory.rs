//! The names in a store's directory, and its lock.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, FlockOperation, Mode as Permissions, OFlags};
use rustix::io::Errno;

use super::create::{
    check_inheritance, create_folder, inherit_owner_at, is_root_in_foreign_folder,
};
use super::file::OsFile;
use super::{Access, Reader, Request};
use crate::io::{Caching, Disk, File, FileInfo, Mode, Read, Space};

const LOCK_NAME: &str = "LOCK";
/// The size of a filesystem that has no limit. It is far enough from the range of an `i64` that
/// sums of sizes cannot overflow.
const UNLIMITED_BYTES: u64 = 1 << 54;

pub(super) struct Directory {
    // Declared first, so that reads end before the lock is given up.
    reader: Box<dyn Reader>,
    lock: Option<Lock>,
    fd: OwnedFd,
    path: PathBuf,
    access: Access,
}

impl Directory {
    pub(super) fn open(
        path: &Path,
        access: Access,
        start_reader: impl FnOnce() -> io::Result<Box<dyn Reader>>,
    ) -> io::Result<Self> {
        let failed = |action: &str, error: io::Error| {
            let message = format!("cannot {action} the directory {}: {error}", path.display());
            io::Error::new(error.kind(), message)
        };
        if access == Access::ReadWrite {
            create(path).map_err(|error| failed("create", error))?;
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = rustix::fs::open(path, flags, Permissions::empty())
            .map_err(|error| failed("open", error.into()))?;
        if access == Access::ReadWrite {
            check_inheritance(fd.as_fd(), LOCK_NAME).map_err(|error| failed("write to", error))?;
        }
        let lock = Lock::take(&fd, access).map_err(|error| failed("lock", error))?;
        Ok(Self { reader: start_reader()?, lock, fd, path: path.to_owned(), access })
    }

    fn check_writable(&self) -> io::Result<()> {
        match self.access {
            Access::ReadWrite => Ok(()),
            Access::ReadOnly => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "the store is open for reading only",
            )),
        }
    }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn backend(&self) -> &'static str {
        self.reader.backend().name()
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let mut files = Vec::new();
        for entry in Dir::read_from(&self.fd)? {
            let entry = entry?;
            let stat = match rustix::fs::statat(&self.fd, entry.file_name(), AtFlags::empty()) {
                Err(Errno::NOENT) => continue,
                stat => stat?,
            };
            if FileType::from_raw_mode(stat.st_mode).is_file() {
                files.push(FileInfo {
                    name: entry.file_name().to_string_lossy().into_owned(),
                    bytes: stat.st_size.cast_unsigned(),
                });
            }
        }
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        let (flags, caching) = match mode {
            Mode::Read => (OFlags::RDONLY, Caching::Direct),
            Mode::Write(caching) => (OFlags::RDWR, caching),
            Mode::Create(caching) => (OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, caching),
        };
        if mode != Mode::Read {
            self.check_writable()?;
        }
        let fd = open_private(&self.fd, name, flags)?;
        Ok(Arc::new(OsFile::new(fd, caching)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.check_writable()?;
        Ok(rustix::fs::renameat(&self.fd, from, &self.fd, to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.check_writable()?;
        Ok(rustix::fs::unlinkat(&self.fd, name, AtFlags::empty())?)
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.check_writable()?;
        Ok(rustix::fs::fsync(&self.fd)?)
    }

    fn space(&self) -> io::Result<Space> {
        let stat = rustix::fs::fstatvfs(&self.fd)?;
        Ok(space_of(stat.f_blocks, stat.f_bavail, stat.f_frsize))
    }

    fn unlock(&self) {
        self.lock.iter().for_each(Lock::release);
    }

    fn submit(&self, reads: Vec<Read>) {
        let requests: Vec<_> = reads.into_iter().filter_map(Request::new).collect();
        if !requests.is_empty() {
            self.reader.submit(requests);
        }
    }
}

/// A filesystem that reports no blocks at all, as ramfs and some FUSE filesystems do, has no known
/// limit. If it does fill up, an allocation fails, as it does under a quota.
fn space_of(blocks: u64, free_blocks: u64, block_bytes: u64) -> Space {
    let bytes = |blocks: u64| blocks.saturating_mul(block_bytes).min(UNLIMITED_BYTES);
    match bytes(blocks) {
        0 => Space { total_bytes: UNLIMITED_BYTES, free_bytes: UNLIMITED_BYTES },
        total_bytes => Space { total_bytes, free_bytes: bytes(free_blocks) },
    }
}

fn open_private(directory: &OwnedFd, name: &str, mut flags: OFlags) -> Result<OwnedFd, Errno> {
    // A symbolic link would let the directory's owner choose any file for root to read or write.
    flags.set(OFlags::NOFOLLOW, is_root_in_foreign_folder(directory.as_fd()));
    let permissions = Permissions::RUSR | Permissions::WUSR;
    let fd = rustix::fs::openat(directory, name, flags | OFlags::CLOEXEC, permissions)?;
    if flags.contains(OFlags::CREATE) {
        inherit_owner_at(directory.as_fd(), name.as_ref());
    }
    Ok(fd)
}

/// Creates `path` and its missing parents, and makes their names durable.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = create_folder(&path)?;
    let mut parents = path.ancestors().skip(1);
    let sync = |parent| fs::File::open(parent)?.sync_all();
    if missing > 0 {
        return parents.take(missing).try_for_each(sync);
    }
    // Whoever made the directory may not have synced it. Its parent may be closed to us, though.
    if let Some(Err(error)) = parents.next().map(sync) {
        tracing::debug!("cannot sync the parent of {}: {error}", path.display());
    }
    Ok(())
}

struct Lock(OwnedFd);

impl Lock {
    /// Gives `None` to a reader of a directory without a lock file, such as a backup.
    fn take(directory: &OwnedFd, access: Access) -> io::Result<Option<Self>> {
        let (flags, operation) = match access {
            Access::ReadWrite => {
                (OFlags::RDWR | OFlags::CREATE, FlockOperation::NonBlockingLockExclusive)
            }
            Access::ReadOnly => (OFlags::RDONLY, FlockOperation::NonBlockingLockShared),
        };
        let fd = match open_private(directory, LOCK_NAME, flags) {
            Err(Errno::NOENT) if access == Access::ReadOnly => return Ok(None),
            fd => fd?,
        };
        match rustix::fs::flock(&fd, operation) {
            Ok(()) => Ok(Some(Self(fd))),
            Err(Errno::WOULDBLOCK) => Err(io::Error::new(
                ErrorKind::ResourceBusy,
                "it is in use by another process; stop that one or choose another directory",
            )),
            Err(error) => Err(error.into()),
        }
    }

    fn release(&self) {
        // If this fails, closing the file still unlocks it.
        let _ = rustix::fs::flock(&self.0, FlockOperation::Unlock);
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a child that is being spawned has a copy.
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_of_zero_or_beyond_any_disk_means_no_limit() {
        let unlimited = Space { total_bytes: UNLIMITED_BYTES, free_bytes: UNLIMITED_BYTES };
        assert_eq!(space_of(0, 0, 4096), unlimited);
        assert_eq!(space_of(100, 100, 0), unlimited);
        assert_eq!(space_of(u64::MAX, u64::MAX, 512), unlimited);
        assert_eq!(space_of(2, 0, 4096), Space { total_bytes: 8192, free_bytes: 0 });
    }
}
