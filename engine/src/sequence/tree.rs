//! The counted tree between a sequence's two packs.

use std::sync::Arc;

use bytes::Bytes;

use super::leaf::{Edit, halve};
use super::node::{Body, Node, Totals, totals};
use super::{End, Shape, Summary};
use crate::error::Result;
use crate::segment::Pager;

#[derive(Clone, Default)]
pub(super) struct Tree {
    pub roots: Vec<Node>,
    pub summary: Summary,
    /// The RAM below the roots.
    pub resident_bytes: usize,
    /// Counts edits in the middle, so that spilling can spare the places where they happen.
    pub edits: u32,
}

impl Tree {
    pub fn new(roots: Vec<Node>) -> Self {
        let mut tree = Self { roots, ..Self::default() };
        tree.refresh();
        tree
    }

    pub fn heap_bytes(&self) -> usize {
        self.resident_bytes + self.roots.capacity() * size_of::<Node>()
    }

    pub fn refresh(&mut self) {
        (self.summary, self.resident_bytes) = totals(&self.roots);
    }

    fn outermost(&self, end: End) -> Option<usize> {
        (!self.roots.is_empty()).then(|| end.position(0, self.roots.len() as u64) as usize)
    }

    pub fn attach(&mut self, end: End, node: Node, shape: Shape) {
        self.summary = self.summary + node.summary;
        self.resident_bytes += node.heap_bytes;
        self.roots.insert(if end == End::Left { 0 } else { self.roots.len() }, node);
        self.fold_when_wide(shape);
    }

    /// Takes the largest outermost node of at most `count_max` entries, or else the leaf.
    /// `prepare` sees it first and may refuse.
    pub fn detach(
        &mut self,
        end: End,
        count_max: u64,
        pager: &mut Pager,
        prepare: impl FnOnce(&mut Node, &mut Pager) -> Result<()>,
    ) -> Result<Option<Node>> {
        while let Some(index) = self.outermost(end) {
            let node = &mut self.roots[index];
            if node.height == 0 || node.summary.count <= count_max {
                self.resident_bytes -= node.heap_bytes;
                let prepared = prepare(node, pager);
                self.resident_bytes += node.heap_bytes;
                prepared?;
                return Ok(Some(self.remove_root(index)));
            }
            self.expand(index, pager)?;
        }
        Ok(None)
    }

    pub fn remove_root(&mut self, index: usize) -> Node {
        let node = self.roots.remove(index);
        self.summary = self.summary - node.summary;
        self.resident_bytes -= node.heap_bytes;
        node
    }

    /// Replaces an inner root with its children.
    pub fn expand(&mut self, index: usize, pager: &mut Pager) -> Result<()> {
        if let Body::Inner(children) = self.roots[index].thaw(pager)? {
            let children = Arc::unwrap_or_clone(std::mem::take(children));
            self.roots.splice(index..=index, children);
        }
        self.refresh();
        Ok(())
    }

