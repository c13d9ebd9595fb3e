//! Brings records back: from the cache if possible, else in batches off the lock.

mod cache;
mod delivery;
mod fetcher;
mod handles;
mod reader;

pub(crate) use fetcher::{Fetcher, PanicGuard};
pub(crate) use reader::{Reader, Reads};
