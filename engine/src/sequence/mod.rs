//! The one data structure: a sequence of entries, reached by rank or, if its tags are in order,
//! by tag. Every type is made of these.
//!
//! Each end is a mutable pack. Between them is a counted tree of immutable leaves, any subtree of
//! which can be on disk. The root's children differ in height, lowest at the ends, so a push never
//! reads the disk and a pop reads each node once. Changes in the middle of a stored leaf wait in
//! a [`patch`], and a [`sketch`] tells where a new tag goes, so most insertions read no leaf either.
//!
//! A call that returns an error, [`Error::Retry`](crate::Error::Retry) included, may have brought
//! nodes into RAM but has not changed the entries. Nothing that it brought in leaves before the
//! next spill, so undoing a change never needs the disk.

mod edit;
mod encoding;
mod entry;
mod finger;
mod fold;
mod leaf;
mod lookup;
mod node;
mod notes;
mod pack;
mod patch;
mod plan;
mod record;
mod residence;
mod sketch;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use entry::{Content, Entry, Packed, Summary, Tag};
pub(crate) use finger::Finger;
pub(crate) use node::{Body, Node, WHOLE_TAG_BYTES};
use pack::Pack;
use patch::Patch;
pub(crate) use plan::ReadPlan;
use tree::Tree;

use crate::tuning::memory::{
    DENSE_PATCH_BYTES_DIVISOR, PATCH_BYTES_DIVISOR, PATCH_CHANGES_DIVISOR,
};

/// An end of a list, or the direction from it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The head, where index 0 is.
    Left,
    /// The tail, where index -1 is.
    Right,
}

impl End {
    /// The other end.
    pub fn opposite(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// The position that is `distance` from this end among `len` entries.
    pub(crate) fn position(self, distance: u64, len: u64) -> u64 {
        match self {
            Self::Left => distance,
            Self::Right => len - 1 - distance,
        }
    }
}

/// The sizes to which leaves and inner nodes are filled.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    leaf_bytes: usize,
    /// Bounds the scan within a leaf.
    leaf_entries: u64,
    fanout: usize,
    /// Whether leaves that are edited stay as large as others.
    is_dense: bool,
}

impl Shape {
    pub fn new(chunk_bytes: usize) -> Self {
        Self {
            leaf_bytes: chunk_bytes,
            leaf_entries: 128,
            fanout: (chunk_bytes / 256).clamp(3, 32),
            is_dense: false,
        }
    }

    /// For a sequence that is edited only on its way to disk. Small leaves would make each later
    /// pass over it take several times the reads.
    pub fn dense(self) -> Self {
        Self { is_dense: true, ..self }
    }

    /// For nodes that are edited. Each edit searches them and copies a leaf, so they are smaller.
    fn for_edits(self) -> Self {
        let fanout = (self.fanout / 2).max(3);
        if self.is_dense {
            return Self { fanout, ..self };
        }
        Self {
            leaf_bytes: self.leaf_bytes / 2,
            leaf_entries: self.leaf_entries / 4,
            fanout,
            ..self
        }
    }

    /// Whether a leaf that has `entries` with its patch can still do without a new record.
    fn fits_patch(self, patch: Patch, entries: u64) -> bool {
        let divisor = if self.is_dense { DENSE_PATCH_BYTES_DIVISOR } else { PATCH_BYTES_DIVISOR };
        patch.0.len() <= self.leaf_bytes / divisor && patch.len() <= entries / PATCH_CHANGES_DIVISOR
    }

    /// A single entry always fits.
    fn fits(self, entries: u64, bytes: usize) -> bool {
        entries <= 1 || entries <= self.leaf_entries && bytes <= self.leaf_bytes
    }
}

/// Cloning shares the tree's nodes. The clone owns no records until [`Sequence::retain_all`].
#[derive(Clone, Default)]
pub(crate) struct Sequence {
    front: Pack,
    middle: Tree,
    back: Pack,
}

impl Sequence {
    pub fn len(&self) -> u64 {
        self.front.len() + self.middle.summary.count + self.back.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn summary(&self) -> Summary {
        self.front.summary + self.middle.summary + self.back.summary
    }

    /// The left pack, the roots of the tree, and the right pack.
    pub fn pieces(&self) -> (Packed<'_>, &[Node], Packed<'_>) {
        (Packed(self.front.bytes()), &self.middle.roots, Packed(self.back.bytes()))
    }

    pub fn heap_bytes(&self) -> usize {
        self.front.heap_bytes() + self.middle.heap_bytes() + self.back.heap_bytes()
    }

    /// Whether this is a clone of `other`, and neither has been changed or spilled since.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let (roots, other_roots) = (&self.middle.roots, &other.middle.roots);
        roots.len() == other_roots.len()
            && roots.iter().zip(other_roots).all(|(root, other)| root.is_copy_of(other))
            && self.front.bytes() == other.front.bytes()
            && self.back.bytes() == other.back.bytes()
    }

    fn pack_mut(&mut self, end: End) -> &mut Pack {
        match end {
            End::Left => &mut self.front,
            End::Right => &mut self.back,
        }
    }
}
