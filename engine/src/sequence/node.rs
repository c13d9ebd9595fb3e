//! A subtree, in RAM, on disk or both.
//!
//! A node with an address has not changed since it was written, and all below it have addresses too.
//! Its record then owns the records that it refers to; otherwise the node itself does.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::{Packed, Summary, Tag};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::segment::{Address, Pager, Reader};

/// Longer tags are cut in the index, so that inner nodes stay small.
pub(super) const FIRST_TAG_BYTES: usize = 128;

const REMEMBERED_NODES: usize = 16;
const REMEMBERED_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
pub(crate) enum Body {
    Leaf(Bytes),
    Inner(Arc<Vec<Node>>),
}

// In this order, what a search reads of each node is in one cache line.
#[derive(Clone)]
#[repr(C)]
pub(crate) struct Node {
    /// The start of `first_tag`, which decides most comparisons without a look at the heap.
    pub(super) first_word: u64,
    pub summary: Summary,
    /// Zero for a leaf, and otherwise more than that of any child.
    pub height: u8,
    /// The tree's count of edits when one last passed through here, or zero.
    pub(super) edited_at: u32,
    /// The start of the first entry's tag.
    pub(super) first_tag: Tag,

    pub address: Option<Address>,
    pub(super) body: Option<Body>,
    /// The RAM that the body and all below it take.
    pub(super) heap_bytes: usize,
}

impl Node {
    pub(super) fn leaf(entries: Bytes, summary: Summary) -> Self {
        let tag = Packed(&entries).next().map_or(&[][..], |entry| entry.tag);
        let first_tag = Tag::from_slice(&tag[..tag.len().min(FIRST_TAG_BYTES)]);
        let heap_bytes = entries.len();
        Self {
            summary,
            height: 0,
            first_word: first_word(&first_tag),
            first_tag,
            address: None,
            body: Some(Body::Leaf(entries)),
            heap_bytes,
            edited_at: 0,
        }
    }

    pub(super) fn inner(children: Vec<Node>) -> Self {
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        let edited_at = children.iter().map(|child| child.edited_at).max().unwrap_or(0);
        let body = Some(Body::Inner(Arc::new(children)));
        let mut node = Self {
            summary: Summary::default(),
            height,
            first_tag: Tag::new(),
            first_word: 0,
            address: None,
            body,
            heap_bytes: 0,
            edited_at,
        };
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
            if let Some(first) = children.first().filter(|it| it.first_tag != self.first_tag) {
                (self.first_tag, self.first_word) = (first.first_tag.clone(), first.first_word);
            }
        }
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

    fn read_record<T>(
        &self,
        address: Address,
        reader: &mut Reader,
        decode: impl FnOnce(Bytes) -> Option<T>,
    ) -> Result<T> {
        let decoded = reader
            .read(address)
            .and_then(|record| decode(record).ok_or_else(|| reader.malformed(address)));
        decoded.map_err(|error| error.of_chunk(self.summary.count))
    }

