//! What an operation lacks, and what has been fetched for it.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::Fetcher;
use super::budget::Grant;
use super::missing_keys::MissingKeys;
use super::slices::Slices;
use super::vicinity::Vicinity;
use crate::error::Result;
use crate::segment::{Address, Blob, RecordId};
use crate::tuning::read::{READ_BYTES_MAX, REFERENCE_BYTES};

pub(super) struct Fetched {
    pub outcome: Result<Bytes>,
    /// Whether it has been asked for since the last fetch.
    pub is_used: bool,
}

/// It is kept over retries, so that each makes progress however small the cache is.
#[derive(Default)]
pub(crate) struct Reads {
    /// Records that must be in memory.
    pub(super) needs: Vec<Address>,
    /// Those of them that are read in slices.
    pub(super) sliced: Vec<Blob>,
    /// Values that a reply can refer to, once they are known to be readable.
    pub(super) checks: Vec<Blob>,
    /// What will probably be wanted soon.
    pub hints: Vec<Address>,
    pub(super) fetched: HashMap<RecordId, Fetched>,
    /// Values that have been read and dropped again.
    pub(super) checked: HashMap<RecordId, Result<()>>,
    /// One of the values that each try has dropped as overtaken.
    dropped: HashSet<RecordId>,
    /// Whether `fetched` is larger than any grant.
    pub(super) is_heavy: bool,
    /// Covers `fetched`, for one who waits in turn.
    grant: Option<Grant>,
    /// Whether a miss is read on the spot, under the lock, instead of asking for a retry.
    pub blocking: bool,
    pub(super) vicinity: Vicinity,
    pub keys: MissingKeys,
    /// Whether a read has been answered with [`Error::Retry`](crate::Error::Retry), or with a
    /// stand-in, since the last fetch.
    pub missed: bool,
    /// Whether the present operation has gone without something that its outcome depends on.
    pub is_unanswered: bool,
    /// Whether replies need their values in memory, and cannot refer to them.
    pub wants_whole: bool,
    /// What this try has put into replies.
    pub(super) replied_bytes: usize,
}

fn total_bytes(addresses: impl IntoIterator<Item = Address>) -> usize {
    addresses.into_iter().map(|address| address.len as usize).sum()
}

impl Reads {
    /// For one who reads on the spot, and so never gets [`Error::Retry`](crate::Error::Retry).
    pub fn in_place() -> Self {
        Self { blocking: true, ..Self::default() }
    }

    #[inline]
    pub fn begin_try(&mut self) {
        (self.missed, self.wants_whole, self.replied_bytes) = (false, false, 0);
        self.keys.begin_try();
    }

    /// Fetches what is lacking, and starts on the hints. This takes no grant, so it is for those
    /// who have a thread to themselves or who want little.
    pub async fn fetch(&mut self, fetcher: &Arc<Fetcher>) {
        self.missed = false;
        self.keys.begin_try();
        let batch_bytes = batch_bytes(fetcher);
        if self.sort_wants() <= batch_bytes {
            self.needs.extend(self.checks.drain(..).map(|blob| blob.address));
        }
        let keep = |(id, outcome)| (id, Fetched { outcome, is_used: false });
        for blob in std::mem::take(&mut self.sliced) {
            if let Ok(index) = self.needs.binary_search(&blob.address) {
                self.needs.remove(index);
                self.fetched.extend([keep((blob.address.id(), Slices::join(blob, fetcher).await))]);
            }
        }
        let outcomes = fetcher.request(&mut self.needs, &mut self.hints).outcomes().await;
        self.fetched.extend(outcomes.into_iter().map(keep));
        self.is_heavy = self.fetched_bytes() > fetcher.budget.limit_bytes();
        let mut checks = std::mem::take(&mut self.checks).into_iter().peekable();
        while let Some(&first) = checks.peek() {
            let mut room_bytes = batch_bytes;
            let mut fits = |blob: &Blob| {
                room_bytes.checked_sub(blob.address.len as usize).map(|left| room_bytes = left)
            };
            let batch = std::iter::from_fn(|| checks.next_if(|blob| fits(blob).is_some()));
            let mut batch: Vec<_> = batch.map(|blob| blob.address).collect();
            if batch.is_empty() {
                let slice_bytes = batch_bytes.min(READ_BYTES_MAX as usize);
                let outcome = Slices::check(first, fetcher, slice_bytes).await;
                self.checked.insert(first.address.id(), outcome);
                checks.next();
            }
            let outcomes = fetcher.request(&mut batch, &mut Vec::new()).outcomes().await;
            self.checked.extend(outcomes.into_iter().map(|(id, outcome)| (id, outcome.map(drop))));
        }
    }

