//! A durable list store that keeps indexes in RAM and backlogs on disk.

pub mod io;
