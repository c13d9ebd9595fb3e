//! Puts records on disk. The heads hand out addresses under the engine's lock; the writers do
//! the I/O off it, in the same order.

mod cold;
mod cold_writer;
mod compact;
mod reserve;

pub(crate) use cold::ColdHead;
pub(crate) use cold_writer::ColdWriter;
pub(crate) use compact::{Compacted, Compaction};
pub(crate) use reserve::Reserve;
