//! The three implementations of the disk.

mod contract;
mod directory;
mod simulated;

use std::path::Path;
use std::sync::Arc;

use forebay_engine::simulation::{self, Access, Backend, Caching, Disk, File, Mode};

/// The real back ends that this machine allows. Containers often forbid io_uring.
pub fn real_backends() -> Vec<Backend> {
    let dir = tempfile::tempdir().unwrap();
    if let Err(error) = simulation::open(dir.path(), Backend::IoUring, Access::ReadWrite) {
        forebay_tests::skip(&format!("io_uring for one of its two runs ({error})"));
        return vec![Backend::Threads];
    }
    vec![Backend::IoUring, Backend::Threads]
}

fn open_real(path: &Path, backend: Backend) -> Arc<dyn Disk> {
    simulation::open(path, backend, Access::ReadWrite).unwrap()
}

fn create(disk: &dyn Disk, name: &str, bytes: &[u8]) -> Arc<dyn File> {
    let file = disk.open(name, Mode::Create(Caching::Buffered)).unwrap();
    file.write(0, bytes).unwrap();
    file
}

fn read(file: &dyn File, offset: u64, len: usize) -> Vec<u8> {
    let mut found = None;
    let keep = &mut |bytes: &[u8]| assert!(found.replace(bytes.to_vec()).is_none());
    file.read(offset, len, keep).unwrap();
    found.unwrap()
}

fn names(disk: &dyn Disk) -> Vec<String> {
    let files = disk.list().unwrap().into_iter();
    files.map(|file| file.name).filter(|name| name != "LOCK").collect()
}
