//! The typed API: what each type keeps in its sequences, and its operations.
//!
//! Each public method is one call of `Txn::operation`, which undoes it if it fails. Everything
//! inside is written against `Store`, so a type cannot reach the budgets or the journal, and one
//! type uses another through that type's helpers instead of its public methods.

mod algebra;
mod batch;
mod bulk;
mod collect;
mod dictionary;
mod hash;
mod keys;
pub(crate) mod layout;
mod list;
mod properties;
mod queue;
mod restore;
mod sample;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;

pub use algebra::{Aggregate, Combination, Operator};
pub use batch::Allowance;
pub(crate) use dictionary::{HASHED, hashed};
pub use dictionary::{Page, Step};
pub(crate) use list::{ELEMENTS, stamp, stamped_ms};
pub use list::{ListInfo, Search};
pub use queue::{
    BulkRelease, Claim, Controls, GROUP_BYTES_MAX, HeldJob, Holding, ID_WINDOW_MS, JobCursor,
    JobId, JobQuery, JobRecord, JobState, Lease, ListedJob, Note, Notes, Policy, Push, QueueInfo,
    Rate, Receipt,
};
pub(crate) use queue::{Waking, run_queue_timer};
pub use sample::Sample;
pub use sort::{Order, Sorting};
pub use sorted_set::{Edge, Rescored, Rescoring, Scored, Selection, Span};
pub(crate) use sorted_set::{append_sorted, sorted_entries};
pub use stream::*;
pub use string::{BitOperator, STRING_BYTES_MAX};
