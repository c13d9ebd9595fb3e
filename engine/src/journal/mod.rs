//! The journal: every transaction's changes and large values, in order, in the hot segments.

mod head;
mod position;
mod spares;
pub(crate) mod tail;
mod writer;

pub(crate) use head::JournalHead;
pub(crate) use position::Position;
pub(crate) use spares::Spares;
pub(crate) use writer::{Journal, JournalWriter};
