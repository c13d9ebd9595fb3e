//! Knows a worker's push by the ID of a job that was taken.
//!
//! A retry has that ID, and so may a job that the other has started. A word that is in many jobs, such
//! as their producer's name, gives itself away as they are taken.

use std::cmp::{Ordering, Reverse};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::job_ids::{Sighting, Sightings};
use crate::tuning::admission::{ID_SHARERS_MAX, IN_HAND, SMALL_BYTES};

/// Where the jobs come from that a transaction adds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// Each takes the place of a job that was taken, and has its ID.
    Returned,
    /// They name such a job.
    Related,
    /// They have IDs, but of no such job.
    Fresh,
    Unknown,
}

/// What is known of a word in a job that was taken.
#[derive(Clone, Copy)]
struct Trace {
    /// The job that it was last seen in.
    job: u32,
    /// Of the one that it was last taken in: the size, the number of IDs, and whether it has yet to come back.
    bytes: u32,
    ids: u8,
    is_in_hand: bool,
    /// How many other jobs have had it.
    sharers: u8,
}

/// The IDs of the jobs that were taken last. Whether a job is finished is not known, so the oldest
/// are forgotten.
#[derive(Default)]
pub(super) struct InHand {
    pub sightings: Sightings,
    newer: HashMap<u32, Trace>,
    older: HashMap<u32, Trace>,
    generation_len: usize,
    /// Until this monotonic time, jobs may be in hand whose IDs were not seen.
    blind_until: Duration,
}

impl InHand {
    /// Has it remember at least the last `len` IDs.
    pub fn resize(&mut self, len: usize, now: Duration) {
        if len < std::mem::replace(&mut self.generation_len, len) {
            (self.newer, self.older) = Default::default();
            self.note_unseen_jobs(now);
        }
    }

    pub fn note_unseen_jobs(&mut self, now: Duration) {
        self.blind_until = now + IN_HAND;
    }

    /// For the running transaction, which adds jobs and makes the store grow by `grown_bytes`.
    pub fn origin(&self, grown_bytes: i64, now: Duration) -> Origin {
        let queued = &self.sightings.queued;
        let known = || queued.iter().filter_map(|sighting| self.get(sighting.id));
        let known_len = known().count();
        if self.returned_bytes().is_some_and(|bytes| grown_bytes <= 2 * bytes + SMALL_BYTES) {
            Origin::Returned
        } else if known().any(|it| it.sharers < ID_SHARERS_MAX) {
            Origin::Related
        } else if known_len < queued.len() && now >= self.blind_until {
            Origin::Fresh
        } else {
            Origin::Unknown
        }
    }

    /// If each job that is added takes the place of another one in hand, the size of those.
    fn returned_bytes(&self) -> Option<i64> {
        let mut places = HashSet::default();
        let jobs = self.sightings.queued.chunk_by(|one, next| one.job == next.job);
        let sizes = jobs.map(|ids| {
            let known = || ids.iter().filter_map(|it| self.get(it.id));
            // A retry keeps most of its IDs, and may gain others with an error. A producer's job that
            // has its producer's name looks like that too, until the name has been seen in other jobs.
            let twice_known = 2 * known().count();
            let sharers_max = |it: &Trace| match twice_known.cmp(&ids.len().min(it.ids.into())) {
                Ordering::Greater => ID_SHARERS_MAX,
                Ordering::Equal => 2,
                Ordering::Less => 0,
            };
            let candidates = known().filter(|it| it.is_in_hand && it.sharers < sharers_max(it));
            let unused = candidates.filter(|it| !places.contains(&it.job));
            let place = unused.min_by_key(|it| (it.sharers, Reverse(it.bytes)))?;
            places.insert(place.job);
            Some(i64::from(place.bytes))
        });
        sizes.sum::<Option<i64>>().filter(|&bytes| bytes > 0)
    }

    /// Follows the jobs of a transaction that has committed.
    pub fn record(&mut self, origin: Origin, is_at_work: bool) {
        while let Some(Sighting { id, job, bytes, ids }) = self.sightings.taken.pop() {
            let known = self.get(id);
            let sharers = known.map_or(0, |it| it.sharers.saturating_add((it.job != job).into()));
            // A job that the one in hand has started may be taken first.
            let bytes = known.filter(|it| it.is_in_hand).map_or(bytes, |it| it.bytes.max(bytes));
            self.set(id, Trace { job, bytes, ids, is_in_hand: true, sharers });
        }
        // A worker that stores a job shows the ID of one that was too large to be seen when taken.
        while let Some(Sighting { id, job, bytes, ids }) = self.sightings.stored.pop() {
            if (is_at_work || origin == Origin::Returned) && self.get(id).is_none() {
                self.set(id, Trace { job, bytes, ids, is_in_hand: true, sharers: 0 });
            }
        }
        self.sightings.queued.sort_unstable_by_key(|sighting| sighting.id);
        self.sightings.queued.dedup_by_key(|sighting| sighting.id);
        while let Some(Sighting { id, job, bytes, .. }) = self.sightings.queued.pop() {
            let Some(trace) = self.get(id) else { continue };
            let trace = match origin == Origin::Returned && bytes >= trace.bytes / 2 {
                true => Trace { job, is_in_hand: false, ..trace },
                false => Trace { job, sharers: trace.sharers.saturating_add(1), ..trace },
            };
            self.set(id, trace);
        }
    }

    fn get(&self, id: u32) -> Option<Trace> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).copied()
    }

    fn set(&mut self, id: u32, trace: Trace) {
        if self.newer.len() >= self.generation_len {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(id, trace);
    }
}
