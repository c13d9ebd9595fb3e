//! The encoding of what a checkpoint holds.

use crate::codec::{Decoder, Encode};
use crate::keyspace::{Keyspace, Open, Place, Slot};
use crate::log::liveness::{Account, Liveness};
use crate::log::{Address, SegmentId};

/// A table, a slot, and the closed key in it or nothing.
const SLOT: u8 = 1;
/// A segment, and its account or nothing.
const ACCOUNT: u8 = 2;
/// A record that was written for this checkpoint, after its accounts were taken.
const BIRTH: u8 = 3;

/// Changes on their way to the file.
#[derive(Default)]
pub(crate) struct Changes {
    pub bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Changes {
    /// An open key must be flushed.
    pub fn slot(&mut self, place: Place, content: Option<&Slot>) {
        self.bytes.push(SLOT);
        self.bytes.varint(place.table.into());
        self.bytes.varint(place.slot.into());
        self.bytes.counted(match content {
            None => &[],
            Some(Slot::Closed(encoding)) => encoding,
            Some(Slot::Open(open)) => {
                self.scratch.clear();
                open.encode(&mut self.scratch);
                &self.scratch
            }
        });
    }

    pub fn account(&mut self, id: SegmentId, encoding: &[u8]) {
        self.bytes.push(ACCOUNT);
        self.bytes.varint(id.0);
        self.bytes.counted(encoding);
    }

    pub fn birth(&mut self, address: Address) {
        self.bytes.push(BIRTH);
        address.encode(&mut self.bytes);
    }
}

/// Applies encoded changes. `None` means that they are malformed.
pub(super) fn apply(
    changes: &[u8],
    keyspace: &mut Keyspace,
    liveness: &mut Liveness,
) -> Option<()> {
    let mut input = Decoder(changes);
    while !input.is_empty() {
        match input.byte()? {
            SLOT => {
                let (table, slot) = (keyspace.table_mut(input.number()?), input.number()?);
                let encoding = input.counted()?;
                if table.is_occupied(slot) {
                    table.remove(slot);
                }
                if !encoding.is_empty() {
                    Open::decode(encoding)?;
                    table.insert(slot, Slot::Closed(encoding.into()));
                }
            }
            ACCOUNT => {
                let (id, encoding) = (SegmentId(input.varint()?), input.counted()?);
                let account = if encoding.is_empty() {
                    None
                } else {
                    Some(Account::decode(&mut Decoder(encoding))?)
                };
                liveness.replace(id, account);
            }
            BIRTH => liveness.retain(Address::decode(&mut input)?),
            _ => return None,
        }
    }
    Some(())
}