    /// Like [`Node::read`], but a body in RAM is only borrowed.
    #[inline]
    pub(super) fn view(&self, reader: &mut Reader) -> Result<Cow<'_, Body>> {
        match &self.body {
            Some(body) => Ok(Cow::Borrowed(body)),
            None => self.read(reader).map(Cow::Owned),
        }
    }

    /// The child of a cold inner node that holds `position`, and the position within it. A lookup
    /// at random seldom passes the same node twice, so the other children are not decoded.
    pub(super) fn cold_holder(
        &self,
        address: Address,
        mut position: u64,
        reader: &mut Reader,
    ) -> Result<(Node, u64)> {
        self.read_record(address, reader, |record| {
            let mut input = Decoder(&record);
            for _ in 0..input.varint()? {
                let child = Child::decode(&mut input).filter(|it| it.height < self.height)?;
                match position.checked_sub(child.summary.count) {
                    Some(further) => position = further,
                    None => return Some((child.into_node()?, position)),
                }
            }
            None
        })
    }

    /// Checks and decodes this node's record. A reader passes through the same few cold nodes
    /// again and again, so each thread remembers its latest.
    pub(super) fn parse(&self, record: Bytes) -> Option<Body> {
        /// Holding the record keeps any other from getting its place in memory.
        type Parsed = (Bytes, (u8, Summary), Body);
        thread_local! {
            static LATEST: RefCell<VecDeque<Parsed>> = RefCell::default();
        }
        let expected = (self.height, self.summary);
        LATEST.with_borrow_mut(|latest| {
            let is_same = |(known, shape, _): &&Parsed| {
                std::ptr::eq(&**known, &*record) && *shape == expected
            };
            if let Some((_, _, body)) = latest.iter().find(is_same) {
                return Some(body.clone());
            }
            let body = self.decode(record.clone())?;
            if record.len() <= REMEMBERED_BYTES_MAX {
                latest.truncate(REMEMBERED_NODES - 1);
                latest.push_front((record, expected, body.clone()));
            }
            Some(body)
        })
    }

    fn decode(&self, record: Bytes) -> Option<Body> {
        if self.height == 0 {
            return (Packed(&record).check()? == self.summary).then_some(Body::Leaf(record));
        }
        let children = decode_all(&mut Decoder(&record))?;
        let lower = children.iter().all(|child| child.height < self.height);
        (lower && totals(&children).0 == self.summary).then(|| Body::Inner(Arc::new(children)))
    }

    /// Brings the body into RAM and gives up the address, so that the node can change.
    pub(super) fn thaw(&mut self, pager: &mut Pager) -> Result<&mut Body> {
        if let Some(address) = self.address {
            let body = self.read(&mut pager.reader)?;
            if !pager.release_for_change(address) {
                // The record lives on in a copy, which keeps its claim on all below.
                body.each_owned(&mut |address| pager.retain(address));
            }
            if let Body::Leaf(entries) = &body {
                self.heap_bytes = entries.len();
            }
            (self.address, self.body) = (None, Some(body));
            self.refresh();
        }
        Ok(self.body.as_mut().expect("a node is in RAM or on disk"))
    }

    /// Gives this node and all below it addresses.
    pub(super) fn flush(&mut self, pager: &mut Pager) {
        let record = match &mut self.body {
            Some(Body::Leaf(entries)) if self.address.is_none() => entries.clone(),
            Some(Body::Inner(children)) if self.address.is_none() => {
                Arc::make_mut(children).iter_mut().for_each(|child| child.flush(pager));
                let mut record = Vec::new();
                encode_all(children, &mut record);
                record.into_boxed_slice().into()
            }
            _ => return,
        };
        self.address = Some(pager.write_node(record));
    }

    pub(super) fn evict(&mut self, pager: &mut Pager) {
        self.flush(pager);
        (self.body, self.heap_bytes) = (None, 0);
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
            (Some(address), _) => visit(address),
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

pub(super) fn first_word(tag: &[u8]) -> u64 {
    (super::entry::lead(tag) >> 64) as u64
}

/// The entries in some nodes, and the RAM below them.
pub(super) type Totals = (Summary, usize);

pub(super) fn totals(nodes: &[Node]) -> Totals {
    let add = |(summary, bytes), node: &Node| (summary + node.summary, bytes + node.heap_bytes);
    nodes.iter().fold((Summary::default(), 0), add)
}

/// Encodes nodes that have addresses.
pub(super) fn encode_all(nodes: &[Node], out: &mut Vec<u8>) {
    out.varint(nodes.len() as u64);
    for node in nodes {
        out.push(node.height);
        out.varint(node.summary.count);
        out.varint(node.summary.bytes);
        out.varint(node.summary.offloaded_bytes);
        out.counted(&node.first_tag);
        node.address.expect("a node is flushed before it is encoded").encode(out);
    }
}

pub(super) fn decode_all(input: &mut Decoder) -> Option<Vec<Node>> {
    let len: usize = input.number()?;
    let mut nodes = Vec::with_capacity(len.min(input.0.len()));
    for _ in 0..len {
        nodes.push(Child::decode(input)?.into_node()?);
    }
    Some(nodes)
}

/// A node as its parent's record has it, decoded only as far as a search by rank needs.
struct Child<'a> {
    height: u8,
    summary: Summary,
    first_tag: &'a [u8],
    address: Decoder<'a>,
}

impl<'a> Child<'a> {
    #[inline(always)]
    fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        let height = input.byte()?;
        // Bounded so that no sum of them overflows.
        let mut total = || input.varint().filter(|total| *total < 1 << 56);
        let count = total().filter(|count| *count > 0)?;
        let summary = Summary { count, bytes: total()?, offloaded_bytes: total()? };
        let (first_tag, address) = (input.counted()?, *input);
        Address::skip(input)?;
        Some(Self { height, summary, first_tag, address })
    }

    fn into_node(mut self) -> Option<Node> {
        Some(Node {
            summary: self.summary,
            height: self.height,
            first_word: first_word(self.first_tag),
            first_tag: Tag::from_slice(self.first_tag),
            address: Some(Address::decode(&mut self.address)?),
            body: None,
            heap_bytes: 0,
            edited_at: 0,
        })
    }
}
