//! The stored state from which recovery starts.
//!
//! A checkpoint file is a list of changes to slots and accounts: first all of them, then those of
//! each later checkpoint. The manifest says how much of which file counts, and where the journal
//! takes over. Replacing the manifest is what makes a checkpoint happen.

mod basis;
mod bounded;
mod capture;
mod changes;
mod debt;
mod file;
mod manifest;

pub(crate) use basis::Basis;
pub(crate) use bounded::{Unloaded, load_within};
pub(crate) use capture::Capture;
pub(crate) use changes::{Changes, guess_slots};
pub(crate) use debt::{LastCheckpoint, Work};
pub(crate) use file::{CheckpointWriter, load, scanner};
pub(crate) use manifest::Manifest;
