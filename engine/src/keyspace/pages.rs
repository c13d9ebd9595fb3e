//! Numbered slots, in pages that exist only while they hold something.

use std::collections::BTreeSet;

use super::{Flags, Marks, Slot};

const PAGE_SLOTS: u32 = u64::BITS;

struct Page {
    slots: [Slot; PAGE_SLOTS as usize],
    flags: [Flags; PAGE_SLOTS as usize],
    /// When each key was last used, in Unix seconds.
    accessed_s: [u32; PAGE_SLOTS as usize],
}

#[derive(Default)]
pub(super) struct Pages {
    pages: Vec<Option<Box<Page>>>,
    pub marks: Vec<Marks>,
    with_room: BTreeSet<u32>,
    allocated: usize,
    /// The latest use of any key, which stands in for that of a key that is put in a slot.
    latest_access_s: u32,
}

#[inline]
fn split(slot: u32) -> (usize, usize) {
    ((slot / PAGE_SLOTS) as usize, (slot % PAGE_SLOTS) as usize)
}

impl Pages {
    /// Without what the slots point to.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let entry_bytes = size_of::<Marks>() + size_of::<Option<Box<Page>>>();
        self.allocated * size_of::<Page>() + self.marks.len() * entry_bytes
    }

    /// Gives back what the highest pages take, if there is nothing left to note about them.
    pub fn trim(&mut self) {
        let len = self.marks.iter().rposition(Marks::are_needed).map_or(1, |last| last + 1);
        self.with_room.split_off(&(len as u32));
        self.marks.truncate(len);
        self.pages.truncate(len);
        self.marks.shrink_to(2 * len);
        self.pages.shrink_to(2 * len);
    }

    /// Moves the pages and the closed keys to new allocations, and returns the old ones.
    pub fn reallocate(&mut self) -> impl Sized + use<> {
        let mut old = Vec::with_capacity(self.allocated);
        for page in self.pages.iter_mut().flatten() {
            let slots = page.slots.each_mut().map(|slot| match slot {
                Slot::Closed(encoding) => Slot::Closed(encoding.clone()),
                open => std::mem::take(open),
            });
            let (flags, accessed_s) = (page.flags, page.accessed_s);
            old.push(std::mem::replace(page, Box::new(Page { slots, flags, accessed_s })));
        }
        old
    }

    /// Above every slot that is in use.
    pub fn limit(&self) -> u32 {
        self.marks.len() as u32 * PAGE_SLOTS
    }

    #[inline]
    pub fn slot(&self, slot: u32) -> &Slot {
        let (page, within) = split(slot);
        &self.pages[page].as_ref().expect("the slot is in use").slots[within]
    }

    #[inline]
    pub fn flags(&self, slot: u32) -> Flags {
        let (page, within) = split(slot);
        self.pages[page].as_ref().expect("the slot is in use").flags[within]
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> (&mut Slot, &mut Flags) {
        let (page, within) = split(slot);
        let page = self.pages[page].as_mut().expect("the slot is in use");
        (&mut page.slots[within], &mut page.flags[within])
    }

    pub fn accessed(&self, slot: u32) -> u32 {
        let (page, within) = split(slot);
        self.pages[page].as_ref().expect("the slot is in use").accessed_s[within]
    }

    #[inline]
    pub fn set_accessed(&mut self, slot: u32, time_s: u32) {
        let (page, within) = split(slot);
        self.pages[page].as_mut().expect("the slot is in use").accessed_s[within] = time_s;
        self.latest_access_s = self.latest_access_s.max(time_s);
    }

    /// The marks of a slot's page, and its bit in them.
    #[inline]
    pub fn marks_of(&mut self, slot: u32) -> (&mut Marks, u64) {
        let (page, within) = split(slot);
        while self.marks.len() <= page {
            self.with_room.insert(self.marks.len() as u32);
            self.marks.push(Marks::default());
            self.pages.push(None);
        }
        (&mut self.marks[page], 1 << within)
    }

    #[inline]
    pub fn is_marked(&self, slot: u32, mark: impl Fn(&Marks) -> u64) -> bool {
        let (page, within) = split(slot);
        self.marks.get(page).is_some_and(|marks| mark(marks) >> within & 1 == 1)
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
        match self.with_room.first() {
            Some(&page) => page * PAGE_SLOTS + self.marks[page as usize].occupied.trailing_ones(),
            None => self.limit(),
        }
    }

    /// Fills a free slot.
    pub fn insert(&mut self, slot: u32, content: Slot, flags: Flags) {
        let ((marks, bit), (page, within)) = (self.marks_of(slot), split(slot));
        marks.occupied |= bit;
        if marks.occupied == u64::MAX {
            self.with_room.remove(&(page as u32));
        }
        let page = self.pages[page].get_or_insert_with(|| {
            self.allocated += 1;
            let slots = std::array::from_fn(|_| Slot::default());
            let (flags, accessed_s) = ([Flags::empty(); _], [0; _]);
            Box::new(Page { slots, flags, accessed_s })
        });
        (page.slots[within], page.flags[within]) = (content, flags);
        page.accessed_s[within] = self.latest_access_s;
    }

    pub fn remove(&mut self, slot: u32) -> Slot {
        let (content, (page, _)) = (std::mem::take(self.get_mut(slot).0), split(slot));
        let (marks, bit) = self.marks_of(slot);
        let was_full = marks.occupied == u64::MAX;
        marks.occupied &= !bit;
        marks.spillable &= !bit;
        // The first page stays, since a queue that keeps emptying would remake it every time.
        if marks.occupied == 0 && page > 0 {
            self.pages[page] = None;
            self.allocated -= 1;
        }
        if was_full {
            self.with_room.insert(page as u32);
        }
        content
    }
}
