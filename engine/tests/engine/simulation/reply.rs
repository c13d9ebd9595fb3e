//! What a command answered, in a form that can be compared.

use std::fmt;

use bytes::Bytes;
use forebay_engine::{Item, Scored, StreamEntry, StreamId};

use super::model::queue::Picture;

#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Number(i128),
    Bytes(Bytes),
    Text(String),
    Array(Vec<Reply>),
    Queues(Box<Picture>),
    /// The call failed for a reason outside the data, and the transaction went on.
    Ignored,
}

impl Reply {
    pub fn debug(value: impl fmt::Debug) -> Self {
        Self::Text(format!("{value:?}"))
    }

    /// The items of an array. Any other reply has none.
    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// An item of an array, or nil.
    pub fn at(&self, index: usize) -> &Self {
        self.items().get(index).unwrap_or(&Self::Nil)
    }

    pub fn bytes(&self) -> Option<&Bytes> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn number(&self) -> Option<u64> {
        if let Self::Number(number) = *self { number.try_into().ok() } else { None }
    }

    /// The first place where two replies differ.
    pub fn difference(&self, other: &Self) -> String {
        let (Self::Array(ours), Self::Array(theirs)) = (self, other) else {
            return format!("{self:?} against {other:?}");
        };
        let lengths = format!("{} against {} items", ours.len(), theirs.len());
        match ours.iter().zip(theirs).position(|(a, b)| a != b) {
            Some(at) => format!("{lengths}, at {at}: {}", ours[at].difference(&theirs[at])),
            None => lengths,
        }
    }
}

/// Cuts what is long.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queues(picture) => write!(f, "{picture:?}"),
            Self::Ignored => f.write_str("ignored"),
            Self::Nil => f.write_str("nil"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Bytes(bytes) if bytes.len() <= 12 => write!(f, "{bytes:?}"),
            Self::Bytes(bytes) => write!(f, "{:?}..{}", bytes.slice(..8), bytes.len()),
            Self::Text(text) => f.write_str(text),
            Self::Array(items) if items.len() <= 4 => write!(f, "{items:?}"),
            Self::Array(items) => write!(f, "{:?}..{}", &items[..3], items.len()),
        }
    }
}

macro_rules! conversions {
    ($($from:ty: $convert:expr,)*) => {$(
        impl From<$from> for Reply {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    (): |()| Self::Nil,
    bool: |flag| Self::Number(i128::from(flag)),
    u64: |number| Self::Number(i128::from(number)),
    i64: |number| Self::Number(i128::from(number)),
    usize: |number| Self::Number(number as i128),
    f64: Self::debug,
    &str: Self::debug,
    Bytes: Self::Bytes,
    Scored: |scored: Scored| (scored.member, scored.score).into(),
    StreamId: Self::debug,
    StreamEntry: |entry: StreamEntry| (entry.id, Vec::from_iter(entry.fields.iter())).into(),
    Picture: |picture| Self::Queues(Box::new(picture)),
    Item: |item: Item| (item.tag, item.value).into(),
}

impl<T: Into<Self>> From<Option<T>> for Reply {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, |value| Self::Array(vec![value.into()]))
    }
}

impl<T: Into<Self>> From<Vec<T>> for Reply {
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<A: Into<Self>, B: Into<Self>> From<(A, B)> for Reply {
    fn from((first, second): (A, B)) -> Self {
        Self::Array(vec![first.into(), second.into()])
    }
}
