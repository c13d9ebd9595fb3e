//! Jobs that are not in their list: leased, delayed or parked.

use std::fmt;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{
    FAR, LEASE_ENDS, LEASES, NEAR, PARKED, Queue, STRANDED, TIME_BYTES, decode_time, encode_time,
};
use crate::codec::Decoder;
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{Item, Store, Txn, Value};
use crate::types::list::{stamp, stamped_ms};

/// Proves a lease. No two are the same, also across restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Receipt(pub(super) u128);

impl Receipt {
    /// Reads the form that `Display` writes.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let digit = |number: u128, &digit: &u8| {
            Some(number << 4 | u128::from(char::from(digit).to_digit(16)?))
        };
        text.iter().try_fold(0, digit).filter(|_| text.len() == 32).map(Self)
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Why a job is not in its list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// A worker has it.
    Leased,
    /// Its time has not come.
    Delayed,
    /// It is out of attempts, and no dead-letter key has taken it.
    Parked,
    /// It is due, but its key holds another type.
    Stranded,
}

impl Holding {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Leased, Self::Delayed, Self::Parked, Self::Stranded];

    pub(super) fn parts(self) -> &'static [u8] {
        match self {
            Self::Leased => &[LEASES],
            Self::Delayed => &[NEAR, FAR],
            Self::Parked => &[PARKED],
            Self::Stranded => &[STRANDED],
        }
    }
}

/// All about a held job but its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeldJob {
    /// Names it, and orders jobs that are due together.
    pub receipt: Receipt,
    /// When its lease or delay ends, in Unix milliseconds.
    pub due_ms: u64,
    /// The end of the list that it goes to.
    pub end: End,
    /// When it was pushed, in Unix milliseconds.
    pub pushed_ms: u64,
    /// How often it has been claimed.
    pub attempts: u32,
}

pub(super) type JobTag = SmallVec<[u8; 64]>;

/// A time and a receipt, which is how jobs and lease ends are sorted.
pub(super) fn sort_key(time_ms: u64, receipt: Receipt) -> JobTag {
    encode_time(time_ms).into_iter().chain(receipt.0.to_be_bytes()).collect()
}

pub(super) fn receipt_in(tag: &[u8]) -> Receipt {
    let bytes = tag.get(TIME_BYTES..).and_then(|rest| rest.first_chunk());
    Receipt(bytes.map_or(0, |bytes| u128::from_be_bytes(*bytes)))
}

impl HeldJob {
    /// A job from the tag that it had in its list.
    pub(super) fn from_element(tag: &[u8], receipt: Receipt, due_ms: u64, end: End) -> Self {
        let attempts = tag.get(stamp(0).len()..).and_then(|rest| Decoder(rest).u32()).unwrap_or(0);
        Self { receipt, due_ms, end, pushed_ms: stamped_ms(tag), attempts }
    }

    /// Its tag in a list: the time of the push, then the attempts if there were any.
    pub(super) fn element_tag(&self) -> JobTag {
        let attempts = self.attempts.to_le_bytes().into_iter().filter(|_| self.attempts > 0);
        stamp(self.pushed_ms).into_iter().chain(attempts).collect()
    }

    fn encode(&self, sort_ms: u64) -> JobTag {
        let mut tag = sort_key(sort_ms, self.receipt);
        tag.extend_from_slice(&encode_time(self.due_ms));
        tag.push(self.end as u8);
        tag.extend_from_slice(&self.element_tag());
        tag
    }

    pub(super) fn decode(tag: &[u8]) -> Self {
        let rest = tag.get(TIME_BYTES + size_of::<Receipt>()..).unwrap_or_default();
        let end =
            if rest.get(TIME_BYTES) == Some(&(End::Right as u8)) { End::Right } else { End::Left };
        Self::from_element(
            rest.get(TIME_BYTES + 1..).unwrap_or_default(),
            receipt_in(tag),
            decode_time(rest),
            end,
        )
    }

    /// The job and the bytes in an item from [`Txn::queue_held`].
    pub fn from_item(item: Item) -> (Self, Bytes) {
        (Self::decode(&item.tag), item.value)
    }
}

impl Item {
    /// How often an element of a list has been claimed.
    pub fn attempts(&self) -> u32 {
        HeldJob::from_element(&self.tag, Receipt(0), 0, End::Right).attempts
    }
}

impl Txn<'_> {
    /// Drops a queue's leased, delayed and parked jobs, and returns how many they were. Its list,
    /// its policy and the IDs of recent pushes stay.
    pub fn queue_purge(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let Some(Queue { handle, .. }) = Queue::find(store, db, key)? else {
                return Ok(0);
            };
            store.stir_obstacle(key);
            let mut jobs = 0;
            for part in [LEASES, LEASE_ENDS, NEAR, FAR, PARKED, STRANDED] {
                let len = store.part(handle, part).len();
                store.trim(handle, part, End::Left, len)?;
                jobs += if part == LEASE_ENDS { 0 } else { len };
            }
            store.destroy_if_empty(handle).map(|()| jobs)
        })
    }
}

impl Queue<'_> {
    /// Keeps a job outside its list, and sets the queue's timer for when it is due.
    pub(super) fn hold_job(
        self,
        store: &mut Store,
        holding: Holding,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        let handle = self.handle;
        let wake_ms = match holding {
            Holding::Leased => {
                store.put(handle, LEASES, &job.encode(0), value)?;
                store.put(handle, LEASE_ENDS, &sort_key(job.due_ms, job.receipt), b"".into())?;
                job.due_ms
            }
            Holding::Delayed => {
                let (part, sort_ms) = self.place_delayed(store, job.due_ms)?;
                // Imported jobs may have equal tags, so this inserts where `put` would replace.
                let tag = job.encode(sort_ms);
                let (Ok(position) | Err(position)) = store.seek(handle, part, &tag)?;
                store.insert(handle, part, position, &tag, value)?;
                sort_ms
            }
            Holding::Parked | Holding::Stranded => {
                store.push(handle, holding.parts()[0], End::Right, &job.encode(0), value)?;
                store.now_ms()
            }
        };
        self.wake_by(store, wake_ms)
    }
}

pub(super) fn new_receipt(store: &mut Store) -> Receipt {
    let (time, serial) = (u128::from(store.now_ms()), u128::from(store.next_serial()));
    // The random part tells runs apart even if the clock was set back between them.
    Receipt(time << 80 | (serial & ((1 << 48) - 1)) << 32 | u128::from(store.random().u32(..)))
}
