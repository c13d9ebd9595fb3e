//! Moves a sequence out of RAM, and takes and gives up its claims on the log.

use std::sync::Arc;

use super::node::{Body, Node};
use super::{End, Packed, Sequence, Shape};
use crate::error::{Error, Result};
use crate::segment::{Address, Pager};
use crate::tuning::memory::{END_LEAVES, INNER_PATIENCE, SPILL_BYTES_MIN};

impl Sequence {
    /// Whether [`Sequence::spill_all`] would free memory.
    pub fn is_spillable(&self) -> bool {
        !self.is_shallow() || self.packed_bytes() >= SPILL_BYTES_MIN
    }

    /// The bytes of the entries in the two packs.
    pub fn packed_bytes(&self) -> usize {
        self.front.bytes().len() + self.back.bytes().len()
    }

    /// Whether the tree is on disk and has few roots, so that the encoding is short.
    pub fn is_shallow(&self) -> bool {
        self.middle.roots.len() <= 16 && self.middle.roots.iter().all(|root| root.body.is_none())
    }

    /// Moves a lone leaf that has changed to a pack, where it can be encoded without an address.
    pub fn settle(&mut self) {
        if let ([Node { address: None, body: Some(Body::Leaf(entries)), summary, .. }], true) =
            (&self.middle.roots[..], self.back.is_empty())
        {
            self.back.set(entries, *summary);
            self.middle = super::Tree::default();
        }
    }

    /// Evicts about `bytes` of the tree, starting near `from` and sparing both ends.
    pub fn spill_middle(&mut self, from: End, bytes: usize, shape: Shape, pager: &mut Pager) {
        let spared = END_LEAVES * shape.leaf_bytes as u64;
        if self.middle.resident_bytes as u64 > 2 * spared {
            // So few edits cannot have touched all that is in RAM.
            let recent_edits = (self.middle.resident_bytes / shape.leaf_bytes / 2) as u32;
            let mut eviction =
                Eviction { from, left_bytes: bytes, edits: self.middle.edits, recent_edits };
            eviction.among(&mut self.middle.roots, [true; 2], pager);
            // Unless the leaves are oversized, as they are with very long names.
            if eviction.left_bytes == bytes {
                Eviction { recent_edits: 0, ..eviction }.among(
                    &mut self.middle.roots,
                    [true; 2],
                    pager,
                );
            }
            self.middle.refresh();
        }
    }

    /// Evicts all of the tree but its ends, however recently it was edited.
    pub fn spill_edited(&mut self, pager: &mut Pager) {
        let (from, left_bytes, edits) = (End::Left, usize::MAX, self.middle.edits);
        let mut eviction = Eviction { from, left_bytes, edits, recent_edits: 0 };
        eviction.among(&mut self.middle.roots, [true; 2], pager);
        self.middle.refresh();
    }

    /// Leaves only a few addresses in RAM.
    pub fn spill_all(&mut self, shape: Shape, pager: &mut Pager) {
        if self.packed_bytes() >= SPILL_BYTES_MIN {
            self.freeze(End::Left, shape);
            self.freeze(End::Right, shape);
        }
        self.middle.fold_idle();
        for root in &mut self.middle.roots {
            root.evict(pager);
            root.drop_sketch();
        }
        self.middle.roots.shrink_to_fit();
        self.middle.refresh();
        self.front.shrink();
        self.back.shrink();
    }

    /// Gives every node of the tree an address, as encoding requires.
    pub fn flush(&mut self, pager: &mut Pager) {
        self.middle.roots.iter_mut().for_each(|root| root.flush(pager));
    }

    /// Makes this clone an owner of all that the original owns.
    pub fn retain_all(&self, pager: &mut Pager) {
        self.each_owned(&mut |address| pager.retain(address));
    }

    /// Visits the records that the sequence owns directly: not those that cold nodes own.
    pub fn each_owned(&self, visit: &mut impl FnMut(Address)) {
        Packed(self.front.bytes()).addresses().for_each(&mut *visit);
        self.middle.roots.iter().for_each(|root| root.each_owned(visit));
        Packed(self.back.bytes()).addresses().for_each(visit);
    }

    /// Empties the packs and releases their values.
    pub fn release_packs(&mut self, pager: &mut Pager) {
        for pack in [&mut self.front, &mut self.back].map(std::mem::take) {
            if pack.summary.offloaded_bytes > 0 {
                Packed(pack.bytes()).addresses().for_each(|address| _ = pager.release(address));
            }
        }
    }

    /// Removes or opens up the last root, releasing its records. It reads only nodes that
    /// are the last to refer to others.
    pub fn release_step(&mut self, pager: &mut Pager) -> Result<()> {
        let Some(index) = self.middle.roots.len().checked_sub(1) else {
            return Ok(());
        };
        let node = &self.middle.roots[index];
        let leads_on = |node: &Node| node.height > 0 || node.summary.offloaded_bytes > 0;
        if leads_on(node)
            && !node.address.is_some_and(|address| pager.ledger.liveness.is_shared(address))
        {
            match node.read(&mut pager.reader) {
                Ok(Body::Inner(children)) => {
                    let cold =
                        children.iter().filter(|child| child.body.is_none() && leads_on(child));
                    cold.filter_map(|child| child.address)
                        .for_each(|address| pager.reader.hint(address));
                    return self.middle.expand(index, pager);
                }
                Ok(leaf) if node.address.is_some() => {
                    // What the patch added is released below, with the node's own record.
                    node.patch_addresses().for_each(|address| pager.retain(address));
                    leaf.each_owned(&mut |address| _ = pager.release(address))
                }
                Ok(_) => {}
                Err(Error::Damaged(damage)) => {
                    tracing::warn!("{damage}; what it referred to stays on disk until a repair");
                }
                Err(error) => return Err(error),
            }
        }
        self.middle.remove_root(index).each_owned(&mut |address| _ = pager.release(address));
        Ok(())
    }
}

/// One round of taking memory from a tree's middle.
struct Eviction {
    from: End,
    left_bytes: usize,
    edits: u32,
    /// Nodes that one of this many last edits touched are spared.
    recent_edits: u32,
}

impl Eviction {
    /// `is_end` says which of the two ends of `nodes` is an end of the whole tree.
    fn among(&mut self, nodes: &mut [Node], is_end: [bool; 2], pager: &mut Pager) {
        let (len, from) = (nodes.len() as u64, self.from);
        for index in (0..len).map(|distance| from.position(distance, len)) {
            let node = &mut nodes[index as usize];
            if self.left_bytes == 0 {
                return;
            }
            if node.body.is_none() {
                continue;
            }
            let reach = if node.height == 0 { END_LEAVES } else { 1 };
            let near = [is_end[0] && index < reach, is_end[1] && index + reach >= len];
            let age = self.edits.wrapping_sub(node.edited_at);
            let age = if node.height == 0 { age } else { age / INNER_PATIENCE };
            let is_recent = node.edited_at != 0 && age < self.recent_edits;
            let spared = near[0] || near[1] || is_recent;
            let in_part = spared || node.heap_bytes > self.left_bytes;
            if let Some(Body::Inner(children)) = node.body.as_mut().filter(|_| in_part) {
                self.among(Arc::make_mut(children).as_mut_slice(), near, pager);
                node.refresh();
            }
            if !spared && self.left_bytes > 0 {
                let before = node.heap_bytes;
                node.evict(pager);
                let freed_bytes = before.saturating_sub(node.heap_bytes);
                self.left_bytes = self.left_bytes.saturating_sub(freed_bytes);
            }
        }
    }
}
