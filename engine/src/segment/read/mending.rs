//! In a group, has a record that fails its checksum mended and reads it again.

use std::sync::Arc;

use bytes::Bytes;

use super::Fetcher;
use super::delivery::Outcomes;
use crate::error::{Error, Result};
use crate::segment::Address;

/// Who waits for the mending of a record.
pub(super) enum Mended {
    /// Those who have requested it.
    Requests,
    /// One who reads it in slices, and is told whether to try again.
    Slices(oneshot::Sender<bool>),
}

impl Fetcher {
    /// Reads one record on the calling thread.
    pub fn read_uncached(&self, address: Address) -> Result<Bytes> {
        let read = || self.handles.open(&self.directory, address.segment)?.read(address);
        read().or_else(|error| if self.mend(address, &error) { read() } else { Err(error) })
    }

    /// Says whether a record whose read has failed can be read now. This blocks.
    pub(super) fn mend(&self, address: Address, error: &Error) -> bool {
        self.may_mend(error) && self.mend_now(address)
    }

    fn may_mend(&self, error: &Error) -> bool {
        matches!(error, Error::Damaged(_)) && self.directory.mender.get().is_some()
    }

    fn mend_now(&self, address: Address) -> bool {
        self.directory.mender.get().is_some_and(|it| it.mend_record(&self.directory, address))
    }

    /// Like [`Fetcher::mend`], on the thread that opens segments.
    pub(super) async fn mend_async(self: &Arc<Self>, address: Address, error: &Error) -> bool {
        if !self.may_mend(error) {
            return false;
        }
        let (sender, receiver) = oneshot::async_channel();
        self.ask_opener(&self.damaged, (address, Mended::Slices(sender)));
        receiver.await.unwrap_or(false)
    }

    /// Leaves the damaged ones among the outcomes of `records` in flight, to be mended.
    pub(super) fn take_damaged(
        self: &Arc<Self>,
        records: &[(Address, u64)],
        outcomes: &mut Outcomes,
    ) {
        let mut addresses = records.iter().map(|&(address, _)| address);
        outcomes.retain(|(_, outcome)| {
            let is_damaged = outcome.as_ref().is_err_and(|error| self.may_mend(error));
            let damaged = addresses.next().filter(|_| is_damaged);
            damaged.map(|it| self.ask_opener(&self.damaged, (it, Mended::Requests))).is_none()
        });
    }

    pub(super) fn mend_damaged(&self) {
        let damaged = std::mem::take(&mut *self.damaged.lock());
        for (address, mended) in damaged {
            match mended {
                Mended::Requests => {
                    self.complete(vec![(address.id(), self.read_uncached(address))])
                }
                Mended::Slices(sender) => _ = sender.send(self.mend_now(address)),
            }
        }
    }
}
