//! A second way to a value in the value log, for an index.

use super::{Store, StoredValue};
use crate::codec::{Decoder, Encode};
use crate::segment::{Address, Blob};
use crate::sequence::Content;

/// Where an offloaded value is. It does not own the value, so whoever stores one must remove it
/// together with the entry that does.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Locator(Blob);

impl Locator {
    pub fn of(content: Content) -> Option<Self> {
        match content {
            Content::Offloaded(blob) => Some(Self(blob)),
            Content::Inline(_) => None,
        }
    }

    /// A number of up to 56 bits that no other value has. Values are in the log in its order.
    pub fn rank(self) -> u64 {
        self.0.address.segment.number() << 24 | u64::from(self.0.address.slot)
    }

    pub fn value_bytes(self) -> u64 {
        self.0.address.len.into()
    }

    pub fn value(self) -> StoredValue {
        StoredValue::Offloaded(self.0)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.varint(self.0.crc.into());
        self.0.address.encode(out);
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        Some(Self(Blob { crc: input.number()?, address: Address::decode(input)? }))
    }
}

impl StoredValue {
    pub fn locator(&self) -> Option<Locator> {
        match self {
            Self::Offloaded(blob) => Some(Locator(*blob)),
            Self::Inline(_) => None,
        }
    }
}

impl Store<'_> {
    /// Whether a value can be had without waiting.
    pub(crate) fn is_at_hand(&mut self, value: Locator) -> bool {
        self.reader.at_hand(value.0.address).is_some()
    }

    /// Has a value fetched with the next miss, unless it is at hand.
    pub(crate) fn expect_located(&mut self, value: Locator) {
        if !self.is_at_hand(value) {
            self.reader.expect(value.0.address);
        }
    }

    /// Has a value read in the background.
    pub(crate) fn hint_located(&mut self, value: Locator) {
        self.reader.hint(value.0.address);
    }
}
