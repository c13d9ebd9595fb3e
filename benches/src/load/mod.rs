//! The load generator: runs phases of jobs against a RESP server and verifies the replies.
//!
//! It shares the machine with the server, so every cycle that it spends caps the result. It uses
//! one thread, allocates nothing per request, and makes one write and one read per batch.

mod connection;
mod driver;
mod ledger;
mod measurement;
mod outbox;
mod payload;
mod phase;
mod session;
mod template;
#[cfg(test)]
mod tests;

pub use ledger::{Ledger, Order};
pub use measurement::Measurement;
pub use payload::{Content, Payloads, STAMP_BYTES};
pub use phase::{Crew, Expect, Jobs, Phase, Pick};
pub use session::Session;
