//! The contents of a keyspace, piece by piece.
//!
//! The format announces each series by its length, so some events carry *counts* for the
//! [`Writer`](crate::Writer). Readers learn them too late and leave them 0.

use std::fmt;
use std::str::FromStr;

/// One piece of a key.
///
/// Between [`Begin`](Event::Begin) and [`End`](Event::End), a stream is, in this order:
///
/// ```text
/// Entry*  Stream  (Group  Pending*  (Consumer Owned*)*  Released*)*  [Idempotence (Producer Produced*)*]
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event<'a> {
    /// A key starts.
    Begin(Key<'a>),
    /// The value of a string, an element of a list, or a member of a set.
    Element(&'a [u8]),
    /// A hash's field and its value.
    Field(&'a [u8], &'a [u8]),
    /// A sorted set's member and its score, which is never NaN.
    Scored(&'a [u8], f64),
    /// A stream's entry. IDs ascend.
    Entry(StreamId, &'a Fields),
    /// What a stream knows beside its entries.
    Stream(StreamInfo),
    /// A consumer group.
    Group(Group<'a>),
    /// An entry that the group delivered and that nobody has acknowledged. IDs ascend.
    Pending {
        /// The entry.
        id: StreamId,
        /// When it was last delivered, in Unix milliseconds.
        delivered_ms: u64,
        /// How often it was delivered.
        deliveries: u64,
    },
    /// A member of the group.
    Consumer(Consumer<'a>),
    /// A pending entry that the consumer holds.
    Owned(StreamId),
    /// A pending entry that `XNACK` gave back, which no consumer holds.
    Released(StreamId),
    /// A stream's settings for idempotent adds.
    Idempotence(Idempotence),
    /// A client that adds idempotently.
    Producer {
        /// Its name.
        name: &'a [u8],
        /// A count: the [`Event::Produced`] that follow.
        produced: u64,
    },
    /// The producer's own name for an entry, and the ID that the entry got.
    Produced(&'a [u8], StreamId),
    /// The key is complete.
    End,
    /// A key that cannot be expressed in events. Where that shows only midway, this takes the
    /// place of [`Event::End`].
    Unsupported {
        /// Its database.
        db: u64,
        /// Its name.
        name: &'a [u8],
        /// What it is, such as "an array".
        what: &'a str,
    },
    /// Something other than a key was passed over, such as "a function library".
    Ignored(&'static str),
}

/// The type of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One [`Event::Element`].
    String,
    /// [`Event::Element`]s from left to right.
    List,
    /// [`Event::Element`]s in any order.
    Set,
    /// [`Event::Field`]s.
    Hash,
    /// [`Event::Scored`] members in any order.
    SortedSet,
    /// See [`Event`].
    Stream,
}

/// The head of a key. A `DUMP` payload has no database, name or deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key<'a> {
    /// Its database.
    pub db: u64,
    /// Its name.
    pub name: &'a [u8],
    /// Its type.
    pub kind: Kind,
    /// When it expires, in Unix milliseconds.
    pub deadline_ms: Option<u64>,
    /// A count: its elements, fields, members or entries.
    pub len: u64,
    /// A count: about how many bytes those hold.
    pub bytes: u64,
}

/// The ID of a stream's entry, written `ms-seq`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    /// The first half, usually a time.
    pub ms: u64,
    /// The second half.
    pub seq: u64,
}

impl StreamId {
    /// Both halves, big-endian, so that bytes sort as IDs do.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.ms) << 64 | u128::from(self.seq)).to_be_bytes()
    }

    /// The inverse of [`StreamId::to_bytes`].
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self {
            ms: (both >> 64) as u64,
            seq: both as u64,
        }
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl FromStr for StreamId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('-')
            .and_then(|(ms, seq)| {
                Some(Self {
                    ms: ms.parse().ok()?,
                    seq: seq.parse().ok()?,
                })
            })
            .ok_or("a stream ID is two whole numbers, as in 1700000000000-0")
    }
}

/// The names and values of a stream's entry, alternating, in one reusable buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fields {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Fields {
    /// Appends a name or a value.
    pub fn push(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(part);
        self.ends.push(self.bytes.len());
    }

    /// Empties it and keeps its memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    /// Name, value, name, value and so on.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.ends.iter().enumerate().map(|(index, &end)| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
            &self.bytes[start..end]
        })
    }

    /// Each name with its value.
    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().step_by(2).zip(self.iter().skip(1).step_by(2))
    }

    /// The size of all names and values together.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }
}

/// See [`Event::Stream`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamInfo {
    /// The highest ID ever added.
    pub last_id: StreamId,
    /// The highest ID that `XDEL` removed.
    pub max_deleted_id: StreamId,
    /// How many entries were ever added.
    pub entries_added: u64,
    /// A count: the groups.
    pub groups: u64,
}

/// See [`Event::Group`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Group<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// The last entry that it delivered.
    pub last_id: StreamId,
    /// How many entries it has read, where that is known.
    pub entries_read: Option<u64>,
    /// A count: its pending entries, the released ones included.
    pub pending: u64,
    /// A count: its consumers.
    pub consumers: u64,
    /// A count: its released entries.
    pub released: u64,
}

/// See [`Event::Consumer`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Consumer<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// When it last tried to read or claim, in Unix milliseconds.
    pub seen_ms: u64,
    /// When it last succeeded.
    pub active_ms: Option<u64>,
    /// A count: the entries that it holds.
    pub owned: u64,
}

/// See [`Event::Idempotence`]. The default is Redis's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Idempotence {
    /// How long an add is remembered.
    pub duration_s: u64,
    /// How many adds are remembered for each producer.
    pub remembered_max: u64,
    /// How many idempotent adds made an entry.
    pub added: u64,
    /// How many were repeats.
    pub duplicates: u64,
    /// A count: the producers.
    pub producers: u64,
}

impl Default for Idempotence {
    fn default() -> Self {
        Self {
            duration_s: 100,
            remembered_max: 100,
            added: 0,
            duplicates: 0,
            producers: 0,
        }
    }
}
