//! The unlinked file that holds the blocks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

use crate::tuning::SPOOL_BLOCK_BYTES;

/// Room in the file for one block that did not compress. What a block leaves of it is a hole.
const SLOT_BYTES: u64 = 2 * SPOOL_BLOCK_BYTES as u64;

/// Where a block is.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    index: u32,
    len: u32,
}

/// The file, in slots of one size. It exists while any of them is in use.
#[derive(Default)]
pub(super) struct SpoolFile {
    directory: PathBuf,
    slots: Mutex<Slots>,
    bytes: AtomicU64,
    bytes_max: AtomicU64,
}

#[derive(Default)]
struct Slots {
    file: Option<Arc<File>>,
    count: u32,
    free: Vec<u32>,
}

impl Slot {
    fn offset(self) -> u64 {
        u64::from(self.index) * SLOT_BYTES
    }
}

impl SpoolFile {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, ..Self::default() }
    }

    pub fn set_bytes_max(&self, bytes: u64) {
        self.bytes_max.store(bytes, Relaxed);
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn write(&self, packed: &[u8]) -> io::Result<Slot> {
        if self.bytes.load(Relaxed) + SLOT_BYTES > self.bytes_max.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut slots = self.slots.lock();
        let file = match &mut slots.file {
            Some(file) => Arc::clone(file),
            none => Arc::clone(none.insert(tempfile::tempfile_in(&self.directory)?.into())),
        };
        let slot =
            Slot { index: slots.free.pop().unwrap_or(slots.count), len: packed.len() as u32 };
        slots.count = slots.count.max(slot.index + 1);
        drop(slots);
        self.bytes.fetch_add(slot.len.into(), Relaxed);
        file.write_all_at(packed, slot.offset()).map(|()| slot).inspect_err(|_| self.free(slot))
    }

    fn file(&self) -> io::Result<Arc<File>> {
        Ok(self.slots.lock().file.clone().ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn read(&self, slot: Slot) -> io::Result<Vec<u8>> {
        let mut packed = vec![0; slot.len as usize];
        self.file()?.read_exact_at(&mut packed, slot.offset()).map(|()| packed)
    }

    pub fn free(&self, slot: Slot) {
        // Where holes cannot be made, the space comes back with the whole file.
        let (file, flags) = (self.file(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        _ = file.as_ref().map(|file| fallocate(file, flags, slot.offset(), SLOT_BYTES));
        self.bytes.fetch_sub(slot.len.into(), Relaxed);
        let mut slots = self.slots.lock();
        slots.free.push(slot.index);
        if slots.free.len() == slots.count as usize {
            *slots = Slots::default();
        }
    }
}
