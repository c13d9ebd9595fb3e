//! Cuts unreadable entries out of their keys.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::offline::check::Losses;
use crate::offline::image::{Image, space_of};
use crate::segment::Pager;
use crate::sequence::{Body, End, Node, Packed, Sequence, Shape};
use crate::types::layout;

/// Removes the lost entries. This does not update the segments' accounts, so the image must be
/// recounted afterwards.
pub fn all(image: &mut Image, losses: &Losses) -> Result<()> {
    for ((table, name), parts) in losses {
        let Some(space) = space_of(&image.state.dataset.keyspace, *table) else {
            continue;
        };
        let Some(handle) = image.change(|store| store.find_as_stored(space, name))? else {
            continue;
        };
        image.rewrite_key(handle.place, |object, shape, pager| {
            parts.iter().try_for_each(|(&part, lost)| {
                let mut pruner =
                    Pruner { kept: Sequence::default(), lost, position: 0, shape, pager };
                let (front, roots, back) = object.part(part).pieces();
                pruner.entries(front)?;
                pruner.nodes(roots)?;
                pruner.entries(back)?;
                *object.part_mut(part) = pruner.kept;
                Ok::<_, Error>(())
            })
        })?;
        image.change(|store| layout::reconcile(store, handle))?;
    }
    Ok(())
}

/// Builds a sequence from the intact subtrees of another, and the intact entries around them.
struct Pruner<'a, 'p> {
    kept: Sequence,
    /// The ranges of lost entries that end after `position`.
    lost: &'a [Range<u64>],
    position: u64,
    shape: Shape,
    pager: &'a mut Pager<'p>,
}

impl Pruner<'_, '_> {
    /// How many of the next `count` entries are lost.
    fn lost_among(&mut self, count: u64) -> u64 {
        let (start, end) = (self.position, self.position + count);
        self.lost = &self.lost[self.lost.partition_point(|lost| lost.end <= start)..];
        let overlapping = self.lost.iter().take_while(|lost| lost.start < end);
        overlapping.map(|lost| lost.end.min(end) - lost.start.max(start)).sum()
    }

    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            let (count, end) = (node.summary.count, self.position + node.summary.count);
            match self.lost_among(count) {
                0 => self.kept.attach(End::Right, node.clone(), self.shape),
                lost if lost == count => {}
                _ => match node.read(&mut self.pager.reader)? {
                    Body::Leaf(entries) => self.entries(Packed(&entries))?,
                    Body::Inner(children) => self.nodes(&children)?,
                },
            }
            self.position = end;
        }
        Ok(())
    }

    fn entries(&mut self, entries: Packed) -> Result<()> {
        let mut encoding = Vec::new();
        for entry in entries {
            if self.lost_among(1) == 0 {
                encoding.clear();
                entry.encode(&mut encoding);
                self.kept.insert(
                    self.kept.len(),
                    &encoding,
                    entry.summary(),
                    self.shape,
                    self.pager,
                )?;
            }
            self.position += 1;
        }
        Ok(())
    }
}
