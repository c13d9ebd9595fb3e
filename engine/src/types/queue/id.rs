//! The names by which clients know held jobs.
//!
//! An ID has all that its job is sorted by, so finding the job takes no index.

use std::fmt;

use bytes::Bytes;

use super::JobRecord;
use crate::txn::Store;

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

    /// A new one, which is above the earlier ones unless the clock was set back.
    pub(super) fn draw(store: &mut Store) -> Self {
        let (time, serial) = (u128::from(store.now_ms()), u128::from(store.next_serial()));
        // The random part tells runs apart even if the clock was set back between them.
        Self(time << 80 | (serial & ((1 << 48) - 1)) << 32 | u128::from(store.random().u32(..)))
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Names a held job. A lease's ID is its receipt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobId {
    pub(super) receipt: Receipt,
    /// `None` for a lease.
    pub(super) due_ms: Option<u64>,
    pub(super) group: Option<Bytes>,
}

impl JobId {
    /// The ID of a job that is delayed, parked or waiting.
    pub fn of(job: &JobRecord) -> Self {
        let group = job.group().map(Bytes::copy_from_slice);
        Self { receipt: job.held.receipt, due_ms: Some(job.held.due_ms), group }
    }

    /// Reads the form that `Display` writes.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.splitn(3, '-');
        let mut id = Self::from(Receipt::parse(fields.next()?.as_bytes())?);
        if let Some(due) = fields.next() {
            id.due_ms = Some(u64::from_str_radix(due, 16).ok()?);
        }
        if let Some(group) = fields.next() {
            id.group = Some(parse_hex(group)?.into());
        }
        Some(id)
    }
}

impl From<Receipt> for JobId {
    fn from(receipt: Receipt) -> Self {
        Self { receipt, due_ms: None, group: None }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.receipt)?;
        self.due_ms.iter().try_for_each(|due_ms| write!(f, "-{due_ms:x}"))?;
        self.group.iter().try_for_each(|group| write!(f, "-{group:x}"))
    }
}

pub(super) fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}
