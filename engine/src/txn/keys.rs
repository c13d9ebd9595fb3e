//! Counts and enumerates the keys of a space.
//!
//! A scan goes through the slots and then through the index. A key that exists throughout is in
//! the same slot until it enters the index, and stays there even when it is loaded again, so one of
//! the two passes meets it.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::Store;
use super::load::{self, malformed};
use crate::error::{Error, Result};
use crate::keyspace::index::{self, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Flags, Handle, Kind, Marks, ORDER_BITS, Space};
use crate::segment::Reader;
use crate::sequence::{End, ReadPlan, Sequence};
use crate::tuning::read::RANGE_BATCH_BYTES;
use crate::tuning::timers::FAULT_PAUSE_MS;
use crate::tuning::transaction::SCANNED_STORED_KEYS_MAX;

/// Lower cursors are slots. From here on they are orders in the index.
const INDEX_CURSOR: u64 = 1 << ORDER_BITS;
/// How many random slots are tried for one that holds a key.
const RANDOM_TRIES: usize = 256;

/// Which keys a scan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// Lists, streams and sorted sets. The other keys on disk are not read.
    Queues,
}

impl Scope {
    fn includes(self, kind: Kind) -> bool {
        self == Self::All || index::makes_queues(kind)
    }

    /// The part of the index that has them, and the flag of a slot whose name is in that part.
    fn stored_in(self) -> (u8, Flags) {
        match self {
            Self::All => (KEYS, Flags::STORED),
            Self::Queues => (QUEUES, Flags::STORED_QUEUE),
        }
    }
}

/// What a scan keeps of an entry of the index.
struct Listed {
    order: u64,
    name: Box<[u8]>,
    kind: Kind,
    deadline: Option<u64>,
}

