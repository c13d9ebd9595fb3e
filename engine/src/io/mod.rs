//! The one way to the disk: a flat directory of files.
//!
//! Writes and syncs block their caller. Reads either block or are submitted in batches and
//! complete on another thread.
//!
//! Writes and syncs are plain system calls even where there is io_uring, since the kernel would
//! pass them to a thread of its own anyway.

mod buffer;
mod os;
mod sim;

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use buffer::{AlignedBuf, BLOCK_BYTES};
pub use os::{Access, Backend, inherit_owner, open};
pub(crate) use os::{Scratch, create_file, create_folder, lock_shared};
pub use sim::{Counts, Operation, SimDisk, SyncSite};

/// A store's directory. Changes to names are durable only after [`Disk::sync_directory`].
pub trait Disk: Send + Sync {
    /// Where the files are, for messages.
    fn path(&self) -> &Path;
    /// What serves [`Disk::submit`]: `io_uring`, `threads` or `simulated`.
    fn backend(&self) -> &'static str;
    /// Every regular file, sorted by name.
    fn list(&self) -> io::Result<Vec<FileInfo>>;
    /// Opens one file.
    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>>;
    /// Renames atomically, replacing `to`. Open handles keep the file that they had.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a name. The space returns when the last handle closes.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes every earlier creation, rename and removal durable.
    #[track_caller]
    fn sync_directory(&self) -> io::Result<()>;
    /// The size of the filesystem, and what is left of it.
    fn space(&self) -> io::Result<Space>;
    /// Starts reads without waiting for them. Each one's `done` is called exactly once, on any
    /// thread, possibly before this returns.
    fn submit(&self, reads: Vec<Read>);
    /// On a disk that completes submitted reads only when it is asked: completes one, and says
    /// whether there was any. The engine calls this where it blocks on a read.
    fn poll(&self) -> bool {
        false
    }
    /// Lets others open the directory without waiting for reads to let go of this handle. Nothing
    /// may be written afterwards.
    fn unlock(&self) {}
}

/// An open file. Written bytes and a new length are durable only after [`File::sync`].
pub trait File: Any + Send + Sync {
    /// Reads `len` bytes at any alignment and passes them to `visit`; fewer only where the
    /// file ends.
    fn read(&self, offset: u64, len: usize, visit: &mut dyn FnMut(&[u8])) -> io::Result<()>;
    /// Writes all of `bytes`. Under [`Caching::Direct`] their address, their length and
    /// `offset` are multiples of [`BLOCK_BYTES`].
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Grows the file to at least `len` bytes and reserves their space. New bytes read as zeros.
    fn allocate(&self, len: u64) -> io::Result<()>;
    /// Cuts the file to `len` bytes.
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Makes earlier writes durable. After a failure they may be lost whatever later calls say.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Asks the kernel to forget the file's clean pages.
    fn drop_cache(&self);
    /// The file's length.
    fn size(&self) -> io::Result<u64>;
    /// Whether the file has another hard link, as a backup makes.
    fn is_linked(&self) -> io::Result<bool>;
    /// Makes sure that overwriting the file will need no new space, by giving it blocks of its own
    /// in place of any that it shares with a reflink copy. False if that is not possible.
    fn prepare_overwrite(&self) -> bool {
        true
    }
}

/// How to open a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// An existing file, for reads that bypass the page cache.
    Read,
    /// An existing file, for reads and writes.
    Write(Caching),
    /// A new empty file, private to its owner. Fails if the name exists.
    Create(Caching),
}

/// Whether I/O goes through the page cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// Bypasses it where the filesystem can.
    Direct,
    /// Goes through it, at any alignment.
    Buffered,
}

/// One entry of [`Disk::list`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    /// The name within the directory.
    pub name: String,
    /// The length.
    pub bytes: u64,
}

/// The answer of [`Disk::space`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// The whole filesystem.
    pub total_bytes: u64,
    /// What an unprivileged process may still take.
    pub free_bytes: u64,
}

/// Receives the bytes of a [`Read`], which are fewer than asked only where the file ends.
pub type ReadDone = Box<dyn FnOnce(io::Result<&[u8]>) + Send>;

/// A read at any alignment, into a buffer that the disk owns and reuses.
pub struct Read {
    /// A file that the same disk opened.
    pub file: Arc<dyn File>,
    /// The first byte.
    pub offset: u64,
    /// How many bytes.
    pub len: usize,
    /// Called with the outcome.
    pub done: ReadDone,
}
