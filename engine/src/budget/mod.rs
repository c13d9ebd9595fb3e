//! Memory and disk: how much is used, how much is kept free, and which writes are admitted.
//!
//! Each budget has one owner here. They only keep accounts: spilling and freeing are the work of
//! the layers above, which ask them how much.

mod disk;
mod expiry;
mod memory;

pub(crate) use disk::{DiskBudget, DiskPressure, DiskUsage};
pub(crate) use expiry::ExpiryDebt;
pub(crate) use memory::MemoryBudget;

/// What a write adds. Removals and moves add nothing, and are never refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Growth {
    /// Work for later. Refused first.
    Job,
    /// A lock, a counter or a result, which a worker must write in order to take the next job.
    /// It has some headroom, unless it is large.
    Note,
}
