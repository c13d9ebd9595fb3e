//! Makes all the jobs in one state ready, at once or a step at a time.
//!
//! Workers go on between two steps, and hold the released jobs anew. So a [`BulkRelease`] keeps its place
//! in the order of the jobs, and knows where those end that it began with.

use std::ops::Range;

use super::record::JobTag;
use super::{JobState, LEASE_ENDS, Queue};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::{End, Entry};
use crate::tuning::task::QUICK_STEPS;
use crate::txn::{Store, Txn};
use crate::types::batch;
use crate::types::list::List;

/// What is left of releasing all the jobs in a state.
#[derive(Debug, Clone)]
pub struct BulkRelease {
    state: JobState,
    /// The sort key that it has reached. Leases need none, since they go from the last backwards.
    from: JobTag,
    /// The highest sort key when it began.
    last: JobTag,
    left: u64,
}

impl BulkRelease {
    /// How many jobs there were when it began, less those that it has released.
    pub fn jobs_left(&self) -> u64 {
        self.left
    }

    /// A lease returns to the end that it came from, so the last one claimed goes first.
    fn end(&self) -> End {
        if self.state == JobState::Leased { End::Right } else { End::Left }
    }

    /// The positions of a part that it has yet to go through.
    fn rest(&self, store: &mut Store, queue: Queue, part: u8) -> Result<Range<u64>> {
        let start = store.lower_bound(queue.handle, part, &self.from)?;
        // A delayed job that leaves its bucket gets a higher key, which may be beyond the last.
        let end = match self.state == JobState::Delayed && self.left > 0 {
            true => queue.count(store, &[part]),
            false => store.starting_with(queue.handle, part, &self.last)?.end,
        };
        Ok(start..end.max(start))
    }

    /// The sort key, the part and the position of the next job.
    fn next(&self, store: &mut Store, queue: Queue) -> Result<Option<(JobTag, u8, u64)>> {
        let mut first = None;
        for &part in self.state.parts() {
            let mut rest = self.rest(store, queue, part)?;
            let outermost = if self.end() == End::Left { rest.next() } else { rest.next_back() };
            if let Some(position) = outermost {
                let key = queue.key_at(store, self.state, part, position)?;
                first = first.into_iter().chain([(key, part, position)]).min();
            }
        }
        Ok(first)
    }

    /// Releases up to `count_max` jobs, and returns how many.
    fn advance(&mut self, store: &mut Store, queue: Queue, count_max: u64) -> Result<u64> {
        for &part in self.state.parts() {
            let Range { start, end } = self.rest(store, queue, part)?;
            let count = count_max.min(end - start);
            let next =
                if self.end() == End::Left { start..start + count } else { end - count..end };
            store.expect(queue.handle, part, next, false);
        }
        let count_max = count_max.min(queue.count(store, self.state.parts()));
        batch::count_each(store, 0..count_max, |store, _| {
            let Some((key, part, position)) = self.next(store, queue)? else {
                return Ok(false);
            };
            if self.end() == End::Left {
                self.from = key;
            }
            self.left = self.left.saturating_sub(1);
            let job = queue.job_at(store, part, position)?;
            let value = queue.remove_job(store, part, position, &job)?;
            queue.release(store, part, job, value.as_value()).map(|()| true)
        })
    }
}

impl Txn<'_> {
    /// [`Txn::queue_release`] for all the leased, the delayed or the parked jobs.
    pub fn queue_release_all(&mut self, db: Db, key: &[u8], state: JobState) -> Result<u64> {
        self.operation(|store| {
            let Some((queue, mut release)) = plan(store, db, key, state)? else {
                return Ok(0);
            };
            queue.expect_all(store, state);
            let mut count = 0;
            while release.left > 0
                && let moved @ 1.. = release.advance(store, queue, store.quick_len())?
            {
                count += moved;
            }
            queue.finish_steering(store, count).map(|()| count)
        })
    }

    /// Begins [`Txn::queue_release_all`] for a caller that does it in several transactions, so as
    /// not to hold up others. It changes nothing, and gives `None` if there are no such jobs.
    pub fn queue_plan_release(
        &mut self,
        db: Db,
        key: &[u8],
        state: JobState,
    ) -> Result<Option<BulkRelease>> {
        self.operation(|store| Ok(plan(store, db, key, state)?.map(|(_, release)| release)))
    }

    /// Does one short step of that, and returns how many jobs it has released and what is left.
    ///
    /// The steps together release every job that stays in the state. They spare the leases that
    /// began after the plan, but may release jobs that were delayed since.
    pub fn queue_release_some(
        &mut self,
        db: Db,
        key: &[u8],
        release: &BulkRelease,
    ) -> Result<(u64, Option<BulkRelease>)> {
        self.operation(|store| {
            let Some(queue) = find_releasable(store, db, key)? else {
                return Ok((0, None));
            };
            let (mut rest, count_max) = (release.clone(), QUICK_STEPS * store.step_len());
            let count = rest.advance(store, queue, count_max)?;
            queue.finish_steering(store, count)?;
            Ok((count, (count == count_max).then_some(rest)))
        })
    }
}

/// Fails if the key holds another type, since no job could become ready there.
fn find_releasable<'k>(store: &mut Store, db: Db, key: &'k [u8]) -> Result<Option<Queue<'k>>> {
    List::find(store, db, key)?;
    Queue::find(store, db, key)
}

fn plan<'k>(
    store: &mut Store,
    db: Db,
    key: &'k [u8],
    state: JobState,
) -> Result<Option<(Queue<'k>, BulkRelease)>> {
    if matches!(state, JobState::Ready | JobState::Waiting) {
        return Err(Error::invalid("only leased, delayed or parked jobs can be released"));
    }
    let Some(queue) = find_releasable(store, db, key)? else {
        return Ok(None);
    };
    let mut last = None;
    for &part in state.parts() {
        if let Some(position) = queue.count(store, &[part]).checked_sub(1) {
            last = last.max(Some(queue.key_at(store, state, part, position)?));
        }
    }
    let left = queue.count(store, state.parts());
    Ok(last.map(|last| (queue, BulkRelease { state, from: JobTag::new(), last, left })))
}

impl Queue<'_> {
    fn key_at(self, store: &mut Store, state: JobState, part: u8, position: u64) -> Result<JobTag> {
        let key = |entry: Entry| JobTag::from_slice(state.key_of(entry.tag));
        batch::inspect(store, self.handle, part, position, key)
    }

    /// Has all the jobs in a state fetched with the next miss. If they are too many for that they are
    /// read in place, since each retry would undo and repeat all that came before its miss.
    fn expect_all(self, store: &mut Store, state: JobState) {
        let ends = (state == JobState::Leased).then_some(LEASE_ENDS);
        for part in state.parts().iter().copied().chain(ends) {
            let total = store.part(self.handle, part).summary();
            if total.bytes - total.offloaded_bytes + total.count * batch::ITEM_BYTES
                > store.reply_limit()
            {
                return store.never_retry();
            }
            store.expect(self.handle, part, 0..total.count, false);
        }
    }
}
