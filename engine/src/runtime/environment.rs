//! What an engine takes from its surroundings.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::{Location, Result};
use crate::io::{self, Access, Disk};

/// Gives the time in Unix milliseconds.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

/// All that an engine takes from its surroundings, so that a test can supply it.
pub struct Environment {
    /// The store's directory.
    pub disk: Arc<dyn Disk>,
    /// The time, for expiry and pacing.
    pub clock: Clock,
    /// The source of salts and hash keys. It must be secret, and new each time a store is opened.
    pub seed: u64,
    /// Without threads, background work happens only in [`Engine::step`](crate::Engine::step) and where a caller
    /// would otherwise wait for it, so that a run can be repeated exactly.
    pub threads: bool,
    /// Under [`Access::ReadOnly`] no file is changed, and transactions must not write.
    pub access: Access,
}

impl Environment {
    /// A real directory, locked, with the system's clock.
    pub fn system(path: &Path, backend: io::Backend, access: Access) -> Result<Self> {
        let disk = io::open(path, backend, access)
            .map_err(|cause| Location { path: path.into(), offset: 0 }.failed("open", cause))?;
        let clock =
            Arc::new(|| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
        Ok(Self {
            disk,
            clock,
            seed: RandomState::new().hash_one(()),
            threads: access == Access::ReadWrite,
            access,
        })
    }
}