    /// Like [`Reads::fetch`], within a grant. If it had to wait for that it fetches nothing and
    /// says false: others have had their turn meanwhile, and may have taken what it lacked.
    pub async fn fetch_in_turn(&mut self, fetcher: &Arc<Fetcher>) -> bool {
        let bytes = self.sort_wants().min(batch_bytes(fetcher)) + self.kept_bytes();
        let grant = self.grant.get_or_insert_with(|| fetcher.budget.grant());
        if grant.try_grow(bytes) {
            self.fetch(fetcher).await;
            return true;
        }
        (self.fetched, self.needs, self.checks, self.hints) = Default::default();
        grant.wait_for(bytes).await;
        false
    }

    /// Removes repeats, and returns the size of the values that are to be checked.
    pub fn sort_wants(&mut self) -> usize {
        self.needs.sort_unstable();
        self.needs.dedup();
        self.checks.sort_unstable_by_key(|blob| blob.address);
        self.checks.dedup();
        total_bytes(self.checks.iter().map(|blob| blob.address))
    }

    /// What it will hold after the next fetch, at most. Of a value that a reply can refer to, only
    /// the reference counts.
    pub fn kept_bytes(&self) -> usize {
        let references = self.checks.len() + self.checked.len();
        self.fetched_bytes() + self.needed_bytes() + references * REFERENCE_BYTES
    }

    /// The size of the records that it holds now.
    pub fn fetched_bytes(&self) -> usize {
        self.fetched.values().flat_map(|fetched| &fetched.outcome).map(Bytes::len).sum()
    }

    /// Drops the values that were fetched and that the last try did not ask for, since someone
    /// else has taken them. Says whether there were any.
    pub fn drop_overtaken(&mut self) -> bool {
        if self.checks.is_empty() && self.needs.iter().all(|address| address.segment.is_cold()) {
            // It has not got as far as the values.
            return false;
        }
        if self.lacking().any(|address| self.dropped.contains(&address.id())) {
            // Nobody had taken that one: the try had ended before it. This could go on for ever.
            return false;
        }
        let unused =
            self.fetched.extract_if(|id, it| !std::mem::take(&mut it.is_used) && !id.0.is_cold());
        let unchecked = self.checked.extract_if(|_, _| self.replied_bytes == 0);
        let first = unused.map(|(id, _)| id).chain(unchecked.map(|(id, _)| id)).min();
        self.dropped.extend(first);
        first.is_some()
    }

    fn lacking(&self) -> impl Iterator<Item = Address> {
        self.needs.iter().copied().chain(self.checks.iter().map(|blob| blob.address))
    }

    /// Whether an earlier try had to wait for records.
    pub fn has_fetched(&self) -> bool {
        !self.fetched.is_empty()
    }

    /// Whether all that it lacks is being read already.
    pub fn is_under_way(&self, fetcher: &Fetcher) -> bool {
        self.lacking().next().is_some() && self.lacking().all(|at| fetcher.is_in_flight(at))
    }

    /// All that it lacks or will probably want.
    pub fn wants(&self) -> impl Iterator<Item = Address> {
        self.lacking().chain(self.hints.iter().copied())
    }

    /// Adds what another operation wants to the hints. Says whether any of it was new, or gives
    /// `None` once they would pass `bytes_max`.
    pub fn hint_at(&mut self, other: Self, bytes_max: usize) -> Option<bool> {
        let known = self.hints.len();
        for address in other.wants() {
            if !self.wants().any(|wanted| wanted == address) {
                let bytes = total_bytes(self.hints.iter().copied());
                (bytes + address.len as usize <= bytes_max).then(|| self.hints.push(address))?;
            }
        }
        Some(self.hints.len() > known)
    }

    /// Forgets the hot records from `first` on, whose addresses will be used again.
    pub fn withdraw(&mut self, first: RecordId) {
        let stays = |id: RecordId| id.0.is_cold() || id < first;
        for wanted in [&mut self.needs, &mut self.hints] {
            wanted.retain(|address| stays(address.id()));
        }
        self.checked.retain(|&id, _| stays(id));
    }

    /// The size of the records that the next fetch must bring.
    pub fn needed_bytes(&self) -> usize {
        total_bytes(self.needs.iter().copied())
    }

    /// Forgets all but the hints, and gives back its grant.
    #[inline]
    pub fn clear(&mut self) {
        self.needs.clear();
        self.sliced.clear();
        self.vicinity.clear();
        (self.missed, self.is_heavy) = (false, false);
        if self.fetched.capacity() + self.checked.capacity() + self.checks.capacity() > 0 {
            (self.fetched, self.checked, self.checks, self.dropped) = Default::default();
        }
        (self.grant, self.keys) = Default::default();
    }
}

/// How much of the values that a reply can refer to is in memory at once.
fn batch_bytes(fetcher: &Fetcher) -> usize {
    (fetcher.budget.limit_bytes() / 2).max(1)
}
