//! Finds, configures and runs the servers under test.

mod process;
mod product;
mod roster;
mod server;

pub use process::{PATIENCE, POLL, Process, free_addresses};
pub use product::{Family, Fsync, Product, Settings};
pub use roster::{DATA_PARENT, ServerOptions};
pub use server::Server;
