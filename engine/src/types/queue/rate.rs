//! Counts claims over a sliding window.
//!
//! [`CLAIMS`] has an entry for each millisecond with a claim, with the running totals before and
//! after it. So the claims since any time are a subtraction.

use super::{CLAIMS, Controls, Queue, Rate, TIME_BYTES, decode_time, encode_time};
use crate::codec::Decoder;
use crate::error::Result;
use crate::sequence::End;
use crate::txn::Store;
use crate::types::batch;

#[derive(Clone, Copy)]
struct Count {
    time_ms: u64,
    before: u64,
    after: u64,
}

impl Queue<'_> {
    /// How many more claims the rate allows now.
    pub(super) fn claims_left(self, store: &mut Store, rate: Rate) -> Result<u64> {
        Ok(self.window(store, rate)?.map_or(rate.claims, |[first, last]| left(rate, first, last)))
    }

    /// Notes that jobs were claimed, if the queue has a rate.
    #[inline]
    pub(super) fn count_claims(
        self,
        store: &mut Store,
        controls: &Controls,
        claims: u64,
    ) -> Result<()> {
        controls.rate.map_or(Ok(()), |rate| self.append_count(store, rate, claims))
    }

    fn append_count(self, store: &mut Store, rate: Rate, claims: u64) -> Result<()> {
        let (len, now_ms) = (self.count(store, &[CLAIMS]), store.now_ms());
        let last = len.checked_sub(1).map(|last| self.count_at(store, last)).transpose()?;
        let total = last.map_or(0, |last| last.after);
        // After the clock was set back, the last entry takes the claims too, which keeps the order.
        let shared = last.filter(|last| last.time_ms >= now_ms);
        let (time_ms, before) = shared.map_or((now_ms, total), |last| (last.time_ms, last.before));
        let tag =
            [&encode_time(time_ms)[..], &before.to_le_bytes(), &(total + claims).to_le_bytes()]
                .concat();
        match shared {
            Some(_) => store.replace(self.handle, CLAIMS, len - 1, &tag, b"".into())?,
            None => store.push(self.handle, CLAIMS, End::Right, &tag, b"".into())?,
        }
        // It counts as part of the delivery, so that a full disk does not refuse it as a push.
        store.note_delivery(0, 2 * tag.len() as u64);
        self.next_change_ms(store, rate)?.map_or(Ok(()), |time_ms| self.wake_by(store, time_ms))
    }

    /// Drops the claims that count no more, and says when to do so again. That change to the queue
    /// is what has its blocked claims tried again.
    pub(super) fn forget_claims(self, store: &mut Store) -> Result<Option<u64>> {
        let len = self.count(store, &[CLAIMS]);
        if len == 0 {
            return Ok(None);
        }
        let rate = self.controls(store)?.rate;
        let old = rate.map_or(Ok(len), |rate| self.window_start(store, rate))?;
        store.discard(|store| store.trim(self.handle, CLAIMS, End::Left, old))?;
        rate.map_or(Ok(None), |rate| self.next_change_ms(store, rate))
    }

    /// When the oldest claim leaves the window or, if the rate holds nobody up, the newest.
    fn next_change_ms(self, store: &mut Store, rate: Rate) -> Result<Option<u64>> {
        Ok(self.window(store, rate)?.map(|[first, last]| {
            let leaving = if left(rate, first, last) == 0 { first } else { last };
            leaving.time_ms.saturating_add(rate.period_ms)
        }))
    }

    /// The first and the last entry of those that count now.
    fn window(self, store: &mut Store, rate: Rate) -> Result<Option<[Count; 2]>> {
        let (start, len) = (self.window_start(store, rate)?, self.count(store, &[CLAIMS]));
        if start == len {
            return Ok(None);
        }
        Ok(Some([self.count_at(store, start)?, self.count_at(store, len - 1)?]))
    }

    fn window_start(self, store: &mut Store, rate: Rate) -> Result<u64> {
        self.count_before(store, CLAIMS, (store.now_ms() + 1).saturating_sub(rate.period_ms))
    }

    fn count_at(self, store: &mut Store, position: u64) -> Result<Count> {
        batch::inspect(store, self.handle, CLAIMS, position, |entry| {
            let mut totals = Decoder(entry.tag.get(TIME_BYTES..).unwrap_or_default());
            let [before, after] = [(); 2].map(|()| totals.u64().unwrap_or(0));
            Count { time_ms: decode_time(entry.tag), before, after }
        })
    }
}

fn left(rate: Rate, first: Count, last: Count) -> u64 {
    rate.claims.saturating_sub(last.after.saturating_sub(first.before))
}
