//! Keys in numbered slots.
//!
//! A key keeps its slot, so a slot number serves as a scan cursor, as the place of a clock hand,
//! and as the name of the key in a checkpoint. Slots come in pages and the hash index in shards,
//! so growth never moves more than a little at once.

use std::collections::BTreeSet;

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::{Open, Slot};

const PAGE_SLOTS: u32 = u64::BITS;
const SHARDS: usize = 256;
/// What a key costs in the hash index, and a deadline in the ordered one.
const INDEX_ENTRY_BYTES: usize = 8;
const DEADLINE_BYTES: usize = 28;

/// A smaller table stays in the processor's cache by itself.
const WARMED_LEN_MIN: usize = 4096;

const WARMED_MAX: usize = 32;

type Warmed<T> = SmallVec<[T; WARMED_MAX]>;
type Page = [Slot; PAGE_SLOTS as usize];

/// A bit of each kind for every slot of a page.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Marks {
    pub occupied: u64,
    /// Changed since the last checkpoint began.
    pub dirty: u64,
    /// Still to be captured by the checkpoint in progress.
    pub pending: u64,
    /// May hold memory that can move to disk.
    pub spillable: u64,
    /// Used since the spiller last came by.
    pub referenced: u64,
}

pub(crate) struct Table {
    pages: Vec<Option<Box<Page>>>,
    pub marks: Vec<Marks>,
    pages_with_room: BTreeSet<u32>,
    index: Vec<HashTable<u32>>,
    hasher: SipHasher13,
    pub deadlines: BTreeSet<(u64, u32)>,
    len: usize,
    slot_bytes: usize,
}

fn split(slot: u32) -> (usize, usize) {
    ((slot / PAGE_SLOTS) as usize, (slot % PAGE_SLOTS) as usize)
}

fn slot_in(pages: &[Option<Box<Page>>], slot: u32) -> &Slot {
    let (page, within) = split(slot);
    &pages[page].as_ref().expect("the slot is in use")[within]
}

/// Reads the first `lines` cache lines of some keys.
fn warm_slots(pages: &[Option<Box<Page>>], slots: &[u32], lines: usize) {
    for slots in slots.chunks(WARMED_MAX) {
        let keys: Warmed<_> =
            slots.iter().map(|&slot| slot_in(pages, slot).first_bytes()).collect();
        let bytes = keys.iter().flat_map(|bytes| bytes.iter().step_by(64).take(lines));
        std::hint::black_box(bytes.fold(0, |all, byte| all ^ byte));
    }
}

/// Bits that the hash table itself does not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

