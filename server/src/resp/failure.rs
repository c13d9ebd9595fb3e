//! Why a command failed, and the error line that its client gets.

use std::fmt::Display;

use bytes::Bytes;
use forebay_engine::Error;

use super::Reply;

/// A failed command. Its changes are rolled back.
#[derive(Debug, Clone)]
pub enum Failure {
    /// The engine refused, or asks for the command to be run again.
    Engine(Error),
    /// A whole error line, code included.
    Line(Bytes),
}

impl Failure {
    /// An unknown, missing or misplaced option.
    pub const SYNTAX: Failure = Failure::line("ERR syntax error");
    /// An argument that should be an integer.
    pub const NOT_INTEGER: Failure = Failure::line("ERR value is not an integer or out of range");
    /// An argument that should be a float.
    pub const NOT_FLOAT: Failure = Failure::line("ERR value is not a valid float");

    /// A write on a server that follows a source.
    pub const READ_ONLY: Failure =
        Failure::line("READONLY You can't write against a read only replica.");

    /// A request for all the data, on a server that is still getting it from its source.
    pub const LOADING: Failure = Failure::line("LOADING the copy of the source is not whole yet");

    /// A fixed error line that starts with its code.
    pub const fn line(line: &'static str) -> Failure {
        Failure::Line(Bytes::from_static(line.as_bytes()))
    }

    /// An error with the code `ERR`.
    pub fn err(message: impl Display) -> Failure {
        Failure::Line(format!("ERR {message}").into())
    }

    /// The wrong number of arguments for the command of this lower-case name.
    pub fn arity(name: &str) -> Failure {
        Failure::err(format_args!("wrong number of arguments for '{name}' command"))
    }

    /// Whether the command must be run again once cold data has been fetched.
    pub fn is_retry(&self) -> bool {
        matches!(self, Failure::Engine(Error::Retry))
    }

    /// Whether the command has not run because this node no longer leads its group.
    pub fn is_deposed(&self) -> bool {
        matches!(self, Failure::Engine(Error::NotLeader | Error::Closed))
    }

    /// Whether the disk budget refused the command.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Failure::Engine(Error::DiskFull(_)))
    }

    /// Whether the command's result would have taken too much memory.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Failure::Engine(Error::ReplyTooLarge { .. } | Error::ResultTooLarge { .. }))
    }

    /// The error line, code included.
    pub fn into_line(self) -> Bytes {
        match self {
            Failure::Line(line) => line,
            Failure::Engine(error) => match error {
                Error::WrongType => {
                    "WRONGTYPE Operation against a key holding the wrong kind of value".into()
                }
                Error::ReadOnly => Failure::READ_ONLY.into_line(),
                Error::NoSuchKey => "ERR no such key".into(),
                Error::IndexOutOfRange => "ERR index out of range".into(),
                Error::QueueFull { .. } => format!("FULL {error}").into(),
                Error::Damaged(damage) => {
                    let in_a_list = match damage.elements {
                        Some(count) => format!("one LTRIM of all {count} elements of this chunk"),
                        None => "LTRIM or LSET of this element".into(),
                    };
                    format!(
                        "ERR {damage}; nothing was changed. In a group, try again, since another \
                         member takes over. On a single node, stop the server and run forebay-tool \
                         repair to save all that can be saved, or give the data up: DEL, or in a \
                         list {in_a_list}"
                    )
                    .into()
                }
                _ => format!("ERR {error}").into(),
            },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Engine(error)
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Reply {
        Reply::Error(failure.into_line())
    }
}
