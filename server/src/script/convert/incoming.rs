//! The reply of a command as a Lua value.

use mlua::{Either, IntoLua, Lua, LuaString, Table, Value};

use super::string;
use crate::resp::number::format_double;
use crate::resp::{Protocol, Reply};
use crate::script::fault::Fault;
use crate::script::running;
use crate::tuning;

/// A table of one field, such as `{ok = "OK"}`.
pub fn tagged(lua: &Lua, tag: &str, value: impl IntoLua) -> mlua::Result<Value> {
    lua.create_table_from([(tag, value)]).map(Value::Table)
}

/// A failed command as `redis.pcall` returns it.
pub fn error_table(lua: &Lua, line: &[u8]) -> mlua::Result<Value> {
    let table = lua.create_table_from([("err", string(line))])?;
    table.raw_set("ignore_error_stats_update", true)?;
    Ok(Value::Table(table))
}

/// A reply as a script that speaks `protocol` gets it. A long one is freed as it is converted, so
/// that it is not in memory twice.
pub fn incoming(lua: &Lua, reply: Reply, protocol: Protocol) -> Result<Value, Fault> {
    use Protocol::{Resp2, Resp3};
    match (reply, protocol) {
        (Reply::Bulk(bytes), _) if 2 * bytes.len() > running::room().beside_heap(lua) => {
            Err(Fault::OutOfMemory)
        }
        (reply, _) if !is_long(&reply) => Ok(Incoming(&reply, protocol).into_lua(lua)?),
        (Reply::Set(members), Resp3) => {
            let pairs = members.into_iter().map(|member| (member, Reply::Boolean(true)));
            Ok(tagged(lua, "set", consume_pairs(lua, pairs)?)?)
        }
        (Reply::Map(pairs), Resp3) => Ok(tagged(lua, "map", consume_pairs(lua, pairs)?)?),
        (Reply::Pairs(pairs), Resp3) => {
            consume(lua, pairs.len(), pairs.into_iter().map(|(a, b)| Reply::array([a, b])), Resp3)
        }
        (Reply::Map(pairs) | Reply::Pairs(pairs), Resp2) => {
            consume(lua, 2 * pairs.len(), pairs.into_iter().flat_map(<[Reply; 2]>::from), Resp2)
        }
        (Reply::Array(items) | Reply::Set(items), _) => {
            consume(lua, items.len(), items.into_iter(), protocol)
        }
        (reply, _) => Ok(Incoming(&reply, protocol).into_lua(lua)?),
    }
}

/// Whether a reply has many items or a large one, at any depth.
fn is_long(reply: &Reply) -> bool {
    let is_many = |len| len >= tuning::SCRIPT_LONG_REPLY_ITEMS;
    match reply {
        Reply::Bulk(bytes) => bytes.len() >= tuning::SCRIPT_LONG_REPLY_ITEM_BYTES,
        Reply::Array(items) | Reply::Set(items) => {
            is_many(items.len()) || items.iter().any(is_long)
        }
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            is_many(pairs.len()) || pairs.iter().any(|pair| is_long(&pair.0) || is_long(&pair.1))
        }
        _ => false,
    }
}

fn consume(
    lua: &Lua,
    len: usize,
    items: impl Iterator<Item = Reply>,
    protocol: Protocol,
) -> Result<Value, Fault> {
    let (table, room) = (lua.create_table_with_capacity(len, 0)?, running::room());
    for (index, item) in (1_usize..).zip(items) {
        match item {
            Reply::Bulk(_) => table.raw_seti(index, element(&item, protocol))?,
            _ => table.raw_seti(index, incoming(lua, item, protocol)?)?,
        }
        if room.in_heap(lua) == 0 {
            return Err(Fault::OutOfMemory);
        }
    }
    Ok(Value::Table(table))
}

/// The table of a map or a set in RESP3.
fn consume_pairs(
    lua: &Lua,
    pairs: impl IntoIterator<Item = (Reply, Reply)>,
) -> Result<Table, Fault> {
    let (table, room) = (lua.create_table()?, running::room());
    for (key, value) in pairs {
        table.raw_set(element(&key, Protocol::Resp3), incoming(lua, value, Protocol::Resp3)?)?;
        if room.in_heap(lua) == 0 {
            return Err(Fault::OutOfMemory);
        }
    }
    Ok(table)
}

struct Incoming<'r>(&'r Reply, Protocol);

/// A part of a reply, whose strings take the short way into their table.
fn element(reply: &Reply, protocol: Protocol) -> impl IntoLua {
    match reply {
        Reply::Bulk(bytes) => Either::Left(string(bytes)),
        other => Either::Right(Incoming(other, protocol)),
    }
}

impl IntoLua for Incoming<'_> {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        use Protocol::{Resp2, Resp3};
        let Incoming(reply, protocol) = self;
        let each = |reply| element(reply, protocol);
        let array = |items: &mut dyn Iterator<Item = _>| {
            lua.create_sequence_from(items.map(each)).map(Value::Table)
        };
        match (reply, protocol) {
            (Reply::Integer(integer), _) => Ok(Value::Integer(*integer)),
            (Reply::Bulk(bytes), _)
            | (Reply::BigNumber(bytes) | Reply::Verbatim(_, bytes), Resp2) => {
                LuaString::wrap(bytes).into_lua(lua)
            }
            (Reply::Status(line), _) => tagged(lua, "ok", string(line)),
            (Reply::Error(line), _) => error_table(lua, line),
            (Reply::Nil | Reply::NilArray, Resp2) => Ok(Value::Boolean(false)),
            (Reply::Nil | Reply::NilArray, Resp3) => Ok(Value::Nil),
            (Reply::Double(double), Resp2) => format_double(*double).into_lua(lua),
            (Reply::Double(double), Resp3) => tagged(lua, "double", *double),
            (Reply::Boolean(yes), Resp2) => Ok(Value::Integer((*yes).into())),
            (Reply::Boolean(yes), Resp3) => Ok(Value::Boolean(*yes)),
            (Reply::BigNumber(digits), Resp3) => tagged(lua, "big_number", string(digits)),
            (Reply::Verbatim(format, text), Resp3) => {
                let fields = [("string", string(text)), ("format", string(format))];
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
            (
                Reply::Referred(_)
                | Reply::Dump(_)
                | Reply::Keys(_)
                | Reply::Piped(_)
                | Reply::Encoded(_)
                | Reply::Lazy(_)
                | Reply::Streamed(_)
                | Reply::Block(_),
                _,
            ) => Err(mlua::Error::runtime("the reply is not complete")),
        }
    }
}
