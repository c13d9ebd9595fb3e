//! One module for each subcommand.

pub mod budget;
pub mod compare;
pub mod device;
pub mod load;
mod sample;
pub mod scenario;
