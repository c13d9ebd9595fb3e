//! A subtree, in RAM, on disk or both.
//!
//! A node with an address has not changed since it was written, except that a leaf may have a
//! [patch](super::patch), and all below it have addresses too. Its record then owns the records
//! that it refers to; otherwise the node itself does.

use std::sync::Arc;

use bytes::Bytes;

use super::entry::{common_len, first_word};
use super::notes::Notes;
use super::record::encode_all;
use super::{Packed, Summary, Tag};
use crate::error::Result;
use crate::segment::{Address, Pager, Reader};

/// A node knows a first tag of up to this length whole. Longer ones are cut, so that inner nodes
/// stay small.
pub(crate) const WHOLE_TAG_BYTES: usize = 24;
/// What is kept of them beyond the prefix that the leaf's tags share. A search that agrees in all
/// that is kept must read the leaf, which it then nearly always needs anyway.
const DISTINCT_BYTES: usize = 8;
/// The most that is kept.
pub(super) const FIRST_TAG_BYTES: usize = 128;

#[derive(Clone)]
pub(crate) enum Body {
    Leaf(Bytes),
    Inner(Arc<Vec<Node>>),
}

// In this order, what a search reads of each node is in one cache line.
#[derive(Clone, Default)]
#[repr(C)]
pub(crate) struct Node {
    /// The start of `first_tag`, which decides most comparisons without a look at the heap.
    pub(super) first_word: u64,
    pub summary: Summary,
    /// Zero for a leaf, and otherwise more than that of any child.
    pub height: u8,
    /// Whether `first_tag` may lack its end.
    pub(super) is_cut: bool,
    /// Whether a change since the last flush has counted the read of this leaf that a replay needs.
    pub(super) is_read_in_replay: bool,
    /// The tree's count of edits when one last passed through here, or zero.
    pub(super) edited_at: u32,
    /// The start of the first entry's tag.
    pub(super) first_tag: Tag,

    pub address: Option<Address>,
    pub(super) body: Option<Body>,
    pub(super) notes: Notes,
    /// The RAM that the notes, the body and all below it take.
    pub(super) heap_bytes: usize,
}

impl Node {
    pub(super) fn leaf(entries: Bytes, summary: Summary) -> Self {
        let tag = Packed(&entries).next().map_or(&[][..], |entry| entry.tag);
        let mut kept = &tag[..tag.len().min(FIRST_TAG_BYTES)];
        if kept.len() > WHOLE_TAG_BYTES {
            let last = Packed(&entries).next_back().map_or(tag, |entry| entry.tag);
            kept = &kept[..kept.len().min(common_len(kept, last) + DISTINCT_BYTES)];
        }
        Self {
            summary,
            first_word: first_word(kept),
            first_tag: Tag::from_slice(kept),
            is_cut: kept.len() < tag.len(),
            heap_bytes: entries.len(),
            body: Some(Body::Leaf(entries)),
            ..Self::default()
        }
    }

    pub(super) fn inner(children: Vec<Node>) -> Self {
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        let edited_at = children.iter().map(|child| child.edited_at).max().unwrap_or(0);
        let body = Some(Body::Inner(Arc::new(children)));
        let mut node = Self { height, edited_at, body, ..Self::default() };
        node.refresh();
        node
    }

    /// Recomputes what an inner node knows of its children.
    pub(super) fn refresh(&mut self) {
        if let Some(Body::Inner(children)) = &self.body {
            self.set_totals(totals(children));
        }
    }

    /// Like [`Node::refresh`], given the totals of the children.
    pub(super) fn set_totals(&mut self, (summary, below): Totals) {
        if let Some(Body::Inner(children)) = &self.body {
            (self.summary, self.heap_bytes) =
                (summary, below + children.capacity() * size_of::<Self>());
            if let Some(first) = children.first() {
                (self.first_word, self.is_cut) = (first.first_word, first.is_cut);
                if self.first_tag != first.first_tag {
                    self.first_tag = first.first_tag.clone();
                }
            }
        }
    }

