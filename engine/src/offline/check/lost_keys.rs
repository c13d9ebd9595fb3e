//! Counts and names the keys in the stretches of an index that cannot be read.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::keyspace::index::{self, DEADLINES, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Flags, Object, Space};
use crate::offline::Progress;
use crate::offline::finding::{Effect, Finding, Report};
use crate::offline::image::{Image, Leaves, Piece, places, stored_key};
use crate::segment::Address;
use crate::sequence::{Entry, Packed};

/// No more of the keys in one stretch are named.
const NAMES_MAX: usize = 1000;

/// The unreadable stretches of one index, in its order.
#[derive(Default)]
pub struct LostKeys(Vec<Stretch>);

struct Stretch {
    finding: Finding,
    first_tag: Vec<u8>,
    /// The tag that follows it, unless it is the last.
    end: Option<Vec<u8>>,
    count: u64,
    names: BTreeSet<Vec<u8>>,
    /// Whether leaves of it were found without their parent, which held their latest changes.
    is_salvaged: bool,
}

impl LostKeys {
    /// Shows `visit` each readable entry of [`KEYS`], with the chunk that it is in.
    pub fn read(
        image: &Image,
        index: &Object,
        progress: &dyn Progress,
        mut visit: impl FnMut(Entry, StoredKey, Option<Address>) -> Result<()>,
    ) -> Result<Self> {
        let (mut lost, mut last_tag) = (Self::default(), Vec::new());
        for piece in Leaves::new(index.part(KEYS), &image.fetcher, progress) {
            match piece {
                Piece::Unreadable(error, node) => {
                    // A parent may have only the start of a tag, which can precede the last one.
                    last_tag.push(0);
                    last_tag = last_tag.max(node.first_tag().to_vec());
                    lost.add(error, &last_tag, node.summary.count)?
                }
                Piece::Entries(entries, home) => Packed(&entries).try_for_each(|entry| {
                    lost.end_at(entry.tag);
                    entry.tag.clone_into(&mut last_tag);
                    match stored_key(&image.directory, entry, home) {
                        Ok(key) => visit(entry, key, home),
                        Err(error) => lost.add(error, entry.tag, 1),
                    }
                })?,
            }
        }
        Ok(lost)
    }

    fn add(&mut self, error: Error, first_tag: &[u8], count: u64) -> Result<()> {
        self.end_at(first_tag);
        let (finding, first_tag) = (Finding::of(error, Effect::Index)?, first_tag.to_vec());
        let (end, names) = (None, BTreeSet::new());
        self.0.push(Stretch { finding, first_tag, end, count, names, is_salvaged: false });
        Ok(())
    }

    fn end_at(&mut self, tag: &[u8]) {
        if let Some(last) = self.0.last_mut() {
            last.end.get_or_insert_with(|| tag.to_vec());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, tag: &[u8]) -> bool {
        self.position(tag).is_some()
    }

    fn position(&self, tag: &[u8]) -> Option<usize> {
        let at = self.0.partition_point(|stretch| *stretch.first_tag <= *tag).checked_sub(1)?;
        self.0[at].end.as_deref().is_none_or(|end| tag < end).then_some(at)
    }

    /// Notes that the key with this tag is not lost after all.
    fn save(&mut self, tag: &[u8]) -> Option<&mut Stretch> {
        let stretch = self.position(tag).map(|at| &mut self.0[at])?;
        stretch.count = stretch.count.saturating_sub(1);
        Some(stretch)
    }

    /// Notes that the key with this tag was found in a leaf that has lost its parent.
    pub fn salvage(&mut self, tag: &[u8]) {
        self.save(tag).into_iter().for_each(|stretch| stretch.is_salvaged = true);
    }

    /// Notes that the keys which the slots of a table override are not lost.
    pub fn save_overridden(&mut self, image: &Image, number: u16) {
        let keyspace = &image.state.dataset.keyspace;
        let table = keyspace.table(number);
        for place in places(keyspace).filter(|place| place.table == number) {
            if !self.is_empty() && table.flags(place.slot).contains(Flags::STORED) {
                self.save(&index::key_tag(table.slot(place.slot).key()));
            }
        }
    }

    /// Reports each stretch, with the names that its parent and the other parts of `index` have.
    /// `is_saved` says whether a name has been found elsewhere.
    pub fn report(
        mut self,
        image: &Image,
        space: Space,
        index: &Object,
        mut is_saved: impl FnMut(&[u8]) -> Result<bool>,
        report: Report,
    ) -> Result<()> {
        let (Some(db), false) = (space.db(), self.is_empty()) else { return Ok(()) };
        let table = image.state.dataset.keyspace.table_of(space);
        let firsts: Vec<_> = self.0.iter().map(|stretch| stretch.first_tag.clone()).collect();
        let mut note = |name: &[u8]| {
            let stretch = self.position(&index::key_tag(name)).map(|at| &mut self.0[at]);
            if let Some(Stretch { names, count, .. }) = stretch
                && names.len() < NAMES_MAX.min(*count as usize)
                && table.find(name).is_none()
                && !is_saved(name)?
            {
                names.insert(name.to_vec());
            }
            Ok::<_, Error>(())
        };
        // A parent has only the start of a long tag, and then the order does not fit the name.
        let whole_name = |tag| index::name_in(tag).filter(|name| *index::key_tag(name) == *tag);
        firsts.iter().filter_map(|tag| whole_name(tag)).try_for_each(&mut note)?;
        for part in [DEADLINES, QUEUES] {
            for piece in Leaves::new(index.part(part), &image.fetcher, &()) {
                let Piece::Entries(entries, _) = piece else { continue };
                let names = Packed(&entries).filter_map(|entry| match part {
                    DEADLINES => index::split_deadline_tag(entry.tag).map(|(_, name)| name),
                    _ => index::name_in(entry.tag),
                });
                names.into_iter().try_for_each(&mut note)?;
            }
        }
        for Stretch { mut finding, count, names, is_salvaged, .. } in self.0 {
            if is_salvaged {
                report(Finding { effect: Effect::Keys { names: Vec::new() }, ..finding.clone() });
            }
            if count > 0 {
                finding.effect = Effect::StoredKeys { db, count, names: Vec::from_iter(names) };
            }
            if count > 0 || !is_salvaged {
                report(finding);
            }
        }
        Ok(())
    }
}
