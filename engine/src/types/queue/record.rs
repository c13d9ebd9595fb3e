//! All about a job but its bytes, and the tags that store it.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Note, Notes, Receipt, TIME_BYTES, decode_time, encode_time};
use crate::codec::Decoder;
use crate::sequence::End;
use crate::txn::Item;
use crate::types::list::{STAMP_BYTES, stamp, stamped_ms};

/// The length of a [`sort_key`].
pub(super) const SORT_KEY_BYTES: usize = TIME_BYTES + size_of::<Receipt>();
/// Where the notes start in the tag of a list's element.
const NOTES_OFFSET: usize = STAMP_BYTES + size_of::<u32>();

pub(in crate::types) type JobTag = SmallVec<[u8; 64]>;

/// The times and counts of a held job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeldJob {
    /// Names it, and orders jobs that are due together.
    pub receipt: Receipt,
    /// When its lease or delay ends, or when it was parked, in Unix milliseconds.
    pub due_ms: u64,
    /// The end of the list that it goes to.
    pub end: End,
    /// When it was pushed, in Unix milliseconds.
    pub pushed_ms: u64,
    /// How often it has been claimed.
    pub attempts: u32,
}

/// All about a job but its bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRecord {
    /// Its times and counts. A ready job has only `pushed_ms` and `attempts`.
    pub held: HeldJob,
    /// Its group, its holder and its last failure.
    pub notes: Notes,
}

/// A time and a receipt, which is how jobs and lease ends are sorted.
pub(super) fn sort_key(time_ms: u64, receipt: Receipt) -> JobTag {
    encode_time(time_ms).into_iter().chain(receipt.0.to_be_bytes()).collect()
}

pub(super) fn receipt_in(tag: &[u8]) -> Receipt {
    let bytes = tag.get(TIME_BYTES..).and_then(|rest| rest.first_chunk());
    Receipt(bytes.map_or(0, |bytes| u128::from_be_bytes(*bytes)))
}

/// The group in the tag of a list's element.
#[inline]
pub(in crate::types) fn group_in(tag: &[u8]) -> Option<&[u8]> {
    Note::Group.find_in(tag.get(NOTES_OFFSET..)?)
}

/// What the tags of a group's waiting jobs start with, and those of no other group.
pub(super) fn group_prefix(group: &[u8]) -> JobTag {
    [group.len() as u8].into_iter().chain(group.iter().copied()).collect()
}

/// The group in the tag of a waiting job, and the rest of that tag.
pub(super) fn split_group(tag: &[u8]) -> (&[u8], &[u8]) {
    let split = tag.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()));
    split.unwrap_or_default()
}

impl HeldJob {
    /// The job and the bytes in an item from [`Txn::queue_held`](crate::Txn::queue_held).
    pub fn from_item(item: Item) -> (Self, Bytes) {
        (JobRecord::from_held(&item.tag).held, item.value)
    }
}

impl JobRecord {
    /// A job that has not been claimed yet.
    pub(super) fn new(pushed_ms: u64, end: End) -> Self {
        let held = HeldJob { receipt: Receipt(0), due_ms: 0, end, pushed_ms, attempts: 0 };
        Self { held, notes: Notes::default() }
    }

    /// Reads the tag of a list's element.
    #[inline]
    pub fn from_element(tag: &[u8]) -> Self {
        let mut job = Self::new(stamped_ms(tag), End::Right);
        let mut rest = Decoder(tag.get(STAMP_BYTES..).unwrap_or_default());
        if let Some(attempts) = rest.u32() {
            (job.held.attempts, job.notes) = (attempts, Notes(rest.0.to_vec()));
        }
        job
    }

    /// Reads the tag of an item from [`Txn::queue_held`](crate::Txn::queue_held).
    #[inline]
    pub fn from_held(tag: &[u8]) -> Self {
        let rest = tag.get(SORT_KEY_BYTES..).unwrap_or_default();
        let mut job = Self::from_element(rest.get(TIME_BYTES + 1..).unwrap_or_default());
        (job.held.receipt, job.held.due_ms) = (receipt_in(tag), decode_time(rest));
        if rest.get(TIME_BYTES) != Some(&(End::Right as u8)) {
            job.held.end = End::Left;
        }
        job
    }

    /// Reads the tag of an item from [`Txn::queue_waiting`](crate::Txn::queue_waiting).
    pub fn from_waiting(tag: &[u8]) -> Self {
        let (group, rest) = split_group(tag);
        let mut job = Self::from_held(rest);
        job.notes.set(Note::Group, Some(group));
        job
    }

    #[inline]
    pub(super) fn group(&self) -> Option<&[u8]> {
        self.notes.get(Note::Group)
    }

    /// Its tag in a list: the time of the push, then any attempts and notes.
    #[inline]
    pub(in crate::types) fn element_tag(&self) -> JobTag {
        let mut tag = JobTag::new();
        self.append_element_tag(&mut tag);
        tag
    }

    /// Its tag in a part of its queue.
    #[inline]
    pub(super) fn held_tag(&self, sort_ms: u64) -> JobTag {
        let mut tag = sort_key(sort_ms, self.held.receipt);
        tag.extend_from_slice(&encode_time(self.held.due_ms));
        tag.push(self.held.end as u8);
        self.append_element_tag(&mut tag);
        tag
    }

    #[inline]
    fn append_element_tag(&self, tag: &mut JobTag) {
        tag.extend_from_slice(&stamp(self.held.pushed_ms));
        if self.held.attempts > 0 || !self.notes.is_empty() {
            tag.extend_from_slice(&self.held.attempts.to_le_bytes());
            tag.extend_from_slice(&self.notes.0);
        }
    }
}

impl Item {
    /// How often an element of a list has been claimed.
    pub fn attempts(&self) -> u32 {
        JobRecord::from_element(&self.tag).held.attempts
    }
}
