//! A set of keys: those in RAM in numbered slots, and the rest in an index on disk.
//!
//! A slot overrides what the index has under its name. A key keeps its slot while it is in RAM,
//! so a slot number serves as a scan cursor, as the place of a clock hand, and as the name of the
//! key in a checkpoint. A table whose keys have always fitted has no index, and pays nothing for one.

use std::collections::BTreeSet;

use super::by_name::ByName;
use super::elevator::Elevator;
use super::pages::Pages;
use super::{Flags, Marks, Object, Open, Quota, Slot, index, order_of};
use crate::sequence::{Finger, Sequence};
use crate::tuning::memory::DEADLINE_LINE_DIVISOR;

/// What a key costs in the hash table, and a deadline in the ordered set.
const NAME_ENTRY_BYTES: usize = 8;
const DEADLINE_BYTES: usize = 28;

pub(crate) struct Table {
    pages: Pages,
    by_name: ByName,
    /// Those of the keys in RAM.
    deadlines: BTreeSet<(u64, u32)>,
    /// The slot of the index, which is always open.
    index: Option<u32>,
    /// On the index's keys. Any change to the index's slot resets it.
    finger: Finger,
    /// The idle slots, in the order of their names and in that of the deadlines that they wait for.
    elevators: [Elevator; 2],
    totals: Totals,
    idle_bytes: usize,
}

/// A step of an idle slot's way to the index: for its entry, or for a deadline.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub slot: u32,
    pub deadline: Option<u64>,
}

/// Sums over the slots in use.
#[derive(Default)]
struct Totals {
    slots: usize,
    visible: usize,
    bytes: usize,
    /// Those that override an entry of the index, a deadline of it, and an entry with a tombstone.
    stored: usize,
    stored_deadlines: usize,
    deleted: usize,
}

impl Table {
    pub fn new(hash_keys: (u64, u64)) -> Self {
        Self {
            pages: Pages::default(),
            by_name: ByName::new(hash_keys),
            deadlines: BTreeSet::new(),
            index: None,
            finger: Finger::default(),
            elevators: Default::default(),
            totals: Totals::default(),
            idle_bytes: 0,
        }
    }

    /// How many keys it has, in RAM and on disk.
    #[inline]
    pub fn len(&self) -> usize {
        (self.totals.visible + self.index_len(index::KEYS)).saturating_sub(self.totals.stored)
    }

    /// How many of them the index does not have.
    pub fn unstored_len(&self) -> usize {
        self.totals.visible + self.totals.deleted - self.totals.stored
    }

    /// How many of them have a deadline.
    pub fn expiring_len(&self) -> usize {
        let both = self.deadlines.len() + self.index_len(index::DEADLINES);
        both.saturating_sub(self.totals.stored_deadlines)
    }

    /// How many keys are in RAM.
    pub fn visible_len(&self) -> usize {
        self.totals.visible
    }

    /// How many slots are in use, hidden ones included.
    pub fn slots_in_use(&self) -> usize {
        self.totals.slots
    }

    /// How many entries of the index are of keys that have been deleted.
    pub fn deleted_len(&self) -> usize {
        self.totals.deleted
    }

    #[inline]
    pub fn index_len(&self, part: u8) -> usize {
        self.index().map_or(0, |index| index.part(part).len() as usize)
    }

    #[inline]
    pub fn index(&self) -> Option<&Object> {
        self.index.map(|slot| &self.slot(slot).as_open().object)
    }

    /// The index's keys, with the means to search them near the last search.
    pub fn stored_keys(&mut self) -> Option<(&Sequence, &mut Finger)> {
        let index = &self.pages.slot(self.index?).as_open().object;
        Some((index.part(index::KEYS), &mut self.finger))
    }

    #[inline]
    fn note_change(&mut self, slot: u32) {
        if self.index == Some(slot) {
            self.finger = Finger::default();
        }
    }

    #[inline]
    pub fn index_slot(&self) -> Option<u32> {
        self.index
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.totals.bytes + self.pages.heap_bytes()
    }

