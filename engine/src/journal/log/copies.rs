//! Asks the other members for the records that are damaged here, and answers them.
//!
//! Addresses are used again after a log is cut, so a record is given only if both logs are known to
//! have the same one there: it is committed on both nodes, or both have an entry that ends after it.

use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::{Log, LogId, Stamp};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::journal::{Position, tail};
use crate::segment::format::{FIRST_OFFSET, RecordHeader};
use crate::segment::mend::{Intact, Lack, Mender, Sequel, Unmended, find_intact};
use crate::segment::{Directory, SegmentId};

/// The way to the other members of a group, for their copies of damaged records.
pub trait Peers: Send + Sync {
    /// Passes `request` to [`Replica::supply`](crate::replication::Replica::supply) on each other member
    /// of `group`, and returns the first answer. It blocks, for a few seconds at most.
    fn ask(&self, group: u64, request: &[u8]) -> Option<Bytes>;
}

/// The peers of one group.
#[derive(Clone)]
pub(crate) struct Copies {
    pub peers: Arc<dyn Peers>,
    pub group: u64,
}

struct Request {
    lack: Lack,
    sequel: Option<Sequel>,
    /// An entry of the asker's log that ends after the record.
    witness: LogId,
    is_committed: bool,
}

impl Request {
    fn encode(&self) -> Vec<u8> {
        let (Lack { segment, slot, offset }, mut out) = (self.lack, Vec::new());
        let [slot, offset] = [slot, offset].map(|it| it.map_or(0, |it| u64::from(it) + 1));
        let LogId { term, index } = self.witness;
        let fields = [segment.number(), slot, offset, term, index, self.is_committed.into()];
        let sequel = self.sequel.iter().flat_map(|it| [it.supplier, it.from.into()]);
        fields.into_iter().chain(sequel).for_each(|field| out.varint(field));
        out
    }

    fn decode(mut input: Decoder) -> Option<Self> {
        let segment = SegmentId::hot(input.number()?);
        let [slot, offset] = [input.number::<u32>()?, input.number()?].map(|it| it.checked_sub(1));
        let witness = LogId { term: input.varint()?, index: input.varint()? };
        let is_committed = input.varint()? == 1;
        let sequel = match input.is_empty() {
            true => None,
            false => Some(Sequel { supplier: input.varint()?, from: input.number()? }),
        };
        Some(Self { lack: Lack { segment, slot, offset }, sequel, witness, is_committed })
    }
}

impl Copies {
    fn fetch(&self, request: Request) -> Option<(Intact, u64)> {
        let answer = self.peers.ask(self.group, &request.encode())?;
        let (supplier, record) = answer.split_first_chunk()?;
        let header = RecordHeader::decode(record, 0, 0)?;
        let piece = answer.slice_ref(&record[RecordHeader::BYTES..]);
        Some((Intact { header, piece }, u64::from_le_bytes(*supplier)))
    }

    /// Mends whatever a member has synced, for as long as `log` is its log.
    pub fn into_mender(self, log: Weak<Log>, unmended: Unmended) -> Mender {
        let fetch = move |lack: Lack, sequel| {
            // Only a segment that is complete is asked for by slot alone.
            let at = Position::new(lack.segment.number() as u32, lack.offset.unwrap_or(0));
            let (synced, settled, last_of_term) = {
                let log = log.upgrade()?;
                let inner = log.inner.lock();
                (inner.synced, inner.settled, lack.offset.and(inner.outline.last_of_term_at(at)))
            };
            // A node that has just been elected is the only one with an entry of its term.
            let witness = last_of_term.map_or(synced.id, |id| id.min(synced.id));
            let request = Request { lack, sequel, witness, is_committed: at < settled };
            (at < synced.end).then(|| self.fetch(request))?
        };
        Mender::new(Box::new(fetch), unmended)
    }

    /// Mends the segment in which the search for the log's end has met damage. Nothing is known to be
    /// committed yet, so it goes only as far as the next intact entry. Says whether it has mended any.
    pub(super) fn mend_tail(&self, directory: &Directory, damaged: Position) -> Result<bool> {
        let Some((witness, end)) = next_entry(directory, damaged)? else { return Ok(false) };
        let copies = self.clone();
        let fetch = move |lack, sequel| {
            copies.fetch(Request { lack, sequel, witness, is_committed: false })
        };
        Mender::new(Box::new(fetch), Unmended::new()).scrub(
            directory,
            damaged.segment(),
            end.offset_in(damaged.segment()),
        )
    }
}

/// The first intact commit from a position on, with its end.
fn next_entry(directory: &Directory, mut from: Position) -> Result<Option<(LogId, Position)>> {
    loop {
        let mut scanner = match tail::scanner(directory, from) {
            Err(Error::Damaged(_)) => return Ok(None),
            scanner => scanner?,
        };
        let (number, mut found) = (from.segment_number(), None);
        scanner.for_each_intact(|record| {
            let commit = tail::split_position(&record).filter(|_| record.header.kind.is_commit());
            let stamp = commit.and_then(|(_, operations)| Stamp::split(operations));
            let end = Position::new(number, record.end() as u32);
            found = found.or(stamp.map(|(stamp, _)| (stamp.id, end)));
            Ok::<_, Error>(())
        })?;
        if found.is_some() {
            return Ok(found);
        }
        from = Position::new(number + 1, FIRST_OFFSET);
    }
}

impl Log {
    /// Answers a peer's request. `None` unless this node, whose ID is `node`, has that record intact.
    pub fn supply(&self, node: u64, request: &[u8]) -> Option<Vec<u8>> {
        let Request { lack, sequel, witness, is_committed } = Request::decode(Decoder(request))?;
        let from = sequel.map_or(Some(0), |it| (it.supplier == node).then_some(it.from))?;
        let (has_witness, settled) = {
            let inner = self.inner.lock();
            (inner.outline.contains(witness) && witness <= inner.synced.id, inner.settled)
        };
        let (Intact { header, piece }, offset) =
            find_intact(&self.directory, lack, from).ok()??;
        let is_settled = Position::new(lack.segment.number() as u32, offset) < settled;
        (has_witness || is_committed && is_settled)
            .then(|| [&node.to_le_bytes()[..], &header.encode(0, 0), &piece].concat())
    }

    /// Mends the segment in which reading an entry has stopped, or else the next, whose start record may
    /// be at fault. Says whether it has mended any.
    pub(super) fn mend_from(&self, at: Position) -> Result<bool> {
        let Some(mender) = self.directory.mender.get() else { return Ok(false) };
        let end = self.inner.lock().synced.end;
        let scrub = |number| {
            let id = SegmentId::hot(number);
            mender.scrub(&self.directory, id, end.offset_in(id))
        };
        let has_mended = scrub(at.segment_number())? || scrub(at.segment_number() + 1)?;
        // The files of entries that were purged meanwhile may be gone or compacted.
        if !has_mended && at >= self.inner.lock().outline.mark_at(0).end {
            mender.note(at.segment(), at.offset().into(), false);
        }
        Ok(has_mended)
    }
}
