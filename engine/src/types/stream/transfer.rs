//! Takes a stream apart and puts it together again, piece by piece, in the order of an RDB file.

use std::ops::Range;

use super::group::{Consumer, GroupParts};
use super::idempotence::Add;
use super::layout::{ADDS_BY_PRODUCER, IDEMPOTENCE, IDLE, Input, OWNED, PENDING};
use super::pending::{NOBODY, PendingOwner, SCAN_BATCH};
use super::records::at_most;
use super::{Fields, IdempotenceInfo, NewId, StreamEntry, StreamError, StreamId, StreamParts};
use crate::error::{Error, Result};
use crate::sequence::End;

/// One piece of a stream. A whole stream is, in this order:
///
/// ```text
/// Entry*  Header  (Group  Pending*  (Consumer Owned*)*  Released*)*  [Idempotence (Producer Produced*)*]
/// ```
///
/// Each piece names what it belongs to, so a restore can span any number of transactions. The
/// *counts* announce the pieces that follow, and a restore ignores them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of the `Info` types")]
pub enum StreamPiece<'a> {
    /// An entry. IDs ascend.
    Entry(StreamId, &'a Fields),
    /// What the entries cannot tell. `groups` is a count.
    Header { last_id: StreamId, max_deleted_id: StreamId, entries_added: u64, groups: u64 },
    /// A consumer group. The last three are counts.
    Group {
        name: &'a [u8],
        last_id: StreamId,
        entries_read: Option<u64>,
        pending: u64,
        consumers: u64,
        released: u64,
    },
    /// A pending entry, which a later piece gives to a consumer or marks as released.
    Pending { group: &'a [u8], id: StreamId, delivered_ms: u64, deliveries: u64 },
    /// A member of a group. `owned` is a count.
    Consumer { group: &'a [u8], name: &'a [u8], seen_ms: u64, active_ms: Option<u64>, owned: u64 },
    /// A pending entry that a consumer holds.
    Owned { group: &'a [u8], consumer: &'a [u8], id: StreamId },
    /// A pending entry that nobody holds. In a group that claims as it reads, these come in the
    /// order of their release.
    Released { group: &'a [u8], id: StreamId },
    /// The settings for idempotent adds. `producers` is a count.
    Idempotence { info: IdempotenceInfo, producers: u64 },
    /// A client that adds idempotently. `produced` is a count.
    Producer { name: &'a [u8], produced: u64 },
    /// The producer's name for an add, and the ID that the add got.
    Produced { producer: &'a [u8], name: &'a [u8], id: StreamId },
}

impl StreamParts<'_, '_> {
    pub(super) fn export<E: From<Error>>(
        &mut self,
        mut emit: impl FnMut(StreamPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        self.store.never_retry();
        for item in self.range(StreamId::ZERO..=StreamId::MAX, End::Left, u64::MAX)? {
            let entry = StreamEntry::from(item?);
            emit(StreamPiece::Entry(entry.id, &entry.fields))?;
        }
        self.export_state(emit)
    }

    pub(super) fn export_state<E: From<Error>>(
        &mut self,
        mut emit: impl FnMut(StreamPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        for part in [PENDING, OWNED, IDLE, ADDS_BY_PRODUCER] {
            self.store.expect(self.handle, part, 0..self.count(part), false);
        }
        let info = self.info()?;
        emit(StreamPiece::Header {
            last_id: info.last_id,
            max_deleted_id: info.max_deleted_id,
            entries_added: info.entries_added,
            groups: info.groups,
        })?;
        self.each_group(|group| group.export(&mut emit))?;
        if self.count(IDEMPOTENCE) == 0 {
            return Ok(());
        }
        emit(StreamPiece::Idempotence {
            info: self.idempotence()?,
            producers: self.remembered()?.0,
        })?;
        self.each_producer(|stream, producer, positions| {
            emit(StreamPiece::Producer {
                name: producer,
                produced: positions.end - positions.start,
            })?;
            stream.walk(ADDS_BY_PRODUCER, positions, Add::by_producer, |_, add| {
                let (name, id) = (&add.name[..], add.id);
                emit(StreamPiece::Produced { producer, name, id })
            })
        })
    }

    pub(super) fn restore(&mut self, piece: StreamPiece) -> Result<()> {
        match piece {
            StreamPiece::Entry(id, fields) => {
                if !matches!(fields.slices().count(), count @ 2.. if count % 2 == 0) {
                    return Err(refused(format_args!("{id} lacks a field or a value")));
                }
                self.add(NewId::Exactly(id), fields).map_err(as_refusal)?;
            }
            StreamPiece::Header { last_id, max_deleted_id, entries_added, .. } => self
                .set_last_id(last_id, Some(entries_added), Some(max_deleted_id))
                .map_err(as_refusal)?,
            StreamPiece::Group { name, last_id, entries_read, .. } => {
                if !self.create_group(name, last_id, entries_read)? {
                    return Err(refused("two groups have one name"));
                }
            }
            StreamPiece::Pending { group, .. }
            | StreamPiece::Consumer { group, .. }
            | StreamPiece::Owned { group, .. }
            | StreamPiece::Released { group, .. } => {
                let record =
                    self.find_group(group)?.ok_or_else(|| refused("a group is missing"))?;
                let mut group = self.group(group, record);
                group.restore(piece)?;
                group.save()?;
            }
            StreamPiece::Idempotence { info, .. } => self.set_idempotence(info)?,
            StreamPiece::Producer { .. } => {}
            StreamPiece::Produced { producer, name, id } => {
                self.remember_add(&Add { producer: producer.into(), name: name.into(), id })?
            }
        }
        Ok(())
    }

    /// Calls `visit` with each decoded record at `positions`, holding few at a time.
    fn walk<T, E: From<Error>>(
        &mut self,
        part: u8,
        mut positions: Range<u64>,
        decode: fn(Input, Input) -> Option<T>,
        mut visit: impl FnMut(&mut Self, T) -> Result<(), E>,
    ) -> Result<(), E> {
        while !positions.is_empty() {
            let batch = at_most(positions.clone(), SCAN_BATCH);
            positions.start = batch.end;
            for record in self.read_all(part, batch, decode)? {
                visit(self, record)?;
            }
        }
        Ok(())
    }
}

fn refused(reason: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot restore a stream: {reason}"))
}

fn as_refusal(error: StreamError) -> Error {
    match error {
        StreamError::Engine(error) => error,
        error => refused(error),
    }
}

impl GroupParts<'_, '_> {
    fn export<E: From<Error>>(
        &mut self,
        emit: &mut impl FnMut(StreamPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        let (group, info, prefix) = (&self.name().to_vec(), self.info()?, self.state.prefix());
        emit(StreamPiece::Group {
            name: group,
            last_id: info.last_id,
            entries_read: info.entries_read,
            pending: info.pending,
            consumers: info.consumers,
            released: info.released,
        })?;
        let positions = self.stream.span(PENDING, prefix.clone())?;
        let decode =
            |tag: Input, value: Input| Some((tag.last_id()?, PendingOwner::decode(value)?.0));
        self.stream.walk(PENDING, positions, decode, |_, (id, ownership)| {
            emit(StreamPiece::Pending {
                group,
                id,
                delivered_ms: ownership.delivered_ms,
                deliveries: ownership.deliveries,
            })
        })?;
        for (name, member) in self.members()? {
            let positions = self.stream.span(OWNED, self.owned_by(member.serial))?;
            emit(StreamPiece::Consumer {
                group,
                name: &name,
                seen_ms: member.seen_ms,
                active_ms: member.active_ms,
                owned: positions.end - positions.start,
            })?;
            let (consumer, decode) = (&name[..], |tag: Input, _: Input| tag.last_id());
            self.stream.walk(OWNED, positions, decode, |_, id| {
                emit(StreamPiece::Owned { group, consumer, id })
            })?;
        }
        let part = if self.state.tracks_age { IDLE } else { PENDING };
        let (mut position, mut left) = (self.stream.start_of(part, &prefix)?, info.released);
        while left > 0 {
            let decode =
                |tag: Input, value: Input| if part == IDLE { value } else { tag }.last_id();
            let id = self.stream.read(part, position, decode)?;
            if self.owner_of(id)?.is_some_and(|held| held.owner == NOBODY) {
                emit(StreamPiece::Released { group, id })?;
                left -= 1;
            }
            position += 1;
        }
        Ok(())
    }

    fn restore(&mut self, piece: StreamPiece) -> Result<()> {
        match piece {
            StreamPiece::Pending { id, delivered_ms, deliveries, .. } => {
                let ownership = PendingOwner { owner: NOBODY, delivered_ms, deliveries };
                self.assign(id, ownership)
            }
            StreamPiece::Consumer { name, seen_ms, active_ms, .. } => {
                let consumer = Consumer {
                    serial: self.find_or_add_consumer(name)?.serial,
                    seen_ms,
                    active_ms,
                };
                self.set_consumer(name, consumer)
            }
            StreamPiece::Owned { consumer, id, .. } => {
                let (owner, ownership) =
                    (self.find_or_add_consumer(consumer)?.serial, self.unowned(id)?);
                self.assign(id, PendingOwner { owner, ..ownership })
            }
            StreamPiece::Released { id, .. } => {
                let ownership = PendingOwner { delivered_ms: 0, ..self.unowned(id)? };
                self.assign(id, ownership)
            }
            _ => unreachable!("the piece names a group"),
        }
    }

    fn unowned(&mut self, id: StreamId) -> Result<PendingOwner> {
        let ownership = self.owner_of(id)?.filter(|held| held.owner == NOBODY);
        ownership.ok_or_else(|| refused(format_args!("{id} is not pending, or has two consumers")))
    }
}
