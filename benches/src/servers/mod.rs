//! Finds, configures and runs the servers under test.

mod product;
mod roster;
mod server;

pub use product::{Family, Fsync, Product, Settings};
pub use roster::{DATA_PARENT, ServerOptions};
pub use server::Server;
