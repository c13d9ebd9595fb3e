//! The keys of a table that have left RAM: a hidden object with three sorted parts.
//!
//! Its values are opaque to its sequences. The records that a stored key refers to belong to that
//! key, and stay where they are when the chunk around it is rewritten.

use smallvec::SmallVec;

use super::order::order_of;
use super::{Flags, Kind, Object, Slot};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::segment::{Address, Pager};
use crate::sequence::{Content, Entry, Shape};

/// Every stored key: its order and name, with the rest of its closed form as the value.
pub(crate) const KEYS: u8 = 0;
/// A deadline and a name, for each stored key that has a deadline.
pub(crate) const DEADLINES: u8 = 1;
/// As [`KEYS`], but only the types that make queues, and only their type and deadline.
pub(crate) const QUEUES: u8 = 2;

const ORDER_BYTES: usize = 7;

pub(crate) type IndexTag = SmallVec<[u8; 64]>;

/// The tag that all names of this order and later ones follow.
pub(crate) fn order_tag(order: u64) -> IndexTag {
    IndexTag::from_slice(&order.to_be_bytes()[size_of::<u64>() - ORDER_BYTES..])
}

pub(crate) fn key_tag(name: &[u8]) -> IndexTag {
    let mut tag = order_tag(order_of(name));
    tag.extend_from_slice(name);
    tag
}

/// The name in a tag of [`KEYS`] or [`QUEUES`].
pub(crate) fn name_in(tag: &[u8]) -> Option<&[u8]> {
    tag.get(ORDER_BYTES..)
}

pub(crate) fn deadline_tag(deadline: u64, name: &[u8]) -> IndexTag {
    deadline.to_be_bytes().iter().chain(name).copied().collect()
}

/// The deadline and the name in a tag of [`DEADLINES`].
pub(crate) fn split_deadline_tag(tag: &[u8]) -> Option<(u64, &[u8])> {
    tag.split_first_chunk().map(|(deadline, name)| (u64::from_be_bytes(*deadline), name))
}

/// Whether [`QUEUES`] lists the keys of a type.
pub(crate) fn makes_queues(kind: Kind) -> bool {
    matches!(kind, Kind::List | Kind::Stream | Kind::SortedSet)
}

/// An entry of [`KEYS`] or [`QUEUES`].
#[derive(Clone, Copy)]
pub(crate) struct StoredKey<'a> {
    pub order: u64,
    pub name: &'a [u8],
    pub kind: Kind,
    pub deadline: Option<u64>,
    value: &'a [u8],
}

impl<'a> StoredKey<'a> {
    /// `None` if the entry is malformed.
    pub fn decode(entry: Entry<'a>) -> Option<Self> {
        let (Content::Inline(value), (order, name)) =
            (entry.content, entry.tag.split_at_checked(ORDER_BYTES)?)
        else {
            return None;
        };
        let order = order.iter().fold(0, |order, &byte| order << 8 | u64::from(byte));
        let (kind, deadline) = super::object::decode_kind_and_deadline(&mut Decoder(value))?;
        Some(Self { order, name, kind, deadline, value })
    }

    /// The key of an entry of [`KEYS`], closed. `None` if it is malformed.
    pub fn to_slot(self) -> Option<Slot> {
        let mut encoding = Vec::with_capacity(self.name.len() + self.value.len() + 2);
        encoding.counted(self.name);
        encoding.extend_from_slice(self.value);
        Slot::decode(encoding.into()).filter(|slot| !slot.is_tombstone())
    }

    /// Like [`Slot::sole_chunk`].
    pub fn sole_chunk(self) -> Option<Address> {
        super::object::sole_chunk(self.value)
    }

    /// The type and the deadline as they are stored, which is the value in [`QUEUES`].
    pub fn head(self) -> &'a [u8] {
        let mut rest = Decoder(self.value);
        super::object::decode_kind_and_deadline(&mut rest);
        &self.value[..self.value.len() - rest.0.len()]
    }

    /// The flags of a slot that has just been loaded from this entry.
    pub fn flags(self) -> Flags {
        let mut flags = Flags::STORED | Flags::CLEAN;
        flags.set(Flags::STORED_DEADLINE, self.deadline.is_some());
        flags.set(Flags::STORED_QUEUE, makes_queues(self.kind));
        flags
    }
}

