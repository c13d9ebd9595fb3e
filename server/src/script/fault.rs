//! Errors on their way from Rust through a script to its client.
//!
//! mlua raises a Rust error as a userdata. The sandbox turns it into the string or table that
//! Redis's libraries raise wherever a script can catch it.

use bytes::Bytes;
use mlua::{Error, IntoLua, Lua, Value};

use super::{convert, running};

/// The name of the sandbox's own Lua in error messages.
pub(super) const SANDBOX: &str = "sandbox";

/// What Lua itself says when an allocation is refused.
pub(super) const NO_MEMORY: &str = "not enough memory";

/// Why a library function failed.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Fault {
    /// Raised as a string, after the position of the call.
    #[error("{0}")]
    Message(String),
    /// As [`Fault::Message`], about the argument at this position.
    #[error("{1}")]
    Argument(usize, String),
    /// Raised as a string as it is.
    #[error("{0}")]
    Plain(String),
    /// Raised as a table whose `err` is this error line.
    #[error("{}", .0.escape_ascii())]
    Reply(Bytes),
    #[error("{NO_MEMORY}")]
    OutOfMemory,
    /// Lua's stack could not grow, for its own limit or for lack of memory.
    #[error("too many values in one call")]
    StackFull,
    /// The host has ended the script.
    #[error("the script was stopped")]
    Stopped,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        Fault::of(&error)
    }
}

impl Fault {
    pub fn message(text: impl Into<String>) -> Fault {
        Fault::Message(text.into())
    }

    pub fn reply(line: &'static str) -> Fault {
        Fault::Reply(line.into())
    }

    fn of(error: &Error) -> Fault {
        match error {
            Error::CallbackError { cause, .. } | Error::BadArgument { cause, .. } => {
                Fault::of(cause)
            }
            Error::MemoryError(_) => Fault::OutOfMemory,
            Error::StackError => Fault::StackFull,
            _ => (error.downcast_ref().cloned()).unwrap_or_else(|| Fault::Plain(error.to_string())),
        }
    }

    fn is_out_of_memory(&self, lua: &Lua) -> bool {
        const STACK_GROWTH_BYTES_MAX: usize = 256 << 10;
        match self {
            Fault::StackFull => running::room().in_heap(lua) < STACK_GROWTH_BYTES_MAX,
            fault => matches!(fault, Fault::OutOfMemory),
        }
    }

    /// The error for the running library function to return.
    #[cold]
    pub fn raise(self, lua: &Lua) -> Error {
        let text = match self {
            Fault::Message(text) => text,
            Fault::Argument(position, text) => {
                let name = lua.inspect_stack(0, |frame| frame.names().name.map(String::from));
                let name = name.flatten().unwrap_or_else(|| "?".into());
                format!("bad argument #{position} to '{name}' ({text})")
            }
            other => return Error::external(other),
        };
        let prefix = Position::at(lua, 1).map(|position| position.prefix());
        Error::external(Fault::Plain(prefix.unwrap_or_default() + &text))
    }
}

/// An error as the script that catches it sees it.
pub(super) fn caught(lua: &Lua, error: Value) -> mlua::Result<Value> {
    if may_be_out_of_memory(lua, &error) {
        running::note_out_of_memory();
        running::poll(lua).map_err(|fault| fault.raise(lua))?;
    }
    match &error {
        Value::Error(error) => match Fault::of(error) {
            Fault::Reply(line) => convert::error_table(lua, &line),
            fault => fault.to_string().into_lua(lua),
        },
        _ => Ok(error),
    }
}

/// Whether an error is one that a refused allocation leads to.
fn may_be_out_of_memory(lua: &Lua, error: &Value) -> bool {
    match error {
        Value::Error(error) => Fault::of(error).is_out_of_memory(lua),
        // A coroutine's wrapper puts its position before the message.
        Value::String(text) => text.as_bytes().ends_with(NO_MEMORY.as_bytes()),
        _ => false,
    }
}

/// A line of a script.
struct Position {
    chunk: String,
    line: usize,
}

impl Position {
    /// Where the frame at this level is, unless it belongs to a library.
    fn at(lua: &Lua, level: usize) -> Option<Position> {
        lua.inspect_stack(level, |frame| {
            let (chunk, line) = (frame.source().short_src?, frame.current_line()?);
            let chunk = chunk.into_owned();
            (chunk != SANDBOX).then_some(Position { chunk, line })
        })?
    }

    fn prefix(&self) -> String {
        format!("{}:{}: ", self.chunk, self.line)
    }
}

/// An error that ended a script.
pub(super) struct Report {
    /// The error line, code included, or `None` if memory ran out.
    pub line: Option<Vec<u8>>,
    position: Option<Position>,
}

impl Report {
    /// Describes `error` while the stack that raised it still stands.
    pub fn new(lua: &Lua, error: &Value) -> mlua::Result<Report> {
        const LIBRARY_FRAMES_MAX: usize = 8;
        let position = (1..=LIBRARY_FRAMES_MAX).find_map(|level| Position::at(lua, level));
        let generic = |text: &[u8]| {
            // An error that Lua places in a sandbox wrapper is reported at the wrapper's caller.
            let rest = text.strip_prefix(SANDBOX.as_bytes()).and_then(|rest| {
                let space = memchr::memchr(b' ', rest.strip_prefix(b":")?)?;
                rest.get(space + 2..)
            });
            let prefix = rest.and(position.as_ref()).map(Position::prefix);
            let prefix = prefix.unwrap_or_default();
            Some([b"ERR ", prefix.as_bytes(), rest.unwrap_or(text)].concat())
        };
        let line = match error {
            error if may_be_out_of_memory(lua, error) => None,
            Value::Error(error) => match Fault::of(error) {
                Fault::Reply(line) => Some(line.to_vec()),
                fault => generic(fault.to_string().as_bytes()),
            },
            Value::Table(table) => match lua.coerce_string(table.raw_get("err")?)? {
                Some(line) => Some(line.as_bytes().to_vec()),
                None => generic(b"unknown error"),
            },
            Value::String(text) => generic(&text.as_bytes()),
            other => generic(other.to_string()?.as_bytes()),
        };
        Ok(Report { line, position })
    }

    /// Adds to an error line which script raised it, and where.
    pub fn locate(&self, line: &[u8], name: &dyn std::fmt::Display) -> Bytes {
        let place = match &self.position {
            Some(Position { chunk, line }) => format!("{chunk}:{line}"),
            // A call in a `return` statement leaves no frame behind.
            None => "user_script:?".into(),
        };
        let suffix = format!(" script: {name}, on @{place}.");
        [line, suffix.as_bytes()].concat().into()
    }
}
