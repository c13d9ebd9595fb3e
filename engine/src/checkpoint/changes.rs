//! The encoding of what a checkpoint holds.

use crate::codec::{Decoder, Encode};
use crate::keyspace::{Flags, Keyspace, Place, Slot};
use crate::segment::liveness::{Account, Liveness};
use crate::segment::{Address, SegmentId};

/// A table, a slot, and the closed key in it or nothing.
const SLOT: u8 = 1;
/// A segment, and its account or nothing.
const ACCOUNT: u8 = 2;
/// A record that was written for this checkpoint, after its accounts were taken.
const NEW_NODE: u8 = 3;
/// The flags of a slot, and then as [`SLOT`].
const FLAGGED_SLOT: u8 = 4;

/// Only a record with a single change is longer.
const RECORD_BYTES_MAX: usize = 256;

/// Changes on their way to the file.
#[derive(Default)]
pub(crate) struct Changes {
    pub bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Changes {
    /// Records a slot as it is now. An open key must be flushed.
    pub fn slot(&mut self, keyspace: &Keyspace, place: Place) {
        let table = keyspace.table(place.table);
        let flags = table.is_occupied(place.slot).then(|| table.flags(place.slot));
        // What the index says too is left out, and is read from there when it is wanted.
        let flags = flags.filter(|flags| !flags.contains(Flags::CLEAN));
        self.scratch.clear();
        if flags.is_some() {
            table.slot(place.slot).encode(&mut self.scratch);
        }
        match flags.filter(|flags| !flags.is_empty()) {
            Some(flags) => self.bytes.extend([FLAGGED_SLOT, flags.bits()]),
            None => self.bytes.push(SLOT),
        }
        self.bytes.varint(place.table.into());
        self.bytes.varint(place.slot.into());
        self.bytes.counted(&self.scratch);
    }

    pub fn account(&mut self, id: SegmentId, encoding: &[u8]) {
        self.bytes.push(ACCOUNT);
        self.bytes.varint(id.0);
        self.bytes.counted(encoding);
    }

    pub fn new_node(&mut self, address: Address) {
        self.bytes.push(NEW_NODE);
        address.encode(&mut self.bytes);
    }
}

/// One decoded change.
pub(super) enum Change<'a> {
    Slot(Place, Flags, &'a [u8]),
    Account(SegmentId, &'a [u8]),
    NewNode(Address),
}

impl<'a> Change<'a> {
    #[inline]
    fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        Some(match input.byte()? {
            code @ (SLOT | FLAGGED_SLOT) => {
                let flags = Flags::from_bits(if code == SLOT { 0 } else { input.byte()? })?;
                let (table, slot) = (input.number()?, input.number()?);
                Self::Slot(Place { table, slot }, flags, input.counted()?)
            }
            ACCOUNT => Self::Account(SegmentId(input.varint()?), input.counted()?),
            NEW_NODE => Self::NewNode(Address::decode(input)?),
            _ => return None,
        })
    }
}

/// Cuts whole changes into the payloads of records. Damage costs a record, so they are short.
pub(super) fn split(mut changes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (mut rest, mut len) = (Decoder(changes), 0);
        while Change::decode(&mut rest).is_some() {
            let longer = changes.len() - rest.0.len();
            if len > 0 && longer > RECORD_BYTES_MAX {
                break;
            }
            len = longer;
        }
        changes.split_off(..len).filter(|_| len > 0)
    })
}

/// The slots in a damaged payload, as far as it can be followed.
pub(crate) fn guess_slots(payload: &[u8]) -> impl Iterator<Item = (Place, Flags, &[u8])> {
    let mut input = Decoder(payload);
    std::iter::from_fn(move || Change::decode(&mut input)).filter_map(|change| match change {
        Change::Slot(place, flags, encoding) => Some((place, flags, encoding)),
        _ => None,
    })
}

/// Visits encoded changes. `None` means that they are malformed.
#[inline]
pub(super) fn for_each<'a>(
    changes: &'a [u8],
    mut visit: impl FnMut(Change<'a>) -> Option<()>,
) -> Option<()> {
    let mut input = Decoder(changes);
    while !input.is_empty() {
        visit(Change::decode(&mut input)?)?;
    }
    Some(())
}

/// What a slot that is not vacant holds. `None` means that it is malformed.
#[inline]
pub(super) fn decode_slot(flags: Flags, encoding: &[u8]) -> Option<Slot> {
    let is_whole = |slot: &Slot| !(flags.contains(Flags::INDEX) && slot.is_tombstone());
    Slot::decode(encoding.into()).filter(is_whole)
}

/// Applies a change. `None` means that it is malformed.
#[inline]
pub(super) fn apply(
    change: Change,
    keyspace: &mut Keyspace,
    liveness: &mut Liveness,
) -> Option<()> {
    match change {
        Change::Slot(Place { table, slot }, flags, encoding) => {
            let table = keyspace.table_mut(table);
            if table.is_occupied(slot) {
                table.remove(slot);
            }
            if !encoding.is_empty() {
                table.insert(slot, decode_slot(flags, encoding)?, flags);
            }
        }
        Change::Account(id, []) => liveness.replace(id, None),
        Change::Account(id, encoding) => {
            liveness.replace(id, Some(Account::decode(&mut Decoder(encoding))?));
        }
        Change::NewNode(address) => liveness.retain(address),
    }
    Some(())
}
