//! `math.random`, by the `lrand48` generator, so that a seed gives the same numbers as in Redis.

use mlua::{Lua, Table};

use super::{Call, Library};
use crate::script::fault::Fault;
use crate::script::running;

const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 0xb;
const SEED_LOW_BITS: u64 = 0x330e;

pub(super) fn open(lua: &Lua) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    library.function("random", random)?;
    library.function("randomseed", |call| {
        let seed = u64::from(call.integer(1)? as u32) << 16 | SEED_LOW_BITS;
        running::state(|state| state.random = Some(seed));
        Ok(())
    })?;
    Ok(library.table)
}

fn random(call: Call) -> Result<f64, Fault> {
    let bits = match running::state(|state| state.random) {
        Some(bits) => bits,
        None => running::with_host(|host| Ok(host.seed()))?,
    };
    let bits = bits.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % (1 << 48);
    running::state(|state| state.random = Some(bits));
    let bits = (bits >> 17) as i32;
    let fraction = f64::from(bits % i32::MAX) / f64::from(i32::MAX);
    let bound = |position| call.integer(position).map(|bound| f64::from(bound as i32));
    let (least, greatest) = match call.count() {
        0 => return Ok(fraction),
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err(Fault::message("wrong number of arguments")),
    };
    if least > greatest {
        return Err(Fault::Argument(call.count(), "interval is empty".into()));
    }
    Ok((fraction * (greatest - least + 1.0)).floor() + least)
}
