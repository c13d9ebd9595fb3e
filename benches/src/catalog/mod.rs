//! The workloads that `compare` and `load` run.

pub mod delivery;
mod headline;
pub mod lists;
mod types;
mod wide;
mod workload;

pub use workload::{Judged, Workload};

use crate::options::Scale;

pub fn workloads(scale: Scale) -> Vec<Workload> {
    let groups = [
        headline::workloads,
        wide::workloads,
        delivery::workloads,
        types::workloads,
    ];
    groups.into_iter().flat_map(|group| group(scale)).collect()
}