    /// Whether it is a clone of `other`. A body that is shared is copied before it is changed.
    pub(super) fn is_copy_of(&self, other: &Self) -> bool {
        let shares_body = match (&self.body, &other.body) {
            (Some(Body::Leaf(own)), Some(Body::Leaf(other))) => std::ptr::eq(&own[..], &other[..]),
            (Some(Body::Inner(own)), Some(Body::Inner(other))) => Arc::ptr_eq(own, other),
            (own, other) => own.is_none() && other.is_none(),
        };
        shares_body && self.address == other.address && self.notes == other.notes
    }

    /// The start of the first entry's tag.
    pub fn first_tag(&self) -> &[u8] {
        &self.first_tag
    }

    /// The body, read if need be but not kept.
    pub fn read(&self, reader: &mut Reader) -> Result<Body> {
        match (&self.body, self.address) {
            (Some(body), _) => Ok(body.clone()),
            (None, Some(address)) => self.read_record(address, reader, |record| self.parse(record)),
            (None, None) => unreachable!("a node is in RAM or on disk"),
        }
    }

    /// Like [`Node::read`], for a leaf.
    pub(super) fn entries(&self, reader: &mut Reader) -> Result<Bytes> {
        let Body::Leaf(entries) = self.read(reader)? else { unreachable!("its height is 0") };
        Ok(entries)
    }

    /// Brings the body into RAM and gives up the address, so that the node can change.
    pub(super) fn thaw(&mut self, pager: &mut Pager) -> Result<&mut Body> {
        if let Some(address) = self.address {
            let body = self.read(&mut pager.reader)?;
            if !pager.release_for_change(address) {
                // The record lives on in a copy, which keeps its claim on all below.
                body.each_owned(&mut |address| pager.retain(address));
                // What the patch added was this node's already.
                self.patch_addresses().for_each(|address| _ = pager.release(address));
            }
            if let Body::Leaf(entries) = &body {
                self.heap_bytes = entries.len();
            }
            (self.address, self.body, self.notes) = (None, Some(body), None);
            self.refresh();
        }
        Ok(self.body.as_mut().expect("a node is in RAM or on disk"))
    }

    /// Gives this node and all below it addresses.
    pub(super) fn flush(&mut self, pager: &mut Pager) {
        self.is_read_in_replay = false;
        let record = match &mut self.body {
            Some(Body::Leaf(entries)) if self.address.is_none() => entries.clone(),
            Some(Body::Inner(children)) if self.address.is_none() => {
                Arc::make_mut(children).iter_mut().for_each(|child| child.flush(pager));
                let mut record = Vec::new();
                encode_all(children, &mut record);
                pager.ledger.cold.copied_bytes += record.len() as u64;
                record.into_boxed_slice().into()
            }
            _ => return,
        };
        self.address = Some(pager.write_node(record));
    }

    /// The RAM that the body and all below it take.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// Leaves only the address in RAM.
    pub fn evict(&mut self, pager: &mut Pager) {
        self.flush(pager);
        (self.notes, self.body) = (self.notes_for_disk(), None);
        self.heap_bytes = self.notes_bytes();
    }

    /// Gives up the records of a leaf, if that needs no read. Says whether it did.
    pub fn release_at_once(&self, pager: &mut Pager) -> bool {
        let is_quick =
            self.height == 0 && (self.address.is_none() || self.summary.offloaded_bytes == 0);
        if is_quick {
            self.each_owned(&mut |address| _ = pager.release(address));
        }
        is_quick
    }

    /// Visits the records that this node owns directly.
    pub(super) fn each_owned(&self, visit: &mut impl FnMut(Address)) {
        match (self.address, &self.body) {
            (Some(address), _) => {
                [address].into_iter().chain(self.patch_addresses()).for_each(visit)
            }
            (None, Some(body)) if self.height > 0 || self.summary.offloaded_bytes > 0 => {
                body.each_owned(visit)
            }
            _ => {}
        }
    }
}

impl Body {
    pub(super) fn each_owned(&self, visit: &mut impl FnMut(Address)) {
        match self {
            Self::Leaf(entries) => Packed(entries).addresses().for_each(visit),
            Self::Inner(children) => children.iter().for_each(|child| child.each_owned(visit)),
        }
    }
}

/// The entries in some nodes, and the RAM below them.
pub(super) type Totals = (Summary, usize);

pub(super) fn totals(nodes: &[Node]) -> Totals {
    let add = |(summary, bytes), node: &Node| (summary + node.summary, bytes + node.heap_bytes);
    nodes.iter().fold((Summary::default(), 0), add)
}
