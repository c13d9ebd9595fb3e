//! Finds the entries that cannot be read, by reading all that keys have in suspect segments.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::error::{Error, Location, Result};
use crate::keyspace::Object;
use crate::offline::Progress;
use crate::offline::finding::{Effect, Finding, KeyName, Report};
use crate::offline::image::{Image, Key, Visitor};
use crate::segment::{Blob, SegmentId};
use crate::sequence::Node;
use crate::types::layout;

/// For each table, key and part, the positions that are lost, in order.
pub type Losses = BTreeMap<(u16, Vec<u8>), BTreeMap<u8, Vec<Range<u64>>>>;

/// `observe` sees every place of damage, and `report` each run of lost entries.
pub fn find(
    image: &Image,
    suspects: &BTreeSet<SegmentId>,
    progress: &dyn Progress,
    observe: &mut dyn FnMut(&Location),
    report: Report,
) -> Result<Losses> {
    let (runs, losses) = (Vec::new(), Losses::new());
    let mut finder =
        LossFinder { image, suspects, observe, report, key: None, part: 0, runs, losses };
    if !suspects.is_empty() {
        progress.begin("finding the affected keys", None);
        finder.walk(&image.state.dataset.keyspace, &image.fetcher, 0, progress)?;
        finder.end_key();
    }
    Ok(finder.losses)
}

struct LossFinder<'a> {
    image: &'a Image,
    suspects: &'a BTreeSet<SegmentId>,
    observe: &'a mut dyn FnMut(&Location),
    report: Report<'a>,
    /// The current key, if clients can reach it.
    key: Option<(u16, KeyName, Object)>,
    part: u8,
    /// The current key's runs of adjacent entries that were lost in one file. Each comes with its
    /// part, and with the part from which that one can be rebuilt, if there is one.
    runs: Vec<(Finding, u8, Option<u8>)>,
    losses: Losses,
}

impl LossFinder<'_> {
    fn record_loss(&mut self, error: Error, positions: Range<u64>, tag: &[u8]) -> Result<()> {
        let mut finding = Finding::of(error, Effect::Nothing)?;
        let Some((_, key, object)) = &self.key else {
            return Ok(());
        };
        (self.observe)(&finding.at);
        if let Some((last, part, _)) = self.runs.last_mut()
            && let Effect::Entries { positions: run, .. } = &mut last.effect
            && (*part, &last.at.path, run.end) == (self.part, &finding.at.path, positions.start)
        {
            run.end = positions.end;
            return Ok(());
        }
        let (key, part) = (key.clone(), layout::part(object, self.part));
        let label = (part.label)(tag);
        finding.effect =
            Effect::Entries { key, part: part.name, positions, label, has_copy: false };
        self.runs.push((finding, self.part, part.source));
        Ok(())
    }

    fn end_key(&mut self) {
        let damaged: BTreeSet<_> = self.runs.iter().map(|&(_, part, _)| part).collect();
        for (mut finding, part, source) in self.runs.drain(..) {
            if let Effect::Entries { key, positions, has_copy, .. } = &mut finding.effect
                && let Some((table, ..)) = self.key
            {
                *has_copy = source.is_some_and(|source| !damaged.contains(&source));
                let parts = self.losses.entry((table, key.name.clone())).or_default();
                parts.entry(part).or_default().push(positions.clone());
            }
            (self.report)(finding);
        }
    }
}

impl Visitor for LossFinder<'_> {
    fn wants(&self, node: &Node) -> bool {
        let is_suspect =
            node.address.is_some_and(|address| self.suspects.contains(&address.segment));
        is_suspect || node.height > 0 || node.summary.offloaded_bytes > 0
    }

    fn begin(&mut self, key: &Key, part: u8) {
        if part == 0 {
            self.end_key();
            let name = key.name(&self.image.state.dataset.keyspace);
            self.key = name.map(|name| (key.table, name, key.open.object.clone()));
        }
        self.part = part;
    }

    fn value(&mut self, Blob { address, .. }: Blob, position: u64, tag: &[u8]) -> Result<()> {
        if self.suspects.contains(&address.segment)
            && let Err(error) = self.image.fetcher.read_now(address)
        {
            self.record_loss(error, position..position + 1, tag)?;
        }
        Ok(())
    }

    fn unreadable(&mut self, error: Error, node: &Node, positions: Range<u64>) -> Result<()> {
        self.record_loss(error, positions, node.first_tag())
    }
}
