//! Replies as Lua values and Lua values as replies, by Redis's rules.

use bytes::Bytes;
use mlua::{IntoLua, Lua, Table, Value};

use super::DEPTH_MAX;
use super::fault::Fault;
use crate::resp::number::format_double;
use crate::resp::{Protocol, Reply};

/// The value of a number of either of mlua's kinds.
pub(super) fn number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(integer) => Some(integer as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// Cuts off the fraction. What does not fit becomes the least integer, as in Redis on x86-64.
pub(super) fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// A table of one field, such as `{ok = "OK"}`.
pub(super) fn tagged(lua: &Lua, tag: &str, value: impl IntoLua) -> mlua::Result<Value> {
    lua.create_table_from([(tag, value)]).map(Value::Table)
}

/// A failed command as `redis.pcall` returns it.
pub(super) fn error_table(lua: &Lua, line: &[u8]) -> mlua::Result<Value> {
    let table = lua.create_table_from([("err", lua.create_string(line)?)])?;
    table.raw_set("ignore_error_stats_update", true)?;
    Ok(Value::Table(table))
}

/// A reply as a script that speaks `protocol` gets it.
pub(super) struct Incoming<'r>(pub &'r Reply, pub Protocol);

impl IntoLua for Incoming<'_> {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        use Protocol::{Resp2, Resp3};
        let Incoming(reply, protocol) = self;
        let string = |bytes: &[u8]| lua.create_string(bytes).map(Value::String);
        let each = |reply| Incoming(reply, protocol);
        let array = |items: &mut dyn Iterator<Item = _>| {
            lua.create_sequence_from(items.map(each)).map(Value::Table)
        };
        match (reply, protocol) {
            (Reply::Integer(integer), _) => Ok(Value::Integer(*integer)),
            (Reply::Bulk(bytes), _)
            | (Reply::BigNumber(bytes) | Reply::Verbatim(_, bytes), Resp2) => string(bytes),
            (Reply::Status(line), _) => tagged(lua, "ok", string(line)?),
            (Reply::Error(line), _) => error_table(lua, line),
            (Reply::Nil | Reply::NilArray, Resp2) => Ok(Value::Boolean(false)),
            (Reply::Nil | Reply::NilArray, Resp3) => Ok(Value::Nil),
            (Reply::Double(double), Resp2) => string(format_double(*double).as_bytes()),
            (Reply::Double(double), Resp3) => tagged(lua, "double", *double),
            (Reply::Boolean(yes), Resp2) => Ok(Value::Integer((*yes).into())),
            (Reply::Boolean(yes), Resp3) => Ok(Value::Boolean(*yes)),
            (Reply::BigNumber(digits), Resp3) => tagged(lua, "big_number", string(digits)?),
            (Reply::Verbatim(format, text), Resp3) => {
                let fields = [("string", string(text)?), ("format", string(format)?)];
                tagged(lua, "verbatim_string", lua.create_table_from(fields)?)
            }
            (Reply::Array(items) | Reply::Push(items) | Reply::Several(items), _)
            | (Reply::Set(items), Resp2) => array(&mut items.iter()),
            (Reply::Set(members), Resp3) => {
                let members = members.iter().map(|member| (each(member), true));
                tagged(lua, "set", lua.create_table_from(members)?)
            }
            (Reply::Map(pairs) | Reply::Pairs(pairs), Resp2) => {
                array(&mut pairs.iter().flat_map(|(first, second)| [first, second]))
            }
            (Reply::Map(pairs), Resp3) => {
                let map = lua.create_table()?;
                for (key, value) in pairs {
                    map.raw_set(each(key), each(value))?;
                }
                tagged(lua, "map", map)
            }
            (Reply::Pairs(pairs), Resp3) => {
                let table = lua.create_table_with_capacity(pairs.len(), 0)?;
                for (first, second) in pairs {
                    table.raw_push(array(&mut [first, second].into_iter())?)?;
                }
                Ok(Value::Table(table))
            }
            (Reply::Streamed(_) | Reply::Block(_), _) => {
                Err(mlua::Error::runtime("the reply is not complete"))
            }
        }
    }
}

