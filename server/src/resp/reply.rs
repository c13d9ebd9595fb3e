//! What a command answers, before it is encoded for a protocol or converted for a script.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::Interest;
use forebay_engine::{Entries, Error, Item, KeyList, Payload, Reference, StreamEntry, Txn};

/// A command's answer. Where the protocols differ, each variant says what RESP2 gets.
// With a narrow tag, moves of a reply are unaligned and stall the processor.
#[repr(u64)]
pub enum Reply {
    /// A line such as `OK`.
    Status(Bytes),
    /// A line that starts with a code such as `ERR`. Returning one keeps the command's changes,
    /// whereas returning `Err` rolls them back.
    Error(Bytes),
    /// A signed integer.
    Integer(i64),
    /// A binary string.
    Bulk(Bytes),
    /// A binary string that is read from disk as the socket takes it.
    Referred(Box<Reference>),
    /// A binary string that is made from a snapshot as the socket takes it.
    Dump(Box<forebay_rdb::Dump>),
    /// A nil bulk string in RESP2.
    Nil,
    /// A nil array in RESP2.
    NilArray,
    /// A bulk string in RESP2.
    Double(f64),
    /// 1 or 0 in RESP2.
    Boolean(bool),
    /// Decimal digits; a bulk string in RESP2.
    BigNumber(Bytes),
    /// Text with a format such as `txt`; a bulk string in RESP2.
    Verbatim([u8; 3], Bytes),
    /// An array.
    Array(Vec<Reply>),
    /// An array whose items are made as they are encoded, since a reply is larger than either.
    Lazy(Box<dyn ExactSizeIterator<Item = Reply> + Send + Sync>),
    /// An array in RESP2.
    Set(Vec<Reply>),
    /// A flat array in RESP2.
    Map(Vec<(Reply, Reply)>),
    /// An array of two-element arrays, such as members with scores; a flat array in RESP2.
    Pairs(Vec<(Reply, Reply)>),
    /// An out-of-band message; an array in RESP2.
    Push(Vec<Reply>),
    /// Any number of replies to one command, one after the other.
    Several(Vec<Reply>),
    /// A collection of any size, produced as the socket takes it.
    Streamed(Box<Streamed>),
    /// An array of the names of keys, likewise.
    Keys(Box<KeyList>),
    /// Bytes that a thread makes as the socket takes them, framed as they are to be sent.
    Piped(Box<Pipe>),
    /// One that has been encoded already.
    Encoded(Box<super::Output>),
    /// No answer yet: the command waits for a key. Only a handler's outermost reply may be one.
    Block(Box<Block>),
}

/// See [`Reply::Piped`]. An error closes the connection.
pub type Pipe = tokio::sync::mpsc::Receiver<std::io::Result<Bytes>>;

impl Reply {
    /// `+OK`.
    pub const OK: Reply = Reply::status("OK");
    /// Nothing is sent.
    pub const NOTHING: Reply = Reply::Several(Vec::new());

    /// A fixed status line.
    pub const fn status(text: &'static str) -> Reply {
        Reply::Status(Bytes::from_static(text.as_bytes()))
    }

    /// A copy of `bytes` as a bulk string.
    pub fn copied(bytes: &[u8]) -> Reply {
        Reply::Bulk(Bytes::copy_from_slice(bytes))
    }

    /// Plain text for people to read.
    pub fn text(text: String) -> Reply {
        Reply::Verbatim(*b"txt", text.into())
    }

    /// An array of anything that converts to a reply.
    pub fn array(items: impl IntoIterator<Item = impl Into<Reply>>) -> Reply {
        Reply::Array(items.into_iter().map(Into::into).collect())
    }

