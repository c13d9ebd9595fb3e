//! The head of a group's member. The leader's lays out entries, and a follower's keeps step with
//! those that it applies.

use bytes::Bytes;

use super::{Batch, JournalHead, Piece, WATERMARK_BYTES};
use crate::clock::Clock;
use crate::journal::Position;
use crate::journal::log::{Entry, Member, Stamp};
use crate::segment::format::span;
use crate::segment::liveness::Liveness;
use crate::tuning::replication::ENTRY_BYTES;

impl JournalHead {
    /// Makes this the head of a follower.
    pub fn join(&mut self, member: Member) {
        self.resume(member.sealed().end, 0);
        self.must_roll = false;
        self.member = Some(Box::new(member));
    }

    #[inline]
    pub fn member(&self) -> Option<&Member> {
        self.member.as_deref()
    }

    pub fn member_mut(&mut self) -> Option<&mut Member> {
        self.member.as_deref_mut()
    }

    /// The journal is needed from here on: for more records, or by the other members.
    pub fn first_kept(&self) -> Position {
        self.member().map_or(self.sealed, |member| member.purgeable().end)
    }

    /// The date for the next transactions.
    #[inline]
    pub fn now_ms(&mut self, clock: &dyn Clock) -> u64 {
        self.member.as_mut().map_or_else(|| clock.unix_ms(), |member| member.now_ms(clock))
    }

    /// Accounts for an entry that a follower has applied. Only a whole one seals the segments before
    /// it, since the values of the others have no owners yet.
    pub fn follow(&mut self, entry: &Entry, liveness: &mut Liveness) {
        let (stamp, tip) = (entry.stamp(), entry.tip());
        for (rank, end) in entry.segment_ends().iter().enumerate() {
            let least_bytes = if rank > 0 { stamp.segment_bytes } else { 0 };
            liveness.set_journal_bytes(end.segment(), least_bytes.max(end.offset()).into());
        }
        self.appended_bytes += entry.journal_bytes();
        (self.cursor, self.batch_start_bytes) = (tip.end, self.appended_bytes);
        if let Some(member) = self.member.as_mut().filter(|_| stamp.is_whole) {
            self.sealed = tip.end;
            member.follow(tip);
        }
    }

    /// Makes a follower's head the leader's. It must have applied all of its log.
    pub fn lead(&mut self, clock: &dyn Clock) {
        if let Some(member) = &mut self.member {
            member.lead(clock);
            (self.slots, self.must_roll) = (member.sealed().slots, member.sealed().is_closed());
            self.entry_start_bytes = self.appended_bytes;
        }
    }

    /// Comes before each value.
    pub(super) fn end_long_entry(&mut self) {
        if self.appended_bytes - self.entry_start_bytes >= ENTRY_BYTES.min(self.segment_bytes) {
            self.end_entry_early();
        }
    }

    /// Ends an entry after a value, and leaves the operations for a later one. It stays in the
    /// value's segment even if that is full, so no account has to change.
    fn end_entry_early(&mut self) {
        if matches!(self.batch.pieces.last(), Some(Piece::Value { .. })) {
            self.advance(span(Stamp::prefix_bytes(0)));
            self.end_entry(None);
        }
    }

    fn end_entry(&mut self, operations: Option<Bytes>) {
        self.pad();
        self.batch.pieces.push(Piece::EntryEnd(operations));
        self.entry_start_bytes = self.appended_bytes;
    }

    /// Ends the leader's pending transactions with a whole entry.
    pub(super) fn seal_entry(&mut self, liveness: &mut Liveness) -> Position {
        let Some(note_len) = self.member().filter(|it| it.is_leader()).map(Member::note_len) else {
            return self.sealed;
        };
        if self.has_operations() || self.cursor != self.sealed || note_len > 0 {
            let operations = Bytes::from(self.take_operations()).slice(WATERMARK_BYTES..);
            self.place(span(Stamp::prefix_bytes(note_len) + operations.len()), liveness);
            self.end_entry(Some(operations));
            self.sealed = self.cursor;
            self.publish();
        }
        self.sealed
    }

    /// In a group, takes the entries that wait for the writer.
    pub(super) fn cut_entries(&mut self, synced: Position) -> Option<Batch> {
        let log = self.member()?.log.clone();
        self.end_entry_early();
        self.publish();
        self.batch_start_bytes = self.appended_bytes;
        Some(log.take_batch(synced))
    }

    fn publish(&mut self) {
        let Batch { pieces, .. } = std::mem::take(&mut self.batch);
        if let Some(member) = self.member.as_mut().filter(|_| !pieces.is_empty()) {
            let last = member.publish(pieces, self.segment_bytes);
            assert_eq!(last.end, self.cursor, "followers would lay the entry out differently");
        }
    }
}
