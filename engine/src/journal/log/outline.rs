//! What is known of a log without reading it: where to find its entries, their terms, and the notes.
//!
//! A manifest holds the outline up to its checkpoint, so a start reads only the journal after that.

use bytes::Bytes;

use super::entry::{LogId, Stamp, Tip};
use crate::codec::{Decoder, Encode};
use crate::io::BLOCK_BYTES;
use crate::journal::Position;

/// The shape of a log.
#[derive(Debug, Clone)]
pub struct Outline {
    /// The last entry that is purged, and then the first of each term and the first to end in each
    /// segment.
    marks: Vec<Tip>,
    /// The last note among the purged entries, and all later ones.
    notes: Vec<(LogId, Bytes)>,
    last: Tip,
}

impl Outline {
    /// The log of a new group.
    pub(crate) fn founding(tip: Tip, note: Bytes) -> Self {
        Self { marks: vec![tip], notes: vec![(tip.id, note)], last: tip }
    }

    /// The entry before the first that can be read.
    pub fn purged(&self) -> LogId {
        self.marks[0].id
    }

    /// The last entry, or the purged one if there are no others.
    pub fn last(&self) -> LogId {
        self.last.id
    }

    /// Entries in order, among which are the purged one and the first of each later term.
    pub fn landmarks(&self) -> impl Iterator<Item = LogId> {
        self.marks.iter().map(|mark| mark.id)
    }

    /// The last note among the purged entries, and all later ones.
    pub fn notes(&self) -> &[(LogId, Bytes)] {
        &self.notes
    }

    /// Whether the log has an entry, or ends its purged part with it.
    pub fn contains(&self, id: LogId) -> bool {
        (self.purged().index..=self.last.id.index).contains(&id.index)
            && self.mark_at(id.index).id.term == id.term
    }

    pub(crate) fn tip(&self) -> Tip {
        self.last
    }

    /// The last mark that is not beyond an entry, or else the first.
    pub(super) fn mark_at(&self, index: u64) -> Tip {
        self.marks[self.marks.partition_point(|mark| mark.id.index <= index).saturating_sub(1)]
    }

    /// The first mark that ends in a segment or after it, or else the last.
    pub(super) fn first_mark_from(&self, segment_number: u32) -> Tip {
        let before = self.marks.partition_point(|mark| mark.end.segment_number() < segment_number);
        self.marks[before.min(self.marks.len() - 1)]
    }

    /// The last entry before a term that surely begins after `at`. A term's first entry is one block.
    pub(super) fn last_of_term_at(&self, at: Position) -> Option<LogId> {
        self.marks.array_windows().find_map(|[before, next]| {
            let is_later_term =
                next.id.term != before.id.term && at.0 + (BLOCK_BYTES as u64) < next.end.0;
            is_later_term.then(|| LogId { term: before.id.term, index: next.id.index - 1 })
        })
    }

    pub(super) fn push(&mut self, stamp: &Stamp, end: Position) {
        let previous = std::mem::replace(&mut self.last, stamp.tip(end));
        if previous.id.term != stamp.id.term || previous.end.segment() != end.segment() {
            self.marks.push(self.last);
        }
        if !stamp.note.is_empty() {
            self.notes.push((stamp.id, stamp.note.clone()));
        }
    }

    /// The part that has the entries after `purged` and up to `last`.
    pub(crate) fn between(&self, purged: Tip, last: Tip) -> Self {
        let kept = purged.id.index + 1..=last.id.index;
        let marks = self.marks.iter().copied().filter(|mark| kept.contains(&mark.id.index));
        let notes_upto = |tip: Tip| self.notes.partition_point(|(id, _)| id.index <= tip.id.index);
        Self {
            marks: std::iter::once(purged).chain(marks).collect(),
            notes: self.notes[notes_upto(purged).saturating_sub(1)..notes_upto(last)].to_vec(),
            last,
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.marks.len() as u64);
        for Tip { id, end, slots, time_ms } in self.marks.iter().chain([&self.last]).copied() {
            let fields = [id.term, id.index, end.0, slots.into(), time_ms];
            fields.into_iter().for_each(|field| out.varint(field));
        }
        for (id, note) in &self.notes {
            out.varint(id.term);
            out.varint(id.index);
            out.counted(note);
        }
    }

    pub(crate) fn decode(mut input: Decoder) -> Option<Self> {
        let id =
            |input: &mut Decoder| Some(LogId { term: input.varint()?, index: input.varint()? });
        let tip = |input: &mut Decoder| {
            let (id, end) = (id(input)?, Position(input.varint()?));
            Some(Tip { id, end, slots: input.number()?, time_ms: input.varint()? })
        };
        let marks: Vec<_> = (0..input.varint()?).map(|_| tip(&mut input)).collect::<Option<_>>()?;
        let (last, mut notes) = (tip(&mut input)?, Vec::new());
        while !input.is_empty() {
            notes.push((id(&mut input)?, Bytes::copy_from_slice(input.counted()?)));
        }
        (!marks.is_empty() && !notes.is_empty()).then_some(Self { marks, notes, last })
    }
}
