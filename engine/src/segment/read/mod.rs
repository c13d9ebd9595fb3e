//! Brings records back: from the cache if possible, else in batches off the lock.

mod cache;
mod fetcher;
mod handles;
mod order;
mod reader;

pub(crate) use fetcher::{Fetcher, PanicGuard};
pub(crate) use reader::{Reader, Reads};
