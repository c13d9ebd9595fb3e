//! The containers that pack many short items into one string: listpack, ziplist and intset.

use crate::format::{LISTPACK_HEADER_BYTES, PACK_END, back_length_bytes, is_disputed_size};
use crate::{Cause, Error};

/// A ziplist starts with its size, the offset of its last item and its number of items.
const ZIPLIST_HEADER_BYTES: usize = 10;
/// The count in a header when the real number of items is too large for that field.
const COUNT_UNKNOWN: usize = 0xffff;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Listpack,
    Ziplist,
    Intset,
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    /// The item as the client gave it.
    pub fn text(self, digits: &'a mut itoa::Buffer) -> &'a [u8] {
        match self {
            Item::Bytes(bytes) => bytes,
            Item::Integer(number) => digits.format(number).as_bytes(),
        }
    }
}

/// The items of one container, front to back.
#[derive(Clone)]
pub struct Packed<'a> {
    layout: Layout,
    rest: &'a [u8],
    /// How many more items the header says there are.
    promised: Option<usize>,
    /// The size of an intset's items.
    width: usize,
    /// Where the container is in the input, for errors.
    offset: u64,
}

impl<'a> Packed<'a> {
    pub fn new(layout: Layout, bytes: &'a [u8], offset: u64) -> Result<Self, Error> {
        let mut packed = Self { layout, rest: bytes, promised: None, width: 0, offset };
        packed.read_header().ok_or_else(|| packed.malformed())?;
        Ok(packed)
    }

    fn read_header(&mut self) -> Option<()> {
        let total = self.rest.len();
        let first = self.unsigned(4)?;
        let header_bytes = match self.layout {
            Layout::Listpack => LISTPACK_HEADER_BYTES,
            Layout::Ziplist => ZIPLIST_HEADER_BYTES,
            Layout::Intset => {
                self.width = first;
                self.promised = Some(self.unsigned(4)?);
                return matches!(first, 2 | 4 | 8).then_some(());
            }
        };
        self.take(header_bytes - 6)?;
        self.promised = Some(self.unsigned(2)?).filter(|&count| count != COUNT_UNKNOWN);
        (first == total && self.rest.split_off_last() == Some(&PACK_END)).then_some(())
    }

    pub fn malformed(&self) -> Error {
        let what = match self.layout {
            Layout::Listpack => "a listpack is malformed",
            Layout::Ziplist => "a ziplist is malformed",
            Layout::Intset => "an intset is malformed",
        };
        Cause::Malformed(what).at(self.offset)
    }

    /// The next item, or `None` at a well-formed end.
    #[inline]
    pub fn next(&mut self) -> Result<Option<Item<'a>>, Error> {
        if self.rest.is_empty() && self.promised.unwrap_or(0) == 0 {
            return Ok(None);
        }
        self.item().map(Some)
    }

    /// The next item, which has to be there.
    #[inline]
    pub fn item(&mut self) -> Result<Item<'a>, Error> {
        if let Some(promised) = self.promised {
            self.promised = Some(promised.checked_sub(1).ok_or_else(|| self.malformed())?);
        }
        match self.layout {
            Layout::Listpack => self.listpack_item(),
            Layout::Ziplist => self.ziplist_item(),
            Layout::Intset => self.signed(self.width),
        }
        .ok_or_else(|| self.malformed())
    }

    /// The next item, which has to be a number.
    pub fn integer(&mut self) -> Result<i64, Error> {
        match self.item()? {
            Item::Integer(number) => Ok(number),
            Item::Bytes(_) => Err(self.malformed()),
        }
    }

    #[inline]
    fn listpack_item(&mut self) -> Option<Item<'a>> {
        let before = self.rest.len();
        let first = self.unsigned(1)?;
        let item = match first {
            0x00..0x80 => Item::Integer(first as i64),
            0x80..0xc0 => self.bytes(first & 0x3f)?,
            0xc0..0xe0 => {
                let bits_13 = (first & 0x1f) << 8 | self.unsigned(1)?;
                Item::Integer((bits_13 as i64) << 51 >> 51)
            }
            0xe0..0xf0 => {
                let len = (first & 0x0f) << 8 | self.unsigned(1)?;
                self.bytes(len)?
            }
            0xf0 => {
                let len = self.unsigned(4)?;
                self.bytes(len)?
            }
            0xf1 => self.signed(2)?,
            0xf2 => self.signed(3)?,
            0xf3 => self.signed(4)?,
            0xf4 => self.signed(8)?,
            _ => return None,
        };
        let size = before - self.rest.len();
        let is_padded = is_disputed_size(size) && self.rest.first() == Some(&0);
        self.take(back_length_bytes(size) + usize::from(is_padded))?;
        Some(item)
    }

    fn ziplist_item(&mut self) -> Option<Item<'a>> {
        // The size of the item before, in one byte or five.
        if self.unsigned(1)? == 0xfe {
            self.take(4)?;
        }
        let first = self.unsigned(1)?;
        match first {
            0x00..0x40 => self.bytes(first),
            0x40..0x80 => {
                let len = (first & 0x3f) << 8 | self.unsigned(1)?;
                self.bytes(len)
            }
            0x80 => {
                let len = (self.unsigned(4)? as u32).swap_bytes();
                self.bytes(len as usize)
            }
            0xc0 => self.signed(2),
            0xd0 => self.signed(4),
            0xe0 => self.signed(8),
            0xf0 => self.signed(3),
            0xf1..=0xfd => Some(Item::Integer(first as i64 - 0xf1)),
            0xfe => self.signed(1),
            _ => None,
        }
    }

    #[inline]
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Option<Item<'a>> {
        self.take(len).map(Item::Bytes)
    }

    #[inline(always)]
    fn little_endian(&mut self, width: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(self.take(width)?);
        Some(u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    fn unsigned(&mut self, width: usize) -> Option<usize> {
        self.little_endian(width).map(|number| number as usize)
    }

    #[inline]
    fn signed(&mut self, width: usize) -> Option<Item<'a>> {
        let unused_bits = 64 - 8 * width;
        Some(Item::Integer((self.little_endian(width)? as i64) << unused_bits >> unused_bits))
    }
}
