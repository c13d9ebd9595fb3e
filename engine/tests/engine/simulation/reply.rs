//! What a command answered, in a form that can be compared.

use std::fmt;

use bytes::Bytes;
use forebay_engine::Item;

#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Number(i128),
    Bytes(Bytes),
    Text(String),
    Array(Vec<Reply>),
}

impl Reply {
    pub fn debug(value: impl fmt::Debug) -> Self {
        Self::Text(format!("{value:?}"))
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
