//! Consumer groups and their members.

use bytes::Bytes;

use super::bulk::{ClearConsumer, ClearGroup};
use super::lag::Progress;
use super::layout::{
    CONSUMERS, GROUPS, Input, NAMES, OWNED, PENDING, Record, Serial, fixed, malformed, optional,
};
use super::{StreamId, StreamParts};
use crate::error::{Error, Result};
use crate::txn::Resumable;

/// The size and position of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupInfo {
    /// The last entry that it delivered.
    pub last_id: StreamId,
    /// How many entries it has read, where that is known.
    pub entries_read: Option<u64>,
    /// How many entries it has yet to deliver, where that is known. A wrong count given to
    /// [`ConsumerGroup::move_to`](crate::ConsumerGroup::move_to) can make it negative.
    pub lag: Option<i64>,
    /// How many consumers it has.
    pub consumers: u64,
    /// How many entries it has delivered that nobody has acknowledged.
    pub pending: u64,
    /// How many of those no consumer holds.
    pub released: u64,
}

/// A member of a group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerInfo {
    /// Its name.
    pub name: Bytes,
    /// How many pending entries it holds.
    pub pending: u64,
    /// When it last tried to read or claim, in Unix milliseconds.
    pub seen_ms: u64,
    /// When it last got an entry to hold.
    pub active_ms: Option<u64>,
}

/// A group's record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct GroupState {
    pub serial: Serial,
    pub progress: Progress,
    /// The serial number of the next delivery. It orders the deliveries of one millisecond.
    pub delivery_serial: u64,
    /// Whether its pending entries are also kept by age. That starts with the first read that
    /// claims, so that other groups do not pay for it.
    pub tracks_age: bool,
}

impl GroupState {
    fn decode(mut value: Input) -> Option<Self> {
        Some(Self {
            serial: value.serial()?,
            progress: Progress { last_id: value.id()?, entries_read: value.optional()? },
            delivery_serial: value.number()?,
            tracks_age: value.flag()?,
        })
    }

    fn encode(&self) -> [u8; 37] {
        fixed(&[
            &self.serial.to_be_bytes(),
            &self.progress.last_id.to_bytes(),
            &optional(self.progress.entries_read),
            &self.delivery_serial.to_be_bytes(),
            &[self.tracks_age.into()],
        ])
    }

    /// What the tags of the group's records start with.
    #[inline]
    pub fn prefix(&self) -> Record {
        Record::default().serial(self.serial)
    }
}

/// A consumer's record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Consumer {
    pub serial: Serial,
    pub seen_ms: u64,
    pub active_ms: Option<u64>,
}

impl Consumer {
    pub fn decode(mut value: Input) -> Option<Self> {
        Some(Self {
            serial: value.serial()?,
            seen_ms: value.number()?,
            active_ms: value.optional()?,
        })
    }

    fn encode(&self) -> [u8; 20] {
        fixed(&[&self.serial.to_be_bytes(), &self.seen_ms.to_be_bytes(), &optional(self.active_ms)])
    }
}

/// A group's record, and where it is among the stream's groups.
#[derive(Clone, Copy)]
pub(super) struct GroupRecord {
    pub position: u64,
    pub state: GroupState,
}

/// A group as one operation sees it. The methods that [`ConsumerGroup`](super::ConsumerGroup)
/// also has are documented there.
pub(super) struct GroupParts<'s, 'e> {
    pub stream: StreamParts<'s, 'e>,
    pub state: GroupState,
    saved: GroupRecord,
    name: &'s [u8],
}

