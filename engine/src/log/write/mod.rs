//! Puts records on disk. The heads hand out addresses under the engine's lock; the writers do
//! the I/O off it, in the same order.

mod ballast;
mod cold;
mod compact;
mod hot;
mod journal;
mod spares;

pub(crate) use ballast::Ballast;
pub(crate) use cold::{ColdHead, ColdWriter};
pub(crate) use compact::{Compacted, Compaction};
pub(crate) use hot::HotHead;
pub(crate) use journal::{Journal, JournalWriter};
pub(crate) use spares::Spares;
