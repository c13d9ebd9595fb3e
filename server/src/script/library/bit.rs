//! `bit`: operations on numbers taken as signed 32-bit integers.

use mlua::{Lua, Table};

use super::{Call, Library};
use crate::script::fault::Fault;

type Operation<Right> = (&'static str, fn(i32, Right) -> i32);

const UNARY: [Operation<()>; 3] = [
    ("tobit", |bits, ()| bits),
    ("bnot", |bits, ()| !bits),
    ("bswap", |bits, ()| bits.swap_bytes()),
];

const FOLDS: [Operation<i32>; 3] = [
    ("band", |left, right| left & right),
    ("bor", |left, right| left | right),
    ("bxor", |left, right| left ^ right),
];

const SHIFTS: [Operation<u32>; 5] = [
    ("lshift", i32::wrapping_shl),
    ("rshift", |bits, by| (bits as u32).wrapping_shr(by) as i32),
    ("arshift", i32::wrapping_shr),
    ("rol", i32::rotate_left),
    ("ror", i32::rotate_right),
];

pub(super) fn open(lua: &Lua) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    for (name, apply) in UNARY {
        library.function(name, move |call| Ok(apply(bits(&call, 1)?, ())))?;
    }
    for (name, apply) in FOLDS {
        library.function(name, move |call| {
            let fold = |left, position| Ok(apply(left, bits(&call, position)?));
            (2..=call.count()).rev().try_fold(bits(&call, 1)?, fold)
        })?;
    }
    for (name, apply) in SHIFTS {
        library.function(name, move |call| Ok(apply(bits(&call, 1)?, bits(&call, 2)? as u32)))?;
    }
    library.function("tohex", tohex)?;
    Ok(library.table)
}

/// An argument rounded to the nearest integer, modulo 2^32.
fn bits(call: &Call, position: usize) -> Result<i32, Fault> {
    // The sum has no room for a fraction, and the integer ends up in its low bits.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    Ok((call.number(position)? + SHIFTER).to_bits() as i32)
}

/// Up to eight digits, in upper case for a negative count.
fn tohex(call: Call) -> Result<String, Fault> {
    let mut hex = format!("{:08x}", bits(&call, 1)?);
    let count = if call.count() < 2 { 8 } else { bits(&call, 2)? };
    if count < 0 {
        hex.make_ascii_uppercase();
    }
    Ok(hex.split_off(8 - count.unsigned_abs().min(8) as usize))
}
