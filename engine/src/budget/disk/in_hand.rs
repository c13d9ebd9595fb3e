//! Knows a job that comes back by the ID with which it was taken.
//!
//! That tells a retry from a new job on any connection. An ID may come back once for each time that
//! it was taken, so what is admitted in this way only replaces what has left. A word that is in many
//! jobs, such as their producer's name, gives itself away by coming in two different jobs in a row.

use std::time::Duration;

use foldhash::HashMap;

use super::job_ids::Sightings;
use crate::tuning::admission::{IN_HAND, SMALL_BYTES};

/// Where the jobs come from that a transaction adds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A worker has taken them.
    Returned,
    /// They have IDs that no worker has taken.
    Fresh,
    Unknown,
}

#[derive(Clone, Copy)]
enum Whereabouts {
    /// It was taken, in a value of this length.
    Taken(u32),
    /// It has come back, in the jobs that have this digest.
    Returned(u32),
    /// It is the ID of no job.
    Common,
}

/// The IDs of the jobs that were taken last. Whether a job is finished is not known, so the oldest
/// are forgotten.
pub(super) struct InHand {
    pub sightings: Sightings,
    newer: HashMap<u32, Whereabouts>,
    older: HashMap<u32, Whereabouts>,
    generation_len: usize,
    /// Until this monotonic time, jobs may be in hand whose IDs were not seen.
    blind_until: Duration,
}

impl InHand {
    /// It remembers at least the last `len` IDs.
    pub fn new(len: usize) -> Self {
        let (sightings, newer, older, blind_until) = Default::default();
        Self { sightings, newer, older, generation_len: len, blind_until }
    }

    pub fn note_unseen_jobs(&mut self, now: Duration) {
        self.blind_until = now + IN_HAND;
    }

    /// For the running transaction, which adds jobs and makes the store grow by `grown_bytes`.
    pub fn origin(&mut self, grown_bytes: i64, now: Duration) -> Origin {
        let (digest, mut is_fresh, mut taken_bytes) = (self.sightings.queued_digest(), false, 0);
        for index in 0..self.sightings.queued.len() {
            let fingerprint = self.sightings.queued[index].fingerprint;
            match self.get(fingerprint) {
                None => is_fresh = true,
                Some(Whereabouts::Taken(bytes)) => taken_bytes = taken_bytes.max(bytes.into()),
                Some(Whereabouts::Returned(earlier)) if earlier == digest => {}
                Some(_) => self.set(fingerprint, Whereabouts::Common),
            }
        }
        // A retry may have gained an error and a backtrace.
        if taken_bytes > 0 && grown_bytes <= 2 * taken_bytes + SMALL_BYTES {
            Origin::Returned
        } else if is_fresh && now >= self.blind_until {
            Origin::Fresh
        } else {
            Origin::Unknown
        }
    }

    /// Counts what a worker's transaction has handled as in hand.
    pub fn hand_out(&mut self) {
        while let Some(sighting) = self.sightings.handled.pop() {
            let whereabouts = match self.get(sighting.fingerprint) {
                Some(Whereabouts::Common) => Whereabouts::Common,
                Some(Whereabouts::Taken(it)) => Whereabouts::Taken(it.max(sighting.value_bytes)),
                _ => Whereabouts::Taken(sighting.value_bytes),
            };
            self.set(sighting.fingerprint, whereabouts);
        }
    }

    /// Counts what a transaction has queued as no longer in hand.
    pub fn take_back(&mut self) {
        let digest = self.sightings.queued_digest();
        while let Some(sighting) = self.sightings.queued.pop() {
            if let Some(Whereabouts::Taken(_)) = self.get(sighting.fingerprint) {
                self.set(sighting.fingerprint, Whereabouts::Returned(digest));
            }
        }
    }

    fn get(&self, fingerprint: u32) -> Option<Whereabouts> {
        self.newer.get(&fingerprint).or_else(|| self.older.get(&fingerprint)).copied()
    }

    fn set(&mut self, fingerprint: u32, whereabouts: Whereabouts) {
        if self.newer.len() >= self.generation_len {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(fingerprint, whereabouts);
    }
}
