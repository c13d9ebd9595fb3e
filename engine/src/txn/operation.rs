//! The journal's operations. They name positions and absolute times, so a replay reads no value,
//! needs no clock, and does not depend on what was in RAM.

use crate::codec::{Decoder, Encode};
use crate::keyspace::{Kind, PARTS_MAX, Space};
use crate::segment::Address;
use crate::sequence::{End, Entry};

/// One change. Those without a space are to the key that was last selected or created.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Operation<'a> {
    Select {
        space: Space,
        key: &'a [u8],
    },
    Create {
        space: Space,
        key: &'a [u8],
        kind: Kind,
    },
    Destroy,
    Rename {
        space: Space,
        key: &'a [u8],
    },
    Copy {
        space: Space,
        key: &'a [u8],
    },
    Deadline(Option<u64>),
    Insert {
        part: u8,
        position: u64,
        entry: &'a [u8],
    },
    Remove {
        part: u8,
        position: u64,
    },
    Trim {
        part: u8,
        end: End,
        count: u64,
    },
    Clear(Space),
    Swap(Space, Space),
    /// Stands for the operations in an earlier record of the journal, which includes no other.
    Include(Address),
}

impl<'a> Operation<'a> {
    /// The low half of the first byte is the code, and the high half the part.
    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut named = |code, space: Space, key| {
            out.extend([code, space.index() as u8]);
            out.counted(key);
        };
        let numbered = |out: &mut Vec<u8>, code, part: u8, number| {
            out.push(part << 4 | code);
            out.varint(number);
        };
        match self {
            Self::Select { space, key } => named(1, space, key),
            Self::Create { space, key, kind } => {
                named(2, space, key);
                out.push(kind as u8);
            }
            Self::Destroy => out.push(3),
            Self::Rename { space, key } => named(4, space, key),
            Self::Copy { space, key } => named(5, space, key),
            Self::Deadline(deadline) => {
                numbered(out, 6, 0, deadline.map_or(0, |deadline| deadline + 1))
            }
            Self::Insert { part, position, entry } => {
                numbered(out, 7, part, position);
                out.extend_from_slice(entry);
            }
            Self::Remove { part, position } => numbered(out, 8, part, position),
            Self::Trim { part, end, count } => numbered(out, 9 + end as u8, part, count),
            Self::Include(address) => {
                out.push(13);
                address.encode(out);
            }
            Self::Clear(space) => out.extend([11, space.index() as u8]),
            Self::Swap(first, second) => {
                out.extend([12, first.index() as u8, second.index() as u8])
            }
        }
    }

    #[inline]
    pub fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        const { assert!(PARTS_MAX == 16) };
        let space = |input: &mut Decoder| Space::new(input.byte()?);
        let first = input.byte()?;
        let part = first >> 4;
        Some(match first & 15 {
            1 => Self::Select { space: space(input)?, key: input.counted()? },
            2 => Self::Create {
                space: space(input)?,
                key: input.counted()?,
                kind: Kind::from_code(input.byte()?)?,
            },
            3 => Self::Destroy,
            4 => Self::Rename { space: space(input)?, key: input.counted()? },
            5 => Self::Copy { space: space(input)?, key: input.counted()? },
            6 => Self::Deadline(input.varint()?.checked_sub(1)),
            7 => Self::Insert {
                part,
                position: input.varint()?,
                entry: input.take(Entry::decode(input.0)?.1)?,
            },
            8 => Self::Remove { part, position: input.varint()? },
            9 => Self::Trim { part, end: End::Left, count: input.varint()? },
            10 => Self::Trim { part, end: End::Right, count: input.varint()? },
            11 => Self::Clear(space(input)?),
            12 => Self::Swap(space(input)?, space(input)?),
            13 => Self::Include(Address::decode(input)?),
            _ => return None,
        })
    }
}
