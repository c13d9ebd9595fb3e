//! Adds and removes entries. Who owns their values is the caller's business.

use bytes::Bytes;

use super::leaf::{Edit, halve};
use super::node::{Body, Node};
use super::{End, Sequence, Shape, Summary};
use crate::error::Result;
use crate::segment::Pager;

/// Fewer entries than this are quicker removed one by one.
const DETACHED_COUNT_MIN: u64 = 4;

impl Sequence {
    /// Adds an encoded entry, whose totals are `summary`, so that it is at `position`.
    #[inline]
    pub fn insert(
        &mut self,
        position: u64,
        entry: &[u8],
        summary: Summary,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        self.add::<false>(position, entry, summary, shape, pager)
    }

    /// Undoes the last change, which was the removal of this entry. It reads nothing.
    pub fn restore(
        &mut self,
        position: u64,
        entry: &[u8],
        summary: Summary,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        self.add::<true>(position, entry, summary, shape, pager)
    }

    #[inline]
    fn add<const IS_UNDO: bool>(
        &mut self,
        position: u64,
        entry: &[u8],
        summary: Summary,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        let (len, back_start) = (self.len(), self.len() - self.back.len());
        // A short sequence keeps to one pack, whichever end it grows at.
        let only = |pack: &super::Pack| {
            pack.len() == len && shape.fits(len + 1, pack.bytes().len() + entry.len())
        };
        let (end, index) = if only(&self.back) {
            (End::Right, position)
        } else if only(&self.front) || position < self.front.len().max(1) {
            (End::Left, position)
        } else if position >= back_start {
            (End::Right, position - back_start)
        } else {
            return self.middle.edit(
                position - self.front.len(),
                Edit { removed: None, added: Some((entry, summary)), is_undo: IS_UNDO },
                shape,
                pager,
            );
        };
        let pack = self.pack_mut(end);
        if shape.fits(pack.len() + 1, pack.bytes().len() + entry.len()) {
            pack.insert(index, entry, summary);
        } else if index == pack.edge(end) {
            self.freeze(end, shape);
            self.pack_mut(end).insert(0, entry, summary);
        } else {
            pack.insert(index, entry, summary);
            self.freeze_inner_half(end, shape);
        }
        Ok(())
    }

    /// Removes the entry at `position` and appends its encoding to `out`.
    #[inline]
    pub fn remove(
        &mut self,
        position: u64,
        out: &mut Vec<u8>,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        let len = self.len();
        if position >= self.front.len() && position < len - self.back.len() {
            match position {
                0 => self.refill(End::Left, pager)?,
                _ if position == len - 1 => self.refill(End::Right, pager)?,
                _ => {
                    return self.middle.edit(
                        position - self.front.len(),
                        Edit { removed: Some(out), ..Edit::default() },
                        shape,
                        pager,
                    );
                }
            }
        }
        match position.checked_sub(len - self.back.len()) {
            Some(index) => self.back.remove(index, out),
            None => self.front.remove(position, out),
        }
        Ok(())
    }

    /// Like [`Sequence::remove`] and then [`Sequence::insert`], but a leaf is copied only once.
    pub fn replace(
        &mut self,
        position: u64,
        out: &mut Vec<u8>,
        (entry, summary): (&[u8], Summary),
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        match position.checked_sub(self.front.len()) {
            Some(within) if within < self.middle.summary.count => {
                let edit =
                    Edit { removed: Some(out), added: Some((entry, summary)), is_undo: false };
                self.middle.edit(within, edit, shape, pager)
            }
            // Neither step reads the disk at a position in a pack.
            _ => {
                self.remove(position, out, shape, pager)?;
                self.insert(position, entry, summary, shape, pager)
            }
        }
    }

    /// Takes at most `count_max` entries from an end: part of a pack, or a whole subtree without
    /// reading its leaves. `None` means that the outermost entry must be removed by itself.
    pub fn detach(&mut self, end: End, count_max: u64, pager: &mut Pager) -> Result<Option<Node>> {
        let pack = self.pack_mut(end);
        if !pack.is_empty() {
            let count = count_max.min(pack.len());
            return Ok((count >= DETACHED_COUNT_MIN).then(|| pack.split_off(end, count)));
        }
        let too_long = |node: &Node| node.summary.count > count_max;
        let thaw_if_kept = |node: &mut Node, pager: &mut Pager| match too_long(node) {
            true => node.thaw(pager).map(drop),
            false => Ok(()),
        };
        match self.middle.detach(end, count_max, pager, thaw_if_kept)? {
            Some(leaf) if too_long(&leaf) => {
                self.unpack(end, &leaf);
                self.detach(end, count_max, pager)
            }
            detached => Ok(detached),
        }
    }

    /// Makes a subtree the outermost at an end.
    pub fn attach(&mut self, end: End, node: Node, shape: Shape) {
        self.freeze(end, shape);
        self.middle.attach(end, node, shape);
    }

    /// Fills an empty pack with the nearest leaf.
    fn refill(&mut self, end: End, pager: &mut Pager) -> Result<()> {
        self.detach(end, 0, pager).map(drop)
    }

    fn unpack(&mut self, end: End, leaf: &Node) {
        let Some(Body::Leaf(entries)) = &leaf.body else { unreachable!("the leaf was thawed") };
        self.pack_mut(end).set(entries, leaf.summary);
    }

    /// Turns a pack into the tree's outermost leaf.
    pub(super) fn freeze(&mut self, end: End, shape: Shape) {
        let pack = self.pack_mut(end);
        if !pack.is_empty() {
            let leaf = Node::leaf(Bytes::copy_from_slice(pack.bytes()), pack.summary);
            pack.set(&[], Summary::default());
            self.middle.attach(end, leaf, shape);
        }
    }

    fn freeze_inner_half(&mut self, end: End, shape: Shape) {
        let pack = self.pack_mut(end);
        let whole = std::mem::take(pack);
        let [left, right] = halve(whole.bytes(), whole.summary);
        let (outer, inner) = if end == End::Left { (left, right) } else { (right, left) };
        pack.set(outer.0, outer.1);
        self.middle.attach(end, Node::leaf(Bytes::copy_from_slice(inner.0), inner.1), shape);
    }
}
