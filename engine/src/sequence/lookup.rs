//! Finds entries without changing the sequence. Cold nodes are read through the cache.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::entry::{compare, first_word};
use super::node::{Body, Node};
use super::record::Child;
use super::tree::holder;
use super::{End, Entry, Pack, Packed, Sequence, Summary};
use crate::error::Result;
use crate::segment::Reader;

/// A pack or a leaf.
pub(crate) struct Run<'a> {
    packed: &'a [u8],
    leaf: Option<Cow<'a, Bytes>>,
    /// The positions of its entries.
    pub positions: Range<u64>,
    /// Whether any of their values is in the value log.
    pub has_references: bool,
}

impl<'a> Run<'a> {
    fn of_pack(pack: &'a Pack, start: u64) -> Self {
        Self::new(pack.bytes(), None, pack.summary, start)
    }

    fn of_leaf(leaf: Cow<'a, Bytes>, node: &Node, start: u64) -> Self {
        Self::new(&[], Some(leaf), node.summary, start)
    }

    fn new(packed: &'a [u8], leaf: Option<Cow<'a, Bytes>>, total: Summary, start: u64) -> Self {
        let positions = start..start + total.count;
        Self { packed, leaf, positions, has_references: total.offloaded_bytes > 0 }
    }

    /// For a leaf that was reached through nodes which are not kept.
    fn detached(self) -> Run<'static> {
        let leaf = Some(Cow::Owned(self.keep(self.bytes())));
        Run { packed: &[], leaf, positions: self.positions, has_references: self.has_references }
    }

    fn bytes(&self) -> &[u8] {
        self.leaf.as_deref().map_or(self.packed, |leaf| leaf)
    }

    /// `None` for a pack.
    pub(super) fn leaf(&self) -> Option<&Bytes> {
        self.leaf.as_deref()
    }

    /// Like [`Sequence::find`], for a tag that belongs in this run.
    #[inline]
    pub(super) fn seek<T>(
        &self,
        tag: &[u8],
        take: impl FnOnce(Entry) -> T,
    ) -> Result<(u64, T), u64> {
        let Range { start, end } = self.positions;
        match Packed(self.bytes()).seek(tag, end - start) {
            Ok((index, entry)) => Ok((start + index, take(entry))),
            Err(index) => Err(start + index),
        }
    }

    /// Those of its entries that are in `wanted`, and how many they are.
    pub fn clip(&self, wanted: &Range<u64>) -> (Packed<'_>, u64) {
        let Range { start, end } = self.positions;
        let (from, to) = (wanted.start.max(start) - start, wanted.end.min(end) - start);
        let from_byte = Packed(self.bytes()).offset(from, end - start);
        let rest = &self.bytes()[from_byte..];
        (Packed(&rest[..Packed(rest).offset(to - from, end - start - from)]), to - from)
    }

    /// Keeps a part of its bytes, without a copy where it can.
    pub fn keep(&self, part: &[u8]) -> Bytes {
        match &self.leaf {
            Some(leaf) => leaf.slice_ref(part),
            None => Bytes::copy_from_slice(part),
        }
    }
}

/// Where a tag belongs.
pub(super) enum Home<'a> {
    Run(Run<'a>),
    /// It is absent, and would be at this position.
    Gap(u64),
}

impl Home<'_> {
    fn detached(self) -> Home<'static> {
        match self {
            Self::Run(run) => Home::Run(run.detached()),
            Self::Gap(position) => Home::Gap(position),
        }
    }
}

impl Sequence {
    /// The pack or leaf that holds `position`.
    #[inline]
    pub fn run_at(&self, position: u64, reader: &mut Reader) -> Result<Run<'_>> {
        let (front_end, back_start) = (self.front.len(), self.len() - self.back.len());
        if position < front_end {
            return Ok(Run::of_pack(&self.front, 0));
        }
        if position >= back_start {
            return Ok(Run::of_pack(&self.back, back_start));
        }
        leaf_at(&self.middle.roots, position - front_end, position, reader)
    }

    /// Calls `visit` with the entries at `positions`, starting from one end of them.
    pub fn visit<T>(
        &self,
        mut positions: Range<u64>,
        from: End,
        reader: &mut Reader,
        mut visit: impl FnMut(u64, Entry, &mut Reader) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        while !positions.is_empty() {
            let next = |positions: &Range<u64>| {
                positions.start + from.position(0, positions.end - positions.start)
            };
            let run = self.run_at(next(&positions), reader)?;
            let (mut entries, _) = run.clip(&positions);
            while let Some(entry) = entries.next_from(from) {
                if let ControlFlow::Break(found) = visit(next(&positions), entry, reader)? {
                    return Ok(Some(found));
                }
                match from {
                    End::Left => positions.start += 1,
                    End::Right => positions.end -= 1,
                }
            }
        }
        Ok(None)
    }

    /// In a sequence sorted by tag: the position of `tag`, or else where it would go.
    pub fn seek(&self, tag: &[u8], reader: &mut Reader) -> Result<Result<u64, u64>> {
        Ok(self.find(tag, reader, |_| ())?.map(|(position, ())| position))
    }

    /// Like [`Sequence::seek`], and also gives what `take` makes of the entry.
    #[inline]
    pub fn find<T>(
        &self,
        tag: &[u8],
        reader: &mut Reader,
        take: impl FnOnce(Entry) -> T,
    ) -> Result<Result<(u64, T), u64>> {
        Ok(match self.home_of(tag, reader)? {
            Home::Run(run) => run.seek(tag, take),
            Home::Gap(position) => Err(position),
        })
    }

    pub(super) fn home_of(&self, tag: &[u8], reader: &mut Reader) -> Result<Home<'_>> {
        let last_pack = Packed(self.back.bytes()).next();
        if last_pack.is_some_and(|first| compare(first.tag, tag).is_le()) {
            return self.run_at(self.len() - 1, reader).map(Home::Run);
        }
        let home = home_among(&self.middle.roots, tag, self.front.len(), reader)?;
        Ok(home.unwrap_or_else(|| Home::Run(Run::of_pack(&self.front, 0))))
    }

    /// Whether any chunk or value could be on disk.
    pub fn reaches_disk(&self) -> bool {
        !self.middle.roots.is_empty()
            || self.front.summary.offloaded_bytes + self.back.summary.offloaded_bytes > 0
    }
}

