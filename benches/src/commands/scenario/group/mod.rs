//! Three nodes on one machine, which acknowledge a job once two of them have synced it.

#[cfg(feature = "brokers")]
mod brokers;
mod members;
mod outages;
mod rates;
mod redis;

pub use outages::{failover, failover_with_backlog, snapshot};
pub use rates::{large_jobs, pipelined, unpipelined};
