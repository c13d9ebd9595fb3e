//! Nodes as records: writing them, checking and decoding them, and searching one undecoded.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::entry::first_word;
use super::node::{FIRST_TAG_BYTES, totals};
use super::notes::Notes;
use super::{Body, Node, Packed, Summary, Tag};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::segment::{Address, Reader};

const REMEMBERED_NODES: usize = 16;
const REMEMBERED_BYTES_MAX: usize = 16 << 10;

/// Flags in the byte of a child's height.
const IS_CUT: u8 = 0x40;
const HAS_NOTES: u8 = 0x80;

impl Node {
    pub(super) fn read_record<T>(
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

    /// Goes through the children of a cold inner node for as long as `enters` accepts them, given
    /// how many entries precede each. Returns the last that it did, with that number. A lookup at
    /// random seldom passes the same node twice, so the other children are not decoded.
    #[inline]
    pub(super) fn cold_child(
        &self,
        address: Address,
        reader: &mut Reader,
        mut enters: impl FnMut(&Child, u64) -> bool,
    ) -> Result<Option<(Node, u64)>> {
        self.read_record(address, reader, |record| {
            let (mut input, mut last, mut before) = (Decoder(&record), None, 0);
            for _ in 0..input.varint()? {
                let child = Child::decode(&mut input).filter(|it| it.height < self.height)?;
                if !enters(&child, before) {
                    break;
                }
                let end = before + child.summary.count;
                (last, before) = (Some((child, before)), end);
                (end <= self.summary.count).then_some(())?;
            }
            last.map_or(Some(None), |(child, before)| Some(Some((child.into_node()?, before))))
        })
    }

    /// Checks and decodes this node's record. A reader passes through the same few cold nodes
    /// again and again, so each thread remembers its latest.
    pub(super) fn parse(&self, record: Bytes) -> Option<Body> {
        /// Holding the record keeps any other from getting its place in memory.
        type Parsed = (Bytes, (u8, Summary), Notes, Body);
        thread_local! {
            static LATEST: RefCell<VecDeque<Parsed>> = RefCell::default();
        }
        let expected = (self.height, self.summary);
        LATEST.with_borrow_mut(|latest| {
            let is_same = |(known, shape, notes, _): &&Parsed| {
                std::ptr::eq(&**known, &*record) && *shape == expected && *notes == self.notes
            };
            if let Some((.., body)) = latest.iter().find(is_same) {
                return Some(body.clone());
            }
            let body = self.decode(record.clone())?;
            if record.len() <= REMEMBERED_BYTES_MAX {
                latest.truncate(REMEMBERED_NODES - 1);
                latest.push_front((record, expected, self.notes.clone(), body.clone()));
            }
            Some(body)
        })
    }

    fn decode(&self, record: Bytes) -> Option<Body> {
        if self.height == 0 {
            let patch = self.patch();
            let entries = if patch.0.is_empty() { record } else { patch.apply(&record)?.into() };
            return (Packed(&entries).check()? == self.summary).then_some(Body::Leaf(entries));
        }
        let children = decode_all(&mut Decoder(&record))?;
        let lower = children.iter().all(|child| child.height < self.height);
        (lower && totals(&children).0 == self.summary).then(|| Body::Inner(Arc::new(children)))
    }
}

/// Encodes nodes that have addresses.
pub(super) fn encode_all(nodes: &[Node], out: &mut Vec<u8>) {
    out.varint(nodes.len() as u64);
    for node in nodes {
        assert!(node.height < IS_CUT, "heights are logarithmic");
        let notes = node.notes_for_disk();
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        out.push(node.height | flag(IS_CUT, node.is_cut) | flag(HAS_NOTES, notes.is_some()));
        out.varint(node.summary.count);
        out.varint(node.summary.bytes);
        out.varint(node.summary.offloaded_bytes);
        out.counted(&node.first_tag);
        node.address.expect("a node is flushed before it is encoded").encode(out);
        notes.iter().for_each(|notes| out.counted(notes));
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

/// The address of what [`encode_all`] wrote, if that is one leaf.
pub(super) fn decode_sole_leaf(input: &mut Decoder) -> Option<Address> {
    let only = (input.varint()? == 1).then(|| Child::decode(input))??;
    Address::decode(&mut { only.address }).filter(|_| only.height == 0)
}

/// A node as its parent's record has it, decoded only as far as a search needs.
pub(super) struct Child<'a> {
    height: u8,
    summary: Summary,
    pub first_tag: &'a [u8],
    pub is_cut: bool,
    address: Decoder<'a>,
    notes: Option<&'a [u8]>,
}

impl<'a> Child<'a> {
    #[inline(always)]
    fn decode(input: &mut Decoder<'a>) -> Option<Self> {
        let flags = input.byte()?;
        // Bounded so that no sum of them overflows.
        let mut total = || input.varint().filter(|total| *total < 1 << 56);
        let count = total().filter(|count| *count > 0)?;
        let summary = Summary { count, bytes: total()?, offloaded_bytes: total()? };
        let (first_tag, address) = (input.counted()?, *input);
        Address::skip(input)?;
        let notes = if flags & HAS_NOTES != 0 { Some(input.counted()?) } else { None };
        // Version 1 has no flag, and cuts tags at this one length.
        let is_cut = flags & IS_CUT != 0 || first_tag.len() >= FIRST_TAG_BYTES;
        let height = flags & !(IS_CUT | HAS_NOTES);
        Some(Self { height, summary, first_tag, is_cut, address, notes })
    }

    fn into_node(mut self) -> Option<Node> {
        let mut node = Node {
            summary: self.summary,
            height: self.height,
            first_word: first_word(self.first_tag),
            first_tag: Tag::from_slice(self.first_tag),
            is_cut: self.is_cut,
            address: Some(Address::decode(&mut self.address)?),
            notes: self.notes.map(Arc::from),
            ..Node::default()
        };
        node.heap_bytes = node.notes_bytes();
        node.has_valid_notes().then_some(node)
    }
}