/// Brings [`KEYS`] and [`QUEUES`] in line with a closed key or a tombstone. If a read fails, the work
/// so far is in `flags`, and the call can be repeated even after the key has changed again.
///
/// [`DEADLINES`] has another order, so it only returns the deadline of a [`DeadlineChange`] that is
/// due. An outdated one must be removed first, and nothing is written until then. A new one is
/// added last.
pub(crate) fn write_back(
    index: &mut Object,
    key: &Slot,
    flags: &mut Flags,
    shape: Shape,
    pager: &mut Pager,
) -> Result<Option<u64>> {
    let tag = key_tag(key.key());
    let new = key.after_name().map(|value| (value, key.head()));
    let is_queue = new.is_some_and(|(_, (kind, _))| makes_queues(kind));
    // Both parts are asked at once, so that their misses are fetched together.
    let reader = &mut pager.reader;
    let old = index.part(KEYS).find(&tag, reader, |old| StoredKey::decode(old)?.deadline);
    if is_queue || flags.contains(Flags::STORED_QUEUE) {
        _ = index.part(QUEUES).seek(&tag, reader)?;
    }
    let old = old?;
    let (spot, old_deadline) = (old.map(|(at, _)| at), old.ok().and_then(|(_, deadline)| deadline));
    if flags.contains(Flags::STORED_DEADLINE) && old_deadline != key.deadline() {
        return Ok(Some(old_deadline.unwrap_or_default()));
    }

    let mut editor = Editor { index, shape: shape.dense(), pager };
    if flags.contains(Flags::STORED_QUEUE) && !is_queue {
        editor.set(QUEUES, &tag, None)?;
        flags.remove(Flags::STORED_QUEUE);
    }
    editor.set_at(KEYS, spot, &tag, new.map(|(value, _)| value))?;
    flags.set(Flags::STORED, new.is_some());
    if let Some((_, (kind, deadline))) = new.filter(|_| is_queue) {
        let mut head = Vec::new();
        super::object::encode_kind_and_deadline(kind, deadline, &mut head);
        editor.set(QUEUES, &tag, Some(&head))?;
        flags.insert(Flags::STORED_QUEUE);
    }
    Ok(key.deadline().filter(|_| !flags.contains(Flags::STORED_DEADLINE)))
}

/// A tag that [`DEADLINES`] is to have, or to lose.
pub(crate) struct DeadlineChange {
    pub tag: IndexTag,
    pub is_added: bool,
}

impl DeadlineChange {
    /// The one for a deadline that [`write_back`] has returned, and the flags that it has left.
    pub fn new(deadline: u64, name: &[u8], flags: Flags) -> Self {
        Self {
            tag: deadline_tag(deadline, name),
            is_added: !flags.contains(Flags::STORED_DEADLINE),
        }
    }

    pub fn apply(&self, index: &mut Object, shape: Shape, pager: &mut Pager) -> Result<()> {
        let value = self.is_added.then_some(&[][..]);
        Editor { index, shape: shape.dense(), pager }.set(DEADLINES, &self.tag, value)
    }
}

struct Editor<'a, 'p> {
    index: &'a mut Object,
    shape: Shape,
    pager: &'a mut Pager<'p>,
}

impl Editor<'_, '_> {
    /// Puts a value under a tag or, given `None`, removes the tag.
    fn set(&mut self, part: u8, tag: &[u8], value: Option<&[u8]>) -> Result<()> {
        let found = self.index.part(part).seek(tag, &mut self.pager.reader)?;
        self.set_at(part, found, tag, value)
    }

    /// The same, given what a search for the tag has `found`.
    fn set_at(
        &mut self,
        part: u8,
        found: Result<u64, u64>,
        tag: &[u8],
        value: Option<&[u8]>,
    ) -> Result<()> {
        let (sequence, shape, pager) = (self.index.part_mut(part), self.shape, &mut *self.pager);
        let removed = &mut Vec::new();
        let Some(value) = value else {
            return found.map_or(Ok(()), |at| sequence.remove(at, removed, shape, pager));
        };
        let entry = Entry { tag, content: Content::Inline(value) };
        let mut encoding = Vec::with_capacity(tag.len() + value.len() + 16);
        entry.encode(&mut encoding);
        match found {
            Ok(at) => sequence.replace(at, removed, (&encoding, entry.summary()), shape, pager),
            Err(at) => sequence.insert(at, &encoding, entry.summary(), shape, pager),
        }
    }
}
