//! Runs a long search for a value off the lock.

use std::pin::Pin;
use std::sync::Arc;

use super::{Caller, Runtime};
use crate::error::{Error, Result};
use crate::keyspace::Space;
use crate::segment::{Reader, Reads};
use crate::sequence::End;
use crate::tuning::transaction::{REMOVALS_PER_TRANSACTION, SCAN_SLICE_ENTRIES};
use crate::txn::{Hold, LongScan, Matches, Store};
use crate::yielding::yield_to_clients;

/// Boxed, because a transaction waits for a scan and a scan runs transactions.
type Scanning = Pin<Box<dyn Future<Output = Result<Matches>> + Send>>;

impl Runtime {
    /// An async caller gets a thread for it, so that its executor is not held up.
    pub(super) fn scan(self: &Arc<Self>, scan: LongScan, caller: Caller) -> Scanning {
        let runtime = self.clone();
        if caller == Caller::Blocking || !self.threads {
            return Box::pin(async move { runtime.scan_here(scan, caller).await });
        }
        let (sender, receiver) = oneshot::async_channel();
        let spawned = std::thread::Builder::new().name("forebay-scan".into()).spawn(move || {
            let _guard = runtime.fetcher.abort_on_panic();
            _ = sender.send(runtime.block_on(runtime.scan_here(scan, Caller::Blocking)));
        });
        Box::pin(async move {
            spawned.map_err(|cause| {
                Error::invalid(format!("cannot start a thread for a long scan: {cause}"))
            })?;
            receiver.await.unwrap_or(Err(Error::Panicked))
        })
    }

    /// Searches a snapshot. Many matches cannot be removed in one short transaction, so they are
    /// removed from a copy, which the operation then puts in the original's place.
    async fn scan_here(self: &Arc<Self>, long: LongScan, caller: Caller) -> Result<Matches> {
        let LongScan { mut scan, needle, removes, snapshot, hold, pin } = long;
        let (mut reads, mut removed, mut done) = (Reads::default(), 0, false);
        // The waiting transaction has the only other reference to the hold. If it is abandoned,
        // that goes and the scan stops.
        while !done && !hold.is_broken() && Arc::strong_count(&hold) > 1 {
            yield_to_clients();
            self.health().check()?;
            let mut reader = Reader { fetcher: &self.fetcher, reads: &mut reads };
            match scan.advance(&snapshot, &needle, SCAN_SLICE_ENTRIES, &mut reader) {
                Err(Error::Retry) => {
                    reads.forget_old();
                    reads.fetch(&self.fetcher).await;
                    continue;
                }
                outcome => done = outcome.map_err(|error| pin.explain(error))?,
            }
            reads.clear();
            self.fetcher.prefetch(&mut reads.hints);
            if !removes || removed == 0 && scan.found.len() <= LongScan::POSITIONS_MAX {
                continue;
            }
            let from = scan.search.from;
            for positions in std::mem::take(&mut scan.found).chunks(REMOVALS_PER_TRANSACTION) {
                let remove =
                    |store: &mut Store| remove_from_copy(store, &hold, positions, from, removed);
                self.transact(caller, |txn| txn.operation(remove)).await?;
                removed += positions.len() as u64;
            }
        }
        let rewritten = (removed > 0).then_some(hold.serial.to_le_bytes());
        Ok(Matches { search: scan.search, needle, positions: scan.found, rewritten })
    }
}

/// Removes matches from the copy of a held list. The copy is made for the first of them.
fn remove_from_copy(
    store: &mut Store,
    hold: &Hold,
    positions: &[u64],
    from: End,
    removed: u64,
) -> Result<()> {
    let name = hold.serial.to_le_bytes();
    let copy = match store.find(Space::SCRATCH, &name)? {
        _ if hold.is_broken() => return Ok(()),
        Some(copy) if removed > 0 => copy,
        // An earlier run of the engine may have used the same name.
        left_over => {
            left_over.map_or(Ok(()), |left_over| store.destroy(left_over))?;
            store.copy_object(hold.handle, Space::SCRATCH, &name)
        }
    };
    store.remove_found(copy, positions, from, removed)
}
