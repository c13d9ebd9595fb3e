//! Bounds the memory of the records that have been read for somebody.
//!
//! A transaction waits in line for a *grant*, and has it only until it ends. A reply may last as
//! long as its client likes, so nobody waits for those: a reply either gets a *loan* at once, or
//! refers to the disk.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::tuning::read::SMALL_GRANT_BYTES;

/// Grants and loans each have the whole limit.
#[derive(Default)]
pub(crate) struct ReadBudget {
    limit_bytes: AtomicUsize,
    lent_bytes: AtomicUsize,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    granted_bytes: usize,
    /// In the order of their arrival.
    waiting: BTreeMap<u64, Waker>,
    last_number: u64,
}

/// The right to keep records in memory. While it is awaited it holds a place in the line.
pub(crate) struct Grant {
    budget: Arc<ReadBudget>,
    bytes: usize,
    place: Option<u64>,
}

/// Memory that a reply keeps.
pub(crate) struct Loan {
    budget: Arc<ReadBudget>,
    bytes: usize,
}

struct Lent {
    bytes: Bytes,
    _loan: Loan,
}

impl ReadBudget {
    pub fn set_limit(&self, bytes: usize) {
        self.limit_bytes.store(bytes, Relaxed);
        self.line.lock().wake_first();
    }

    #[inline]
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes.load(Relaxed)
    }

    /// A grant of nothing yet.
    pub fn grant(self: &Arc<Self>) -> Grant {
        Grant { budget: self.clone(), bytes: 0, place: None }
    }

    /// A loan, if all of them together stay within the limit and `overdraft_bytes`.
    pub fn lend(self: &Arc<Self>, bytes: usize, overdraft_bytes: usize) -> Option<Loan> {
        let limit_bytes = self.limit_bytes() + overdraft_bytes;
        let add = |lent: usize| Some(lent + bytes).filter(|&total| total <= limit_bytes);
        self.lent_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Loan { budget: self.clone(), bytes })
    }
}

impl Line {
    fn wake_first(&self) {
        self.waiting.values().take(1).for_each(Waker::wake_by_ref);
    }

    /// Small reads go ahead of the line, with a limit of their own, so that an ordinary command
    /// does not wait for hundreds of large ones.
    fn admits(&self, grant: &Grant, bytes: usize) -> bool {
        let (total, limit) = (self.granted_bytes - grant.bytes + bytes, grant.budget.limit_bytes());
        let is_first = self.waiting.keys().next().copied() == grant.place;
        let is_alone = self.granted_bytes == grant.bytes;
        is_first && (total <= limit || is_alone) || bytes <= SMALL_GRANT_BYTES && total <= 2 * limit
    }
}

impl Grant {
    /// Grows to at least `bytes`, if that takes no waiting.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        self.grow(bytes, None)
    }

    /// Gives up what it has, since two who wait must not wait for each other, and waits its turn
    /// for `bytes`. More than the limit is granted to one at a time.
    pub async fn wait_for(&mut self, bytes: usize) {
        *self = self.budget.grant();
        poll_fn(
            |cx| if self.grow(bytes, Some(cx.waker())) { Poll::Ready(()) } else { Poll::Pending },
        )
        .await
    }

    fn grow(&mut self, bytes: usize, waker: Option<&Waker>) -> bool {
        let bytes = bytes.min(self.budget.limit_bytes()).max(self.bytes);
        let mut line = self.budget.line.lock();
        if bytes > self.bytes && !line.admits(self, bytes) {
            if let Some(waker) = waker {
                line.last_number += 1;
                let place = *self.place.get_or_insert(line.last_number);
                line.waiting.insert(place, waker.clone());
            }
            return false;
        }
        line.granted_bytes += bytes - std::mem::replace(&mut self.bytes, bytes);
        if self.place.take().and_then(|place| line.waiting.remove(&place)).is_some() {
            line.wake_first();
        }
        true
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let mut line = self.budget.line.lock();
        line.granted_bytes -= self.bytes;
        self.place.and_then(|place| line.waiting.remove(&place));
        line.wake_first();
    }
}

impl Loan {
    /// The same bytes, with the loan lasting until the last part of them is dropped.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Lent { bytes, _loan: self })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.budget.lent_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::Context;

    use super::*;

    const MB: usize = 1 << 20;

    fn budget() -> Arc<ReadBudget> {
        let budget = Arc::<ReadBudget>::default();
        budget.set_limit(4 * MB);
        budget
    }

    #[test]
    fn only_small_grants_overtake_one_who_waits() {
        let (budget, cx) = (budget(), &mut Context::from_waker(Waker::noop()));
        let [mut holder, mut huge] = [(); 2].map(|()| budget.grant());
        assert!(holder.try_grow(MB));
        let mut waiting = pin!(huge.wait_for(100 * MB));
        assert!(waiting.as_mut().poll(cx).is_pending());
        assert!(!budget.grant().try_grow(MB));
        assert!(budget.grant().try_grow(SMALL_GRANT_BYTES));
        drop(holder);
        assert!(waiting.poll(cx).is_ready());
        assert!(!budget.grant().try_grow(MB));
    }

    #[test]
    fn a_loan_lasts_as_long_as_any_part_of_its_bytes() {
        let budget = budget();
        let part = budget.lend(3 * MB, 0).unwrap().attach(vec![0; 3 * MB].into()).slice(..1);
        assert!(budget.lend(2 * MB, 0).is_none());
        drop(part);
        assert!(budget.lend(4 * MB, 0).is_some());
    }
}
