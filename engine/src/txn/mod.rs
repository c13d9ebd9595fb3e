//! The state behind the engine's one lock, and the transactions that change it.
//!
//! A program holds a [`Txn`]. Each of its operations is written against a [`Store`], which offers a
//! handful of changes to keys and their sequences. Each of those is journaled by position, can be
//! undone, and is captured for a checkpoint in progress. So a type needs no code of its own for
//! atomicity, recovery, spilling or freeing space, and has no way to reach them.

mod accesses;
mod attempt;
mod bulk_load;
mod dataset;
mod entries;
mod evict;
mod following;
mod gate;
mod handle;
mod interests;
mod key_list;
mod keys;
mod load;
mod locator;
mod meters;
mod neighbours;
mod objects;
mod observer;
mod obstacles;
mod operation;
mod overflow;
mod parts;
mod payload;
mod pinned;
mod read_ahead;
mod redo;
mod relief;
mod replay;
mod savepoint;
mod snapshot;
mod spill;
mod state;
mod stats;
mod store;
mod task;
mod traffic;
mod trash;
mod undo;
mod value;
mod working_memory;

pub use accesses::Lookups;
pub use attempt::Attempt;
pub(crate) use attempt::{RetryState, Wait};
pub(crate) use bulk_load::BulkLoad;
pub use entries::{Entries, Item};
pub(crate) use following::follows;
pub use handle::Txn;
pub use interests::{Interest, Served, Waiter, WaiterId, Watch};
pub use key_list::KeyList;
pub(crate) use keys::Scope;
pub(crate) use locator::Locator;
pub(crate) use objects::Lookup;
pub use observer::{Change, Observer};
pub(crate) use obstacles::{Obstacle, ObstacleChange};
pub(crate) use operation::Operation;
pub use payload::Form;
pub(crate) use redo::Logging;
pub(crate) use relief::Outlet;
pub(crate) use replay::each_operation;
pub(crate) use state::State;
pub use stats::Stats;
pub(crate) use store::Store;
pub(crate) use task::{
    Driver, Finished, Held, Name, Resumable, StepFuture, Steps, Task, Work, is_task_key,
};
pub use traffic::{JobEvent, QueueTraffic};
pub use value::Value;
pub(crate) use value::{OwnedEntry, StoredValue};
