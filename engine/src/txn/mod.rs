//! The state behind the engine's one lock, and the transactions that change it.
//!
//! Types are built from a handful of changes to objects and their sequences. Each of those is
//! journaled by position, can be undone, and is captured for a checkpoint in progress, so a type
//! needs no code of its own for atomicity, recovery, spilling or freeing space.

mod attempt;
mod capture;
mod entries;
mod handle;
mod hold;
mod interests;
mod keys;
mod memory;
pub(crate) mod meters;
mod objects;
mod operation;
mod parts;
mod room;
mod scan;
mod stats;
mod trash;
mod undo;
mod value;

use std::sync::Weak;

pub use attempt::Attempt;
pub(crate) use attempt::RetryState;
pub(crate) use capture::Capture;
pub use entries::{Entries, Item};
pub(crate) use handle::Store;
pub use handle::Txn;
pub(crate) use hold::Hold;
pub use interests::{Interest, Served, Waiter, WaiterId, Watch};
pub(crate) use memory::Memory;
pub(crate) use objects::Glance;
pub(crate) use operation::Operation;
pub(crate) use room::{Growth, Room};
pub use scan::Search;
pub(crate) use scan::{LongScan, Matches};
pub use stats::Stats;
pub use value::Value;
pub(crate) use value::{Held, Stored};

use crate::checkpoint::Manifest;
use crate::keyspace::Keyspace;
use crate::options::Options;
use crate::runtime::Gathering;
use crate::segment::{Ledger, Pin, Work};
use crate::sequence::Shape;

pub(crate) struct State {
    pub keyspace: Keyspace,
    pub ledger: Ledger,
    pub books: Books,
}

/// All of the state but the data.
pub(crate) struct Books {
    pub options: Options,
    pub shape: Shape,
    pub memory: Memory,
    pub room: Room,
    pub capture: Option<Capture>,
    /// The last durable checkpoint, and the work that had been done when it began.
    pub manifest: Manifest,
    pub checkpointed: Work,
    pub pin: Pin,
    pub interests: interests::Interests,
    pub holds: Vec<Weak<Hold>>,
    pub gathering: Gathering,
    pub meters: meters::Meters,
    pub random: fastrand::Rng,
    pub expired_keys: u64,
    /// Set when the timer thread has work sooner than it expects.
    pub timers_due: bool,
    /// During an import the journal takes only values, and no segment is freed or compacted.
    pub is_importing: bool,
    unit: undo::Unit,
    serial: u64,
    /// The slot at which releasing deleted keys goes on.
    trash_hand: u32,
}

impl Books {
    pub fn new(options: Options, manifest: Manifest, seed: u64) -> Self {
        Self {
            shape: Shape::new(options.chunk_bytes),
            memory: Memory::new(options.memory_bytes),
            room: Room::default(),
            capture: None,
            manifest,
            checkpointed: Work::default(),
            pin: Pin::default(),
            interests: interests::Interests::default(),
            holds: Vec::new(),
            gathering: Gathering::default(),
            meters: meters::Meters::default(),
            random: fastrand::Rng::with_seed(seed),
            expired_keys: 0,
            timers_due: false,
            is_importing: false,
            unit: undo::Unit::default(),
            serial: 0,
            trash_hand: 0,
            options,
        }
    }

    /// The memory that waits to be written: spilled chunks, and keys that a checkpoint in progress
    /// had to capture ahead of their turn.
    pub fn backlog_bytes(&self, ledger: &Ledger) -> usize {
        let captured = self.capture.as_ref().map_or(0, |capture| capture.changes.bytes.len());
        ledger.cold.spilled_bytes as usize + captured
    }

    /// A number that this run has not used yet.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
