//! A member's sockets: those to the other members, and those of clients, wherever the leader is.

mod peers;
mod router;
mod sentinel;
mod splice;

pub use peers::{Dialer, serve_peers};
pub use router::Router;
pub(super) use sentinel::serve_sentinel;
