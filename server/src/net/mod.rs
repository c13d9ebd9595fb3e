//! Sockets: listening, admitting, and the task that drives each connection.

mod accept;
pub mod busy_poll;
mod driver;
mod socket;
pub mod standby;
mod tls;
mod transport;

pub use accept::{Listeners, accept_forever};
pub use socket::{Listener, Socket};
