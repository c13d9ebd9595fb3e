//! Stores what connections have no memory for: requests that were sent ahead of what their client
//! reads, long transactions, and long replies.
//!
//! Blocks go to one unlinked file beside the store. They are compressed, which makes a pipeline of
//! pops small enough to stay in memory, so that it can drain a full disk. Whoever can wait leaves the
//! work to a thread of its own, so that a slow disk holds up nobody else.

mod file;
mod stream;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

pub use stream::{BlockReader, BlockWriter};

use self::file::{Slot, SpoolFile};
use crate::log::Throttle;
use crate::tuning::SPOOL_BLOCK_BYTES;

const COMPRESSION_LEVEL: i32 = 1;
/// For a block that goes to the file while the engine is locked: little slower than a copy.
const HURRIED_COMPRESSION_LEVEL: i32 = -200;

type Job = Box<dyn FnOnce() + Send>;

/// Up to `SPOOL_BLOCK_BYTES` of a connection's bytes. Dropping it frees its place.
pub struct Block {
    place: Place,
    spooler: Spooler,
}

enum Place {
    Memory(Box<[u8]>),
    File(Slot),
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Place::File(slot) = self.place {
            let file = Arc::clone(&self.spooler.file);
            _ = self.spooler.jobs.send(Box::new(move || file.free(slot)));
        }
    }
}

impl Block {
    /// Whether it is in the file.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    /// The memory that it takes.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Block>() + if let Place::Memory(bytes) = &self.place { bytes.len() } else { 0 }
    }

    /// Its bytes.
    pub async fn load(self) -> io::Result<Vec<u8>> {
        self.spooler.clone().run(move || self.load_now()).await
    }

    /// The same, on the caller's thread.
    pub fn load_now(&self) -> io::Result<Vec<u8>> {
        let unpack = |packed: &[u8]| zstd::bulk::decompress(packed, SPOOL_BLOCK_BYTES);
        match &self.place {
            Place::Memory(packed) => unpack(packed),
            Place::File(slot) => unpack(&self.spooler.file.read(*slot)?),
        }
    }
}

/// A handle on the file and the thread, which ends when all handles and blocks are gone.
#[derive(Clone)]
pub struct Spooler {
    jobs: mpsc::Sender<Job>,
    file: Arc<SpoolFile>,
}

impl Spooler {
    /// Starts the thread. The file is made in `directory` when it is needed.
    pub fn start(directory: PathBuf) -> Spooler {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::Builder::new()
            .name("forebay-spool".into())
            .spawn(move || queue.into_iter().for_each(|job| job()))
            .expect("a starting daemon can make a thread");
        Spooler { jobs, file: Arc::new(SpoolFile::new(directory)) }
    }

    /// Says what pushes may still take of the disk. The file takes at most half of that, and so none
    /// of the space that the store keeps for draining.
    pub fn set_disk_room(&self, bytes: u64) {
        self.file.set_bytes_max(bytes / 2);
    }

    /// What the blocks in the file take.
    pub fn file_bytes(&self) -> u64 {
        self.file.bytes()
    }

    /// Makes a block of `bytes`. It stays in memory unless `prefers_disk` and the disk has room.
    pub async fn store(&self, bytes: Vec<u8>, prefers_disk: bool) -> io::Result<Block> {
        let spooler = self.clone();
        self.run(move || spooler.pack(&bytes, prefers_disk.then_some(COMPRESSION_LEVEL))).await
    }

    /// Makes a block of `bytes` on the caller's thread. It is in the file if the disk has room.
    pub fn store_now(&self, bytes: &[u8]) -> io::Result<Block> {
        self.pack(bytes, Some(HURRIED_COMPRESSION_LEVEL))
    }

    fn pack(&self, bytes: &[u8], level_on_disk: Option<i32>) -> io::Result<Block> {
        static WARNED: Throttle = Throttle::new();
        let write = |level| self.file.write(&compress(bytes, level)?);
        let place = match level_on_disk.map(write) {
            Some(Ok(slot)) => Place::File(slot),
            failure => {
                if let Some(Err(error)) = failure.filter(|_| WARNED.allows()) {
                    tracing::warn!(%error, "cannot keep a client's requests or replies on disk");
                }
                Place::Memory(compress(bytes, COMPRESSION_LEVEL)?.as_slice().into())
            }
        };
        Ok(Block { place, spooler: self.clone() })
    }

    /// Does `work` on the spooler's thread.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, outcome) = oneshot::channel();
        _ = self.jobs.send(Box::new(move || _ = sender.send(work())));
        outcome.await.map_err(io::Error::other)?
    }
}

/// With a checksum, since the bytes come back from the disk as commands and as jobs.
fn compress(bytes: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(level)?;
    compressor.include_checksum(true)?;
    compressor.compress(bytes)
}
