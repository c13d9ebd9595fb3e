//! The segmented log: it stores byte strings, gives each an address that never changes, and
//! knows which are still wanted. It knows nothing of keys or lists.
//!
//! The hot head takes the journal and large values. The cold head takes spilled chunks, so that
//! long-lived data does not pin short-lived data.

mod address;
pub(crate) mod copy;
mod counters;
pub(crate) mod directory;
pub(crate) mod format;
mod ledger;
pub(crate) mod liveness;
mod pin;
pub(crate) mod read;
pub(crate) mod write;

pub(crate) use address::{Address, Blob, RecordId, SegmentId};
pub(crate) use counters::{Counters, count};
pub(crate) use directory::{Directory, FileName, NamedFile};
pub(crate) use ledger::{Ledger, Pager, Work};
pub(crate) use pin::Pin;
pub(crate) use read::{Fetcher, Reader, Reads};
