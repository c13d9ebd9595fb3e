//! Finds the entries that cannot be read, by reading all that keys have in suspect segments.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::error::{Error, Location, Result};
use crate::keyspace::Place;
use crate::log::{Blob, SegmentId};
use crate::offline::Progress;
use crate::offline::finding::{Effect, Finding, Report};
use crate::offline::image::{Image, Visitor, name_of};
use crate::sequence::Node;
use crate::types::anatomy;

/// For each table, slot and part, the positions that are lost, in order.
pub type Losses = BTreeMap<(u16, u32), BTreeMap<u8, Vec<Range<u64>>>>;

/// `observe` sees every place of damage, and `report` each run of lost entries.
pub fn find(
    image: &Image,
    suspects: &BTreeSet<SegmentId>,
    progress: &dyn Progress,
    observe: &mut dyn FnMut(&Location),
    report: Report,
) -> Result<Losses> {
    let (place, losses) = (Place::default(), Losses::new());
    let mut finder = Finder {
        image,
        suspects,
        observe,
        report,
        place,
        part: 0,
        run: None,
        losses,
    };
    if !suspects.is_empty() {
        progress.begin("finding the affected keys", None);
        finder.walk(&image.state.keyspace, &image.fetcher, progress)?;
        finder.end_run();
    }
    Ok(finder.losses)
}

struct Finder<'a> {
    image: &'a Image,
    suspects: &'a BTreeSet<SegmentId>,
    observe: &'a mut dyn FnMut(&Location),
    report: Report<'a>,
    place: Place,
    part: u8,
    /// Neighbouring entries that were lost in one file make one finding.
    run: Option<Finding>,
    losses: Losses,
}

impl Finder<'_> {
    fn lose(&mut self, error: Error, positions: Range<u64>, tag: &[u8]) -> Result<()> {
        let mut finding = Finding::of(error, Effect::Nothing)?;
        let keyspace = &self.image.state.keyspace;
        let Some(key) = name_of(keyspace, self.place) else {
            return Ok(());
        };
        (self.observe)(&finding.at);
        if let Some(Finding {
            at,
            effect: Effect::Entries { positions: run, .. },
            ..
        }) = &mut self.run
            && (at.path == finding.at.path && run.end == positions.start)
        {
            run.end = positions.end;
            return Ok(());
        }
        self.end_run();
        let part = anatomy::part(keyspace.slot(self.place).head().0, self.part);
        let label = (part.label)(tag);
        finding.effect = Effect::Entries {
            key,
            part: part.name,
            positions,
            label,
        };
        self.run = Some(finding);
        Ok(())
    }

    fn end_run(&mut self) {
        let Some(finding) = self.run.take() else {
            return;
        };
        if let Effect::Entries { positions, .. } = &finding.effect {
            let parts = self
                .losses
                .entry((self.place.table, self.place.slot))
                .or_default();
            parts.entry(self.part).or_default().push(positions.clone());
        }
        (self.report)(finding);
    }
}

impl Visitor for Finder<'_> {
    fn wants(&self, node: &Node) -> bool {
        let is_suspect = node
            .home
            .is_some_and(|home| self.suspects.contains(&home.segment));
        is_suspect || node.height > 0 || node.summary.offloaded_bytes > 0
    }

    fn begin(&mut self, place: Place, part: u8) {
        self.end_run();
        (self.place, self.part) = (place, part);
    }

    fn value(&mut self, Blob { address, .. }: Blob, position: u64, tag: &[u8]) -> Result<()> {
        if self.suspects.contains(&address.segment)
            && let Err(error) = self.image.fetcher.read_now(address)
        {
            self.lose(error, position..position + 1, tag)?;
        }
        Ok(())
    }

    fn unreadable(&mut self, error: Error, node: &Node, positions: Range<u64>) -> Result<()> {
        self.lose(error, positions, node.first_tag())
    }
}
