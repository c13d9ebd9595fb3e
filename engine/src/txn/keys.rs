//! Counts and enumerates the keys of a space.
//!
//! A scan goes through the slots and then through the index. A key that exists throughout is in
//! the same slot until it enters the index, and stays there even when it is loaded again, so one of
//! the two passes meets it.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::Store;
use super::gate::slot_bytes;
use super::load::{self, malformed};
use crate::error::Result;
use crate::keyspace::index::{self, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Flags, Handle, Kind, Marks, ORDER_BITS, Quota, Slot, Space};
use crate::segment::Reader;
use crate::sequence::{End, ReadPlan, Sequence};
use crate::tuning::read::RANGE_BATCH_BYTES;
use crate::tuning::transaction::SCANNED_STORED_KEYS_MAX;

/// Lower cursors are slots. From here on they are orders in the index.
const INDEX_CURSOR: u64 = 1 << ORDER_BITS;
/// How many random slots are tried for one that holds a key.
const RANDOM_TRIES: usize = 256;

/// How many steps through the index, each twice as long as the last, are tried for a live key.
const RANDOM_STEPS: u32 = 10;

/// Which keys a scan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// Also those on disk that have expired and are still counted.
    Counted,
    /// Lists, streams and sorted sets. The other keys on disk are not read.
    Queues,
}

impl Scope {
    fn includes(self, kind: Kind) -> bool {
        self != Self::Queues || index::makes_queues(kind)
    }

    /// The part of the index that has them, and the flag of a slot whose name is in that part.
    fn stored_in(self) -> (u8, Flags) {
        match self {
            Self::All | Self::Counted => (KEYS, Flags::STORED),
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
        // While changes to the stored deadlines are deferred, those are out of date.
        if state.evictor.deferred.is_none() {
            let unreadable = &mut state.unreadable_deadlines[space.index()];
            load::load_soonest(&mut state.dataset, table, now_ms, unreadable, self.reader.reads)?;
        }
        let first = self.keyspace().table(table).first_deadline();
        let first = first.map(|(deadline, slot)| (deadline, self.keyspace().handle(space, slot)));
        Ok(first.inspect(|(_, handle)| self.overflow.note_use(handle.place)))
    }

    /// The name of a key.
    pub(crate) fn name_of(&self, handle: Handle) -> &[u8] {
        self.keyspace().slot(handle.place).key()
    }

    /// What a key takes in RAM, or its contents wherever they are if that is more.
    pub(crate) fn bytes_of(&self, handle: Handle) -> u64 {
        let slot = self.keyspace().slot(handle.place);
        (slot.heap_bytes() as u64).max(slot_bytes(slot)) + size_of::<Slot>() as u64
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
                let kind =
                    self.current_kind((space, scope), &key).filter(|&kind| scope.includes(kind));
                kind.into_iter().for_each(|kind| visit(&key.name, kind));
            }
            return Ok(next.map_or(0, |order| INDEX_CURSOR + order));
        }
        let (mut next, mut quota) = (self.key_from(space, cursor), Quota::new(count));
        while let Some(handle) = next.filter(|_| !quota.is_used()) {
            quota.take(self.name_of(handle).len());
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
        let (mut listed, mut quota) = (Vec::<Listed>::new(), Quota::new(count as usize));
        let next = stored.visit(start..stored.len(), End::Left, &mut self.reader, |_, entry, _| {
            let StoredKey { order, name, kind, deadline, .. } =
                StoredKey::decode(entry).ok_or_else(malformed)?;
            if quota.is_used() && listed.last().is_some_and(|last| last.order < order) {
                return Ok(ControlFlow::Break(order));
            }
            quota.take(name.len());
            listed.push(Listed { order, name: name.into(), kind, deadline });
            Ok(ControlFlow::Continue(()))
        });
        // This step's chunks are fetched together, and the next step's along with them.
        let rest = start + listed.len() as u64;
        let mut plan = |positions, needed| plan_reads(stored, positions, needed, &mut self.reader);
        let end = if next.is_ok() { rest } else { rest.max(start + count + 1) };
        plan(rest..end, true);
        plan(end..end + count, false);
        Ok((listed, next?))
    }

    /// The type that a key of the index has now, unless it is gone.
    fn current_kind(&mut self, (space, scope): (Space, Scope), key: &Listed) -> Option<Kind> {
        let keyspace = self.keyspace();
        if keyspace.table_of(space).find(&key.name).is_some() {
            let handle = keyspace.find(space, &key.name)?;
            return (!self.expire_if_due(handle)).then(|| self.kind_of(handle));
        }
        // The timers will load it in order to remove it.
        let has_expired = space.is_db() && key.deadline.is_some_and(|it| it < self.now_ms);
        (!has_expired || scope == Scope::Counted).then_some(key.kind)
    }

    /// Some key, unless the space is empty. If nearly all on disk have expired it may be one of
    /// those, since finding another could take a walk through them all.
    pub(crate) fn any_key(&mut self, space: Space) -> Result<Option<Bytes>> {
        // A retry starts from the same place, and so finds what was fetched for it.
        let mut random = self.state.random.clone();
        let start = self.random_cursor(space, &mut random)?;
        let mut found = None;
        for (cursor, scope) in [(start, Scope::All), (0, Scope::All), (0, Scope::Counted)] {
            let is_settled;
            (found, is_settled) = self.key_after((space, scope), cursor)?;
            if found.is_some() || is_settled && cursor == 0 {
                break;
            }
        }
        self.state.random = random;
        Ok(found)
    }

    /// The first key from a cursor on, and whether the search did not give up among expired ones.
    fn key_after(
        &mut self,
        (space, scope): (Space, Scope),
        mut cursor: u64,
    ) -> Result<(Option<Bytes>, bool)> {
        let (mut found, mut count) = (None, 1);
        loop {
            let is_in_index = cursor >= INDEX_CURSOR;
            let take =
                |name: &[u8], _| _ = found.get_or_insert_with(|| Bytes::copy_from_slice(name));
            cursor = self.scan_space((space, scope), cursor, count, take)?;
            count = (count << u32::from(is_in_index)).min(1 << RANDOM_STEPS);
            if found.is_some() || cursor == 0 {
                return Ok((found, true));
            } else if scope == Scope::All && count == 1 << RANDOM_STEPS {
                return Ok((None, false));
            }
        }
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
