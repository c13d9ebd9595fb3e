//! The waits between one try of an operation and the next.

use std::sync::Arc;

use event_listener::Event;
use parking_lot::Mutex;

use super::Shared;
use crate::api::Engine;
use crate::error::{Error, Result};
use crate::keyspace::Space;
use crate::segment::{Reader, Reads};
use crate::txn::{Attempt, Growth, LongScan, Matches, Txn};
use crate::yielding::yield_to_clients;

/// A long scan looks at this many entries between checks that it is still wanted.
const SLICE_ENTRIES: u64 = 4096;
const REMOVALS_PER_TRANSACTION: usize = 128;

impl Attempt {
    /// Waits for what the last run lacked. Errors come out of the next run.
    pub async fn ready(&mut self, engine: &Engine) {
        let shared = &engine.shared;
        match self.retry.scan.take_if(|_| shared.threads) {
            Some(scan) => self.retry.matches = Some(scan_on_thread(shared.clone(), scan).await),
            None => self.wait(shared).await,
        }
        self.resumed = true;
    }

    /// Runs a long scan on the calling thread.
    async fn wait(&mut self, shared: &Shared) {
        if let Some(scan) = self.retry.scan.take() {
            self.retry.matches = Some(run_scan(shared, *scan));
        } else if let Some(released) = self.retry.awaited_hold.take() {
            released.await;
        } else {
            self.reads.fetch(&shared.fetcher).await;
        }
        self.resumed = true;
    }
}

impl Shared {
    /// Runs a transaction to its end on the calling thread, but does not wait for durability.
    pub fn run<T>(
        &self,
        attempt: &mut Attempt,
        mut operation: impl FnMut(&mut Txn) -> Result<T>,
    ) -> (Result<T>, super::Ticket) {
        loop {
            let mut session = self.lock();
            match session.run(attempt, &mut operation) {
                Err(Error::Retry) => drop(session),
                outcome => return (outcome, session.ticket()),
            }
            pollster::block_on(attempt.wait(self));
        }
    }

    pub fn transact<T>(
        &self,
        attempt: &mut Attempt,
        operation: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Result<T> {
        let (outcome, ticket) = self.run(attempt, operation);
        pollster::block_on(self.durable(ticket, true)).and(outcome)
    }
}

async fn scan_on_thread(shared: Arc<Shared>, scan: Box<LongScan>) -> Result<Matches> {
    let mailbox = Arc::new((Mutex::new(None), Event::new()));
    let (sender, delivered) = (mailbox.clone(), mailbox.1.listen());
    let spawned = std::thread::Builder::new().name("forebay-scan".into()).spawn(move || {
        let outcome = run_scan(&shared, *scan);
        drop(shared);
        *sender.0.lock() = Some(outcome);
        sender.1.notify(1);
    });
    spawned.map_err(|cause| {
        Error::invalid(format!("cannot start a thread for a long scan: {cause}"))
    })?;
    delivered.await;
    mailbox.0.lock().take().unwrap_or(Err(Error::Closed))
}

/// Searches a snapshot. Many matches cannot be removed in one short transaction, so they are
/// removed from a copy, which the operation then puts in the original's place.
fn run_scan(shared: &Shared, long: LongScan) -> Result<Matches> {
    let LongScan { mut scan, needle, removes, snapshot, hold, pin } = long;
    let (name, from) = (hold.serial.to_le_bytes(), scan.search.from);
    let (mut reads, mut removed, mut done) = (Reads::default(), 0, false);
    // The operation's own reference goes if it is abandoned.
    while !done && !hold.is_broken() && Arc::strong_count(&hold) > 1 {
        yield_to_clients();
        shared.check()?;
        let mut reader = Reader { fetcher: &shared.fetcher, reads: &mut reads };
        match scan.advance(&snapshot, &needle, SLICE_ENTRIES, &mut reader) {
            Err(Error::Retry) => {
                reads.forget_old();
                pollster::block_on(reads.fetch(&shared.fetcher));
                continue;
            }
            outcome => done = outcome.map_err(|error| pin.explain(error))?,
        }
        reads.clear();
        shared.fetcher.prefetch(&mut reads.hints);
        if !removes || removed == 0 && scan.found.len() <= LongScan::POSITIONS_MAX {
            continue;
        }
        for positions in std::mem::take(&mut scan.found).chunks(REMOVALS_PER_TRANSACTION) {
            shared.transact(&mut Attempt::default(), |txn| {
                txn.admit(Growth::Note, 0)?;
                let copy = match txn.find(Space::SCRATCH, &name) {
                    _ if hold.is_broken() => return Ok(()),
                    Some(copy) if removed > 0 => copy,
                    left_over => {
                        left_over.map_or(Ok(()), |left_over| txn.destroy(left_over))?;
                        txn.open(hold.handle.place);
                        txn.copy_object(hold.handle, Space::SCRATCH, &name)
                    }
                };
                txn.remove_found(copy, positions, from, removed)
            })?;
            removed += positions.len() as u64;
        }
    }
    Ok(Matches {
        search: scan.search,
        needle,
        positions: scan.found,
        rewritten: (removed > 0).then_some(name),
    })
}
