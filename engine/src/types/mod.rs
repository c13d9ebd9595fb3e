//! The typed API: what each type keeps in its sequences, and its operations.

mod keys;
mod list;
mod string;

pub use list::ListInfo;
