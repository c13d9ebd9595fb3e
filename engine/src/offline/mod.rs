//! Work on a store that no daemon has open: what `forebay-tool` does.
//!
//! All of it uses the engine's own readers and writers. What only reads shares the directory's
//! lock and changes no byte. What writes takes the lock, never changes a file in place, and takes
//! effect by one replacement of the manifest, so it can be killed at any moment.
//!
//! Memory follows the keys that the daemon had in RAM and the damage, and not the size of the store.

mod bulk;
mod check;
mod compact;
mod finding;
mod folder;
mod image;
mod import;
mod inspect;
mod progress;
mod records;
mod repair;
mod sorted_keys;
mod sorter;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

pub use crate::io::inherit_owner;
pub use bulk::Bulk;
pub use check::verify;
pub use compact::compact;
pub use finding::{Effect, Finding, KeyName};
pub use folder::{belongs_to_store, holds_used_store};
pub use import::Import;
pub use inspect::{KeySize, Overview, SegmentUse, inspect};
pub use progress::Progress;
pub use records::{Change, RecordView, journal, segment_records};
pub use repair::{LOST_AND_FOUND, RepairOptions, Repaired, repair};
pub use sorted_keys::{KeySorter, SortedKey, SortedKeys};

use crate::api::Engine;
use crate::error::{Result, failed};
use crate::io::{Access, Backend};
use crate::options::Options;
use crate::runtime::Environment;
use crate::segment::Directory;

/// The memory budget for reading a store, which is enough to read ahead well.
const READING_BYTES: u64 = 32 << 20;

/// Opens a store for transactions that only read. One that was killed is recovered in memory.
pub fn open_read_only(path: &Path) -> Result<Engine> {
    let options = Options { memory_bytes: READING_BYTES, ..Options::default() };
    Engine::open_on(existing_store(path, Access::ReadOnly)?, options)
}

/// A locked directory.
struct Store {
    directory: Arc<Directory>,
    now_ms: u64,
}

impl Store {
    fn open(path: &Path, access: Access) -> Result<Self> {
        let Environment { disk, clock, seed, .. } = existing_store(path, access)?;
        Ok(Self { directory: Arc::new(Directory::new(disk, seed)), now_ms: clock.unix_ms() })
    }
}

impl Drop for Store {
    /// Unlocks at once, since reads that are still under way would otherwise keep the lock.
    fn drop(&mut self) {
        self.directory.disk.unlock();
    }
}

/// Locks the store at `path`. A folder that is no store is refused before a lock file is made in
/// it.
fn existing_store(path: &Path, access: Access) -> Result<Environment> {
    folder::ensure_store(path)?;
    Environment::system(path, Backend::Auto, access)
}

/// Removes a folder with all that is in it, if it exists.
fn remove_folder(path: &Path) -> Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(failed("remove", path)(cause)),
        _ => Ok(()),
    }
}
