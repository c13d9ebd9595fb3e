//! The contents of a keyspace, piece by piece.
//!
//! The RDB format announces each series by its length, so some events carry *counts* for the
//! [`Writer`](crate::Writer). Readers learn them too late and leave them 0.

use forebay_engine::{Controls, HeldJob, Holding, Kind, Notes, Policy, StreamPiece};

/// One piece of a key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event<'a> {
    /// A key starts.
    Begin(Key<'a>),
    /// The value of a string, a list's next element from the left, or a member of a set.
    Element(&'a [u8]),
    /// A list's next element, if it has been claimed before. RDB does not keep how often.
    Retried {
        /// Its bytes.
        element: &'a [u8],
        /// Its claims so far.
        attempts: u32,
    },
    /// A list's next element, if it has a group or has failed. RDB keeps only its bytes.
    Noted {
        /// Its bytes.
        element: &'a [u8],
        /// Its claims so far.
        attempts: u32,
        /// What else is known of it.
        notes: &'a Notes,
    },
    /// A hash's field and its value.
    Field(&'a [u8], &'a [u8]),
    /// A sorted set's member and its score, which is never NaN.
    Scored(&'a [u8], f64),
    /// A piece of a stream.
    Stream(StreamPiece<'a>),
    /// The policy in a key of the kind [`Kind::Queue`], which stands beside the list of its name.
    /// RDB has no such keys.
    Policy(&'a Policy),
    /// The controls in such a key.
    Controls(&'a Controls),
    /// A job in such a key.
    Held(Holding, HeldJob, &'a [u8]),
    /// The same for a job with notes.
    NotedHeld(HeldItem<'a>),
    /// The key is complete.
    End,
    /// A key that cannot be expressed in events. If that is found only midway through a hash, this
    /// takes the place of [`Event::End`].
    Unsupported {
        /// Its database.
        db: u64,
        /// Its name.
        name: &'a [u8],
        /// What it is, such as "an array".
        what: &'a str,
        /// Whether only its size is in the way, so that a higher limit would admit it.
        is_too_large: bool,
    },
    /// The code of a function library, which belongs to no key.
    Library(&'a [u8]),
    /// The database that was selected in the stream of writes which follows a dump for a replica.
    StreamDb(u64),
    /// Something other than a key was passed over, such as "a module's own state".
    Ignored(&'static str),
}

/// A job that is not in its list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HeldItem<'a> {
    /// Why it is held, or `None` if it waits for its group.
    pub holding: Option<Holding>,
    /// Its times and counts.
    pub job: HeldJob,
    /// Its group, its holder and its last failure.
    pub notes: &'a Notes,
    /// Its bytes.
    pub element: &'a [u8],
}

impl<'a> From<HeldItem<'a>> for Event<'a> {
    fn from(item: HeldItem<'a>) -> Self {
        match item.holding {
            Some(holding) if item.notes.is_empty() => Self::Held(holding, item.job, item.element),
            _ => Self::NotedHeld(item),
        }
    }
}

impl<'a> Event<'a> {
    /// The simplest event for an element of a list.
    pub fn of_element(element: &'a [u8], attempts: u32, notes: &'a Notes) -> Self {
        match attempts {
            _ if !notes.is_empty() => Self::Noted { element, attempts, notes },
            0 => Self::Element(element),
            _ => Self::Retried { element, attempts },
        }
    }

    /// The job, if this is [`Event::Held`] or [`Event::NotedHeld`].
    pub fn held_item(self) -> Option<HeldItem<'a>> {
        match self {
            Self::Held(holding, job, element) => Some(HeldItem {
                holding: Some(holding),
                job,
                notes: const { &Notes::NONE },
                element,
            }),
            Self::NotedHeld(item) => Some(item),
            _ => None,
        }
    }

    /// About the size of this event in a request: its bytes, and 8 more for each argument.
    pub fn request_bytes(&self) -> u64 {
        let argument = |bytes: &[u8]| bytes.len() as u64 + 8;
        match *self {
            Event::Element(bytes) | Event::Scored(bytes, _) => argument(bytes),
            Event::Field(field, value) => argument(field) + argument(value),
            Event::Stream(StreamPiece::Entry(_, fields)) => fields.slices().map(argument).sum(),
            _ => 0,
        }
    }

    /// Whether this is an element, field, member or entry, which is what [`Key::len`] counts.
    pub fn is_item(&self) -> bool {
        use Event::{Element, Field, Noted, Retried, Scored, Stream};
        matches!(
            self,
            Element(_)
                | Retried { .. }
                | Noted { .. }
                | Field(..)
                | Scored(..)
                | Stream(StreamPiece::Entry(..))
        )
    }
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
    /// How many elements, fields, members or entries it has. Readers leave this 0.
    pub len: u64,
    /// About how many bytes a stream's entries hold. Readers leave this 0.
    pub bytes: u64,
}
