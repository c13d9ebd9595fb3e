//! A full store answers, restarts and can be drained.

mod draining;
mod groups;
mod overfilling;
mod retries;
mod rig;
mod sharing;
mod workers;
