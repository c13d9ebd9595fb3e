//! Consumer groups and their members.

use bytes::Bytes;

use super::lag::Progress;
use super::layout::{
    CONSUMERS, GROUPS, IDLE, Input, NAMES, OWNED, PENDING, Record, Serial, fixed, malformed,
    optional,
};
use super::{Stream, StreamId};
use crate::error::{Error, Result};
use crate::txn::Growth;

/// The size and position of a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupInfo {
    /// The last entry that it delivered.
    pub last_id: StreamId,
    /// How many entries it has read, where that is known.
    pub entries_read: Option<u64>,
    /// How many entries it has yet to deliver, where that is known. A wrong count given to
    /// [`ConsumerGroup::move_to`] can make it negative.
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
    /// Counts deliveries, to order those of one millisecond.
    pub turns: u64,
    /// Whether its pending entries are also kept by age. That starts with the first read that
    /// claims, so that other groups do not pay for it.
    pub tracks_age: bool,
}

impl GroupState {
    fn decode(mut value: Input) -> Option<Self> {
        Some(Self {
            serial: value.serial()?,
            progress: Progress { last_id: value.id()?, entries_read: value.optional()? },
            turns: value.number()?,
            tracks_age: value.flag()?,
        })
    }

    fn encode(&self) -> [u8; 37] {
        fixed(&[
            &self.serial.to_be_bytes(),
            &self.progress.last_id.to_bytes(),
            &optional(self.progress.entries_read),
            &self.turns.to_be_bytes(),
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

/// A consumer group, within a transaction.
pub struct ConsumerGroup<'t, 'e> {
    pub(super) stream: Stream<'t, 'e>,
    pub(super) state: GroupState,
    saved: GroupState,
    name: Record,
    position: u64,
}

impl<'t, 'e> Stream<'t, 'e> {
    /// The group of this name, if there is one.
    #[inline]
    pub fn group(&mut self, name: &[u8]) -> Result<Option<ConsumerGroup<'_, 'e>>> {
        self.txn.stream_at(self.handle).into_group(name)
    }

    /// As [`Stream::group`], for when the stream is of no further use.
    #[inline]
    pub fn into_group(mut self, name: &[u8]) -> Result<Option<ConsumerGroup<'t, 'e>>> {
        let found = self.find(GROUPS, name, GroupState::decode)?;
        Ok(found.map(|(position, state)| ConsumerGroup {
            stream: self,
            state,
            saved: state,
            name: Record::default().bytes(name),
            position,
        }))
    }

    /// Calls `visit` with each group, in the order of their names.
    pub fn each_group<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut ConsumerGroup) -> Result<(), E>,
    ) -> Result<(), E> {
        for position in 0..self.count(GROUPS) {
            let (name, state) = self.read(GROUPS, position, |name, value| {
                Some((Record::default().bytes(name.0), GroupState::decode(value)?))
            })?;
            visit(&mut ConsumerGroup {
                stream: self.txn.stream_at(self.handle),
                state,
                saved: state,
                name,
                position,
            })?;
        }
        Ok(())
    }

    /// Makes a group that will deliver the entries above `last_id`. False if the name is taken.
    pub fn create_group(
        &mut self,
        name: &[u8],
        last_id: StreamId,
        entries_read: Option<u64>,
    ) -> Result<bool> {
        if self.group(name)?.is_some() {
            return Ok(false);
        }
        self.txn.admit(Growth::Note, name.len() as u64)?;
        let state = GroupState {
            serial: match self.count(NAMES) {
                0 => 0,
                len => successor(self.read(NAMES, len - 1, |mut tag, _| tag.serial())?)?,
            },
            progress: self.progress(last_id, entries_read)?,
            turns: 0,
            tracks_age: false,
        };
        self.set(NAMES, &state.prefix().serial(0), &[])?;
        self.set(GROUPS, name, &state.encode())?;
        Ok(true)
    }

    fn progress(&mut self, last_id: StreamId, entries_read: Option<u64>) -> Result<Progress> {
        let added = self.header()?.departed + self.len();
        Ok(Progress { last_id, entries_read: entries_read.map(|read| read.min(added)) })
    }
}

fn successor(serial: Serial) -> Result<Serial> {
    let next = serial.checked_add(1).filter(|&next| next < Serial::MAX);
    next.ok_or_else(|| Error::invalid("too many groups or consumers were made; remove the newest"))
}

impl ConsumerGroup<'_, '_> {
    /// Its name.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Its size and position.
    pub fn info(&mut self) -> Result<GroupInfo> {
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

    /// Has it deliver the entries above `last_id` next. Pending entries stay.
    pub fn move_to(&mut self, last_id: StreamId, entries_read: Option<u64>) -> Result<()> {
        self.state.progress = self.stream.progress(last_id, entries_read)?;
        self.save()
    }

    /// Removes it, with its consumers and its pending entries.
    pub fn destroy(mut self) -> Result<()> {
        for part in [CONSUMERS, NAMES, PENDING, OWNED, IDLE] {
            let positions = self.stream.span(part, self.state.prefix())?;
            self.stream.remove_all(part, positions)?;
        }
        self.stream.unset(GROUPS, &self.name)
    }

    /// Its members, in the order of their names.
    pub fn consumers(&mut self) -> Result<Vec<ConsumerInfo>> {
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

    /// Adds a member, which reading and claiming also do. False if it is one already.
    pub fn create_consumer(&mut self, name: &[u8]) -> Result<bool> {
        let is_new = self.consumer(name)?.is_none();
        if is_new {
            self.stream.txn.admit(Growth::Note, name.len() as u64)?;
            self.enrol(name)?;
        }
        Ok(is_new)
    }

    /// Removes a member with its pending entries, and says how many those were.
    pub fn delete_consumer(&mut self, name: &[u8]) -> Result<u64> {
        let Some((position, consumer)) = self.consumer(name)? else {
            return Ok(0);
        };
        let prefix = self.owned_by(consumer.serial);
        let owned = self.stream.span(OWNED, prefix.clone())?;
        let ids = self.stream.ids(OWNED, owned)?;
        self.stream.unset(NAMES, &prefix)?;
        self.stream.remove_all(CONSUMERS, position..position + 1)?;
        self.acknowledge(ids)
    }

    /// Runs `work` for a member, who is added if need be, and notes that it was seen. `work` says
    /// whether the member got an entry to hold.
    #[inline]
    pub(super) fn as_consumer<T>(
        &mut self,
        name: &[u8],
        work: impl FnOnce(&mut Self, Serial) -> Result<(T, bool)>,
    ) -> Result<T> {
        let before = self.enrol(name)?;
        let (outcome, is_active) = work(self, before.serial)?;
        let now_ms = self.stream.txn.now_ms();
        let after = Consumer {
            seen_ms: now_ms,
            active_ms: is_active.then_some(now_ms).or(before.active_ms),
            ..before
        };
        // A busy consumer's record changes once a millisecond.
        if after != before {
            self.set_consumer(name, after)?;
        }
        self.save().map(|()| outcome)
    }

    /// The member of this name, who is added if need be.
    #[inline]
    pub(super) fn enrol(&mut self, name: &[u8]) -> Result<Consumer> {
        if let Some((_, consumer)) = self.consumer(name)? {
            return Ok(consumer);
        }
        let end = self.stream.end_of(NAMES, self.state.prefix())?;
        let newest = end.checked_sub(1).ok_or_else(malformed)?;
        let serial = |mut tag: Input, _: Input| tag.serial().and(tag.serial());
        let consumer = Consumer {
            serial: successor(self.stream.read(NAMES, newest, serial)?)?,
            seen_ms: self.stream.txn.now_ms(),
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
        if self.state != self.saved {
            let value = self.state.encode();
            self.stream.set_at(GROUPS, self.position, &self.name, &value)?;
            self.saved = self.state;
        }
        Ok(())
    }
}
