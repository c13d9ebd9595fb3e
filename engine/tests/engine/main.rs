//! Tests of the engine through its public interface.

#![allow(clippy::unwrap_used)]

mod damage;
mod disk;
mod expiry;
mod full_disk;
mod fuzz;
mod ignored_errors;
mod layers;
mod lock;
mod many_keys;
mod offline;
mod panics;
mod simulation;
mod spilling;
mod store;
mod streams;
mod syncs;
mod tasks;
mod threads;
mod timers;
