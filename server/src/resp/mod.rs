//! The wire protocol: bytes to requests, and replies to bytes.

pub mod extended;
mod failure;
pub mod number;
mod output;
mod parser;
mod reply;
mod requests;
pub mod words;

pub use failure::Failure;
pub use output::Output;
pub use parser::{Limits, Parser, ProtocolError};
pub use reply::{Block, Layout, Pipe, Reply, Serve, Streamed};
pub use requests::{Args, Requests};

/// The version of RESP that a connection or a script speaks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Protocol {
    /// What every connection starts with.
    #[default]
    Resp2 = 2,
    /// Adds maps, sets, doubles, one kind of nil and pushed messages.
    Resp3 = 3,
}
