//! Segment files: they store byte strings under addresses that never change, and know which are
//! still wanted. They know nothing of keys or lists.
//!
//! Hot segments hold the journal and large values. Cold ones hold spilled chunks, apart from the
//! journal so that long-lived data does not keep its short-lived files on disk.
//!
//! Chunks are compressed as they are written. Large values are not, since that would slow pushes;
//! only those that live long enough to be compacted are. A segment with nothing live is recycled or
//! removed without copying, which is the normal end of a queue's data.

mod address;
pub(crate) mod copy;
mod counters;
pub(crate) mod directory;
pub(crate) mod format;
mod identity;
mod ledger;
pub(crate) mod liveness;
pub(crate) mod mend;
mod pin;
pub(crate) mod read;
mod sorter;
pub(crate) mod write;

pub(crate) use address::{Address, Blob, RecordId, SegmentId};
pub(crate) use counters::{Counters, count};
pub(crate) use directory::{Directory, FileName, NamedFile};
pub use identity::{Identity, Vote};
pub(crate) use ledger::{Ledger, Pager};
pub(crate) use pin::{Pin, SegmentPin, SegmentPins, WeakPin};
pub(crate) use read::{Fetcher, KeyName, Loan, PanicGuard, Reader, Reads};
pub use read::{Payload, Reference};
pub(crate) use sorter::{Sorted, Sorter};
