//! Strings as arrays of bits, which count from the most significant one of the first byte.

mod bitfield;

use std::ops::Range;

use bitfield::bitfield;
use forebay_engine::{BitOperator, STRING_BYTES_MAX};

use crate::command::prelude::*;
use crate::resp::number::parse_integer;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "bitmap", title: "Bitmaps", commands: &[
    Command::grow("setbit", 4, Keys::FIRST, setbit)
        .doc("key offset 0|1", "Sets a bit and returns what it was. A gap is filled with zeros."),
    Command::read("getbit", 3, Keys::FIRST, getbit).fast()
        .doc("key offset", "Returns a bit."),
    Command::read("bitcount", -2, Keys::FIRST, bitcount)
        .doc("key [start end [BYTE|BIT]]", "Counts the bits that are set."),
    Command::read("bitpos", -3, Keys::FIRST, bitpos)
        .doc("key 0|1 [start [end [BYTE|BIT]]]", "Returns the offset of the first such bit, or -1."),
    Command::grow("bitop", -4, Keys::Range(2, -1, 1), bitop)
        .doc("AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE destination key [key ...]", "Stores a combination of strings and returns its length."),
    Command::grow("bitfield", -2, Keys::FIRST, |cx, args| bitfield(cx, args, true))
        .doc("key [GET encoding offset|SET encoding offset value|INCRBY encoding offset increment|OVERFLOW WRAP|SAT|FAIL ...]",
             "Reads and changes integers of any width at bit offsets."),
    Command::read("bitfield_ro", -2, Keys::FIRST, |cx, args| bitfield(cx, args, false)).fast()
        .doc("key [GET encoding offset ...]", "BITFIELD that only reads."),
]};

/// An offset in bits, which is given in units of `unit_bits`.
fn bit_offset(argument: &[u8], unit_bits: i64) -> Result<u64, Failure> {
    parse_integer(argument)
        .and_then(|count| u64::try_from(count.checked_mul(unit_bits)?).ok())
        .filter(|bits| bits / 8 < STRING_BYTES_MAX)
        .ok_or(Failure::line("ERR bit offset is not an integer or out of range"))
}

/// The byte that holds a bit, if the string is that long, and the bit's mask.
fn byte_with(cx: &mut Context, key: &[u8], offset: u64) -> Result<(Option<u8>, u8), Error> {
    let byte = cx.txn.string_get_range(cx.db, key, offset / 8..offset / 8 + 1)?;
    Ok((byte.first().copied(), 0x80 >> (offset % 8)))
}

fn getbit(cx: &mut Context, args: Args) -> Outcome {
    let (byte, mask) = byte_with(cx, &args[1], bit_offset(&args[2], 1)?)?;
    Ok((byte.unwrap_or(0) & mask != 0).into())
}

fn setbit(cx: &mut Context, args: Args) -> Outcome {
    let (key, offset) = (&args[1], bit_offset(&args[2], 1)?);
    let Some(value @ 0..=1) = parse_integer(&args[3]) else {
        return Err(Failure::line("ERR bit is not an integer or out of range"));
    };
    let (stored, mask) = byte_with(cx, key, offset)?;
    let old = stored.unwrap_or(0);
    let new = if value == 1 { old | mask } else { old & !mask };
    if stored != Some(new) {
        cx.txn.string_extend(cx.db, key, offset / 8)?;
        cx.txn.string_set_range(cx.db, key, offset / 8, &[new])?;
    }
    Ok((old & mask != 0).into())
}

/// A range as a command gives it, with both ends included.
struct Bounds {
    start: i64,
    end: i64,
    unit_bits: u64,
}

impl Bounds {
    const ALL: Bounds = Bounds { start: 0, end: -1, unit_bits: 8 };

    /// The unit, which may be the argument at `index`.
    fn unit_bits(args: Args, index: usize) -> Result<u64, Failure> {
        match index < args.len() {
            true if args.is(index, "bit") => Ok(1),
            true if !args.is(index, "byte") => Err(Failure::SYNTAX),
            _ => Ok(8),
        }
    }

    /// The offsets of its bits in a string. An end before the first unit means the first unit.
    fn offsets(&self, len_bytes: u64) -> Range<u64> {
        let len = 8 * len_bytes / self.unit_bits;
        let resolve = |index: i64| u64::try_from(index).unwrap_or(len.saturating_add_signed(index));
        let in_bits = |index: u64| index.min(len) * self.unit_bits;
        in_bits(resolve(self.start))..in_bits(resolve(self.end) + 1)
    }
}

fn bitcount(cx: &mut Context, args: Args) -> Outcome {
    let bounds = match args.len() {
        2 => Bounds::ALL,
        4 | 5 => {
            let (start, end) = (args.integer(2)?, args.integer(3)?);
            Bounds { start, end, unit_bits: Bounds::unit_bits(args, 4)? }
        }
        _ => return Err(Failure::SYNTAX),
    };
    let len = cx.txn.string_len(cx.db, &args[1])?.unwrap_or(0);
    let is_backwards = bounds.start < 0 && bounds.end < bounds.start;
    let offsets = if is_backwards { 0..0 } else { bounds.offsets(len) };
    Ok(cx.txn.string_count_bits(cx.db, &args[1], offsets)?.into())
}

fn bitpos(cx: &mut Context, args: Args) -> Outcome {
    let value = match args.integer(2)? {
        value @ 0..=1 => value == 1,
        _ => return Err(Failure::line("ERR The bit argument must be 1 or 0.")),
    };
    if args.len() > 6 {
        return Err(Failure::SYNTAX);
    }
    let has_end = args.len() > 4;
    let bounds = Bounds {
        start: if args.len() > 3 { args.integer(3)? } else { Bounds::ALL.start },
        unit_bits: Bounds::unit_bits(args, 5)?,
        end: if has_end { args.integer(4)? } else { Bounds::ALL.end },
    };
    let Some(len) = cx.txn.string_len(cx.db, &args[1])? else {
        return Ok(Reply::Integer(if value { -1 } else { 0 }));
    };
    let offsets = bounds.offsets(len);
    // Without an end, the string counts as followed by zeros.
    let past_end = (!value && !has_end && !offsets.is_empty()).then_some(offsets.end);
    let found = cx.txn.string_find_bit(cx.db, &args[1], value, offsets)?;
    Ok(found.or(past_end).map_or(Reply::Integer(-1), Reply::from))
}

fn bitop(cx: &mut Context, args: Args) -> Outcome {
    let (operator, sources_min) = match &*args.keyword(1) {
        b"and" => (BitOperator::And, 1),
        b"or" => (BitOperator::Or, 1),
        b"xor" => (BitOperator::Xor, 1),
        b"not" => (BitOperator::Not, 1),
        b"one" => (BitOperator::One, 1),
        b"diff" => (BitOperator::FirstOnly, 2),
        b"diff1" => (BitOperator::OthersOnly, 2),
        b"andor" => (BitOperator::FirstAndOthers, 2),
        _ => return Err(Failure::SYNTAX),
    };
    let sources = args.skip(3);
    if operator == BitOperator::Not && sources.len() > 1 {
        return Err(Failure::line("ERR BITOP NOT must be called with a single source key."));
    } else if sources.len() < sources_min {
        return Err(Failure::err(format_args!(
            "BITOP {} must be called with at least two source keys.",
            args[1].to_ascii_uppercase().escape_ascii()
        )));
    }
    Ok(cx.txn.string_combine_bits(cx.db, &args[2], operator, sources.iter())?.into())
}