impl<'e> StreamParts<'_, 'e> {
    #[inline]
    pub(super) fn find_group(&mut self, name: &[u8]) -> Result<Option<GroupRecord>> {
        let found = self.find(GROUPS, name, GroupState::decode)?;
        Ok(found.map(|(position, state)| GroupRecord { position, state }))
    }

    /// The name and the record of the group at a position that exists.
    pub(super) fn group_at(&mut self, position: u64) -> Result<(Record, GroupRecord)> {
        self.read(GROUPS, position, |name, value| {
            let record = GroupRecord { position, state: GroupState::decode(value)? };
            Some((Record::default().bytes(name.0), record))
        })
    }

    #[inline]
    pub(super) fn group<'g>(
        &'g mut self,
        name: &'g [u8],
        record: GroupRecord,
    ) -> GroupParts<'g, 'e> {
        let stream = StreamParts { store: self.store, handle: self.handle };
        GroupParts { stream, state: record.state, saved: record, name }
    }

    /// Calls `visit` with each group, in the order of their names.
    pub(super) fn each_group<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut GroupParts) -> Result<(), E>,
    ) -> Result<(), E> {
        for position in 0..self.count(GROUPS) {
            let (name, record) = self.group_at(position)?;
            visit(&mut self.group(&name, record))?;
        }
        Ok(())
    }

    pub(super) fn create_group(
        &mut self,
        name: &[u8],
        last_id: StreamId,
        entries_read: Option<u64>,
    ) -> Result<bool> {
        if self.find_group(name)?.is_some() {
            return Ok(false);
        }
        let state = GroupState {
            serial: match self.count(NAMES) {
                0 => 0,
                len => successor(self.read(NAMES, len - 1, |mut tag, _| tag.serial())?)?,
            },
            progress: self.progress(last_id, entries_read)?,
            delivery_serial: 0,
            tracks_age: false,
        };
        self.set(NAMES, &state.prefix().serial(0), &[])?;
        self.set(GROUPS, name, &state.encode())?;
        Ok(true)
    }

    fn progress(&mut self, last_id: StreamId, entries_read: Option<u64>) -> Result<Progress> {
        let added = self.header()?.entries_removed + self.len();
        Ok(Progress { last_id, entries_read: entries_read.map(|read| read.min(added)) })
    }
}

fn successor(serial: Serial) -> Result<Serial> {
    let next = serial.checked_add(1).filter(|&next| next < Serial::MAX);
    next.ok_or_else(|| Error::invalid("too many groups or consumers were made; remove the newest"))
}

impl GroupParts<'_, '_> {
    pub(super) fn name(&self) -> &[u8] {
        self.name
    }

    /// Its place among the stream's groups.
    pub(super) fn position(&self) -> u64 {
        self.saved.position
    }

    pub(super) fn finish<R: Resumable>(&mut self, work: R) -> Result<R> {
        self.stream.store.finish(self.stream.handle, work)
    }

    /// Reads the group's record again, after a task has changed it.
    pub(super) fn reload(&mut self) -> Result<()> {
        self.saved = self.stream.group_at(self.position())?.1;
        self.state = self.saved.state;
        Ok(())
    }

    pub(super) fn info(&mut self) -> Result<GroupInfo> {
        let (progress, pending) = (self.state.progress, self.count(PENDING)?);
        Ok(GroupInfo {
            last_id: progress.last_id,
            entries_read: progress.entries_read,
            lag: progress.lag(&self.stream.info()?),
            consumers: self.count(CONSUMERS)?,
            pending,
            released: pending - self.count(OWNED)?,
        })
    }

    pub(super) fn move_to(&mut self, last_id: StreamId, entries_read: Option<u64>) -> Result<()> {
        self.state.progress = self.stream.progress(last_id, entries_read)?;
        self.save()
    }

    pub(super) fn destroy(&mut self) -> Result<()> {
        self.finish(ClearGroup(self.state.serial))?;
        self.stream.unset(GROUPS, self.name)
    }

    pub(super) fn consumers(&mut self) -> Result<Vec<ConsumerInfo>> {
        let members = self.members()?.into_iter();
        let describe = |(name, consumer): (Bytes, Consumer)| {
            let owned = self.stream.span(OWNED, self.owned_by(consumer.serial))?;
            Ok(ConsumerInfo {
                name,
                pending: owned.end - owned.start,
                seen_ms: consumer.seen_ms,
                active_ms: consumer.active_ms,
            })
        };
        members.map(describe).collect()
    }

