//! Edits the entries of a leaf that is in RAM.

use super::pack::locate;
use super::{Body, Node, Packed, Summary};

/// A change at one position: a removal, an insertion, or both.
#[derive(Default)]
pub(super) struct Edit<'a> {
    /// Where the encoding of the removed entry is appended.
    pub removed: Option<&'a mut Vec<u8>>,
    /// An encoded entry and its totals.
    pub added: Option<(&'a [u8], Summary)>,
    /// Whether it puts back what was removed, and so must not read the disk.
    pub is_undo: bool,
}

impl Node {
    /// Edits the body of a leaf. Its address and its notes are the caller's business.
    pub(super) fn edit_leaf(&mut self, index: u64, edit: &mut Edit) {
        let Some(Body::Leaf(entries)) = &mut self.body else { unreachable!("the leaf is in RAM") };
        let (entry, added) = edit.added.unwrap_or_default();
        let (gap, removed) = match &mut edit.removed {
            Some(out) => {
                let (range, removed) = locate(entries, index, self.summary.count);
                out.extend_from_slice(&entries[range.clone()]);
                (range, removed)
            }
            None => {
                let at = Packed(entries).offset(index, self.summary.count);
                (at..at, Summary::default())
            }
        };
        *entries = [&entries[..gap.start], entry, &entries[gap.end..]].concat().into();
        (self.summary, self.heap_bytes) = (self.summary + added - removed, entries.len());
        if index == 0 {
            *self = Self::leaf(std::mem::take(entries), self.summary);
        }
    }
}

/// Both halves of `entries`, each with its totals.
pub(super) fn halve(entries: &[u8], summary: Summary) -> [(&[u8], Summary); 2] {
    let (left, right) = entries.split_at(Packed(entries).offset(summary.count / 2, summary.count));
    let left_summary = Packed(left).summary();
    [(left, left_summary), (right, summary - left_summary)]
}
