//! What an engine takes from its surroundings.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

use crate::clock::{Clock, SystemClock};
use crate::error::{Result, failed};
use crate::io::{self, Access, Disk};

/// All that an engine takes from its surroundings, so that a test can supply it.
#[derive(Clone)]
pub struct Environment {
    /// The store's directory.
    pub disk: Arc<dyn Disk>,
    /// The time, for expiry and pacing.
    pub clock: Arc<dyn Clock>,
    /// The source of salts and hash keys. It must be secret, and new each time a store is opened.
    pub seed: u64,
    /// Without threads, background work happens only in [`Engine::step`](crate::Engine::step) and
    /// while a call blocks, so that a run can be repeated exactly.
    pub threads: bool,
    /// Under [`Access::ReadOnly`] no file is changed, and a transaction that writes fails.
    pub access: Access,
}

impl Environment {
    /// A real directory, locked, with the system's clock.
    pub fn system(path: &Path, backend: io::Backend, access: Access) -> Result<Self> {
        let disk = io::open(path, backend, access).map_err(failed("open", path))?;
        Ok(Self {
            disk,
            clock: Arc::new(SystemClock::new()),
            seed: RandomState::new().hash_one(()),
            threads: access == Access::ReadWrite,
            access,
        })
    }
}
