//! Why input cannot be read.

use std::{fmt, io};

/// A fault in a file or payload, and where it is.
#[derive(Debug)]
pub struct Error {
    /// Bytes from the start of the input.
    pub offset: u64,
    /// The key that was being read.
    pub key: Option<Vec<u8>>,
    /// What is wrong.
    pub cause: Cause,
}

/// What is wrong with the input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The operating system could not read it.
    #[error("cannot read: {0}")]
    Io(io::Error),
    /// It is some other kind of file, described here.
    #[error("not an RDB file: {0}")]
    Foreign(String),
    /// A release that is too old or too new wrote it.
    #[error("RDB version {0} is not supported; those of Redis 5 to 8.10 and Valkey 9 are")]
    Version(u32),
    /// It ends early, or a damaged length points past its end.
    #[error("the data ends early: it is truncated or damaged")]
    Truncated,
    /// It does not match its CRC-64.
    #[error("damaged: the checksum is {computed:#018x}, but {stored:#018x} is stored")]
    Checksum {
        /// What the input says.
        stored: u64,
        /// What its bytes give.
        computed: u64,
    },
    /// A type byte or opcode that the input's version does not have.
    #[error("damaged: unknown type or opcode {0}")]
    UnknownType(u8),
    /// It has Redis 8.10's hashes that share their field names.
    #[error("hash templates are not supported; have Redis store its hashes without them")]
    Templates,
    /// One string is larger than the reader holds in memory.
    #[error("a string of {0} bytes is too large to hold in memory, or its length is damaged")]
    TooLarge(u64),
    /// A payload holds more, once it is unpacked, than its reader allows.
    #[error("it unpacks to more than {0} bytes")]
    Expands(u64),
    /// A structure that no server writes.
    #[error("damaged: {0}")]
    Malformed(&'static str),
    /// It is Redis's append-only log, or a part of it. The snapshot that starts a log lacks every
    /// later change, so it would bring finished jobs back and leave new ones out.
    #[error(
        "this is Redis's append-only log or a part of it, and not a whole dump; have Redis load \
         the log, run `redis-cli SAVE` or `redis-cli --rdb dump.rdb`, and import that dump.rdb"
    )]
    AppendOnly,
    /// More follows the checksum.
    #[error(
        "data follows the end of the snapshot; if this is an append-only file, have Redis load \
         it and SAVE"
    )]
    Trailing,
}

impl Cause {
    pub(crate) fn at(self, offset: u64) -> Error {
        Error { offset, key: None, cause: self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at byte {}", self.offset)?;
        if let Some(key) = &self.key {
            write!(f, ", in key \"{}\"", key.escape_ascii())?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Error {}
