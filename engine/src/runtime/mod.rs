//! What an open store's threads share.

mod commit;
mod environment;
pub(crate) mod jobs;
pub(crate) mod recovery;
mod retry;
mod session;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use event_listener::Event;
use parking_lot::Mutex;

pub(crate) use commit::Gathering;
pub use commit::Ticket;
pub use environment::{Clock, Environment};
pub use session::Session;

use self::jobs::Background;
use crate::error::{Error, Result};
use crate::io::Access;
use crate::journal::Journal;
use crate::segment::{Directory, Fetcher};
use crate::txn::State;

pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub directory: Arc<Directory>,
    pub fetcher: Arc<Fetcher>,
    pub journal: Journal,
    pub background: Background,
    pub clock: Clock,
    pub threads: bool,
    pub access: Access,
    /// Once set, nothing more is changed or acknowledged.
    pub failure: OnceLock<Error>,
    pub stopped: Event,
    /// Whether writers are ahead of the background work, so that replies are held back.
    pub congested: AtomicBool,
    /// Notified when the journal advances, congestion ends or the engine stops.
    pub progress: Event,
}

impl Shared {
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    /// Stops the engine for good.
    pub fn stop(&self, reason: Error) {
        if self.failure.set(reason.clone()).is_ok() && !matches!(reason, Error::Closed) {
            tracing::error!(
                "{reason}; nothing more is acknowledged until the store is opened again"
            );
        }
        self.progress.notify(usize::MAX);
        self.stopped.notify(usize::MAX);
        self.background.wake_all();
    }

    /// Stops the engine after a failed write or sync. A full disk is only passed on.
    pub fn guard<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if !matches!(error, Error::DiskFull(_)) {
                self.stop(error.clone());
            }
        })
    }
}
