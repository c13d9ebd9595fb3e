//! `cmsgpack`: MessagePack without its binary and extension types, which Redis lacks too.

use mlua::{Either, IntoLua, Lua, LuaString, MultiValue, Table, Value};

use super::{Call, Encoded, Library, decoding};
use crate::script::DEPTH_MAX;
use crate::script::convert::{string, truncate};
use crate::script::fault::Fault;

/// Tables below this depth are packed as nil, which also ends a cycle.
const PACKED_DEPTH_MAX: usize = 16;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT32: u8 = 0xca;
const FLOAT64: u8 = 0xcb;
// Each of these is followed by the markers of the same type with twice the bytes, and so on.
const UINT8: u8 = 0xcc;
const INT8: u8 = 0xd0;
const STR8: u8 = 0xd9;
const ARRAY16: u8 = 0xdc;
const MAP16: u8 = 0xde;
// These hold a small length in their low bits.
const FIXMAP: u8 = 0x80;
const FIXARRAY: u8 = 0x90;
const FIXSTR: u8 = 0xa0;

pub(super) fn open(lua: &Lua) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    library.function("pack", pack)?;
    library.function("unpack", |call| unpack(&call, 0, 0))?;
    library.function("unpack_one", |call| unpack(&call, 1, call.integer_or(2, 0)?))?;
    library
        .function("unpack_limit", |call| unpack(&call, call.integer(2)?, call.integer_or(3, 0)?))?;
    library.table.raw_set("_NAME", "cmsgpack")?;
    library.table.raw_set("_VERSION", "lua-cmsgpack 0.4.0")?;
    Ok(library.table)
}

fn pack(call: Call) -> Result<LuaString, Fault> {
    if call.count() == 0 {
        return Err(Fault::Argument(0, "MessagePack pack needs input.".into()));
    }
    let mut packer = Packer(Encoded::new(call.lua));
    for value in call.values {
        packer.value(&value, 0)?;
    }
    packer.0.finish(call.lua)
}

struct Packer(Encoded);

impl Packer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Fault> {
        match *value {
            Value::Boolean(yes) => self.0.put([if yes { TRUE } else { FALSE }]),
            Value::Integer(integer) => self.integer(integer),
            Value::Number(number) if truncate(number) as f64 == number => {
                self.integer(truncate(number))
            }
            Value::Number(number) if f64::from(number as f32) == number => {
                self.marked(FLOAT32, (number as f32).to_bits().into(), 4)
            }
            Value::Number(number) => self.marked(FLOAT64, number.to_bits(), 8),
            Value::String(ref text) => {
                let text = text.as_bytes();
                match text.len() {
                    len @ ..32 => self.0.put([FIXSTR | len as u8])?,
                    len => self.unsigned(STR8, 1, len as u64)?,
                }
                self.0.put(&*text)
            }
            Value::Table(ref table) if depth < PACKED_DEPTH_MAX => self.table(table, depth + 1),
            _ => self.0.put([NIL]),
        }
    }

    /// A table is an array if its keys are 1 to n.
    fn table(&mut self, table: &Table, depth: usize) -> Result<(), Fault> {
        let (mut count, mut greatest) = (0, 0);
        table.for_each(|key: Value, _: bool| {
            count += 1;
            greatest = greatest.max(key.as_u64().filter(|&key| key > 0).unwrap_or(u64::MAX));
            Ok(())
        })?;
        let is_array = greatest == count;
        let (small, large) = if is_array { (FIXARRAY, ARRAY16) } else { (FIXMAP, MAP16) };
        match count {
            ..16 => self.0.put([small | count as u8])?,
            _ => self.unsigned(large, 2, count)?,
        }
        if is_array {
            let mut items = table.sequence_values();
            return items.try_for_each(|item| self.value(&item?, depth));
        }
        table.pairs().try_for_each(|pair| {
            let (key, value) = pair?;
            self.value(&key, depth)?;
            self.value(&value, depth)
        })
    }

    fn integer(&mut self, integer: i64) -> Result<(), Fault> {
        match integer {
            -32..128 => self.0.put([integer as u8]),
            128.. => self.unsigned(UINT8, 1, integer as u64),
            _ => {
                let size = (65 - integer.leading_ones()).div_ceil(8).next_power_of_two();
                self.marked(INT8 + size.ilog2() as u8, integer as u64, size)
            }
        }
    }

    /// Writes `value` in the fewest bytes of a type whose first marker has `least_size` of them.
    fn unsigned(&mut self, first_marker: u8, least_size: u32, value: u64) -> Result<(), Fault> {
        let size = (64 - value.leading_zeros()).div_ceil(8);
        let size = size.next_power_of_two().max(least_size);
        self.marked(first_marker + (size / least_size).ilog2() as u8, value, size)
    }

    fn marked(&mut self, marker: u8, bits: u64, size: u32) -> Result<(), Fault> {
        self.0.put([marker])?;
        self.0.put(&bits.to_be_bytes()[8 - size as usize..])
    }
}