impl Store<'_> {
    /// How many keys a space has, with any that have just expired.
    #[inline]
    pub(crate) fn space_len(&self, space: Space) -> usize {
        self.keyspace().table_of(space).len()
    }

    /// A key of a space that is overdue or else has the first deadline, with that deadline.
    pub(crate) fn soonest(&mut self, space: Space) -> Result<Option<(u64, Handle)>> {
        let (state, now_ms) = (&mut *self.state, self.now_ms);
        let table = state.dataset.keyspace.map[space.index()];
        let pause = &mut state.unreadable_deadlines_ms[space.index()];
        if pause.is_none_or(|failed_ms| now_ms.abs_diff(failed_ms) >= FAULT_PAUSE_MS) {
            match load::load_soonest(&mut state.dataset, table, now_ms, self.reader.reads) {
                Ok(()) => {}
                Err(Error::Retry) => return Err(Error::Retry),
                // The keys in RAM must still expire.
                Err(error) => {
                    tracing::warn!("cannot read the deadlines of keys on disk: {error}");
                    *pause = Some(now_ms);
                }
            }
        }
        let first = self.keyspace().table(table).first_deadline();
        let first = first.map(|(deadline, slot)| (deadline, self.keyspace().handle(space, slot)));
        Ok(first.inspect(|(_, handle)| self.overflow.note_use(handle.place)))
    }

    /// The name of a key.
    pub(crate) fn name_of(&self, handle: Handle) -> &[u8] {
        self.keyspace().slot(handle.place).key()
    }

    /// The RAM that a key takes now.
    pub(crate) fn heap_bytes_of(&self, handle: Handle) -> usize {
        self.keyspace().slot(handle.place).heap_bytes()
    }

    /// Looks at about `count` keys from `cursor` on, shows `visit` those in scope, and returns the
    /// next cursor. If it fails it has shown none.
    pub(crate) fn scan_space(
        &mut self,
        (space, scope): (Space, Scope),
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&[u8], Kind),
    ) -> Result<u64> {
        let (part, is_stored) = scope.stored_in();
        if let Some(order) = cursor.checked_sub(INDEX_CURSOR) {
            let (stored, next) = self.list_stored(space, part, order, count as u64)?;
            for key in stored {
                let kind = self.current_kind(space, &key).filter(|&kind| scope.includes(kind));
                kind.into_iter().for_each(|kind| visit(&key.name, kind));
            }
            return Ok(next.map_or(0, |order| INDEX_CURSOR + order));
        }
        let mut next = self.key_from(space, cursor);
        for _ in 0..count {
            let Some(handle) = next else { break };
            let flags = self.keyspace().table_of(space).flags(handle.place.slot);
            if !flags.contains(is_stored)
                && scope.includes(self.kind_of(handle))
                && !self.expire_if_due(handle)
            {
                visit(self.name_of(handle), self.kind_of(handle));
            }
            next = self.key_from(space, u64::from(handle.place.slot) + 1);
        }
        let has_stored = self.keyspace().table_of(space).index_len(part) > 0;
        Ok(next.map_or(if has_stored { INDEX_CURSOR } else { 0 }, |it| it.place.slot.into()))
    }

    fn key_from(&self, space: Space, slot: u64) -> Option<Handle> {
        let slot =
            self.keyspace().table_of(space).next_marked(slot.try_into().ok()?, Marks::visible);
        Some(self.keyspace().handle(space, slot?))
    }

    /// About `count` entries of the index from `order` on, and the order at which the rest begins.
    /// Names of one order are never parted, since a cursor could not say where.
    fn list_stored(
        &mut self,
        space: Space,
        part: u8,
        order: u64,
        count: u64,
    ) -> Result<(Vec<Listed>, Option<u64>)> {
        let index = self.state.dataset.keyspace.table_of(space).index();
        let Some(stored) = index.map(|index| index.part(part)).filter(|_| order < INDEX_CURSOR)
        else {
            return Ok((Vec::new(), None));
        };
        let (Ok(start) | Err(start)) = stored.seek(&index::order_tag(order), &mut self.reader)?;
        let count = count.clamp(1, SCANNED_STORED_KEYS_MAX);
        let mut listed = Vec::<Listed>::new();
        let next = stored.visit(start..stored.len(), End::Left, &mut self.reader, |_, entry, _| {
            let StoredKey { order, name, kind, deadline, .. } =
                StoredKey::decode(entry).ok_or_else(malformed)?;
            if listed.len() as u64 >= count && listed.last().is_some_and(|last| last.order < order)
            {
                return Ok(ControlFlow::Break(order));
            }
            listed.push(Listed { order, name: name.into(), kind, deadline });
            Ok(ControlFlow::Continue(()))
        });
        // This step's chunks are fetched together, and the next step's along with them.
        let rest = start + listed.len() as u64;
        let mut plan = |positions, needed| plan_reads(stored, positions, needed, &mut self.reader);
        plan(rest..(start + count + 1).max(rest), true);
        plan(start + count..start + 2 * count, false);
        Ok((listed, next?))
    }

    /// The type that a key of the index has now, unless it is gone.
    fn current_kind(&mut self, space: Space, key: &Listed) -> Option<Kind> {
        let keyspace = self.keyspace();
        if keyspace.table_of(space).find(&key.name).is_some() {
            let handle = keyspace.find(space, &key.name)?;
            return (!self.expire_if_due(handle)).then(|| self.kind_of(handle));
        }
        // The timers will load it in order to remove it.
        let has_expired = space.is_db() && key.deadline.is_some_and(|it| it < self.now_ms);
        (!has_expired).then_some(key.kind)
    }

    /// Some key, unless the space is empty.
    pub(crate) fn any_key(&mut self, space: Space) -> Result<Option<Bytes>> {
        // A retry starts from the same place, and so finds what was fetched for it.
        let mut random = self.state.random.clone();
        let (mut cursor, mut found) = (self.random_cursor(space, &mut random)?, None);
        let (mut has_wrapped, mut count) = (cursor == 0, 1);
        while found.is_none() {
            let take =
                |name: &[u8], _| _ = found.get_or_insert_with(|| Bytes::copy_from_slice(name));
            cursor = self.scan_space((space, Scope::All), cursor, count, take)?;
            if cursor == 0 && std::mem::replace(&mut has_wrapped, true) {
                break;
            }
            count = (2 * count).min(SCANNED_STORED_KEYS_MAX as usize);
        }
        self.state.random = random;
        Ok(found)
    }

    /// The cursor of a key that is picked about evenly.
    fn random_cursor(&mut self, space: Space, random: &mut fastrand::Rng) -> Result<u64> {
        let table = self.state.dataset.keyspace.table_of(space);
        let (stored_len, in_slots) = (table.index_len(KEYS) as u64, table.unstored_len() as u64);
        let rank = random.u64(..(stored_len + in_slots).max(1));
        if let Some(stored) = table.index().map(|it| it.part(KEYS)).filter(|_| rank < stored_len) {
            let order = stored.visit(rank..rank + 1, End::Left, &mut self.reader, |_, entry, _| {
                Ok(ControlFlow::Break(StoredKey::decode(entry).ok_or_else(malformed)?.order))
            });
            return Ok(INDEX_CURSOR + order?.unwrap_or_default());
        }
        // Taking the next key after one random slot would favour the keys behind long gaps.
        let slots = std::iter::repeat_with(|| random.u32(..table.slot_limit().max(1)));
        let is_hit = |&slot: &u32| {
            table.is_marked(slot, Marks::visible) && !table.flags(slot).contains(Flags::STORED)
        };
        let hit = slots.take(RANDOM_TRIES).find(is_hit);
        Ok(hit.unwrap_or_else(|| random.u32(..table.slot_limit().max(1))).into())
    }
}

fn plan_reads(stored: &Sequence, positions: Range<u64>, needed: bool, reader: &mut Reader) {
    let (skip, count_max) = (positions.start, positions.end - positions.start);
    let bytes_max = 4 * RANGE_BATCH_BYTES;
    let plan = ReadPlan { from: End::Left, skip, count_max, bytes_max, values: false, needed };
    stored.plan_reads(plan, reader);
}
