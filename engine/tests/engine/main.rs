//! Tests of the engine through its public interface.

#![allow(clippy::unwrap_used)]

mod bulk;
mod cold_files;
mod damage;
mod disk;
mod evictions;
mod expiry;
mod full_disk;
mod fuzz;
mod group_commit;
mod groups;
mod held_back;
mod ignored_errors;
mod large_transactions;
mod layers;
mod lock;
mod long_members;
mod many_keys;
mod meters;
mod offline;
mod panics;
mod random_changes;
mod references;
mod releases;
mod replica;
mod simulation;
mod smaller_budget;
mod spilling;
mod store;
mod streams;
mod syncs;
mod tasks;
mod threads;
mod timers;

use forebay_engine::{Db, Kind, Result, Txn};

/// Scans a database to its end.
fn each_key(txn: &mut Txn, db: Db, mut visit: impl FnMut(&[u8], Kind)) -> Result<()> {
    let mut cursor = txn.scan(db, 0, usize::MAX, &mut visit)?;
    while cursor != 0 {
        cursor = txn.scan(db, cursor, usize::MAX, &mut visit)?;
    }
    Ok(())
}
