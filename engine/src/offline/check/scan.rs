//! Reads segments from end to end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Location, Result};
use crate::journal::Position;
use crate::journal::tail::split_position;
use crate::offline::Progress;
use crate::offline::finding::{Effect, Finding};
use crate::offline::image::{Fingerprint, Image, References, journal_end};
use crate::offline::progress::in_parallel;
use crate::segment::SegmentId;
use crate::segment::format::{FIRST_OFFSET, RecordKind, Role, Segment};

/// Each thread waits for one read at a time, and a fast device needs this many reads to stay busy.
const THREADS: usize = 16;
/// A record is read into memory whole. To bound memory, a thread that meets a larger record than
/// this takes one of a few locks for the rest of its file.
const SMALL_RECORD_BYTES_MAX: u32 = 1 << 20;
const LARGE_RECORD_LOCKS: usize = 4;

pub struct Scanned {
    pub gaps: Gaps,
    /// The segments that have gaps, or lack a record that a key refers to.
    pub suspects: BTreeSet<SegmentId>,
}

/// Damaged stretches of files, by where they start.
#[derive(Default)]
pub struct Gaps(BTreeMap<(Arc<Path>, u64), Gap>);

struct Gap {
    finding: Finding,
    end: u64,
}

impl Gaps {
    /// Removes the gap that contains `at`, because that fault has been reported already, with its
    /// effect.
    pub fn explain(&mut self, at: &Location) {
        let before = self.0.range(..=(at.path.clone(), at.offset)).next_back();
        if let Some((start, _)) =
            before.filter(|(start, gap)| start.0 == at.path && at.offset < gap.end)
        {
            self.0.remove(&start.clone());
        }
    }

    pub fn unexplained(self) -> impl Iterator<Item = Finding> {
        self.0.into_values().map(|gap| gap.finding)
    }
}

pub fn all(image: &Image, references: &References, progress: &dyn Progress) -> Result<Scanned> {
    progress.begin("checking segments", Some(image.segments.values().sum()));
    let referred_to = references.fingerprints.keys().filter(|id| !image.is_unwritten(**id));
    let ids: BTreeSet<_> = image.segments.keys().chain(referred_to).copied().collect();
    let ids: Vec<_> = ids.into_iter().collect();
    let (directory, journal_start) =
        (&*image.directory, image.state.checkpoint.manifest.journal_start);
    let sizes = &image.segments;
    // A journal segment must be intact up to the end that the next segment's start record gives.
    let known_end = |id: SegmentId| {
        let is_left = !id.is_cold() && sizes.contains_key(&SegmentId::hot(id.number() as u32 + 1));
        let end =
            is_left.then(|| journal_end(directory, id.number() as u32)).transpose()?.flatten();
        Ok(end.unwrap_or(offset_in(id, journal_start)))
    };
    let locks = [const { Mutex::new(()) }; LARGE_RECORD_LOCKS];
    let outcomes = in_parallel(&ids, THREADS, |&id| {
        let large_record_lock = &locks[id.number() as usize % LARGE_RECORD_LOCKS];
        let outcome = match Segment::open(directory, id) {
            Ok(segment) => scan(&segment, references, known_end(id)?, large_record_lock),
            Err(error) => Ok((
                vec![Gap { finding: Finding::of(error, Effect::Nothing)?, end: u64::MAX }],
                false,
            )),
        };
        progress.advance(sizes.get(&id).copied().unwrap_or(0));
        outcome
    })?;

    let mut scanned = Scanned { gaps: Gaps::default(), suspects: BTreeSet::new() };
    for (id, (gaps, is_complete)) in ids.into_iter().zip(outcomes) {
        if !is_complete || !gaps.is_empty() {
            scanned.suspects.insert(id);
        }
        let by_start = |gap: Gap| ((gap.finding.at.path.clone(), gap.finding.at.offset), gap);
        scanned.gaps.0.extend(gaps.into_iter().map(by_start));
    }
    Ok(scanned)
}

/// A segment's gaps, and whether it has every record that is referred to.
fn scan(
    segment: &Segment,
    references: &References,
    known_end: u64,
    large_record_lock: &Mutex<()>,
) -> Result<(Vec<Gap>, bool)> {
    let (id, is_packed) = (SegmentId(segment.header.id), segment.header.role == Role::Packed);
    let account = references.liveness.accounts().get(&id);
    // Damage counts only before the last offset known to have been synced. After that it may be a
    // torn write.
    let mut synced = if is_packed { segment.header.index_offset } else { known_end };
    let (mut gaps, mut found) = (Vec::new(), Fingerprint::default());
    let mut guard = None;
    let mut scanner = segment.scanner(FIRST_OFFSET.into())?;
    while !(is_packed && scanner.offset >= synced) {
        let start = scanner.offset;
        if guard.is_none() && scanner.header()?.is_some_and(|it| it.len > SMALL_RECORD_BYTES_MAX) {
            guard = Some(large_record_lock.lock());
        }
        let Some(record) = scanner.next()? else {
            let goes_on = scanner.resume()?;
            let (at, problem) = (segment.file.at(start), "the record fails its checksum");
            gaps.push(Gap {
                finding: Finding { at, problem, effect: Effect::Nothing },
                end: scanner.offset,
            });
            if goes_on {
                continue;
            }
            break;
        };
        if let Some(address) = record.address(id) {
            let is_live = account.is_some_and(|account| account.is_live(address.slot));
            if is_live && segment.extent(address).start == start {
                found.add(address);
            }
        } else if record.header.kind != RecordKind::Start {
            synced =
                synced.max(split_position(&record).map_or(0, |(named, _)| offset_in(id, named)));
        }
    }
    gaps.retain(|gap| gap.finding.at.offset < synced);
    let expected = references.fingerprints.get(&id).copied().unwrap_or_default();
    Ok((gaps, found == expected || is_packed && found.lengths == expected.lengths))
}

/// Zero if the position is in another segment.
fn offset_in(id: SegmentId, position: Position) -> u64 {
    if position.segment() == id { position.offset().into() } else { 0 }
}