    /// The part of that which is idle keys.
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    /// Gives back the memory for slots above the highest that is in use.
    pub fn trim(&mut self) {
        self.pages.trim();
    }

    /// Moves its idle keys together in memory. The few that eviction has left would each keep one of
    /// the allocator's pages. All are copied before any is freed, or the copies would take those places.
    pub fn repack(&mut self) {
        let old = self.pages.reallocate();
        self.deadlines = self.deadlines.iter().copied().collect();
        drop(old);
    }

    /// Above every slot that is in use.
    pub fn slot_limit(&self) -> u32 {
        self.pages.limit()
    }

    /// The slot that has this name, as a key or as a tombstone.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.by_name.find(&self.pages, key)
    }

    /// The slot of a tombstone with this name.
    #[inline]
    pub fn find_tombstone(&self, key: &[u8]) -> Option<u32> {
        let has_any = self.totals.slots > self.totals.visible;
        has_any.then(|| self.find(key))?.filter(|&slot| self.slot(slot).is_tombstone())
    }

    /// Brings what finding `keys` will touch into the processor's cache.
    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        self.by_name.warm(&self.pages, keys);
    }

    /// The first deadline of a key in RAM, with its slot.
    pub fn first_deadline(&self) -> Option<(u64, u32)> {
        self.deadlines.first().copied()
    }

    #[inline]
    pub fn slot(&self, slot: u32) -> &Slot {
        self.pages.slot(slot)
    }

    #[inline]
    pub fn flags(&self, slot: u32) -> Flags {
        self.pages.flags(slot)
    }

    /// When a key was last used, in Unix seconds.
    pub fn accessed(&self, slot: u32) -> u32 {
        self.pages.accessed(slot)
    }

    #[inline]
    pub fn set_accessed(&mut self, slot: u32, time_s: u32) {
        self.pages.set_accessed(slot, time_s);
    }

    /// The marks of a slot's page, and its bit in them.
    #[inline]
    pub fn marks_of(&mut self, slot: u32) -> (&mut Marks, u64) {
        self.pages.marks_of(slot)
    }

    pub fn all_marks(&mut self) -> &mut [Marks] {
        &mut self.pages.marks
    }

    #[inline]
    pub fn is_marked(&self, slot: u32, mark: impl Fn(&Marks) -> u64) -> bool {
        self.pages.is_marked(slot, mark)
    }

    #[inline]
    pub fn is_occupied(&self, slot: u32) -> bool {
        self.is_marked(slot, |marks| marks.occupied)
    }

    pub fn next_marked(&self, from: u32, mark: impl Fn(&Marks) -> u64) -> Option<u32> {
        self.pages.next_marked(from, mark)
    }

    /// The lowest free slot.
    pub fn vacancy(&self) -> u32 {
        self.pages.vacancy()
    }

    /// Fills a free slot.
    pub fn insert(&mut self, slot: u32, content: Slot, flags: Flags) {
        if flags.contains(Flags::INDEX) {
            self.pages.insert(slot, Slot::Open(content.into_open()), flags);
            self.index = Some(slot);
        } else {
            self.pages.insert(slot, content, flags);
            self.by_name.insert(&self.pages, slot);
        }
        self.count::<true>(slot);
    }

    pub fn remove(&mut self, slot: u32) -> Slot {
        self.count::<false>(slot);
        let (flags, content) = (self.flags(slot), self.pages.remove(slot));
        self.index.take_if(|index| *index == slot);
        if !flags.contains(Flags::INDEX) {
            self.by_name.remove(&self.pages, slot, content.key());
        }
        content
    }

    /// Replaces a key or a tombstone with one of the same name. The flags stay.
    pub fn exchange(&mut self, slot: u32, content: Slot) -> Slot {
        self.count::<false>(slot);
        let old = std::mem::replace(self.pages.get_mut(slot).0, content);
        self.count::<true>(slot);
        old
    }

    pub fn set_flags(&mut self, slot: u32, flags: Flags) {
        self.count::<false>(slot);
        *self.pages.get_mut(slot).1 = flags;
        self.count::<true>(slot);
    }

    /// Notes that a slot may now differ from the index, and returns the flags that it had.
    #[inline]
    pub fn mark_changed(&mut self, slot: u32) -> Flags {
        // Without an index or tombstones there are no flags, and their memory need not be read.
        if self.totals.slots == self.totals.visible || !self.is_occupied(slot) {
            return Flags::empty();
        }
        let (marks, bit) = self.marks_of(slot);
        marks.clean &= !bit;
        let flags = self.pages.get_mut(slot).1;
        std::mem::replace(flags, *flags - Flags::CLEAN)
    }

    /// Enters a slot in the totals, the deadlines and the marks, or takes it out of them.
    #[inline]
    fn count<const ENTERS: bool>(&mut self, slot: u32) {
        self.wake(slot);
        self.note_change(slot);
        let (content, flags) = (self.pages.slot(slot), self.pages.flags(slot));
        let (is_tombstone, deadline) = (content.is_tombstone(), content.deadline());
        let is_hidden = is_tombstone || flags.contains(Flags::INDEX);
        let (is_open, totals) = (matches!(content, Slot::Open(_)), &mut self.totals);
        let bytes =
            content.heap_bytes() + NAME_ENTRY_BYTES + deadline.map_or(0, |_| DEADLINE_BYTES);
        for (total, amount) in [
            (&mut totals.slots, 1),
            (&mut totals.bytes, bytes),
            (&mut totals.visible, (!is_hidden).into()),
            (&mut totals.stored, flags.contains(Flags::STORED).into()),
            (&mut totals.stored_deadlines, flags.contains(Flags::STORED_DEADLINE).into()),
            (&mut totals.deleted, (is_tombstone && flags.contains(Flags::STORED)).into()),
        ] {
            *total = if ENTERS { *total + amount } else { *total - amount };
        }
        match deadline {
            Some(deadline) if ENTERS => _ = self.deadlines.insert((deadline, slot)),
            Some(deadline) => _ = self.deadlines.remove(&(deadline, slot)),
            None => {}
        }
        let (marks, bit) = self.marks_of(slot);
        marks.hidden = marks.hidden & !bit | if ENTERS && is_hidden { bit } else { 0 };
        marks.open = marks.open & !bit | if ENTERS && is_open { bit } else { 0 };
        let is_clean = flags.contains(Flags::CLEAN);
        marks.clean = marks.clean & !bit | if ENTERS && is_clean { bit } else { 0 };
    }

    /// Opens a key, and says whether it was closed.
    #[inline]
    pub fn open(&mut self, slot: u32) -> bool {
        let is_closed = matches!(self.slot(slot), Slot::Closed(_));
        if is_closed {
            self.wake(slot);
            self.convert(slot, |closed| Slot::Open(closed.into_open()));
        }
        is_closed
    }

    /// Closes a key if it is open and small.
    pub fn close(&mut self, slot: u32) {
        if self.is_marked(slot, Marks::visible)
            && matches!(self.slot(slot), Slot::Open(_))
            && let Some(encoding) = self.change(slot, Open::close)
        {
            self.convert(slot, |_| Slot::Closed(encoding));
        }
    }

    /// Gives a key its other form.
    fn convert(&mut self, slot: u32, convert: impl FnOnce(Slot) -> Slot) {
        let content = self.pages.get_mut(slot).0;
        self.totals.bytes -= content.heap_bytes();
        *content = convert(std::mem::take(content));
        self.totals.bytes += content.heap_bytes();
        let (marks, bit) = self.pages.marks_of(slot);
        marks.open ^= bit;
    }

    /// Changes an open key, but for its name and deadline, and accounts for its memory.
    #[inline]
    pub fn change<T>(&mut self, slot: u32, change: impl FnOnce(&mut Open) -> T) -> T {
        self.note_change(slot);
        let Slot::Open(open) = self.pages.get_mut(slot).0 else {
            unreachable!("the key was opened")
        };
        let before = open.heap_bytes();
        let outcome = change(open);
        self.totals.bytes = self.totals.bytes + open.heap_bytes() - before;
        outcome
    }

    /// Sets the deadline of an open key, and returns the old one.
    pub fn set_deadline(&mut self, slot: u32, deadline: Option<u64>) -> Option<u64> {
        self.count::<false>(slot);
        let Slot::Open(open) = self.pages.get_mut(slot).0 else {
            unreachable!("the key was opened")
        };
        let old = std::mem::replace(&mut open.object.deadline, deadline);
        self.count::<true>(slot);
        old
    }

    /// Puts a closed key or a tombstone in line to leave RAM.
    pub fn set_idle(&mut self, slot: u32) {
        if matches!(self.slot(slot), Slot::Open(_)) || self.is_idle(slot) {
            return;
        }
        self.idle_bytes += self.idle_bytes_of(slot);
        let (marks, bit) = self.pages.marks_of(slot);
        marks.idle |= bit;
        marks.spillable &= !bit;
        if marks.queued & bit == 0 {
            self.queue(Turn { slot, deadline: None });
        }
    }

    pub fn is_idle(&self, slot: u32) -> bool {
        self.is_marked(slot, |marks| marks.idle)
    }

    /// Takes a slot out of that line, and has the spiller look at it again.
    #[inline]
    pub fn wake(&mut self, slot: u32) {
        let (marks, bit) = self.pages.marks_of(slot);
        marks.spillable |= bit;
        if marks.idle & bit != 0 {
            marks.idle &= !bit;
            marks.awaits_deadline &= !bit;
            self.idle_bytes -= self.idle_bytes_of(slot);
        }
    }

    /// What evicting a slot gives back, with its share of a page and of the elevator.
    fn idle_bytes_of(&self, slot: u32) -> usize {
        let content = self.slot(slot);
        let deadline_bytes = content.deadline().map_or(0, |_| DEADLINE_BYTES);
        content.heap_bytes() + size_of::<Slot>() + 2 * NAME_ENTRY_BYTES + deadline_bytes
    }

    /// The next turns of one kind, in the order of the index. Each must end with [`Table::queue`].
    pub fn next_turns(&mut self, mut quota: Quota) -> Vec<Turn> {
        let [by_name, by_deadline] = self.elevators.each_ref().map(Elevator::len);
        let are_deadlines = by_deadline > by_name / DEADLINE_LINE_DIVISOR;
        let mut turns = Vec::new();
        while !quota.is_used()
            && let Some((place, slot)) = self.change_elevator(are_deadlines, Elevator::pop)
        {
            if self.is_idle(slot) {
                quota.take(self.slot(slot).key().len());
                turns.push(Turn { slot, deadline: are_deadlines.then_some(place) });
            } else {
                self.queue(Turn { slot, deadline: None });
            }
        }
        turns
    }

    /// Gives a slot that has no turn coming its next one, if it is idle.
    pub fn queue(&mut self, Turn { slot, deadline }: Turn) {
        let (marks, bit) = self.marks_of(slot);
        let idle = marks.idle & bit;
        marks.queued = marks.queued & !bit | idle;
        marks.awaits_deadline = marks.awaits_deadline & !bit | deadline.map_or(0, |_| idle);
        if idle != 0 {
            let place = deadline.unwrap_or_else(|| order_of(self.slot(slot).key()));
            self.change_elevator(deadline.is_some(), |elevator| elevator.push(place, slot));
        }
    }

    fn change_elevator<T>(
        &mut self,
        by_deadline: bool,
        change: impl FnOnce(&mut Elevator) -> T,
    ) -> T {
        let elevator = &mut self.elevators[usize::from(by_deadline)];
        let before = elevator.heap_bytes();
        let outcome = change(elevator);
        self.totals.bytes = self.totals.bytes + elevator.heap_bytes() - before;
        outcome
    }
}
