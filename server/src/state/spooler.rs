//! Stores what clients have sent ahead of what they read.
//!
//! Blocks are compressed, which makes a pipeline of pops small enough to stay in memory, so that it
//! can drain a full disk. The rest goes to one unlinked file beside the store. All of this happens
//! on a thread of its own, so a slow disk holds up only the connections that wait for it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use forebay_engine::Engine;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::oneshot;

use crate::log::Throttle;
use crate::tuning::SPOOL_BLOCK_BYTES;

/// Room in the file for one block that did not compress. What a block leaves of it is a hole.
const SLOT_BYTES: u64 = 2 * SPOOL_BLOCK_BYTES as u64;
const COMPRESSION_LEVEL: i32 = 1;

type Job = Box<dyn FnOnce(&mut SpoolFile) + Send>;

/// Up to `SPOOL_BLOCK_BYTES` of a connection's input. Dropping it frees its place.
pub struct Block(Place);

enum Place {
    Memory(Box<[u8]>),
    File(Slot),
}

struct Slot {
    index: u32,
    len: u32,
    jobs: mpsc::Sender<Job>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Slot { index, len, .. } = *self;
        _ = self.jobs.send(Box::new(move |file| file.free(index, len)));
    }
}

impl Block {
    /// Whether it is in the file.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.0, Place::File(_))
    }

    /// The memory that it takes.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Block>() + if let Place::Memory(bytes) = &self.0 { bytes.len() } else { 0 }
    }
}

/// The handle of the thread, which ends when this and all blocks are gone.
pub struct Spooler {
    jobs: mpsc::Sender<Job>,
    file_bytes: Arc<AtomicU64>,
}

impl Spooler {
    /// Starts the thread. The file is made in `directory` when it is needed.
    pub(super) fn start(engine: Engine, directory: PathBuf) -> Spooler {
        let ((jobs, queue), file_bytes) = (mpsc::channel::<Job>(), Arc::default());
        let bytes = Arc::clone(&file_bytes);
        let mut file =
            SpoolFile { engine, directory, file: None, slots: 0, free: Vec::new(), bytes };
        std::thread::Builder::new()
            .name("forebay-spool".into())
            .spawn(move || queue.into_iter().for_each(|job| job(&mut file)))
            .expect("a starting daemon can make a thread");
        Spooler { jobs, file_bytes }
    }

    /// What the blocks in the file take.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes.load(Relaxed)
    }

    /// Makes a block of `bytes`. It stays in memory unless `prefers_disk` and the disk has room.
    pub async fn store(&self, bytes: Vec<u8>, prefers_disk: bool) -> io::Result<Block> {
        static WARNED: Throttle = Throttle::new();
        let jobs = self.jobs.clone();
        self.run(move |file| {
            let packed = compress(&bytes)?;
            match prefers_disk.then(|| file.write(&packed)) {
                Some(Ok(index)) => {
                    return Ok(Block(Place::File(Slot { index, len: packed.len() as u32, jobs })));
                }
                Some(Err(error)) if WARNED.allows() => {
                    tracing::warn!(%error, "cannot keep a client's pipeline on disk");
                }
                _ => {}
            }
            Ok(Block(Place::Memory(packed.as_slice().into())))
        })
        .await
    }

    /// The bytes of a block.
    pub async fn load(&self, block: Block) -> io::Result<Vec<u8>> {
        self.run(move |file| match &block.0 {
            Place::Memory(packed) => zstd::bulk::decompress(packed, SPOOL_BLOCK_BYTES),
            Place::File(slot) => zstd::bulk::decompress(&file.read(slot)?, SPOOL_BLOCK_BYTES),
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut SpoolFile) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = oneshot::channel();
        _ = self.jobs.send(Box::new(move |file| _ = sender.send(work(file))));
        outcome.await.map_err(io::Error::other)?
    }
}

/// With a checksum, since the bytes come back from the disk as commands.
fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(bytes)
}

/// The file, in slots of one size. It exists while any of them is in use.
struct SpoolFile {
    engine: Engine,
    directory: PathBuf,
    file: Option<File>,
    slots: u32,
    free: Vec<u32>,
    bytes: Arc<AtomicU64>,
}

impl SpoolFile {
    /// The file takes at most half of what pushes may still take, and so none of the space that
    /// the store keeps for draining.
    fn write(&mut self, packed: &[u8]) -> io::Result<u32> {
        let room_bytes = self.engine.stats().figure("disk_room_bytes").unwrap_or(0);
        if self.bytes.load(Relaxed) + SLOT_BYTES > room_bytes / 2 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.directory)?),
        };
        let index = self.free.pop().unwrap_or(self.slots);
        self.slots = self.slots.max(index + 1);
        self.bytes.fetch_add(packed.len() as u64, Relaxed);
        let written = file.write_all_at(packed, u64::from(index) * SLOT_BYTES);
        written.map(|()| index).inspect_err(|_| self.free(index, packed.len() as u32))
    }

    fn read(&self, slot: &Slot) -> io::Result<Vec<u8>> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut packed = vec![0; slot.len as usize];
        file.read_exact_at(&mut packed, u64::from(slot.index) * SLOT_BYTES).map(|()| packed)
    }

    fn free(&mut self, index: u32, len: u32) {
        self.bytes.fetch_sub(len.into(), Relaxed);
        self.free.push(index);
        if self.free.len() == self.slots as usize {
            (self.file, self.slots, self.free) = Default::default();
        } else if let Some(file) = &self.file {
            // Where holes cannot be made, the space comes back with the whole file.
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(file, flags, u64::from(index) * SLOT_BYTES, SLOT_BYTES);
        }
    }
}
