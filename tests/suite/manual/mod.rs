//! Keeps the manual true: its commands are run, and its links lead somewhere.
//!
//! `tests/README.md` says how a page marks its blocks for these tests.

mod commands;
mod links;
mod page;
