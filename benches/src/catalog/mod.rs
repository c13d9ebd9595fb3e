//! The workloads that `compare` and `load` run.

mod crowds;
pub mod delivery;
mod frameworks;
mod headline;
pub mod jobs;
pub mod lists;
mod types;
mod wide;
mod workload;

pub use workload::{Judged, Workload};

use anyhow::Result;

use crate::options::{RunOptions, Scale};

/// The workloads that the user asked for, or `None` after listing them.
pub fn choose(options: &RunOptions, scale: Scale) -> Result<Option<Vec<Workload>>> {
    let groups = [
        headline::workloads,
        crowds::workloads,
        frameworks::workloads,
        wide::workloads,
        delivery::workloads,
        types::workloads,
    ];
    let workloads = groups.into_iter().flat_map(|group| group(scale));
    options.choose(workloads.collect(), |row| &row.label, &["headline"])
}
