//! Every figure that trades speed against memory, disk or fairness, each with its reason.
//!
//! None of them is part of the stored format, and none decides whether a result is right.

pub(crate) mod memory;
pub(crate) mod read;
pub(crate) mod replication;
mod storage;
pub(crate) mod traffic;
mod turns;

pub(crate) use storage::{admission, checkpoint, cold, disk, journal, reclaim};
pub(crate) use turns::{commit, task, threads, timers, transaction};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
