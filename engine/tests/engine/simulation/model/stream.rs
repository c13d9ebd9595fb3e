//! A stream: its entries in a map by ID, its groups, and the adds that it remembers.

use std::collections::BTreeMap;

use bytes::Bytes;
use forebay_engine::{Deletion, IdempotenceInfo, Kind, References, StreamId};

use super::Contents;
use super::group::Group;

/// How many adds that have left the window each new one clears away. Until then they count again
/// if the clock is turned back.
const FORGOTTEN_PER_ADD: usize = 4;

#[derive(Clone, Default)]
pub struct Stream {
    /// The value of each entry's only field.
    pub entries: BTreeMap<StreamId, Bytes>,
    pub last_id: StreamId,
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    pub groups: BTreeMap<&'static [u8], Group>,
    pub idempotence: IdempotenceInfo,
    /// The producer and the name of each add that is remembered.
    adds: BTreeMap<StreamId, (&'static [u8], u8)>,
}

impl Contents for Stream {
    const KIND: Kind = Kind::Stream;
}

impl Stream {
    pub fn first_id(&self) -> StreamId {
        self.entries.keys().next().copied().unwrap_or_default()
    }

    pub fn add(&mut self, value: &Bytes, now_ms: u64) -> StreamId {
        self.last_id = self.last_id.next().unwrap().max(StreamId { ms: now_ms, seq: 0 });
        self.entries.insert(self.last_id, value.clone());
        self.entries_added += 1;
        self.last_id
    }

    /// The ID of an add, and whether it is new.
    pub fn add_once(
        &mut self,
        add: (&'static [u8], u8),
        value: &Bytes,
        now_ms: u64,
    ) -> (StreamId, bool) {
        let oldest = self.oldest_remembered(now_ms);
        if let Some((&id, _)) = self.adds.range(oldest..).find(|(_, known)| **known == add) {
            self.idempotence.duplicates += 1;
            return (id, false);
        }
        self.adds.retain(|_, known| *known != add);
        for _ in 0..self.adds.range(..oldest).count().min(FORGOTTEN_PER_ADD) {
            self.adds.pop_first();
        }
        let id = self.add(value, now_ms);
        self.adds.insert(id, add);
        self.idempotence.added += 1;
        (id, true)
    }

    /// How many adds are within the window.
    pub fn remembered(&self, now_ms: u64) -> usize {
        self.adds.range(self.oldest_remembered(now_ms)..).count()
    }

    fn oldest_remembered(&self, now_ms: u64) -> StreamId {
        StreamId { ms: now_ms - 1000 * self.idempotence.window.duration_s, seq: 0 }
    }

    pub fn delete(&mut self, id: StreamId, references: References) -> Deletion {
        let deletion = self.remove(id, references);
        if deletion == Deletion::Deleted {
            self.max_deleted_id = self.max_deleted_id.max(id);
        }
        deletion
    }

    /// Removes the oldest `count` of the entries that may go, and says how many there were.
    pub fn trim(&mut self, count: u64, references: References) -> usize {
        let ids = Vec::from_iter(self.entries.keys().copied()).into_iter();
        ids.filter(|&id| self.remove(id, references) == Deletion::Deleted)
            .take(count as usize)
            .count()
    }

    fn remove(&mut self, id: StreamId, references: References) -> Deletion {
        for group in self.groups.values_mut() {
            let is_needed = group.last_id < id || group.pending.contains_key(&id);
            match references {
                References::Acknowledged if is_needed => return Deletion::Referenced,
                References::Delete => _ = group.pending.remove(&id),
                _ => {}
            }
        }
        self.entries.remove(&id).map_or(Deletion::Missing, |_| Deletion::Deleted)
    }
}
