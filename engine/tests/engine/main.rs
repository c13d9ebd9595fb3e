//! Tests of the engine through its public interface.

#![allow(clippy::unwrap_used)]

mod disk;
mod simulation;
