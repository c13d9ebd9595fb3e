//! Finds entries without changing the sequence. Cold nodes are read through the cache.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::entry::compare;
use super::node::{Body, FIRST_TAG_BYTES, Node, first_word};
use super::tree::holder;
use super::{End, Entry, Pack, Packed, Sequence, Summary};
use crate::error::Result;
use crate::segment::{Address, Reader};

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

/// A look at what the next entries from a position will need from disk.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadPlan {
    /// The end that the walk moves away from.
    pub from: End,
    /// Entries to pass over first.
    pub skip: u64,
    pub count_max: u64,
    /// Stop after about this many bytes of chunks and values.
    pub bytes_max: u64,
    /// Whether offloaded values are wanted, or only chunks.
    pub values: bool,
    /// Whether the operation will fail without them, so that they are fetched with its next miss.
    pub needed: bool,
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
        let run = self.run_for(tag, reader)?;
        let Range { start, end } = run.positions;
        Ok(match Packed(run.bytes()).seek(tag, end - start) {
            Ok((index, entry)) => Ok((start + index, take(entry))),
            Err(index) => Err(start + index),
        })
    }

    /// The pack or leaf in which `tag` belongs.
    fn run_for(&self, tag: &[u8], reader: &mut Reader) -> Result<Run<'_>> {
        let last_pack = Packed(self.back.bytes()).next();
        if last_pack.is_some_and(|first| compare(first.tag, tag).is_le()) {
            return self.run_at(self.len() - 1, reader);
        }
        let leaf = leaf_for(&self.middle.roots, tag, self.front.len(), reader)?;
        Ok(leaf.unwrap_or_else(|| Run::of_pack(&self.front, 0)))
    }

    /// Asks for the records that a walk will need, as far as they can be known without waiting.
    /// Says whether that was all of them.
    pub fn plan_reads(&self, mut plan: ReadPlan, reader: &mut Reader) -> bool {
        let [near, far] = match plan.from {
            End::Left => [&self.front, &self.back],
            End::Right => [&self.back, &self.front],
        };
        plan.leaf(near.bytes(), near.summary, reader);
        let is_whole = plan.nodes(&self.middle.roots, reader);
        plan.leaf(far.bytes(), far.summary, reader);
        is_whole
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
            let (child, within) = node.cold_holder(address, within, reader)?;
            leaf_at(&[child], within, position, reader)?.detached()
        }
        (None, _) => {
            let Body::Leaf(entries) = node.read(reader)? else { unreachable!("its height is 0") };
            Run::of_leaf(Cow::Owned(entries), node, start)
        }
    })
}

/// `None` if `tag` comes before all of the nodes, whose first entry is at `start`.
fn leaf_for<'a>(
    nodes: &'a [Node],
    tag: &[u8],
    start: u64,
    reader: &mut Reader,
) -> Result<Option<Run<'a>>> {
    let word = first_word(tag);
    // The counts before the node are needed anyway, and memory is quickest when read in order.
    let lower = nodes.iter().take_while(|node| node.first_word < word);
    let mut low = lower.count();
    let mut high = low + nodes[low..].iter().take_while(|node| node.first_word == word).count();
    while low < high {
        let middle = (low + high) / 2;
        if starts_by(&nodes[middle], tag, reader)? { low = middle + 1 } else { high = middle }
    }
    let Some((node, before)) = nodes[..low].split_last() else {
        return Ok(None);
    };
    let start = start + before.iter().map(|node| node.summary.count).sum::<u64>();

    Ok(match node.view(reader)? {
        Cow::Borrowed(Body::Inner(children)) => leaf_for(children, tag, start, reader)?,
        Cow::Owned(Body::Inner(children)) => {
            leaf_for(&children, tag, start, reader)?.map(Run::detached)
        }
        Cow::Borrowed(Body::Leaf(entries)) => {
            Some(Run::of_leaf(Cow::Borrowed(entries), node, start))
        }
        Cow::Owned(Body::Leaf(entries)) => Some(Run::of_leaf(Cow::Owned(entries), node, start)),
    })
}

/// Whether a node's first tag is at most `tag`.
fn starts_by(node: &Node, tag: &[u8], reader: &mut Reader) -> Result<bool> {
    if node.first_tag.len() < FIRST_TAG_BYTES || !tag.starts_with(&node.first_tag) {
        return Ok(compare(&node.first_tag, tag).is_le());
    }
    let first = leaf_at(std::slice::from_ref(node), 0, 0, reader)?;
    Ok(Packed(first.bytes()).next().is_some_and(|entry| entry.tag <= tag))
}

impl ReadPlan {
    /// What an entry costs beside its value, so that tiny ones also use up the window.
    pub const ENTRY_BYTES: u64 = 16;

    fn is_done(&self) -> bool {
        self.count_max == 0 || self.bytes_max == 0
    }

    fn request(&self, address: Address, reader: &mut Reader) {
        if self.needed { reader.expect(address) } else { reader.hint(address) }
    }

    /// Counts entries as passed, without looking at them.
    fn pass(&mut self, summary: Summary) {
        let skipped = self.skip.min(summary.count);
        self.skip -= skipped;
        if skipped < summary.count {
            let unwanted = if self.values { 0 } else { summary.offloaded_bytes };
            let bytes = summary.bytes.saturating_sub(unwanted) + summary.count * Self::ENTRY_BYTES;
            self.count_max = self.count_max.saturating_sub(summary.count - skipped);
            self.bytes_max =
                self.bytes_max.saturating_sub(bytes / summary.count * (summary.count - skipped));
        }
    }

    fn leaf(&mut self, entries: &[u8], summary: Summary, reader: &mut Reader) {
        if !self.values || summary.offloaded_bytes == 0 || self.skip >= summary.count {
            return self.pass(summary);
        }
        let mut entries = Packed(entries);
        while let Some(entry) = entries.next_from(self.from).filter(|_| !self.is_done()) {
            if let Some(address) = entry.content.address().filter(|_| self.skip == 0) {
                self.request(address, reader);
            }
            self.pass(entry.summary());
        }
    }

    /// False if a node that refers to wanted records is not at hand.
    fn nodes(&mut self, nodes: &[Node], reader: &mut Reader) -> bool {
        let mut is_whole = true;
        for distance in 0..nodes.len() as u64 {
            if self.is_done() {
                break;
            }
            let node = &nodes[self.from.position(distance, nodes.len() as u64) as usize];
            if self.skip >= node.summary.count {
                self.pass(node.summary);
                continue;
            }
            let fetched;
            let body = match (&node.body, node.address) {
                (None, Some(address)) => {
                    self.request(address, reader);
                    let leads_on =
                        node.height > 0 || self.values && node.summary.offloaded_bytes > 0;
                    fetched =
                        leads_on.then(|| node.parse(reader.at_hand(address)?.ok()?)).flatten();
                    is_whole &= !leads_on || fetched.is_some();
                    &fetched
                }
                (body, _) => body,
            };
            match body {
                Some(Body::Leaf(entries)) => self.leaf(entries, node.summary, reader),
                Some(Body::Inner(children)) => is_whole &= self.nodes(children, reader),
                None => self.pass(node.summary),
            }
        }
        is_whole
    }
}