    pub fn edit(
        &mut self,
        position: u64,
        edit: Edit,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<()> {
        let width = self.roots.len();
        self.edits = self.edits.wrapping_add(1);
        let mut all = (self.summary, self.resident_bytes);
        let edited =
            edit_among(&mut self.roots, &mut all, position, edit, self.edits, shape, pager);
        (self.summary, self.resident_bytes) = all;
        if self.roots.len() > width {
            self.fold_when_wide(shape.for_edits());
        }
        edited
    }
}

/// The index of the node that holds `position`, and the position within it.
pub(super) fn holder(nodes: &[Node], mut position: u64) -> (usize, u64) {
    for (index, node) in nodes.iter().enumerate() {
        if position < node.summary.count {
            return (index, position);
        }
        position -= node.summary.count;
    }
    (nodes.len(), position)
}

/// Edits the node that holds `position`, and keeps `all`, the totals of the nodes, right.
fn edit_among(
    nodes: &mut Vec<Node>,
    all: &mut Totals,
    position: u64,
    edit: Edit,
    now: u32,
    shape: Shape,
    pager: &mut Pager,
) -> Result<()> {
    let holder = holder(nodes, position);
    // An edit changes the holder or the node before it, and may merge that with a neighbour.
    let (start, after) = (holder.0.saturating_sub(2), nodes.len().saturating_sub(holder.0 + 2));
    let old = totals(&nodes[start..nodes.len() - after]);
    let edited = edit_holder(nodes, holder, edit, now, shape, pager);
    let new = totals(&nodes[start..nodes.len() - after]);
    *all = (all.0 + new.0 - old.0, all.1 + new.1 - old.1);
    debug_assert_eq!(*all, totals(nodes));
    edited
}

fn edit_holder(
    nodes: &mut Vec<Node>,
    (mut index, mut within): (usize, u64),
    mut edit: Edit,
    now: u32,
    shape: Shape,
    pager: &mut Pager,
) -> Result<()> {
    if let (None, Some((entry, summary)), 0) = (&edit.removed, edit.added, within) {
        // Between two nodes an entry joins the first, which is where a search for it has been. An
        // undo must not read, so it makes a leaf of its own rather than enter a stored node.
        let is_changed = |index: usize| nodes.get(index).is_some_and(|node| node.address.is_none());
        // Nor is a stored leaf read if the entry could not share it.
        let stays_apart = |leaf: &Node| {
            let stored_bytes = leaf.address.map_or(0, |address| address.len as usize);
            let lone_bytes = if leaf.summary.count == 1 { stored_bytes } else { 0 };
            leaf.height == 0 && !shape.fits(2, lone_bytes + entry.len())
        };
        if index > 0 && (is_changed(index - 1) || !edit.is_undo && !stays_apart(&nodes[index - 1]))
        {
            index -= 1;
            within = nodes[index].summary.count;
        } else if !is_changed(index) {
            nodes.insert(index, Node::leaf(Bytes::copy_from_slice(entry), summary));
            return Ok(());
        }
    }
    let node = &mut nodes[index];
    let (before, is_stored_leaf) = (node.summary, node.height == 0 && node.address.is_some());
    if is_stored_leaf && node.patch_with(within, &mut edit, shape, pager)? {
        node.edited_at = now;
        return Ok(());
    }
    // A leaf that is edited on disk stays large, which keeps the levels above it small. Nor
    // is an undo a reason to split.
    let is_cold_leaf = node.height == 0 && node.body.is_none();
    let fill = if is_cold_leaf || edit.is_undo { shape } else { shape.for_edits() };
    node.thaw(pager)?;
    match &mut node.body {
        Some(Body::Leaf(_)) => node.edit_leaf(within, &mut edit),
        Some(Body::Inner(children)) => {
            let own_bytes = children.capacity() * size_of::<Node>();
            let mut all = match Arc::get_mut(children) {
                Some(_) => (before, node.heap_bytes - own_bytes),
                None => totals(children),
            };
            let edited =
                edit_among(Arc::make_mut(children), &mut all, within, edit, now, shape, pager);
            node.set_totals(all);
            edited?;
        }
        None => unreachable!("the node was thawed"),
    }
    node.edited_at = now;
    if node.summary.count == 0 {
        nodes.remove(index);
    } else if node.summary.count >= before.count {
        split(nodes, index, fill);
    } else {
        merge(nodes, index.max(1) - 1, fill);
    }
    Ok(())
}

fn split(nodes: &mut Vec<Node>, index: usize, shape: Shape) {
    let node = &mut nodes[index];
    let [left, right] = match &mut node.body {
        Some(Body::Leaf(entries)) if !shape.fits(node.summary.count, entries.len()) => {
            halve(entries, node.summary)
                .map(|(half, summary)| Node::leaf(Bytes::copy_from_slice(half), summary))
        }
        Some(Body::Inner(children)) if children.len() > shape.fanout * 3 / 2 => {
            let (left, right) = children.split_at(children.len() / 2);
            [left, right].map(|half| Node { height: node.height, ..Node::inner(half.to_vec()) })
        }
        _ => return,
    };
    let edited_at = node.edited_at;
    *node = Node { edited_at, ..left };
    nodes.insert(index + 1, Node { edited_at, ..right });
}

/// Joins two small leaves that are both in RAM only.
fn merge(nodes: &mut Vec<Node>, index: usize, shape: Shape) {
    let [left, right, ..] = &nodes[index..] else {
        return;
    };
    let (None, None, Some(Body::Leaf(first)), Some(Body::Leaf(second))) =
        (left.address, right.address, &left.body, &right.body)
    else {
        return;
    };
    let summary = left.summary + right.summary;
    if shape.fits(summary.count * 2, (first.len() + second.len()) * 2) {
        let edited_at = left.edited_at.max(right.edited_at);
        nodes[index] =
            Node { edited_at, ..Node::leaf([&first[..], second].concat().into(), summary) };
        nodes.remove(index + 1);
    }
}
