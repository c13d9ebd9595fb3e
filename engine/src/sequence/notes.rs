//! What a parent knows of a stored leaf beyond its totals: a [patch](super::patch) and a
//! [sketch](super::sketch). They are one string, the same in RAM and in the parent's record.

use std::sync::Arc;

use super::leaf::Edit;
use super::pack::locate;
use super::patch::Patch;
use super::sketch::Sketch;
use super::{Body, Node, Packed, Shape};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::segment::{Address, Pager};

/// The patch as a string, and then any sketch.
pub(super) type Notes = Option<Arc<[u8]>>;

/// `add_sketch` appends the sketch, if there is one.
fn notes(patch: Patch, add_sketch: impl FnOnce(&mut Vec<u8>)) -> Notes {
    let mut notes = Vec::with_capacity(patch.0.len() + 320);
    notes.counted(patch.0);
    add_sketch(&mut notes);
    (notes.len() > 1).then(|| notes[..].into())
}

impl Node {
    fn split_notes(&self) -> Option<(Patch<'_>, &[u8])> {
        let mut input = Decoder(self.notes.as_deref()?);
        Some((Patch(input.counted()?), input.0))
    }

    pub(super) fn patch(&self) -> Patch<'_> {
        self.split_notes().unwrap_or_default().0
    }

    /// Only a leaf that is not in RAM has one.
    #[inline]
    pub(super) fn sketch(&self) -> Option<Sketch<'_>> {
        Sketch::new(self.split_notes()?.1, &self.first_tag)
    }

    pub(super) fn notes_bytes(&self) -> usize {
        self.notes.as_ref().map_or(0, |notes| notes.len() + 2 * size_of::<usize>())
    }

    /// The values that this node refers to beside those that its record does.
    pub fn patch_addresses(&self) -> impl Iterator<Item = Address> {
        self.patch().addresses()
    }

    /// Whether notes from disk fit their node.
    pub(super) fn has_valid_notes(&self) -> bool {
        let Some((patch, sketch)) = self.split_notes() else {
            return self.notes.is_none();
        };
        let total = self.summary;
        self.height == 0
            && (sketch.is_empty() || self.sketch().is_some_and(|it| it.len() == total.count))
            && patch.check().is_some_and(|added| {
                added.count < total.count
                    && added.bytes <= total.bytes
                    && added.offloaded_bytes <= total.offloaded_bytes
            })
    }

    /// The notes that stand in for the body once that has left RAM. A leaf that was only ever
    /// appended to is not worth a sketch.
    pub(super) fn notes_for_disk(&self) -> Notes {
        match &self.body {
            Some(Body::Leaf(entries)) if self.edited_at != 0 => {
                notes(self.patch(), |out| Sketch::build(Packed(entries), &self.first_tag, out))
            }
            _ => self.notes.clone(),
        }
    }

    /// For a leaf that is not in RAM.
    pub(super) fn drop_sketch(&mut self) {
        self.notes = notes(self.patch(), |_| ());
        self.heap_bytes = self.notes_bytes();
    }

    /// Notes an edit of a stored leaf in its patch, if it can go there. Says whether it did.
    pub(super) fn patch_with(
        &mut self,
        index: u64,
        edit: &mut Edit,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<bool> {
        let (removes, entry) = (edit.removed.is_some(), edit.added.map(|(entry, _)| entry));
        let pending = self.patch().added_at(index).filter(|_| removes);
        let patch = self.patch().edited(index, removes, entry);
        let count = self.summary.count + u64::from(entry.is_some()) - u64::from(removes);
        let has_room = shape.fits_patch(Patch(&patch), count);
        let is_patchable = match &self.body {
            // A leaf in RAM that must be split gets new records anyway.
            Some(Body::Leaf(entries)) => {
                let bytes = entries.len() + entry.map_or(0, <[u8]>::len);
                has_room
                    && (entry.is_none() || edit.is_undo || shape.for_edits().fits(count, bytes))
            }
            // Undoing an edit must not need the disk.
            _ => has_room || edit.is_undo || pending.is_some() && entry.is_none(),
        };
        if index == 0 || !is_patchable {
            return Ok(false);
        }

        let stored;
        let removed = match pending {
            None if removes => {
                stored = self.entries(&mut pager.reader)?;
                let (span, summary) = locate(&stored, index, self.summary.count);
                if Packed(&stored[span.clone()]).addresses().next().is_some() {
                    return Ok(false);
                }
                Some((&stored[span], summary))
            }
            _ => pending.map(|entry| (entry, Packed(entry).summary())),
        };
        let is_read = removes && pending.is_none();
        let tag = entry.and_then(|entry| Packed(entry).next()).map(|entry| entry.tag);
        let notes = notes(Patch(&patch), |out| {
            self.sketch().into_iter().for_each(|it| it.edit_into(index, removes, tag, out));
        });

        if self.body.is_some() {
            self.edit_leaf(index, edit);
        } else {
            let (entry, removed) = removed.unwrap_or_default();
            edit.removed.iter_mut().for_each(|out| out.extend_from_slice(entry));
            self.summary = self.summary + edit.added.unwrap_or_default().1 - removed;
            self.heap_bytes = 0;
        }
        self.notes = notes;
        self.heap_bytes += self.notes_bytes();
        if is_read && !std::mem::replace(&mut self.is_read_in_replay, true) {
            pager.ledger.count_read_in_replay();
        }
        Ok(true)
    }
}
