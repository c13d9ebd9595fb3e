//! Work on a store that no daemon has open: what `forebay-tool` does.
//!
//! All of it uses the engine's own readers and writers. What only reads shares the directory's
//! lock and changes no byte. What writes takes the lock, never changes a file in place, and takes
//! effect by one replacement of the manifest, so it can be killed at any moment.
//!
//! Keys that do not fit in memory move to disk as they do in the engine: to new segments of the
//! store if that is being rewritten, and otherwise to temporary files.

mod bulk;
mod check;
mod compact;
mod detach;
mod finding;
mod folder;
mod image;
mod import;
mod inspect;
mod progress;
mod pull;
mod records;
mod repair;
mod sorted_keys;

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

pub use crate::io::inherit_owner;
pub use bulk::Bulk;
pub use check::verify;
pub use compact::compact;
pub use detach::detach;
pub use finding::{Effect, Finding, KeyName};
pub use folder::{belongs_to_store, holds_used_store};
pub use import::Import;
pub use inspect::{KeySize, Overview, SegmentUse, inspect};
pub use progress::Progress;
pub use pull::{Checked, Pull, PullTarget};
pub use records::{Change, RecordView, journal, segment_records};
pub use repair::{LOST_AND_FOUND, RepairOptions, Repaired, repair};
pub use sorted_keys::{KeySorter, SortedKey, SortedKeys};

use crate::api::{Engine, open_for_writing};
use crate::error::{Result, failed};
use crate::io::{Access, Backend, Scratch};
use crate::options::Options;
use crate::runtime::{Environment, ensure_single};
use crate::segment::Directory;

/// The memory budget. With it most stores need no temporary files.
const MEMORY_BYTES: u64 = 64 << 20;

/// Opens a store for transactions that only read. One that was killed is recovered, but only in
/// memory and in temporary files.
pub fn open_read_only(path: &Path) -> Result<Engine> {
    let options = Options { memory_bytes: MEMORY_BYTES, ..Options::default() };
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
        let store =
            Self { directory: Arc::new(Directory::new(disk, seed)), now_ms: clock.unix_ms() };
        ensure_single(&store.directory, access).map(|()| store)
    }

    /// The directory, with temporary files in place of any that are created in it.
    fn with_scratch(&self) -> Arc<Directory> {
        let disk = Scratch::over(self.directory.disk.clone());
        Arc::new(Directory::new(disk, self.directory.secret()))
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
    if access == Access::ReadWrite {
        return open_for_writing(path, Backend::Auto);
    }
    let mut system = Environment::system(path, Backend::Auto, access)?;
    system.disk = Scratch::over(system.disk);
    Ok(system)
}

/// Removes a folder with all that is in it, if it exists.
fn remove_folder(path: &Path) -> Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(failed("remove", path)(cause)),
        _ => Ok(()),
    }
}
