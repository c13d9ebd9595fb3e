//! Counts what happens to the jobs of the busiest lists and streams, for monitoring.
//!
//! A transaction notes its events in a log that is rolled back with it, and they are added up when it
//! commits. The log refers to places in a table of bounded size, so places are given up only while the
//! log is empty.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Store, Txn};
use crate::keyspace::{Db, Handle};
use crate::tuning::traffic::{
    CANDIDATES, DECAY_DIVISOR, IDLE_MS, INCUMBENT_BONUS, INCUMBENT_FACTOR, LOG_ENTRIES,
    NAME_BYTES_MAX,
};

/// What happens to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobEvent {
    /// It is new in this queue. Its return after a delay or a failure is no push.
    Pushed,
    /// It is handed out, or moved elsewhere. For a stream, each group's first delivery counts.
    Popped,
    /// Its lease or pending entry is acknowledged, or it is removed from a list by its value.
    Acknowledged,
    /// An attempt has failed and it gets another, or a stream's consumer takes it over.
    Retried,
    /// It is moved from this queue to the dead-letter list.
    DeadLettered,
}

/// The counts of one list or stream. They begin at 0 whenever it enters the engine's table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueTraffic {
    /// Its database.
    pub db: Db,
    /// Its name.
    pub key: Box<[u8]>,
    /// A list and a stream that have had the same name are counted apart.
    pub is_stream: bool,
    counts: [u64; JobEvent::DeadLettered as usize + 1],
}

impl QueueTraffic {
    /// How often this has happened.
    pub fn count(&self, event: JobEvent) -> u64 {
        self.counts[event as usize]
    }
}

struct Counted {
    traffic: QueueTraffic,
    /// Its events, of which the older ones count less.
    score: u64,
    /// Whether it has had any since the last report, and the last report at which it had.
    is_active: bool,
    active_ms: u64,
    is_reported: bool,
}

#[derive(Clone, Copy)]
struct Noted {
    place: u32,
    event: JobEvent,
    count: u64,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// How many queues a report has. With 0 nothing is counted.
    reported_max: usize,
    table: Vec<Counted>,
    /// For each database, the places of its lists and of its streams.
    places: [[HashMap<Box<[u8]>, u32>; 2]; Db::COUNT],
    log: Vec<Noted>,
    /// The log's length after it was last merged.
    merged_len: usize,
}

impl Traffic {
    pub fn new(reported_max: usize) -> Self {
        Self { reported_max, ..Self::default() }
    }

    /// A table that is too large now shrinks when the next name enters it.
    pub fn set_reported_max(&mut self, reported_max: usize) {
        self.reported_max = reported_max;
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.log.len()
    }

    #[inline]
    pub fn roll_back(&mut self, position: usize) {
        self.log.truncate(position);
    }

    #[inline]
    pub fn commit(&mut self) {
        if !self.log.is_empty() {
            self.add_up();
        }
    }

    fn add_up(&mut self) {
        for Noted { place, event, count } in self.log.drain(..) {
            let counted = &mut self.table[place as usize];
            counted.traffic.counts[event as usize] += count;
            (counted.score, counted.is_active) = (counted.score + count, true);
        }
        if self.merged_len > 0 {
            (self.log, self.merged_len) = (Vec::new(), 0);
        }
    }

    fn capacity(&self) -> usize {
        2 * self.reported_max + CANDIDATES
    }

    #[inline]
    fn note(&mut self, db: Db, key: &[u8], is_stream: bool, event: JobEvent, count: u64) {
        let known = self.places[db.index()][usize::from(is_stream)].get(key).copied();
        if let Some(place) = known.or_else(|| self.enter(db, key, is_stream)) {
            self.log.push(Noted { place, event, count });
        }
    }

    /// `None` if the name is too long, or if this transaction has used up the free places.
    #[cold]
    fn enter(&mut self, db: Db, key: &[u8], is_stream: bool) -> Option<u32> {
        if self.log.is_empty() && self.table.len() >= self.capacity() - CANDIDATES / 4 {
            self.drop_quietest();
        }
        if key.len() > NAME_BYTES_MAX || self.table.len() >= self.capacity() {
            return None;
        }
        let traffic = QueueTraffic { db, key: key.into(), is_stream, counts: Default::default() };
        let place = self.table.len() as u32;
        self.places[db.index()][usize::from(is_stream)].insert(key.into(), place);
        self.table.push(Counted {
            traffic,
            score: 0,
            is_active: false,
            active_ms: 0,
            is_reported: false,
        });
        Some(place)
    }

    /// Frees many places at once, so that each new name pays for about one.
    fn drop_quietest(&mut self) {
        let kept = (self.capacity() - CANDIDATES * 3 / 4).min(self.table.len() - 1);
        self.table.select_nth_unstable_by_key(kept, |it| Reverse((it.is_reported, it.score)));
        for Counted { traffic, .. } in self.table.drain(kept..) {
            self.places[traffic.db.index()][usize::from(traffic.is_stream)].remove(&traffic.key);
        }
        for (Counted { traffic, score, is_reported, .. }, place) in self.table.iter_mut().zip(0..) {
            let places = &mut self.places[traffic.db.index()][usize::from(traffic.is_stream)];
            places.get_mut(&traffic.key).into_iter().for_each(|old| *old = place);
            // Otherwise names that were busy once would keep out all new ones while nobody asks.
            *score -= if *is_reported { 0 } else { score.div_ceil(DECAY_DIVISOR) };
        }
    }

