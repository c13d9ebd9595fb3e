//! Shows some files of a directory under other names, so that a store can be checked before it is in
//! place.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use crate::io::{Disk, File, FileInfo, Mode, Read, Space};

/// It can only be read.
pub(super) struct View {
    pub disk: Arc<dyn Disk>,
    /// The real name of each file that it shows.
    pub names: BTreeMap<String, String>,
}

impl Disk for View {
    fn path(&self) -> &Path {
        self.disk.path()
    }

    fn backend(&self) -> &'static str {
        self.disk.backend()
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let real = BTreeMap::from_iter(self.disk.list()?.into_iter().map(|it| (it.name, it.bytes)));
        let shown = self.names.iter().filter_map(|(name, real_name)| {
            Some(FileInfo { name: name.clone(), bytes: *real.get(real_name)? })
        });
        Ok(shown.collect())
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        match mode {
            Mode::Read => self.disk.open(self.names.get(name).ok_or(ErrorKind::NotFound)?, mode),
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        self.disk.space()
    }

    fn submit(&self, reads: Vec<Read>) {
        self.disk.submit(reads);
    }
}