/// Makes the reply of a script from what it returned.
pub(super) struct Outgoing {
    /// The protocol that the script spoke, which decides what a boolean is.
    pub protocol: Protocol,
    /// How much larger the reply may get. A small table can hold another any number of times.
    pub room_bytes: usize,
}

impl Outgoing {
    pub fn reply(&mut self, value: &Value, depth: usize) -> Result<Reply, Fault> {
        self.spend(size_of::<Reply>())?;
        Ok(match value {
            Value::String(text) => Reply::Bulk(self.copy(&text.as_bytes())?),
            Value::Integer(integer) => Reply::Integer(*integer),
            Value::Number(number) => Reply::Integer(truncate(*number)),
            Value::Boolean(yes) if self.protocol == Protocol::Resp3 => Reply::Boolean(*yes),
            Value::Boolean(true) => Reply::Integer(1),
            Value::Table(_) if depth == DEPTH_MAX => {
                Reply::Error("ERR reached lua stack limit".into())
            }
            Value::Table(table) => match self.tagged(table, depth + 1)? {
                Some(reply) => reply,
                None => self.array(table, depth + 1)?,
            },
            _ => Reply::Nil,
        })
    }

    fn array(&mut self, table: &Table, depth: usize) -> Result<Reply, Fault> {
        let items = table.sequence_values();
        let items = items.map(|item| self.reply(&item?, depth));
        items.collect::<Result<_, _>>().map(Reply::Array)
    }

    /// The reply that a table such as `{ok = "OK"}` stands for.
    fn tagged(&mut self, table: &Table, depth: usize) -> Result<Option<Reply>, Fault> {
        // For the usual short array, one pass over the keys costs less than looking for each tag.
        let (mut has_fields, mut count) = (false, 0);
        table.for_each(|key: Value, _: bool| {
            has_fields |= key.is_string();
            count += 1;
            Ok(())
        })?;
        // Keys that end up in no reply take time too.
        self.spend(count * size_of::<u64>())?;
        if !has_fields {
            return Ok(None);
        }
        if let Some(reply) = self.scalar(table)? {
            return Ok(Some(reply));
        }
        if let Value::Table(map) = table.raw_get("map")? {
            let mut pairs = Vec::new();
            for pair in map.pairs() {
                let (key, value) = pair?;
                pairs.push((self.reply(&key, depth)?, self.reply(&value, depth)?));
            }
            return Ok(Some(Reply::Map(pairs)));
        }
        if let Value::Table(set) = table.raw_get("set")? {
            let members = set.pairs::<Value, bool>();
            let members = members.map(|pair| self.reply(&pair?.0, depth));
            return Ok(Some(Reply::Set(members.collect::<Result<_, _>>()?)));
        }
        Ok(None)
    }

    fn scalar(&mut self, table: &Table) -> Result<Option<Reply>, Fault> {
        Ok(if let Some(line) = self.text(table, "err")? {
            Some(Reply::Error(line))
        } else if let Some(line) = self.text(table, "ok")? {
            Some(Reply::Status(line))
        } else if let Some(double) = number(&table.raw_get("double")?) {
            Some(Reply::Double(double))
        } else if let Some(digits) = self.text(table, "big_number")? {
            let plain = |&byte| {
                if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }
            };
            Some(Reply::BigNumber(digits.iter().map(plain).collect()))
        } else if let Value::Table(verbatim) = table.raw_get("verbatim_string")?
            && let Some(format) = self.text(&verbatim, "format")?
            && let Some(text) = self.text(&verbatim, "string")?
        {
            let format = std::array::from_fn(|at| *format.get(at).unwrap_or(&b' '));
            Some(Reply::Verbatim(format, text))
        } else {
            None
        })
    }

    fn text(&mut self, table: &Table, field: &str) -> Result<Option<Bytes>, Fault> {
        let value: Value = table.raw_get(field)?;
        let text = value.as_string();
        text.map(|text| self.copy(&text.as_bytes())).transpose()
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Bytes, Fault> {
        self.spend(bytes.len())?;
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        let room_bytes = self.room_bytes.checked_sub(bytes);
        self.room_bytes = room_bytes.ok_or(Fault::OutOfMemory)?;
        Ok(())
    }
}
