//! Reading without waiting: a miss is noted, and the caller comes back once it is fetched.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;

use super::Fetcher;
use crate::error::{Error, Result};
use crate::segment::{Address, FileName, RecordId};
use crate::tuning::transaction::REWRITTEN_BYTES_MAX;

/// What one operation lacks, and what has been fetched for it.
#[derive(Default)]
pub(crate) struct Reads {
    needs: Vec<Address>,
    /// What will probably be wanted soon.
    pub hints: Vec<Address>,
    /// Kept over retries, so that each makes progress however small the cache is.
    fetched: HashMap<RecordId, Result<Bytes>>,
    /// Whether a miss is read on the spot, under the lock, instead of asking for a retry.
    pub blocking: bool,
    /// Whether a read has been answered with [`Error::Retry`] since the last fetch.
    pub missed: bool,
    written_bytes: usize,
}

impl Reads {
    /// For one who reads on the spot, and so never gets [`Error::Retry`].
    pub fn in_place() -> Self {
        Self { blocking: true, ..Self::default() }
    }

    /// Fetches what is lacking, and starts on the hints.
    pub async fn fetch(&mut self, fetcher: &Arc<Fetcher>) {
        self.missed = false;
        let delivery = fetcher.request(&mut self.needs, &mut self.hints);
        self.fetched.extend(delivery.outcomes().await);
    }

    pub fn needed_bytes(&self) -> usize {
        self.needs.iter().map(|address| address.len as usize).sum()
    }

    /// Whether all that it lacks is being read already.
    pub fn is_under_way(&self, fetcher: &Fetcher) -> bool {
        !self.needs.is_empty() && self.needs.iter().all(|&address| fetcher.is_in_flight(address))
    }

    /// Adds what another operation wants to the hints. Says whether any of it was new, or gives
    /// `None` once they would pass `bytes_max`.
    pub fn hint_at(&mut self, other: Self, bytes_max: usize) -> Option<bool> {
        let known = self.hints.len();
        for address in other.needs.into_iter().chain(other.hints) {
            if !self.needs.contains(&address) && !self.hints.contains(&address) {
                let bytes: usize = self.hints.iter().map(|address| address.len as usize).sum();
                (bytes + address.len as usize <= bytes_max).then(|| self.hints.push(address))?;
            }
        }
        Some(self.hints.len() > known)
    }

    /// Stops wanting the hot records from `first` on, whose addresses will be used again.
    pub fn withdraw(&mut self, first: RecordId) {
        for wanted in [&mut self.needs, &mut self.hints] {
            wanted.retain(|address| address.segment.is_cold() || address.id() < first);
        }
    }

    /// Bounds what a long walk keeps. It needs no more than one path through a tree.
    pub fn forget_old(&mut self) {
        if self.fetched.len() > 64 {
            self.fetched.clear();
        }
    }

    /// Each retry writes an operation's large values again, so after many it reads in place.
    pub fn note_written(&mut self, bytes: usize) {
        self.written_bytes += bytes;
        self.blocking |= self.written_bytes > REWRITTEN_BYTES_MAX;
    }

    pub fn clear(&mut self) {
        self.written_bytes = 0;
        self.needs.clear();
        self.missed = false;
        if !self.fetched.is_empty() {
            self.fetched = HashMap::default();
        }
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
            return outcome;
        }
        if self.reads.blocking {
            self.fetcher.prefetch(&mut self.reads.hints);
            return self.fetcher.read_now(address);
        }
        self.reads.needs.push(address);
        self.reads.missed = true;
        Err(Error::Retry)
    }

    pub fn at_hand(&mut self, address: Address) -> Option<Result<Bytes>> {
        let fetched = self.reads.fetched.get(&address.id()).cloned();
        fetched.or_else(|| self.fetcher.cache.lock().get(address.id()).map(Ok))
    }

    pub fn hint(&mut self, address: Address) {
        self.reads.hints.push(address);
    }

    /// Has a record fetched with the next miss, and kept for this operation.
    pub fn expect(&mut self, address: Address) {
        if self.reads.blocking {
            self.hint(address);
        } else if !self.reads.fetched.contains_key(&address.id()) {
            self.reads.needs.push(address);
        }
    }

    /// The error for a record that passed its checksum and still makes no sense.
    pub fn malformed(&self, address: Address) -> Error {
        let offset =
            self.fetcher.handles.get(address.segment).map_or(0, |open| open.extent(address).start);
        let at = self.fetcher.directory.locate(FileName::Segment(address.segment), offset);
        at.damaged("the chunk does not match its place in the index")
    }
}
