//! A value that a reply refers to, and reads as its client takes it.

use std::sync::Arc;

use bytes::Bytes;

use super::Fetcher;
use super::budget::Loan;
use super::slices::Slices;
use crate::error::Result;
use crate::segment::{Blob, Pin, SegmentPin};
use crate::tuning::read::{DECODER_BYTES, DECODER_WINDOW_BYTES, READ_BYTES_MAX};

/// A value that is left on disk. It can be read even after it has been removed, and however full
/// the disk gets: its segment is not freed until the reference is dropped.
pub struct Reference {
    fetcher: Arc<Fetcher>,
    slices: Slices,
    is_done: bool,
    /// Whether the value is known to be whole.
    is_checked: bool,
    /// That of the snapshot which it is part of, if it is.
    snapshot: Option<Pin>,
    decoder_loan: Option<Loan>,
    _pin: SegmentPin,
}

impl std::fmt::Debug for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reference").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Reference {
    /// The value must be live, or be so for `snapshot`. Without one it has been checked.
    pub(crate) fn new(fetcher: &Arc<Fetcher>, blob: Blob, snapshot: Option<Pin>) -> Box<Self> {
        Box::new(Self {
            fetcher: fetcher.clone(),
            slices: Slices::new(blob),
            is_done: false,
            is_checked: snapshot.is_none(),
            snapshot,
            decoder_loan: None,
            _pin: fetcher.pins.pin(blob.address.segment),
        })
    }

    /// The length of the whole value.
    #[expect(clippy::len_without_is_empty, reason = "an empty value is never left on disk")]
    pub fn len(&self) -> usize {
        self.slices.blob.address.len as usize
    }

    /// Whether all of it has been read.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Has the next read start from the beginning again.
    pub fn rewind(&mut self) {
        (self.slices, self.is_done) = (Slices::new(self.slices.blob), false);
    }

    /// Starts bringing the values of some references into the cache, as far as it has room.
    pub fn prefetch<'a>(references: impl IntoIterator<Item = &'a Self>) {
        let mut references = references.into_iter().peekable();
        let Some(&Self { fetcher, .. }) = references.peek() else { return };
        let mut room_bytes = fetcher.cache.lock().window_bytes().min(READ_BYTES_MAX as usize);
        let fitting = references.map_while(|reference| {
            room_bytes = room_bytes.checked_sub(reference.len())?;
            Some(reference.slices.blob.address)
        });
        fetcher.prefetch(&mut fitting.collect());
    }

    /// The next part of the value. It is longer than `bytes_max` only if the engine counts it
    /// against its own budget. A value that is damaged fails at its first part, unless it was
    /// damaged since then; the last part is given only if all of them were right.
    pub async fn read(&mut self, bytes_max: usize) -> Result<Bytes> {
        let outcome = self.read_next(bytes_max.max(1)).await;
        self.is_done |= outcome.is_err() || self.slices.left_bytes() == 0;
        outcome.map_err(|error| match &self.snapshot {
            Some(pin) => pin.explain(error),
            None => error,
        })
    }

    async fn read_next(&mut self, bytes_max: usize) -> Result<Bytes> {
        let (len, fetcher) = (self.len(), &self.fetcher);
        if self.is_done {
            return Ok(Bytes::new());
        }
        if self.slices.left_bytes() == len {
            let address = self.slices.blob.address;
            if len <= bytes_max {
                self.is_done = true;
                return fetcher.read(address).await;
            } else if let Some(loan) = fetcher.budget.lend(len, 0) {
                self.is_done = true;
                return Ok(loan.attach(fetcher.read(address).await?));
            }
        }
        if let Some(slice) = self.slices.next_cached(fetcher, bytes_max) {
            self.is_checked = true;
            return Ok(slice);
        }
        let (decoder_bytes, mut grant) =
            (self.slices.decoder_bytes(fetcher).await?, fetcher.budget.grant());
        if !std::mem::replace(&mut self.is_checked, true) {
            let slice_bytes = fetcher.budget.limit_bytes().clamp(1, READ_BYTES_MAX as usize);
            grant.wait_for(slice_bytes + decoder_bytes.unwrap_or(0)).await;
            Slices::check(self.slices.blob, fetcher, slice_bytes).await?;
        }
        // Without a loan a decoder lasts for one slice, since the client may never take the next.
        if let (Some(bytes), None) = (decoder_bytes, &self.decoder_loan) {
            self.decoder_loan = fetcher.budget.lend(bytes, DECODER_WINDOW_BYTES + DECODER_BYTES);
            grant.wait_for(if self.decoder_loan.is_some() { 0 } else { bytes }).await;
        }
        let slice = self.slices.next(fetcher, bytes_max).await;
        if self.decoder_loan.is_none() {
            self.slices.drop_decoder();
        }
        slice
    }
}
