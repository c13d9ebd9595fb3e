//! The keyspace event of each command.
//!
//! Unless it is listed here, a command's event has its name and its family's class. One whose event
//! depends on its arguments, or that can be served later, names its changes itself.

use forebay_engine::End;

use super::permissions::is_listed;
use super::{Command, Family, Flags};
use crate::config::EventClasses as Class;
use crate::state::Event;

pub const SET: Event = Event::replacing(Class::STRING, "set");

/// The commands whose changes have only the events that all have, such as `del` and `expire`.
const UNNAMED: &str = "del delex expire expireat flushall flushdb getdel getex persist pexpire \
    pexpireat pfdebug swapdb unlink xack xackdel xautoclaim xcfgset xclaim xnack xreadgroup";

#[rustfmt::skip]
const LISTED: &[(Event, &str)] = &[
    (SET, "bitop getset mset msetex msetnx psetex set setex setnx"),
    (Event::new(Class::STRING, "incrby"), "decr decrby incr"),
    (Event::new(Class::STRING, "setbit"), "bitfield"),
    (Event::new(Class::STRING, "pfadd"), "pfmerge"),
    (Event::new(Class::LIST, "lpush"), "lpushx"),
    (Event::new(Class::LIST, "rpush"), "rpushx"),
    (Event::replacing(Class::LIST, "sortstore"), "sort"),
    (Event::new(Class::HASH, "hset"), "hmset hsetex hsetnx"),
    (Event::taking(Class::HASH, "hdel"), "hgetdel"),
    (Event::new(Class::STREAM, "xdel"), "xdelex"),
    (Event::arriving("copy_to"), "copy"),
    (Event::arriving("restore"), "restore restore-asking"),
];

pub(super) fn of(command: &Command, family: &Family) -> Option<Event> {
    let class = match family.group {
        "string" | "bitmap" | "hyperloglog" => Class::STRING,
        "list" | "queue" => Class::LIST,
        "hash" => Class::HASH,
        "set" => Class::SET,
        "sorted-set" => Class::SORTED_SET,
        "stream" => Class::STREAM,
        _ => Class::GENERIC,
    };
    if let Some((event, _)) = LISTED.iter().find(|(_, names)| is_listed(names, command.name)) {
        return Some(*event);
    } else if !command.flags.contains(Flags::WRITE) || is_listed(UNNAMED, command.name) {
        return command.flags.contains(Flags::READONLY).then_some(Event::MISS);
    }
    let name = if command.name.contains('|') {
        command.name.replace('|', "-").leak()
    } else {
        command.name
    };
    Some(match command.flags.contains(Flags::DENYOOM) {
        true if name.ends_with("store") => Event::replacing(class, name),
        true => Event::new(class, name),
        false => Event::taking(class, name),
    })
}

pub fn push(end: End) -> Event {
    Event::new(Class::LIST, if end == End::Left { "lpush" } else { "rpush" })
}

pub fn pop(end: End) -> Event {
    Event::taking(Class::LIST, if end == End::Left { "lpop" } else { "rpop" })
}

pub fn sorted_pop(end: End) -> Event {
    Event::taking(Class::SORTED_SET, if end == End::Left { "zpopmin" } else { "zpopmax" })
}