    pub(super) fn create_consumer(&mut self, name: &[u8]) -> Result<bool> {
        let is_new = self.consumer(name)?.is_none();
        if is_new {
            self.find_or_add_consumer(name)?;
        }
        Ok(is_new)
    }

    pub(super) fn delete_consumer(&mut self, name: &[u8]) -> Result<u64> {
        let Some((position, consumer)) = self.consumer(name)? else {
            return Ok(0);
        };
        let prefix = self.owned_by(consumer.serial);
        let owned = self.stream.span(OWNED, prefix.clone())?;
        self.finish(ClearConsumer { group: self.position(), consumer: consumer.serial })?;
        self.stream.unset(NAMES, &prefix)?;
        self.stream.remove_all(CONSUMERS, position..position + 1)?;
        Ok(owned.end - owned.start)
    }

    /// Runs `work` for a member, who is added if need be, and notes that it was seen. `work` says
    /// whether the member got an entry to hold.
    #[inline]
    pub(super) fn as_consumer<T>(
        &mut self,
        name: &[u8],
        work: impl FnOnce(&mut Self, Serial) -> Result<(T, bool)>,
    ) -> Result<T> {
        let before = self.find_or_add_consumer(name)?;
        let (outcome, is_active) = work(self, before.serial)?;
        let now_ms = self.stream.store.now_ms();
        let after = Consumer {
            seen_ms: now_ms,
            active_ms: is_active.then_some(now_ms).or(before.active_ms),
            ..before
        };
        // The record is written only if it has changed, which for a busy consumer is at most once a
        // millisecond.
        if after != before {
            self.set_consumer(name, after)?;
        }
        self.save().map(|()| outcome)
    }

    /// The member of this name, who is added if need be.
    #[inline]
    pub(super) fn find_or_add_consumer(&mut self, name: &[u8]) -> Result<Consumer> {
        if let Some((_, consumer)) = self.consumer(name)? {
            return Ok(consumer);
        }
        let end = self.stream.end_of(NAMES, self.state.prefix())?;
        let newest = end.checked_sub(1).ok_or_else(malformed)?;
        let serial = |mut tag: Input, _: Input| tag.serial().and(tag.serial());
        let consumer = Consumer {
            serial: successor(self.stream.read(NAMES, newest, serial)?)?,
            seen_ms: self.stream.store.now_ms(),
            active_ms: None,
        };
        self.stream.set(NAMES, &self.owned_by(consumer.serial), name)?;
        self.set_consumer(name, consumer).map(|()| consumer)
    }

    #[inline]
    pub(super) fn consumer(&mut self, name: &[u8]) -> Result<Option<(u64, Consumer)>> {
        let tag = self.state.prefix().bytes(name);
        self.stream.find(CONSUMERS, &tag, Consumer::decode)
    }

    pub(super) fn set_consumer(&mut self, name: &[u8], consumer: Consumer) -> Result<()> {
        let tag = self.state.prefix().bytes(name);
        self.stream.set(CONSUMERS, &tag, &consumer.encode())
    }

    pub(super) fn members(&mut self) -> Result<Vec<(Bytes, Consumer)>> {
        let positions = self.stream.span(CONSUMERS, self.state.prefix())?;
        self.stream.read_all(CONSUMERS, positions, |mut tag, value| {
            tag.serial()?;
            Some((Bytes::copy_from_slice(tag.0), Consumer::decode(value)?))
        })
    }

    /// What the tags of a consumer's records start with.
    #[inline]
    pub(super) fn owned_by(&self, consumer: Serial) -> Record {
        self.state.prefix().serial(consumer)
    }

    /// How many records of a part are the group's.
    pub(super) fn count(&mut self, part: u8) -> Result<u64> {
        let positions = self.stream.span(part, self.state.prefix())?;
        Ok(positions.end - positions.start)
    }

    /// Writes the group's record if it has changed.
    #[inline]
    pub(super) fn save(&mut self) -> Result<()> {
        if self.state != self.saved.state {
            let value = self.state.encode();
            self.stream.set_at(GROUPS, self.saved.position, self.name, &value)?;
            self.saved.state = self.state;
        }
        Ok(())
    }
}
