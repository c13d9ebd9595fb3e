//! Sockets: listening, admitting, and the task that serves each connection.

mod accept;
mod connection;
mod input;
mod socket;
mod tls;
mod transport;
pub mod vigil;

pub use accept::{Listeners, accept_forever};
pub use socket::{Listener, Socket};