fn leaf_at<'a>(
    nodes: &'a [Node],
    within: u64,
    position: u64,
    reader: &mut Reader,
) -> Result<Run<'a>> {
    let (index, within) = holder(nodes, within);
    let (node, start) = (&nodes[index], position - within);
    Ok(match (&node.body, node.address) {
        (Some(Body::Inner(children)), _) => leaf_at(children, within, position, reader)?,
        (Some(Body::Leaf(entries)), _) => Run::of_leaf(Cow::Borrowed(entries), node, start),
        (None, Some(address)) if node.height > 0 => {
            let child = node.cold_child(address, reader, |_, before| before <= within)?;
            let holds = |(child, before): &(Node, u64)| within < before + child.summary.count;
            let Some((child, before)) = child.filter(holds) else {
                return Err(reader.malformed(address).of_chunk(node.summary.count));
            };
            leaf_at(&[child], within - before, position, reader)?.detached()
        }
        (None, _) => Run::of_leaf(Cow::Owned(node.entries(reader)?), node, start),
    })
}

/// `None` if `tag` comes before all of the nodes, whose first entry is at `start`.
fn home_among<'a>(
    nodes: &'a [Node],
    tag: &[u8],
    start: u64,
    reader: &mut Reader,
) -> Result<Option<Home<'a>>> {
    let word = first_word(tag);
    // The counts before the node are needed anyway, and memory is quickest when read in order.
    let lower = nodes.iter().take_while(|node| node.first_word < word);
    let mut low = lower.count();
    let mut high = match nodes.last() {
        // Tags that start with a time or a group often agree in their first word.
        Some(last) if last.first_word == word => nodes.len(),
        _ => low + nodes[low..].iter().take_while(|node| node.first_word == word).count(),
    };
    while low < high {
        let middle = (low + high) / 2;
        if starts_by(&nodes[middle], tag, reader)? { low = middle + 1 } else { high = middle }
    }
    let Some((node, before)) = nodes[..low].split_last() else {
        return Ok(None);
    };
    let start = start + before.iter().map(|node| node.summary.count).sum::<u64>();
    match &node.body {
        Some(Body::Inner(children)) => home_among(children, tag, start, reader),
        Some(Body::Leaf(entries)) => {
            Ok(Some(Home::Run(Run::of_leaf(Cow::Borrowed(entries), node, start))))
        }
        None => home_in_cold(node, tag, start, reader),
    }
}

fn home_in_cold(
    node: &Node,
    tag: &[u8],
    start: u64,
    reader: &mut Reader,
) -> Result<Option<Home<'static>>> {
    let Some(address) = node.address.filter(|_| node.height > 0) else {
        let follows_all = node.summary.count == 1 && !tag.starts_with(&node.first_tag);
        let gap = if follows_all { Some(1) } else { node.sketch().and_then(|it| it.gap_for(tag)) };
        return Ok(Some(match gap {
            Some(index) => Home::Gap(start + index),
            None => Home::Run(Run::of_leaf(Cow::Owned(node.entries(reader)?), node, start)),
        }));
    };
    let mut is_decided = true;
    let enters = |child: &Child, _| {
        let starts_by = known_to_start_by(child.first_tag, child.is_cut, tag);
        is_decided &= starts_by.is_some();
        starts_by == Some(true)
    };
    let child = node.cold_child(address, reader, enters)?;
    if !is_decided && let Body::Inner(children) = node.read(reader)? {
        return Ok(home_among(&children, tag, start, reader)?.map(Home::detached));
    }
    child.map_or(Ok(None), |(child, before)| home_in_cold(&child, tag, start + before, reader))
}

/// Whether a first tag is at most `tag`, unless that depends on what was cut from it.
#[inline]
fn known_to_start_by(first_tag: &[u8], is_cut: bool, tag: &[u8]) -> Option<bool> {
    (!is_cut || !tag.starts_with(first_tag)).then(|| compare(first_tag, tag).is_le())
}

/// Whether a node's first tag is at most `tag`.
fn starts_by(node: &Node, tag: &[u8], reader: &mut Reader) -> Result<bool> {
    if let Some(starts_by) = known_to_start_by(&node.first_tag, node.is_cut, tag) {
        return Ok(starts_by);
    }
    let first = leaf_at(std::slice::from_ref(node), 0, 0, reader)?;
    Ok(Packed(first.bytes()).next().is_some_and(|entry| entry.tag <= tag))
}
