//! The libraries that Redis adds to Lua. None of them runs a script's code, not even a metamethod.

mod bit;
pub(super) mod json;
mod msgpack;
mod packing;
mod random;
mod redis;

use mlua::{IntoLuaMulti, Lua, LuaString, MultiValue, Table, Value};

use super::convert::{number, truncate};
use super::fault::Fault;
use super::running;

/// Each library by its name. `math` holds only what replaces Lua's own functions.
pub(super) fn all(lua: &Lua, json: &json::Shared) -> mlua::Result<Table> {
    lua.create_table_from([
        ("redis", redis::open(lua)?),
        ("cjson", json::open(lua, json)?),
        ("cmsgpack", msgpack::open(lua)?),
        ("struct", packing::open(lua)?),
        ("bit", bit::open(lua)?),
        ("math", random::open(lua)?),
    ])
}

/// A library's table while it is filled.
struct Library<'l> {
    lua: &'l Lua,
    table: Table,
}

impl<'l> Library<'l> {
    fn new(lua: &'l Lua) -> mlua::Result<Library<'l>> {
        let table = lua.create_table()?;
        Ok(Library { lua, table })
    }

    fn function<R: IntoLuaMulti>(
        &self,
        name: &str,
        body: impl Fn(Call) -> Result<R, Fault> + 'static,
    ) -> mlua::Result<()> {
        let function = move |lua: &Lua, values| {
            body(Call { lua, values }).map_err(|fault: Fault| fault.raise(lua))
        };
        self.table.raw_set(name, self.lua.create_function(function)?)
    }
}

/// A call of a library function. Its arguments count from 1, and are checked as in Lua's libraries.
struct Call<'l> {
    lua: &'l Lua,
    values: MultiValue,
}

impl Call<'_> {
    fn count(&self) -> usize {
        self.values.len()
    }

    fn value(&self, position: usize) -> &Value {
        self.values.get(position - 1).unwrap_or(&Value::Nil)
    }

    fn string(&self, position: usize) -> Result<LuaString, Fault> {
        let string = self.lua.coerce_string(self.value(position).clone())?;
        string.ok_or_else(|| self.mismatch(position, "string"))
    }

    fn number(&self, position: usize) -> Result<f64, Fault> {
        let value = self.value(position);
        match number(value) {
            Some(number) => Ok(number),
            None => (self.lua.coerce_number(value.clone())?)
                .ok_or_else(|| self.mismatch(position, "number")),
        }
    }

    fn integer(&self, position: usize) -> Result<i64, Fault> {
        self.number(position).map(truncate)
    }

    fn integer_or(&self, position: usize, default: i64) -> Result<i64, Fault> {
        match self.value(position) {
            Value::Nil => Ok(default),
            _ => self.integer(position),
        }
    }

    fn mismatch(&self, position: usize, expected: &str) -> Fault {
        let found = self.values.get(position - 1).map_or("no value", type_name);
        Fault::Argument(position, format!("{expected} expected, got {found}"))
    }
}

/// What Lua's `type` says.
fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        Value::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

/// Runs `make`, which takes at most `bytes_max` of Lua's memory. It is metered only if that may be
/// too much.
fn bounded<T>(
    lua: &Lua,
    bytes_max: usize,
    make: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    let fits = bytes_max < running::room().in_heap(lua);
    if fits { running::unmetered(lua, make) } else { make() }
}

/// Runs a decoder, which makes at most a table and its place in another for each byte of its input.
fn decoding<T>(
    lua: &Lua,
    input: &[u8],
    decode: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    const GROWTH_MAX: usize = 160;
    bounded(lua, input.len() * GROWTH_MAX, decode)
}

/// What an encoder has written, within the script's memory limit.
struct Encoded {
    bytes: Vec<u8>,
    bytes_max: usize,
}

impl Encoded {
    fn new(lua: &Lua) -> Encoded {
        Encoded { bytes: Vec::with_capacity(256), bytes_max: running::room().beside_heap(lua) }
    }

    #[inline]
    fn put(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), Fault> {
        let bytes = bytes.as_ref();
        if self.bytes.len() + bytes.len() > self.bytes_max {
            return Err(Fault::OutOfMemory);
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self, lua: &Lua) -> Result<LuaString, Fault> {
        bounded(lua, self.bytes.len(), || Ok(lua.create_string(self.bytes)?))
    }
}
