//! The journal: every transaction's changes and large values, in order, in the hot segments.
//!
//! Transactions add to the [`JournalHead`] under the engine's lock. A batch of them then takes four
//! steps, of which only the first needs that lock:
//!
//! 1. *Prepare* ends the batch with a commit record, and takes it from the head.
//! 2. *Submit* claims the files and space that it needs, and writes it.
//! 3. *Complete* syncs it, if the options ask for that. The *synced* watermark says how far a power
//!    cut cannot alter the journal on this disk.
//! 4. *Commit* declares it final. Replies, checkpoints and the freeing of space wait for the
//!    *committed* watermark, and for no other. In a group that waits for the other nodes too.

mod head;
pub(crate) mod log;
mod position;
mod read_checks;
mod spares;
pub(crate) mod tail;
mod writer;

pub(crate) use head::{JournalHead, Mark, slack_bytes};
pub(crate) use position::Position;
pub use position::Ticket;
pub(crate) use spares::{Spares, Urgency};
pub(crate) use writer::{Journal, JournalWriter};