/// Unpacks up to `limit` values from `offset` on, after the offset of the rest or -1 if there is
/// none. With both 0 it unpacks all values and gives no offset.
fn unpack(call: &Call, limit: i64, offset: i64) -> Result<MultiValue, Fault> {
    const VALUES_MAX: usize = 8000;
    let (lua, input) = (call.lua, call.string(1)?.as_bytes());
    if limit < 0 || offset < 0 {
        return Err(Fault::Message(format!(
            "Invalid request to unpack with offset of {offset} and limit of {limit}."
        )));
    }
    let rest = input.get(offset as usize..).ok_or_else(|| {
        let len = input.len();
        Fault::Message(format!("Start offset {offset} greater than input length {len}."))
    })?;
    let wants_all = limit == 0 && offset == 0;
    let (mut unpacker, mut values) = (Unpacker { lua, rest }, MultiValue::new());
    decoding(lua, rest, || {
        while !unpacker.rest.is_empty() && (wants_all || values.len() < limit as usize) {
            if values.len() == VALUES_MAX {
                return Err(Fault::message(
                    "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
                ));
            }
            values.push_back(unpacker.item(0)?.for_lua().into_lua(lua)?);
        }
        Ok(())
    })?;
    if !wants_all {
        values.push_front(Value::Integer(match unpacker.rest.len() {
            0 => -1,
            left => (input.len() - left) as i64,
        }));
    }
    Ok(values)
}

struct Unpacker<'a> {
    lua: &'a Lua,
    rest: &'a [u8],
}

/// An unpacked value. A string stays in the input until it is put in its table.
enum Item<'a> {
    Text(&'a [u8]),
    Other(Value),
}

impl Item<'_> {
    fn for_lua(self) -> impl IntoLua {
        match self {
            Item::Text(text) => Either::Left(string(text)),
            Item::Other(value) => Either::Right(value),
        }
    }
}

impl<'a> Unpacker<'a> {
    fn item(&mut self, depth: usize) -> Result<Item<'a>, Fault> {
        if depth > DEPTH_MAX {
            return Err(Fault::message("Too many nested values in input."));
        }
        let marker = self.take(1)?[0];
        let len = match marker {
            FIXMAP..FIXSTR => (marker & 0x0f).into(),
            FIXSTR..NIL => (marker - FIXSTR).into(),
            STR8..ARRAY16 => self.bits(1 << (marker - STR8))?,
            ARRAY16..0xe0 => self.bits(2 << (marker & 1))?,
            _ => return self.scalar(marker).map(Item::Other),
        };
        match marker {
            FIXMAP..FIXARRAY | MAP16.. => self.map(len, depth).map(Item::Other),
            FIXARRAY..FIXSTR | ARRAY16.. => self.array(len, depth).map(Item::Other),
            _ => self.take(len).map(Item::Text),
        }
    }

    fn scalar(&mut self, marker: u8) -> Result<Value, Fault> {
        Ok(match marker {
            ..FIXMAP | 0xe0.. => Value::Integer((marker as i8).into()),
            NIL => Value::Nil,
            FALSE | TRUE => Value::Boolean(marker == TRUE),
            FLOAT32 => Value::Number(f32::from_bits(self.bits(4)? as u32).into()),
            FLOAT64 => Value::Number(f64::from_bits(self.bits(8)?)),
            UINT8..INT8 => Value::Integer(self.bits(1 << (marker - UINT8))? as i64),
            INT8..0xd4 => {
                let size = 1 << (marker - INT8);
                let unused = 64 - 8 * size;
                Value::Integer((self.bits(size)? as i64) << unused >> unused)
            }
            _ => return Err(Fault::message("Bad data format in input.")),
        })
    }

    fn array(&mut self, len: u64, depth: usize) -> Result<Value, Fault> {
        let table = self.lua.create_table()?;
        for index in 1..=len {
            table.raw_seti(index as usize, self.item(depth + 1)?.for_lua())?;
        }
        Ok(Value::Table(table))
    }

    fn map(&mut self, len: u64, depth: usize) -> Result<Value, Fault> {
        let table = self.lua.create_table()?;
        for _ in 0..len {
            match (self.item(depth + 1)?, self.item(depth + 1)?) {
                (Item::Other(Value::Nil), _) => {
                    return Err(Fault::Plain("table index is nil".into()));
                }
                (Item::Other(Value::Number(key)), _) if key.is_nan() => {
                    return Err(Fault::Plain("table index is NaN".into()));
                }
                (key, value) => table.raw_set(key.for_lua(), value.for_lua())?,
            }
        }
        Ok(Value::Table(table))
    }

    fn bits(&mut self, size: u64) -> Result<u64, Fault> {
        let bytes = self.take(size)?.iter();
        Ok(bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Fault> {
        let bytes = self.rest.split_off(..len as usize);
        bytes.ok_or_else(|| Fault::message("Missing bytes in input."))
    }
}
