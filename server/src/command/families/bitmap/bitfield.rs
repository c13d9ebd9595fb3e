//! BITFIELD: integers of any width inside a string. Sidekiq keeps its histograms in them.

use std::ops::{Range, RangeInclusive};

use super::bit_offset;
use crate::command::prelude::*;
use crate::resp::number::parse_integer;

/// Where an integer is. Bits count from the most significant one of the first byte.
#[derive(Clone, Copy)]
struct Field {
    is_signed: bool,
    width_bits: u32,
    offset_bits: u64,
}

/// What becomes of a number that its field cannot hold.
#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

impl Field {
    fn parse(encoding: &[u8], offset: &[u8]) -> Result<Field, Failure> {
        const BAD_ENCODING: Failure = Failure::line(
            "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported \
             but i64 is.",
        );
        let (sign, width) = encoding.split_first().ok_or(BAD_ENCODING)?;
        let (is_signed, width) = match (sign, parse_integer(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width),
            (b'u', Some(width @ 1..=63)) => (false, width),
            _ => return Err(BAD_ENCODING),
        };
        let (count, step) = offset.strip_prefix(b"#").map_or((offset, 1), |count| (count, width));
        let offset_bits = bit_offset(count, step)?;
        Ok(Field { is_signed, width_bits: width as u32, offset_bits })
    }

    /// The bytes that it touches, of which there are at most nine.
    fn bytes(self) -> Range<u64> {
        self.offset_bits / 8..(self.offset_bits + u64::from(self.width_bits)).div_ceil(8)
    }

    fn values(self) -> RangeInclusive<i128> {
        let count = 1 << self.width_bits;
        if self.is_signed { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
    }

    /// The value that has the same low bits as `number`.
    fn wrap(self, number: i128) -> i128 {
        let least = *self.values().start();
        least + number.wrapping_sub(least).rem_euclid(1 << self.width_bits)
    }

    fn fit(self, number: i128, overflow: Overflow) -> Option<i128> {
        let values = self.values();
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Saturate => Some(number.clamp(*values.start(), *values.end())),
            Overflow::Fail => values.contains(&number).then_some(number),
        }
    }

    /// Returns the reply, which is nil if an overflow has left the field as it was.
    fn apply(self, cx: &mut Context, key: &[u8], action: Action) -> Result<Option<i64>, Error> {
        let mut window = [0; size_of::<i128>()];
        let stored = cx.txn.string_get_range(cx.db, key, self.bytes())?;
        window[..stored.len()].copy_from_slice(&stored);
        let window = i128::from_be_bytes(window);
        let shift = i128::BITS - self.width_bits - (self.offset_bits % 8) as u32;
        let old = self.wrap(window >> shift);
        let new = match action {
            Action::Get => Some(old),
            Action::Set(value, overflow) if self.is_signed => self.fit(value.into(), overflow),
            // As in Redis, a negative value is too large for an unsigned field, not too small.
            Action::Set(value, overflow) => self.fit(value.cast_unsigned().into(), overflow),
            Action::Add(amount, overflow) => self.fit(old + i128::from(amount), overflow),
        };
        if let Some(new) = new.filter(|&new| new != old) {
            let flipped = (old ^ new) & ((1 << self.width_bits) - 1);
            let window = (window ^ (flipped << shift)).to_be_bytes();
            cx.txn.string_set_range(cx.db, key, self.bytes().start, &window[..stored.len()])?;
        }
        Ok(new.map(|new| if matches!(action, Action::Set(..)) { old } else { new } as i64))
    }
}

fn parse(args: Args) -> Result<Vec<(Field, Action)>, Failure> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    let mut options = args.options(2);
    while let Some(word) = options.keyword() {
        let write: Option<fn(i64, Overflow) -> Action> = match &*word {
            b"get" => None,
            b"set" => Some(Action::Set),
            b"incrby" => Some(Action::Add),
            b"overflow" => {
                overflow = match &*args.keyword(options.value()?) {
                    b"wrap" => Overflow::Wrap,
                    b"sat" => Overflow::Saturate,
                    b"fail" => Overflow::Fail,
                    _ => return Err(Failure::line("ERR Invalid OVERFLOW type specified")),
                };
                continue;
            }
            _ => return Err(Failure::SYNTAX),
        };
        let (encoding, offset) = (options.value()?, options.value()?);
        let operand = write.map(|_| options.value()).transpose()?;
        let field = Field::parse(&args[encoding], &args[offset])?;
        let action = match write.zip(operand) {
            Some((write, at)) => write(args.integer(at)?, overflow),
            None => Action::Get,
        };
        steps.push((field, action));
    }
    Ok(steps)
}

pub(super) fn bitfield(cx: &mut Context, args: Args, may_write: bool) -> Outcome {
    let (key, steps) = (&args[1], parse(args)?);
    let written = steps.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let len_min = written.map(|(field, _)| field.bytes().end).max().unwrap_or(0);
    if len_min > 0 && !may_write {
        return Err(Failure::line("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    // The string grows even for a write that changes nothing.
    cx.txn.string_extend(cx.db, key, len_min)?;
    let replies = steps.into_iter().map(|(field, action)| field.apply(cx, key, action));
    Ok(Reply::array(replies.collect::<Result<Vec<_>, _>>()?))
}
