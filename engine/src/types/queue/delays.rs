//! Keeps delayed jobs in the order in which they are due, without a random write for each.
//!
//! The jobs that are due first, and those that arrive in order, are sorted exactly in [`NEAR`]. The
//! others are appended to buckets in [`FAR`], which are wider the further they are from the first
//! job. A bucket is sorted into narrower ones one width before it starts, so that no job is late.
//! After a stop of any length the first jobs are thus at hand, and the rest come a bucket at a time.

use super::{FAR, NEAR, Queue, decode_time, encode_time};
use crate::error::Result;
use crate::sequence::End;
use crate::txn::Store;
use crate::types::batch;

/// A job due within this time of the first is sorted exactly.
const NEAR_MS: u64 = 2048;
/// A bucket is at most this fraction of its distance from the first job. So a few hundred buckets
/// cover any spread of delays, and a job is moved only a few times before it is due.
const BUCKETS_PER_DELAY: u64 = 32;
/// Buckets lie at multiples of the narrowest. The low bits of a sort time are therefore free, and
/// hold the logarithm of the bucket's width.
const WIDTH_MIN_MS: u64 = NEAR_MS / BUCKETS_PER_DELAY;

/// The sort time of a bucket for a job that is due `distance_ms` after the first.
fn bucket_of(due_ms: u64, distance_ms: u64) -> u64 {
    bucket_at(due_ms, (distance_ms / BUCKETS_PER_DELAY).ilog2())
}

fn bucket_at(due_ms: u64, power: u32) -> u64 {
    (((due_ms >> power) - 1) << power) + u64::from(power)
}

/// The sort time of each bucket that can hold a job which is due then: one of each width, as it is
/// written now and as version 1 wrote it, without the width.
pub(super) fn buckets_for(due_ms: u64) -> impl Iterator<Item = u64> {
    let widest = (due_ms / BUCKETS_PER_DELAY).checked_ilog2().unwrap_or(0);
    (WIDTH_MIN_MS.ilog2()..=widest).flat_map(move |power| {
        let sort_ms = bucket_at(due_ms, power);
        [sort_ms, sort_ms - u64::from(power)]
    })
}

/// The time before which no job of a bucket is due.
fn bucket_start(sort_ms: u64) -> u64 {
    let power = sort_ms % WIDTH_MIN_MS;
    (sort_ms - power).saturating_add(1 << power)
}

impl Queue<'_> {
    /// The part in which a delayed job belongs, and the time by which it is sorted there.
    pub(super) fn place_delayed(self, store: &mut Store, due_ms: u64) -> Result<(u8, u64)> {
        let now_ms = store.now_ms();
        if due_ms < now_ms + NEAR_MS
            || self.outermost_time(store, NEAR, End::Right)?.is_none_or(|last| last <= due_ms)
        {
            return Ok((NEAR, due_ms));
        }
        let first_ms = self.outermost_time(store, NEAR, End::Left)?.unwrap_or(0).max(now_ms);
        Ok(match due_ms.saturating_sub(first_ms) {
            ..NEAR_MS => (NEAR, due_ms),
            distance_ms => (FAR, bucket_of(due_ms, distance_ms)),
        })
    }

    /// How many jobs of [`NEAR`] are due, and before all that are still in buckets.
    pub(super) fn returnable_count(self, store: &mut Store) -> Result<u64> {
        let (mut bound_ms, mut position) = (store.now_ms() + 1, 0);
        while position < store.part(self.handle, FAR).len() {
            let sort_ms = self.time_at(store, FAR, position)?;
            if sort_ms >= bound_ms {
                break;
            }
            bound_ms = bound_ms.min(bucket_start(sort_ms));
            position = self.count_before(store, FAR, sort_ms + 1)?;
        }
        self.count_before(store, NEAR, bound_ms)
    }

    /// How many entries of a part that is sorted by time come before `time_ms`.
    pub(super) fn count_before(self, store: &mut Store, part: u8, time_ms: u64) -> Result<u64> {
        store.lower_bound(self.handle, part, &encode_time(time_ms))
    }

    pub(super) fn outermost_time(
        self,
        store: &mut Store,
        part: u8,
        end: End,
    ) -> Result<Option<u64>> {
        let len = store.part(self.handle, part).len();
        (len > 0).then(|| self.time_at(store, part, end.position(0, len))).transpose()
    }

    fn time_at(self, store: &mut Store, part: u8, position: u64) -> Result<u64> {
        batch::inspect(store, self.handle, part, position, |entry| decode_time(entry.tag))
    }
}