    /// Sums the log's entries between each two savepoints, whose positions are given in order.
    #[cold]
    fn merge<'p>(&mut self, savepoints: impl Iterator<Item = &'p mut usize>) {
        let (mut old, mut start) = (std::mem::take(&mut self.log), 0);
        let end = old.len();
        let mut merge_until = |end: usize| {
            let part = &mut old[std::mem::replace(&mut start, end)..end];
            part.sort_unstable_by_key(|it| (it.place, it.event));
            for same in part.chunk_by(|a, b| (a.place, a.event) == (b.place, b.event)) {
                self.log.push(Noted { count: same.iter().map(|it| it.count).sum(), ..same[0] });
            }
            self.log.len()
        };
        savepoints.for_each(|position| *position = merge_until(*position));
        self.merged_len = merge_until(end);
    }

    /// A queue that was in the last report is preferred, so that reports name few different ones
    /// however many short-lived keys come and go.
    fn report(&mut self, now_ms: u64) -> Vec<QueueTraffic> {
        let mut ranking = Vec::new();
        for (place, counted) in self.table.iter_mut().enumerate() {
            if std::mem::take(&mut counted.is_active) {
                counted.active_ms = now_ms;
            }
            let was_reported = std::mem::take(&mut counted.is_reported);
            let rank = match was_reported && now_ms.abs_diff(counted.active_ms) < IDLE_MS {
                true => counted.score * INCUMBENT_FACTOR + INCUMBENT_BONUS,
                false => counted.score,
            };
            counted.score -= counted.score.div_ceil(DECAY_DIVISOR);
            // A transaction that was undone leaves a place without counts.
            if counted.traffic.counts.iter().any(|&count| count > 0) {
                ranking.push((Reverse((rank, was_reported)), place));
            }
        }
        ranking.sort_unstable();
        let chosen = ranking.into_iter().take(self.reported_max).map(|(_, place)| {
            self.table[place].is_reported = true;
            self.table[place].traffic.clone()
        });
        chosen.collect()
    }
}

impl Store<'_> {
    /// Counts jobs of a list, if the transaction commits.
    #[inline]
    pub(crate) fn count_jobs(&mut self, db: Db, key: &[u8], event: JobEvent, count: u64) {
        if self.state.traffic.reported_max > 0 && count > 0 {
            self.state.traffic.note(db, key, false, event, count);
            self.bound_traffic_log();
        }
    }

    /// The same for a stream. A task's steps must not call it, since they commit on their own.
    #[inline]
    pub(crate) fn count_entries(&mut self, stream: Handle, event: JobEvent, count: u64) {
        if self.state.traffic.reported_max > 0
            && count > 0
            && let Some(db) = stream.space.db()
        {
            let key = self.state.dataset.keyspace.slot(stream.place).key();
            self.state.traffic.note(db, key, true, event, count);
            self.bound_traffic_log();
        }
    }

    #[inline]
    fn bound_traffic_log(&mut self) {
        let traffic = &mut self.state.traffic;
        if traffic.log.len() >= LOG_ENTRIES + 2 * traffic.merged_len {
            traffic.merge(self.state.savepoints.traffic_positions());
        }
    }
}

impl Txn<'_> {
    /// What earlier transactions have done to the busiest lists and streams, of which there are at
    /// most [`Options::counted_queues_max`](crate::Options::counted_queues_max). Each call makes the
    /// traffic before it count for less in that choice.
    pub fn queue_traffic(&mut self) -> Vec<QueueTraffic> {
        self.store.state.traffic.report(self.store.now_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(traffic: &mut Traffic, key: &[u8], count: u64) {
        traffic.note(Db::default(), key, false, JobEvent::Pushed, count);
        traffic.commit();
    }

    fn names(traffic: &mut Traffic, now_ms: u64) -> Vec<Box<[u8]>> {
        traffic.report(now_ms).into_iter().map(|it| it.key).collect()
    }

    #[test]
    fn a_quiet_queue_keeps_its_place_among_short_lived_keys_until_it_has_long_been_idle() {
        let (mut traffic, quiet) = (Traffic::new(1), [Box::from(&b"quiet"[..])]);
        push(&mut traffic, b"quiet", 1);
        assert_eq!(names(&mut traffic, 0), quiet);
        for number in 0..10 * CANDIDATES {
            push(&mut traffic, &number.to_be_bytes(), 2);
            assert!(traffic.table.len() <= traffic.capacity());
        }
        assert_eq!(names(&mut traffic, IDLE_MS - 1), quiet);
        assert_ne!(names(&mut traffic, IDLE_MS), quiet);
    }
}
