//! The `redis` table.

use bytes::Bytes;
use mlua::{Lua, Table, Value};

use super::{Call, Library};
use crate::resp::number::format_double;
use crate::resp::{Protocol, Reply, Requests};
use crate::script::convert::{self, tagged};
use crate::script::fault::Fault;
use crate::script::running::{self, State};
use crate::script::{Digest, LogLine};
use crate::{REDIS_VERSION, tuning};

const CONSTANTS: [(&str, u8); 9] = [
    ("LOG_DEBUG", 0),
    ("LOG_VERBOSE", 1),
    ("LOG_NOTICE", 2),
    ("LOG_WARNING", 3),
    ("REPL_NONE", 0),
    ("REPL_AOF", 1),
    ("REPL_SLAVE", 2),
    ("REPL_REPLICA", 2),
    ("REPL_ALL", 3),
];

const BAD_ARGUMENT: &str = "ERR Lua redis lib command arguments must be strings or integers";

pub(super) fn open(lua: &Lua) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    library.function("call", |call| command(call, false))?;
    library.function("pcall", |call| command(call, true))?;
    library.function("error_reply", |call| one_line(&call, "err", with_code))?;
    library.function("status_reply", |call| one_line(&call, "ok", <[u8]>::to_vec))?;
    library.function("sha1hex", sha1hex)?;
    library.function("log", log)?;
    library.function("setresp", setresp)?;
    library.function("set_repl", set_repl)?;
    library.function("replicate_commands", |_| Ok(true))?;
    library.function("acl_check_cmd", acl_check_cmd)?;
    // These do the same in Redis unless its debugger is attached.
    library.function("breakpoint", |_| Ok(false))?;
    library.function("debug", |_| Ok(()))?;

    let table = library.table;
    for (name, value) in CONSTANTS {
        table.raw_set(name, value)?;
    }
    let parts = REDIS_VERSION.split('.').flat_map(str::parse::<u32>);
    table.raw_set("REDIS_VERSION_NUM", parts.fold(0, |high, low| high << 8 | low))?;
    table.raw_set("REDIS_VERSION", REDIS_VERSION)?;
    Ok(table)
}

/// `redis.call`, or with `is_protected` `redis.pcall`.
fn command(Call { lua, values }: Call, is_protected: bool) -> Result<Value, Fault> {
    let protocol = running::state(|state| state.protocol);
    let reply = running::call(lua, protocol, |request| {
        // Lua holds a string once, however often it is passed.
        let mut room_bytes = running::room().beside_heap(lua);
        values.iter().try_for_each(|value| push_argument(request, value, &mut room_bytes))
    });
    let reply = match reply {
        Err(Fault::Reply(line)) => Reply::Error(line),
        other => other?,
    };
    match reply {
        Reply::Integer(integer) => Ok(Value::Integer(integer)),
        Reply::Error(line) if !is_protected => Err(Fault::Reply(line)),
        reply => running::unmetered(lua, || convert::incoming(lua, reply, protocol)),
    }
}

fn acl_check_cmd(Call { lua, values }: Call) -> Result<bool, Fault> {
    let (mut request, mut room_bytes) = (Requests::default(), running::room().beside_heap(lua));
    values.iter().try_for_each(|value| push_argument(&mut request, value, &mut room_bytes))?;
    request.end_request();
    let args = request
        .get(0)
        .filter(|args| !args.is_empty())
        .ok_or_else(|| Fault::reply(running::NO_ARGUMENTS))?;
    running::with_host(|host| Ok(host.allows(args)))?.map_err(Fault::reply)
}

