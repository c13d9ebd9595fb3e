//! Memory and disk: how much is used, how much is kept free, and which writes are admitted.
//!
//! Each budget has one owner here. They only keep accounts: spilling and freeing are the work of
//! the layers above, which ask them how much.

mod disk;
mod expiry;
mod memory;

pub(crate) use disk::{
    Demand, DiskBudget, DiskPressure, DiskUsage, Effect, Patience, Standing, Verdict,
};
pub(crate) use expiry::ExpiryDebt;

pub(crate) use memory::MemoryBudget;