impl Table {
    pub fn new(hash_keys: (u64, u64)) -> Self {
        Self {
            pages: Vec::new(),
            marks: Vec::new(),
            pages_with_room: BTreeSet::new(),
            index: Vec::new(),
            hasher: SipHasher13::new_with_keys(hash_keys.0, hash_keys.1),
            deadlines: BTreeSet::new(),
            len: 0,
            slot_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// One past the highest slot that was ever used.
    pub fn slot_limit(&self) -> u32 {
        self.marks.len() as u32 * PAGE_SLOTS
    }

    pub fn heap_bytes(&self) -> usize {
        self.slot_bytes + self.len * INDEX_ENTRY_BYTES + self.deadlines.len() * DEADLINE_BYTES
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        if self.len == 0 {
            return None;
        }
        let hash = self.hasher.hash(key);
        self.index[shard_of(hash)].find(hash, |&slot| self.slot(slot).key() == key).copied()
    }

    /// Brings what finding `keys` will touch into the processor's cache. A search is a chain of
    /// misses; taken a link at a time for all keys, they overlap.
    pub fn warm<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        if self.len < WARMED_LEN_MIN {
            return;
        }
        let hashes: Warmed<_> = keys.map(|key| self.hasher.hash(key)).collect();
        let candidate = |&hash| self.index[shard_of(hash)].iter_hash(hash).next().copied();
        let slots: Warmed<_> = hashes.iter().filter_map(candidate).collect();
        warm_slots(&self.pages, &slots, 4);
    }

    #[inline]
    pub fn slot(&self, slot: u32) -> &Slot {
        slot_in(&self.pages, slot)
    }

    /// The marks of a slot's page, and its bit in them.
    #[inline]
    pub fn marks_of(&mut self, slot: u32) -> (&mut Marks, u64) {
        let (page, within) = split(slot);
        while self.marks.len() <= page {
            self.pages_with_room.insert(self.marks.len() as u32);
            self.marks.push(Marks::default());
            self.pages.push(None);
        }
        (&mut self.marks[page], 1 << within)
    }

    pub fn is_occupied(&self, slot: u32) -> bool {
        let (page, within) = split(slot);
        self.marks.get(page).is_some_and(|marks| marks.occupied >> within & 1 == 1)
    }

    pub fn next_marked(&self, from: u32, mark: impl Fn(&Marks) -> u64) -> Option<u32> {
        let (first_page, within) = split(from);
        self.marks.iter().enumerate().skip(first_page).find_map(|(page, marks)| {
            let bits = mark(marks) & if page == first_page { u64::MAX << within } else { u64::MAX };
            (bits != 0).then(|| page as u32 * PAGE_SLOTS + bits.trailing_zeros())
        })
    }

    /// The lowest free slot.
    pub fn vacancy(&self) -> u32 {
        match self.pages_with_room.first() {
            Some(&page) => page * PAGE_SLOTS + self.marks[page as usize].occupied.trailing_ones(),
            None => self.slot_limit(),
        }
    }

    /// Puts a key in a free slot.
    pub fn insert(&mut self, slot: u32, content: Slot) {
        let (marks, bit) = self.marks_of(slot);
        marks.occupied |= bit;
        marks.spillable |= bit;
        let (page, within) = split(slot);
        if marks.occupied == u64::MAX {
            self.pages_with_room.remove(&(page as u32));
        }
        self.len += 1;
        self.slot_bytes += content.heap_bytes();
        self.deadlines.extend(content.head().1.map(|deadline| (deadline, slot)));
        let hash = self.hasher.hash(content.key());
        let page = self.pages[page].get_or_insert_with(|| {
            self.slot_bytes += size_of::<Page>();
            Box::new(std::array::from_fn(|_| Slot::default()))
        });
        page[within] = content;
        self.index.resize_with(SHARDS, HashTable::new);
        let rehash = |&slot: &u32| self.hasher.hash(slot_in(&self.pages, slot).key());
        let shard = &mut self.index[shard_of(hash)];
        if shard.len() == shard.capacity() && self.len >= WARMED_LEN_MIN {
            // Growing hashes each key again, and would wait for the memory of one after another.
            warm_slots(&self.pages, &Vec::from_iter(shard.iter().copied()), 1);
        }
        shard.insert_unique(hash, slot, rehash);
    }

    pub fn remove(&mut self, slot: u32) -> Slot {
        let (page, _) = split(slot);
        let content = std::mem::take(self.slot_mut(slot));
        let (marks, bit) = self.marks_of(slot);
        let was_full = marks.occupied == u64::MAX;
        marks.occupied &= !bit;
        marks.spillable &= !bit;
        // The first page stays, since a queue that keeps emptying would remake it every time.
        if marks.occupied == 0 && page > 0 {
            self.pages[page] = None;
            self.slot_bytes -= size_of::<Page>();
        }
        if was_full {
            self.pages_with_room.insert(page as u32);
        }
        self.len -= 1;
        self.slot_bytes -= content.heap_bytes();
        if let Some(deadline) = content.head().1 {
            self.deadlines.remove(&(deadline, slot));
        }
        let hash = self.hasher.hash(content.key());
        let shard = &mut self.index[shard_of(hash)];
        if let Ok(entry) = shard.find_entry(hash, |&found| found == slot) {
            entry.remove();
        }
        if shard.capacity() > 8 * shard.len().max(8) {
            shard.shrink_to_fit(|&slot| self.hasher.hash(slot_in(&self.pages, slot).key()));
        }
        content
    }

    fn slot_mut(&mut self, slot: u32) -> &mut Slot {
        let (page, within) = split(slot);
        &mut self.pages[page].as_mut().expect("the slot is in use")[within]
    }

    fn replace(&mut self, slot: u32, content: Slot) -> Slot {
        self.slot_bytes += content.heap_bytes();
        let old = std::mem::replace(self.slot_mut(slot), content);
        self.slot_bytes -= old.heap_bytes();
        old
    }

    /// Opens a key, and says whether it was closed.
    #[inline]
    pub fn open(&mut self, slot: u32) -> bool {
        let closed = matches!(self.slot(slot), Slot::Closed(_));
        if closed {
            let open = self.replace(slot, Slot::default()).into_open();
            self.replace(slot, Slot::Open(open));
        }
        closed
    }

    /// Closes a key if it is open and small.
    pub fn close(&mut self, slot: u32) {
        if self.is_occupied(slot)
            && matches!(self.slot(slot), Slot::Open(_))
            && let Some(encoding) = self.change(slot, Open::close)
        {
            self.replace(slot, Slot::Closed(encoding));
        }
    }

    /// Changes an open key, but for its name and deadline, and accounts for its memory.
    #[inline]
    pub fn change<T>(&mut self, slot: u32, change: impl FnOnce(&mut Open) -> T) -> T {
        let Slot::Open(open) = self.slot_mut(slot) else { unreachable!("the key was opened") };
        let before = open.heap_bytes();
        let outcome = change(open);
        let after = open.heap_bytes();
        self.slot_bytes = self.slot_bytes + after - before;
        outcome
    }

    /// Sets the deadline of an open key, and returns the old one.
    pub fn set_deadline(&mut self, slot: u32, deadline: Option<u64>) -> Option<u64> {
        let old = self.change(slot, |open| std::mem::replace(&mut open.object.deadline, deadline));
        if let Some(old) = old {
            self.deadlines.remove(&(old, slot));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, slot)));
        old
    }
}
