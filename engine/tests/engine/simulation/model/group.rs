//! A consumer group: how far it has read, its members, and who holds what.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use forebay_engine::{ConsumerInfo, PendingEntry, StreamId};

use super::stream::Stream;

#[derive(Clone, Default)]
pub struct Group {
    pub last_id: StreamId,
    /// Unknown after some deletions.
    pub entries_read: Option<u64>,
    pub pending: BTreeMap<StreamId, PendingEntry>,
    /// When each member last asked for entries, and when it last got any to hold.
    members: BTreeMap<&'static [u8], (u64, Option<u64>)>,
}

/// A member at the time at which it acts.
#[derive(Clone, Copy)]
pub struct Member {
    pub name: &'static [u8],
    pub now_ms: u64,
}

impl Group {
    pub fn consumers(&self) -> Vec<ConsumerInfo> {
        let describe = |(&name, &(seen_ms, active_ms)): (&&'static [u8], _)| {
            let pending = self.held_by(name).count() as u64;
            ConsumerInfo { name: name.into(), pending, seen_ms, active_ms }
        };
        self.members.iter().map(describe).collect()
    }

    fn held_by(&self, name: &[u8]) -> impl Iterator<Item = StreamId> {
        let entries = self.pending.values();
        entries.filter(move |entry| entry.consumer.as_deref() == Some(name)).map(|entry| entry.id)
    }

    /// Delivers entries that the group has not reached. With `keep` they become pending.
    pub fn read_new(
        &mut self,
        stream: &Stream,
        member: Member,
        count: u64,
        keep: bool,
    ) -> Vec<StreamId> {
        let unread = stream.entries.range((Bound::Excluded(self.last_id), Bound::Unbounded));
        let ids = Vec::from_iter(unread.take(count as usize).map(|(id, _)| *id));
        for &id in &ids {
            (self.entries_read, self.last_id) = (self.entries_read_at(stream, id), id);
        }
        self.deliver(member, if keep { &ids } else { &[] });
        ids
    }

    /// Redis's count of what a group has read, once it has read `next`. The group counts on while
    /// nothing ahead of it is missing, and otherwise only the ends of the stream can tell.
    fn entries_read_at(&self, stream: &Stream, next: StreamId) -> Option<u64> {
        let (first_id, deleted_id) = (stream.first_id(), stream.max_deleted_id);
        match self.entries_read {
            Some(read) if first_id <= self.last_id && deleted_id < self.last_id => Some(read + 1),
            _ if next == stream.last_id => Some(stream.entries_added),
            _ if next == first_id && deleted_id < first_id => {
                Some(stream.entries_added - stream.entries.len() as u64 + 1)
            }
            _ => None,
        }
    }

    /// Takes over entries that were released or have been idle, and drops those that were deleted,
    /// until `count` are found or ten times as many are looked at. Returns both kinds.
    pub fn auto_claim(
        &mut self,
        stream: &Stream,
        member: Member,
        count: usize,
        idle_ms: u64,
    ) -> (Vec<StreamId>, Vec<StreamId>) {
        let is_free = |entry: &PendingEntry| {
            entry.consumer.is_none() || member.now_ms.saturating_sub(entry.delivered_ms) >= idle_ms
        };
        let exists = |id: &StreamId| stream.entries.contains_key(id);
        let looked_at = self.pending.values().take(10 * count);
        let found = looked_at.filter(|entry| !exists(&entry.id) || is_free(entry)).take(count);
        let (claimed, deleted): (Vec<_>, Vec<_>) = found.map(|entry| entry.id).partition(exists);
        self.acknowledge(&deleted);
        self.deliver(member, &claimed);
        (claimed, deleted)
    }

    fn deliver(&mut self, Member { name, now_ms }: Member, ids: &[StreamId]) {
        let (seen_ms, active_ms) = self.members.entry(name).or_default();
        *seen_ms = now_ms;
        for &id in ids {
            *active_ms = Some(now_ms);
            let deliveries = self.pending.get(&id).map_or(0, |entry| entry.deliveries) + 1;
            let consumer = Some(Bytes::from(name));
            self.pending
                .insert(id, PendingEntry { id, consumer, delivered_ms: now_ms, deliveries });
        }
    }

    pub fn acknowledge(&mut self, ids: &[StreamId]) -> usize {
        ids.iter().filter_map(|id| self.pending.remove(id)).count()
    }

    /// Leaves pending entries to whoever claims them.
    pub fn release(&mut self, ids: &[StreamId]) -> usize {
        for id in ids {
            self.pending.entry(*id).and_modify(|it| (it.consumer, it.delivered_ms) = (None, 0));
        }
        ids.len()
    }

    /// Removes a member with its pending entries, and says how many those were.
    pub fn dismiss(&mut self, name: &[u8]) -> usize {
        self.members.remove(name);
        self.acknowledge(&Vec::from_iter(self.held_by(name)))
    }
}
