//! Memory and disk: how much is used, how much is kept free, and which writes are admitted.
//!
//! Each budget has one owner here. They only keep accounts: spilling and freeing are the work of
//! the layers above, which ask them how much.

mod disk;
mod expiry;
mod memory;

pub(crate) use disk::{DiskBudget, DiskPressure, DiskUsage};
pub(crate) use expiry::ExpiryDebt;
mod effect;

pub(crate) use effect::Effect;
pub(crate) use memory::MemoryBudget;
