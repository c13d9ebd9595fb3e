//! Values on their way into and out of sequences.

use bytes::Bytes;

use crate::segment::Blob;
use crate::sequence::{Content, Entry, Tag};

/// Bytes to be stored.
///
/// A slice is copied. [`Bytes`] that go to the value log are kept as they are, and stay in the
/// cache for a while, so they should not be a small part of a large allocation.
#[derive(Debug, Clone, Copy)]
pub struct Value<'a> {
    pub(super) content: Content<'a>,
    pub(super) shared: Option<&'a Bytes>,
    pub(super) offload: Offload,
}

/// When a value goes to the value log.
#[derive(Debug, Clone, Copy)]
pub(super) enum Offload {
    Never,
    IfLarge,
    Always,
}

impl<'a> Value<'a> {
    /// Metadata, which stays in its chunk whatever the threshold for offloading.
    #[inline]
    pub(crate) fn inline(bytes: &'a [u8]) -> Self {
        Self { offload: Offload::Never, ..bytes.into() }
    }

    /// Bytes that go to the value log whatever their size.
    pub(crate) fn offloaded(bytes: &'a [u8]) -> Self {
        Self { offload: Offload::Always, ..bytes.into() }
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.content.len()
    }

    /// The bytes of a value that a program has given, which is never a reference.
    pub(crate) fn given_bytes(&self) -> &'a [u8] {
        match self.content {
            Content::Inline(bytes) => bytes,
            Content::Offloaded(_) => unreachable!("only the types make references"),
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { content: Content::Inline(bytes), shared: None, offload: Offload::IfLarge }
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Value<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a Vec<u8>> for Value<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

impl<'a> From<&'a Bytes> for Value<'a> {
    fn from(bytes: &'a Bytes) -> Self {
        Self { content: Content::Inline(bytes), shared: Some(bytes), offload: Offload::IfLarge }
    }
}

/// A value as a sequence held it. A reference is good until its transaction ends.
#[derive(Debug, Clone)]
pub(crate) enum StoredValue {
    Inline(Bytes),
    Offloaded(Blob),
}

impl StoredValue {
    /// For storing it again. A reference is moved, not the bytes that it refers to.
    pub fn as_value(&self) -> Value<'_> {
        match self {
            Self::Inline(bytes) => bytes.into(),
            Self::Offloaded(blob) => Value {
                content: Content::Offloaded(*blob),
                shared: None,
                offload: Offload::IfLarge,
            },
        }
    }
}

/// A copy of an entry.
#[derive(Debug, Clone)]
pub(crate) struct OwnedEntry {
    pub tag: Tag,
    pub value: StoredValue,
}

impl OwnedEntry {
    /// An entry that is part of `run`, whose allocation it shares.
    #[inline]
    pub fn within(run: &Bytes, entry: Entry) -> Self {
        let value = match entry.content {
            Content::Inline(bytes) => StoredValue::Inline(run.slice_ref(bytes)),
            Content::Offloaded(blob) => StoredValue::Offloaded(blob),
        };
        Self { tag: Tag::from_slice(entry.tag), value }
    }
}

impl From<Content<'_>> for StoredValue {
    #[inline]
    fn from(content: Content) -> Self {
        match content {
            Content::Inline(bytes) => Self::Inline(Bytes::copy_from_slice(bytes)),
            Content::Offloaded(blob) => Self::Offloaded(blob),
        }
    }
}

impl From<Entry<'_>> for OwnedEntry {
    #[inline]
    fn from(entry: Entry) -> Self {
        Self { tag: Tag::from_slice(entry.tag), value: entry.content.into() }
    }
}
