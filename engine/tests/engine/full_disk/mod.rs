//! A full store answers, restarts and can be drained.

mod draining;
mod overfilling;
mod rig;
mod sharing;
mod workers;
