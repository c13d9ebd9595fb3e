//! The typed API: what each type keeps in its sequences, and its operations.

mod keys;
mod list;
mod queue;
mod stream;
mod string;

pub use list::ListInfo;
pub use queue::{Claim, HeldJob, Holding, ID_WINDOW_MS, Policy, Push, QueueInfo, Receipt};
pub use stream::*;
