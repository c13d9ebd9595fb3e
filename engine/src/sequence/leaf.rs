//! Edits the entries of a leaf that is in RAM.

use super::pack::locate;
use super::{Node, Packed, Summary};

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

pub(super) fn edit_leaf(entries: &[u8], summary: Summary, index: u64, edit: &mut Edit) -> Node {
    let (entry, added) = edit.added.unwrap_or_default();
    let (gap, removed) = match &mut edit.removed {
        Some(out) => {
            let (range, removed) = locate(entries, index, summary.count);
            out.extend_from_slice(&entries[range.clone()]);
            (range, removed)
        }
        None => {
            let at = Packed(entries).offset(index, summary.count);
            (at..at, Summary::default())
        }
    };
    let edited = [&entries[..gap.start], entry, &entries[gap.end..]].concat();
    Node::leaf(edited.into(), summary + added - removed)
}

/// Both halves of `entries`, each with its totals.
pub(super) fn halve(entries: &[u8], summary: Summary) -> [(&[u8], Summary); 2] {
    let (left, right) = entries.split_at(Packed(entries).offset(summary.count / 2, summary.count));
    let left_summary = Packed(left).summary();
    [(left, left_summary), (right, summary - left_summary)]
}
