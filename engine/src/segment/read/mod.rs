//! Brings records back: from the cache if possible, else in batches off the lock.

mod budget;
mod cache;
mod delivery;
mod direct;
mod fetcher;
mod handles;
mod mending;
mod missing_keys;
mod reader;
mod reads;
mod reference;
mod slices;
mod vicinity;

pub(crate) use budget::Loan;
pub(crate) use fetcher::{Fetcher, PanicGuard};
pub(crate) use missing_keys::KeyName;
pub use reader::Payload;
pub(crate) use reader::Reader;
pub(crate) use reads::Reads;
pub use reference::Reference;
