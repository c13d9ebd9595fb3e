//! Replies as Lua values and Lua values as replies, by Redis's rules.

mod incoming;
mod outgoing;

use mlua::{Either, IntoLua, LuaString, Value};

use crate::tuning;

pub(super) use self::incoming::{error_table, incoming, tagged};
pub(super) use self::outgoing::Outgoing;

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

/// Bytes as a Lua string. mlua puts a `str` straight on Lua's stack, and takes anything else
/// through a handle, which costs more than checking that short text is UTF-8.
pub(super) fn string(bytes: &[u8]) -> impl IntoLua {
    match (bytes.len() <= tuning::SCRIPT_UTF8_CHECK_BYTES_MAX).then(|| str::from_utf8(bytes)) {
        Some(Ok(text)) => Either::Left(text),
        _ => Either::Right(LuaString::wrap(bytes)),
    }
}
