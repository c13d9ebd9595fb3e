//! Sockets: listening, admitting, and the task that drives each connection.

mod accept;
pub mod busy_poll;
mod driver;
mod group;
mod socket;
pub mod standby;
mod tls;
mod transport;

pub use accept::{Front, Listeners, accept_forever, listen_for_peers};
pub use group::{Dialer, Router, serve_peers};
pub use socket::{Listener, Socket};
pub use tls::Certificates;