    /// An array of what `describe` makes of each item, for items that are many.
    pub fn each<T: Send + Sync + 'static>(
        items: Vec<T>,
        describe: impl Fn(T) -> Reply + Send + Sync + 'static,
    ) -> Reply {
        Reply::Lazy(Box::new(items.into_iter().map(describe)))
    }

    /// A map of anything that converts to replies.
    pub fn map(pairs: impl IntoIterator<Item = (impl Into<Reply>, impl Into<Reply>)>) -> Reply {
        Reply::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// A snapshot's entries, each turned into a reply as `layout` says.
    pub fn streamed(entries: Entries, layout: Layout) -> Reply {
        Reply::Streamed(Box::new(Streamed { entries, layout }))
    }

    /// Whether it is read from a snapshot as the socket takes it.
    #[inline]
    pub fn is_snapshot(&self) -> bool {
        match self {
            Reply::Streamed(streamed) => streamed.entries.is_snapshot(),
            reply => matches!(reply, Reply::Dump(_) | Reply::Keys(_)),
        }
    }
}

/// How a streamed collection is framed, and what each entry becomes.
#[derive(Debug, Clone, Copy)]
pub enum Layout {
    /// An array of the values.
    Values,
    /// A map from the tags to the values.
    Fields,
    /// An array of a stream's entries.
    StreamEntries,
    /// As [`Reply::Array`].
    Array(fn(Item) -> Reply),
    /// As [`Reply::Set`].
    Set(fn(Item) -> Reply),
    /// As [`Reply::Pairs`].
    Pairs(fn(Item) -> (Reply, Reply)),
}

/// See [`Reply::Streamed`].
pub struct Streamed {
    pub(super) entries: Entries,
    pub(super) layout: Layout,
}

impl Streamed {
    /// Reads the whole collection into an ordinary reply, for a script.
    pub fn collect(self, txn: &mut Txn) -> Result<Reply, Error> {
        let items = txn.collect(self.entries)?.into_iter();
        Ok(match self.layout {
            Layout::Values => Reply::array(items.map(|item| item.value)),
            Layout::Fields => Reply::map(items.map(|item| (item.tag, item.value))),
            Layout::StreamEntries => Reply::array(items.map(StreamEntry::from)),
            Layout::Array(convert) => Reply::Array(items.map(convert).collect()),
            Layout::Set(convert) => Reply::Set(items.map(convert).collect()),
            Layout::Pairs(convert) => Reply::Pairs(items.map(convert).collect()),
        })
    }
}

/// Tries to answer a waiting command from the key that changed. `None` keeps it waiting.
pub type Serve = Box<dyn FnMut(&mut Txn, &[u8]) -> Result<Option<Reply>, super::Failure> + Send>;

/// See [`Reply::Block`]. Inside a transaction or script it stands for `on_timeout`.
pub struct Block {
    /// The keys to wait for, in the caller's database.
    pub keys: Vec<Bytes>,
    /// Which changes to those keys are worth a call of `serve`.
    pub interest: Interest,
    /// `None` waits for ever.
    pub timeout: Option<Duration>,
    /// The answer when the time is up.
    pub on_timeout: Reply,
    /// Runs at the end of the command that changed a key, in arrival order of the waiters.
    pub serve: Serve,
}

macro_rules! conversions {
    ($($source:ty => $convert:expr,)*) => {$(
        impl From<$source> for Reply {
            #[inline]
            fn from(value: $source) -> Reply {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    i64 => Reply::Integer,
    u64 => |count: u64| Reply::Integer(count.try_into().unwrap_or(i64::MAX)),
    usize => |count: usize| Reply::from(count as u64),
    // Commands answer yes and no as integers in both protocols.
    bool => |yes: bool| Reply::Integer(yes.into()),
    f64 => Reply::Double,
    Bytes => Reply::Bulk,
    Payload => |payload| match payload {
        Payload::Bytes(bytes) => Reply::Bulk(bytes),
        Payload::Reference(value) => Reply::Referred(value),
    },
    Vec<u8> => |bytes: Vec<u8>| Reply::Bulk(bytes.into()),
    String => |text: String| Reply::Bulk(text.into()),
    &'static str => |text: &'static str| Reply::Bulk(text.into()),
}

impl<T: Into<Reply>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Reply {
        value.map_or(Reply::Nil, Into::into)
    }
}
