//! Leases, delays, groups and bounds on plain lists.
//!
//! The ready jobs are the list itself. Everything else is in an object of the same name in the
//! database's queue space, whose deadline is when its timer next fires. A job moves between
//! the two as an entry, so a large one stays where it is on disk.

mod controls;
mod delays;
mod failure;
mod groups;
mod held;
mod id;
mod info;
mod lease;
mod listing;
mod names;
mod notes;
mod obstructed;
mod policy;
mod push;
mod rate;
mod reconcile;
mod record;
mod redrive;
mod release;
mod seal;
mod steer;
mod timers;
mod transfer;

pub(super) use controls::is_paused;
pub use controls::{Controls, Rate};
pub(super) use groups::{add_ready_head, end_ready_turn};
pub use held::Holding;
pub use id::{JobId, Receipt};
pub use info::QueueInfo;
pub use lease::{Claim, Lease};
pub use listing::{JobCursor, JobQuery, JobState, ListedJob};
pub use notes::{GROUP_BYTES_MAX, Note, Notes};
pub(crate) use obstructed::Waking;
pub use policy::Policy;
pub(super) use policy::policy_of;
pub use push::{ID_WINDOW_MS, Push};
pub(super) use reconcile::{describe, held_count, reconcile};
pub(super) use record::group_in;
pub use record::{HeldJob, JobRecord};
pub use release::BulkRelease;
pub(crate) use timers::run_queue_timer;

use crate::error::Result;
use crate::keyspace::{Db, Handle, Kind, Space};
use crate::txn::Store;

/// One entry, unless the policy is the default.
const POLICY: u8 = 0;
/// Leased jobs by receipt.
const LEASES: u8 = 1;
/// The end of each lease, then its receipt.
const LEASE_ENDS: u8 = 2;
/// Delayed jobs that are due first or that came in order, in the order in which they are due.
const NEAR: u8 = 3;
/// The other delayed jobs, in coarse buckets of time and within those as they came.
const FAR: u8 = 4;
/// Jobs that are out of attempts, until the dead-letter key takes them.
const PARKED: u8 = 5;
/// Jobs that cannot return while their key holds another type.
const STRANDED: u8 = 6;
/// The IDs of recent pushes, each with the time at which it is forgotten.
const IDS: u8 = 7;
/// That time, then the ID.
const ID_ENDS: u8 = 8;
/// One entry, unless the controls are the default.
const CONTROLS: u8 = 9;
/// The jobs that wait for an earlier one of their group, by group and then as they came.
const WAITING: u8 = 10;
/// The name of the group of each leased, delayed or parked job that has one.
const HELD_HEADS: u8 = 11;
/// While jobs wait: the seal that the list had when its heads were last known.
const SEAL: u8 = 12;
/// How far the search for groups without a head has come, while there is one.
const SWEEP: u8 = 13;
/// The claims that count against the rate, by time.
const CLAIMS: u8 = 14;

/// The length of a time in a tag, which is part of the format.
const TIME_BYTES: usize = 6;

/// Unix milliseconds in a form that sorts. It holds times up to the year 10889.
fn encode_time(time_ms: u64) -> [u8; TIME_BYTES] {
    let [_, _, time @ ..] = time_ms.min((1 << 48) - 1).to_be_bytes();
    time
}

fn decode_time(bytes: &[u8]) -> u64 {
    bytes.iter().take(TIME_BYTES).fold(0, |time, &byte| time << 8 | u64::from(byte))
}

/// A list's name, and the object that holds the rest of its queue.
#[derive(Clone, Copy)]
struct Queue<'k> {
    db: Db,
    key: &'k [u8],
    handle: Handle,
}

impl<'k> Queue<'k> {
    #[inline]
    fn find(store: &mut Store, db: Db, key: &'k [u8]) -> Result<Option<Self>> {
        Ok(store.find(Space::queues(db), key)?.map(|handle| Self { db, key, handle }))
    }

    fn create(store: &mut Store, db: Db, key: &'k [u8]) -> Self {
        Self { db, key, handle: store.create(Space::queues(db), key, Kind::Queue) }
    }

    fn find_or_create(store: &mut Store, db: Db, key: &'k [u8]) -> Result<Self> {
        Ok(Self::find(store, db, key)?.unwrap_or_else(|| Self::create(store, db, key)))
    }

    /// How many entries some parts have together.
    #[inline]
    fn count(self, store: &Store, parts: &[u8]) -> u64 {
        parts.iter().map(|&part| store.part(self.handle, part).len()).sum()
    }
}
