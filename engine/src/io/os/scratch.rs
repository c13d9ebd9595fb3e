//! A directory that is only read, with temporary files laid over it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode as Permissions, OFlags};

use super::file::OsFile;
use crate::io::{Caching, Disk, File, FileInfo, Mode, Read, Space};

/// The folder for temporary files unless `TMPDIR` names one. `/tmp` is often in RAM.
const DEFAULT_FOLDER: &str = "/var/tmp";

/// The files that are created here have no name in any folder, so they vanish with the process.
/// They hide the store's files of the same name, and are not listed.
pub(crate) struct Scratch {
    store: Arc<dyn Disk>,
    folder: PathBuf,
    files: Mutex<BTreeMap<String, Arc<dyn File>>>,
}

impl Scratch {
    /// `store` must come from [`open`](super::open), since it serves the reads of all files.
    pub fn over(store: Arc<dyn Disk>) -> Arc<dyn Disk> {
        let folder = std::env::var_os("TMPDIR").map_or(DEFAULT_FOLDER.into(), PathBuf::from);
        Self::in_folder(store, folder)
    }

    /// The same, with the temporary files on the filesystem of `folder`.
    pub fn in_folder(store: Arc<dyn Disk>, folder: PathBuf) -> Arc<dyn Disk> {
        Arc::new(Self { store, folder, files: Mutex::default() })
    }

    fn create(&self, caching: Caching) -> io::Result<Arc<dyn File>> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let fd = rustix::fs::open(&self.folder, flags, Permissions::RUSR | Permissions::WUSR);
        let fd = fd.map_err(|cause| {
            let folder = self.folder.display();
            io::Error::other(format!("cannot make a temporary file in {folder}: {cause}"))
        })?;
        Ok(Arc::new(OsFile::new(fd, caching)))
    }
}

impl Disk for Scratch {
    fn path(&self) -> &Path {
        self.store.path()
    }

    fn backend(&self) -> &'static str {
        self.store.backend()
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        self.store.list()
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        if let Mode::Create(caching) = mode {
            self.files.lock().insert(name.to_owned(), self.create(caching)?);
        }
        let own = self.files.lock().get(name).cloned();
        own.map_or_else(|| self.store.open(name, Mode::Read), Ok)
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files.lock().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        self.store.space()
    }

    fn submit(&self, reads: Vec<Read>) {
        self.store.submit(reads);
    }

    fn unlock(&self) {
        self.store.unlock();
    }
}
