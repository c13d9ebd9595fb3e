//! What a group adds to the state behind the engine's lock: which entry the keys stand at, and on
//! the leader the naming of new ones.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::entry::{Entry, LogId, Part, Stamp, Tip};
use super::{KeptFor, Log, Outline};
use crate::clock::Clock;
use crate::journal::head::Piece;
use crate::tuning::replication::{CATCH_UP_DIVISOR, CLOCK_WARNING_MS};

pub(crate) struct Member {
    pub log: Arc<Log>,
    /// The last whole entry whose changes the keys have.
    sealed: Tip,
    /// The last entry that the next checkpoint may purge.
    purgeable: Tip,
    leading: Option<Leading>,
}

struct Leading {
    /// The last entry, whole or not.
    last: Tip,
    /// For the next whole entry.
    note: Bytes,
    now_ms: u64,
    /// The last date that was not behind an earlier one, and its monotonic time.
    trusted: (u64, Duration),
    has_warned: bool,
}

impl Member {
    pub fn new(log: Arc<Log>, sealed: Tip) -> Self {
        Self { purgeable: log.purgeable(sealed, KeptFor::All), log, sealed, leading: None }
    }

    pub fn sealed(&self) -> Tip {
        self.sealed
    }

    pub fn review_log(&mut self, kept_for: KeptFor) {
        self.purgeable = self.log.purgeable(self.sealed, kept_for);
    }

    pub(in crate::journal) fn purgeable(&self) -> Tip {
        self.purgeable
    }

    /// What a checkpoint that begins now keeps of the log.
    pub fn outline(&self) -> Outline {
        self.log.outline().between(self.purgeable, self.sealed)
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.leading.is_some()
    }

    /// Notes that a follower has applied a whole entry.
    pub(in crate::journal) fn follow(&mut self, tip: Tip) {
        self.sealed = tip;
    }

    /// Has later entries made here, in the term of the last one.
    pub(in crate::journal) fn lead(&mut self, clock: &dyn Clock) {
        let (last, now_ms) = (self.sealed, self.sealed.time_ms);
        let trusted = (now_ms, clock.monotonic());
        self.leading =
            Some(Leading { last, note: Bytes::new(), now_ms, trusted, has_warned: false });
    }

    /// The date for transactions, which never goes back, whoever leads. While this node's clock is
    /// behind it, it runs slowly instead of standing still, so that timers keep firing.
    pub fn now_ms(&mut self, clock: &dyn Clock) -> u64 {
        let Some(Leading { now_ms, trusted, has_warned, .. }) = &mut self.leading else {
            return self.sealed.time_ms;
        };
        let (date_ms, monotonic) = (clock.unix_ms(), clock.monotonic());
        let slow_ms = trusted.0 + ((monotonic - trusted.1) / CATCH_UP_DIVISOR).as_millis() as u64;
        if date_ms >= slow_ms {
            (*trusted, *has_warned) = ((date_ms, monotonic), false);
        } else if slow_ms - date_ms > CLOCK_WARNING_MS && !std::mem::replace(has_warned, true) {
            tracing::warn!(
                seconds = (slow_ms - date_ms) / 1000,
                "this node's clock is behind the group's time, which runs slowly until the two meet"
            );
        }
        *now_ms = date_ms.max(slow_ms);
        *now_ms
    }

    pub fn set_note(&mut self, note: Bytes) {
        if let Some(leading) = &mut self.leading {
            leading.note = note;
        }
    }

    pub(in crate::journal) fn note_len(&self) -> usize {
        self.leading.as_ref().map_or(0, |leading| leading.note.len())
    }

    /// Names the entries that the head has laid out, and adds them to the log.
    pub(in crate::journal) fn publish(&mut self, pieces: Vec<Piece>, segment_bytes: u64) -> Tip {
        let Leading { last, note, now_ms, .. } = self.leading.as_mut().expect("it leads");
        let (mut parts, mut slots, mut entries) = (Vec::new(), last.slots, Vec::new());
        for piece in pieces {
            let operations = match piece {
                Piece::Start { .. } => {
                    slots = 0;
                    parts.push(Part::Start);
                    continue;
                }
                Piece::Value { slot, crc, bytes } => {
                    slots = slot + 1;
                    parts.push(Part::Value { slot, crc, bytes });
                    continue;
                }
                Piece::EntryEnd(operations) => operations,
                Piece::Commit { .. } | Piece::Stamped { .. } => {
                    unreachable!("a leader ends entries")
                }
            };
            let stamp = Stamp {
                id: LogId { index: last.id.index + 1, ..last.id },
                previous: last.end,
                time_ms: *now_ms,
                segment_bytes: segment_bytes as u32,
                slots,
                is_whole: operations.is_some(),
                note: if operations.is_some() { std::mem::take(note) } else { Bytes::new() },
            };
            let entry =
                Entry::new(stamp, std::mem::take(&mut parts), operations.unwrap_or_default())
                    .expect("the head has laid it out");
            *last = entry.tip();
            self.sealed = if entry.stamp().is_whole { *last } else { self.sealed };
            entries.push(entry);
        }
        self.log.add_own(entries);
        *last
    }
}
