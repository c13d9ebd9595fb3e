//! Reading without waiting: a miss is noted, and the caller comes back once it is fetched.

use std::sync::Arc;

use bytes::Bytes;

use super::slices::Slices;
use super::{Fetcher, Reads, Reference};
use crate::error::{Error, Result};
use crate::segment::{Address, Blob, FileName, count};
use crate::tuning::read::{READ_BYTES_MAX, UNCOUNTED_REPLY_BYTES};

/// A value for a reply. The memory that all payloads hold together is bounded, whatever their
/// number and size.
#[derive(Debug)]
pub enum Payload {
    /// It is in memory.
    Bytes(Bytes),
    /// It has been read and found whole, and is left on disk.
    Reference(Box<Reference>),
}

impl From<Bytes> for Payload {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

pub(crate) struct Reader<'a> {
    pub fetcher: &'a Arc<Fetcher>,
    pub reads: &'a mut Reads,
}

impl Reader<'_> {
    /// A record, or [`Error::Retry`] if it must be fetched first.
    pub fn read(&mut self, address: Address) -> Result<Bytes> {
        if let Some(outcome) = self.at_hand(address) {
            if self.reads.wants_whole && self.reads.is_heavy && !address.segment.is_cold() {
                // Whoever wants it whole copies it. That much is not kept for another try as well.
                self.reads.blocking = true;
                self.reads.fetched.remove(&address.id());
            }
            return outcome;
        }
        if self.reads.blocking {
            self.fetcher.prefetch(&mut self.reads.hints);
            let vicinity = &mut self.reads.vicinity;
            return self.fetcher.read_now_by(address, |segment| vicinity.read(segment, address));
        }
        self.reads.needs.push(address);
        (self.reads.missed, self.reads.is_unanswered) = (true, true);
        Err(Error::Retry)
    }

    /// [`Reader::read`] for a value, which is read in slices if two copies would be too much.
    pub fn read_value(&mut self, blob: Blob) -> Result<Bytes> {
        let (address, fetcher) = (blob.address, self.fetcher);
        if address.len as usize > fetcher.budget.limit_bytes() && self.at_hand(address).is_none() {
            if self.reads.blocking {
                count(&fetcher.directory.counters.blocking_reads, 1);
                return fetcher.block_on(Slices::join(blob, fetcher));
            }
            self.reads.sliced.push(blob);
        }
        self.read(address)
    }

    /// A value for a reply, or `None` if it must be fetched first.
    pub fn payload(&mut self, blob: Blob) -> Result<Option<Payload>> {
        let (address, fetcher) = (blob.address, self.fetcher);
        let mut value = self.at_hand(address).transpose()?;
        match self.reads.checked.get(&address.id()) {
            _ if value.is_some() => {}
            Some(outcome) => outcome.clone()?,
            None if !self.reads.blocking => {
                self.reads.checks.push(blob);
                self.reads.missed = true;
                return Ok(None);
            }
            None if address.len as usize <= fetcher.budget.limit_bytes() => {
                value = Some(self.read(address)?);
            }
            None => {
                count(&fetcher.directory.counters.blocking_reads, 1);
                fetcher.block_on(Slices::check(blob, fetcher, READ_BYTES_MAX as usize))?;
            }
        }
        if let Some(kept) = value.and_then(|value| self.keep(value)) {
            return Ok(Some(kept.into()));
        }
        // It may have left the cache by the next try.
        if !self.reads.blocking {
            self.reads.checked.insert(address.id(), Ok(()));
        }
        self.reads.replied_bytes += address.len as usize;
        Ok(Some(Payload::Reference(Reference::new(fetcher, blob, None))))
    }

    /// The same bytes, if a reply may keep them in memory.
    #[inline]
    pub fn keep(&mut self, bytes: Bytes) -> Option<Bytes> {
        self.reads.replied_bytes += bytes.len();
        if self.reads.replied_bytes <= UNCOUNTED_REPLY_BYTES || self.reads.wants_whole {
            return Some(bytes);
        }
        Some(self.fetcher.budget.lend(bytes.len(), 0)?.attach(bytes))
    }

    pub fn at_hand(&mut self, address: Address) -> Option<Result<Bytes>> {
        let fetched = self.use_fetched(address).cloned();
        fetched.or_else(|| self.fetcher.cache.lock().get(address.id()).map(Ok))
    }

    #[inline]
    fn use_fetched(&mut self, address: Address) -> Option<&Result<Bytes>> {
        let fetched = self.reads.fetched.get_mut(&address.id())?;
        fetched.is_used = true;
        Some(&fetched.outcome)
    }

    pub fn hint(&mut self, address: Address) {
        self.reads.hints.push(address);
    }

    /// Has a record fetched with the next miss, and kept for this operation.
    pub fn expect(&mut self, address: Address) {
        if self.reads.blocking {
            self.hint(address);
        } else if self.use_fetched(address).is_none() {
            self.reads.needs.push(address);
        }
    }

    /// Counts as a miss if any record that is expected has not been fetched.
    pub fn demand_expected(&mut self) -> Result<()> {
        if self.reads.needs.is_empty() {
            return Ok(());
        }
        (self.reads.missed, self.reads.is_unanswered) = (true, true);
        Err(Error::Retry)
    }

    /// The error for a record that passed its checksum and still makes no sense.
    pub fn malformed(&self, address: Address) -> Error {
        let offset =
            self.fetcher.handles.get(address.segment).map_or(0, |open| open.extent(address).start);
        let at = self.fetcher.directory.locate(FileName::Segment(address.segment), offset);
        at.damaged("the chunk does not match its place in the index")
    }
}