fn push_argument(
    request: &mut Requests,
    value: &Value,
    room_bytes: &mut usize,
) -> Result<(), Fault> {
    const EXACT_MAX: u64 = 1 << 53;
    let text = match *value {
        Value::String(ref text) => {
            let text = text.as_bytes();
            if let Some(shared) = large_argument(&text) {
                request.push_own(shared);
            } else {
                *room_bytes = room_bytes.checked_sub(text.len()).ok_or(Fault::OutOfMemory)?;
                request.push_argument(&text);
            }
            return Ok(());
        }
        Value::Integer(integer) if integer.unsigned_abs() <= EXACT_MAX => {
            request.push_argument(itoa::Buffer::new().format(integer).as_bytes());
            return Ok(());
        }
        Value::Integer(integer) => format_double(integer as f64),
        Value::Number(number) if number.is_nan() && number.is_sign_negative() => "-nan".into(),
        // Adding zero takes the sign off a negative zero.
        Value::Number(number) => format_double(number + 0.0),
        _ => return Err(Fault::reply(BAD_ARGUMENT)),
    };
    request.push_argument(text.as_bytes());
    Ok(())
}

/// The argument of the script that has these bytes, if they are many.
#[inline]
fn large_argument(bytes: &[u8]) -> Option<Bytes> {
    if bytes.len() < tuning::OWN_ARGUMENT_BYTES_MIN {
        return None;
    }
    running::state(|State { large_arguments, .. }| {
        let found = large_arguments.binary_search_by(|argument| argument[..].cmp(bytes));
        found.ok().map(|index| large_arguments[index].clone())
    })
}

/// The table that stands for a status or an error. Misuse gives an error table, and raises nothing.
fn one_line(call: &Call, tag: &str, shape: fn(&[u8]) -> Vec<u8>) -> Result<Value, Fault> {
    let lua = call.lua;
    Ok(match call.value(1) {
        Value::String(text) if call.count() == 1 => {
            tagged(lua, tag, lua.create_string(shape(&text.as_bytes()))?)?
        }
        _ => tagged(lua, "err", "ERR wrong number or type of arguments")?,
    })
}

/// An error line, whose first word is its code. A single word gets the code `ERR`.
fn with_code(text: &[u8]) -> Vec<u8> {
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let (code, mut message) = match memchr::memchr(b' ', text) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (&b"ERR"[..], text),
    };
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = message {
        message = rest;
    }
    [code, b" ", message].concat()
}

fn sha1hex(call: Call) -> Result<String, Fault> {
    if call.count() != 1 {
        return Err(Fault::reply("ERR wrong number of arguments"));
    }
    let digest = match call.lua.coerce_string(call.value(1).clone())? {
        Some(text) => Digest::of(&text.as_bytes()),
        None => Digest::of(b""),
    };
    Ok(digest.to_string())
}

fn log(call: Call) -> Result<(), Fault> {
    const LINE_BYTES_MAX: usize = 4096;
    if call.count() < 2 {
        return Err(Fault::reply("ERR redis.log() requires two arguments or more."));
    }
    let level = call.integer(1);
    let level =
        level.map_err(|_| Fault::reply("ERR First argument must be a number (log level)."))?;
    let mut line = Vec::new();
    for word in (2..=call.count()).flat_map(|position| call.string(position)) {
        let room = LINE_BYTES_MAX.saturating_sub(line.len());
        line.extend(word.as_bytes().iter().chain(b" ").take(room));
    }
    if !(0..=3).contains(&level) {
        return Err(Fault::reply("ERR Invalid log level."));
    }
    let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
    running::with_host(|host| {
        host.log(LogLine { level, text });
        Ok(())
    })
}

fn setresp(call: Call) -> Result<(), Fault> {
    let protocol = match sole_integer(&call, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(Fault::reply("ERR RESP version must be 2 or 3.")),
    };
    running::state(|state| state.protocol = protocol);
    Ok(())
}

/// Only checks its argument: every write is journaled, since the journal is where the data lives.
fn set_repl(call: Call) -> Result<(), Fault> {
    match sole_integer(&call, "set_repl")? {
        0..=3 => Ok(()),
        _ => Err(Fault::reply(
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        )),
    }
}

fn sole_integer(call: &Call, name: &str) -> Result<i64, Fault> {
    if call.count() != 1 {
        let line = format!("ERR redis.{name}() requires one argument.");
        return Err(Fault::Reply(Bytes::from(line)));
    }
    Ok(call.integer(1).unwrap_or(0))
}
