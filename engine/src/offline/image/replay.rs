//! Replays a journal that may have holes.
//!
//! Operations refer to entries by position, so after a hole they no longer fit the keys that the
//! lost transactions may have changed. Such a key is *tainted* until it is created again, and only
//! operations that need no position are applied to it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Image, References};
use crate::error::{Error, Location, Result};
use crate::journal::Position;
use crate::journal::tail::{self, Commit};
use crate::keyspace::{Handle, Kind, Space};
use crate::offline::finding::{Effect, Finding, KeyName, Report, unless_damaged};
use crate::segment::format::{FIRST_OFFSET, RecordKind};
use crate::segment::{Directory, FileName, SegmentId};
use crate::sequence::{End, Packed};
use crate::txn::{Operation, OwnedEntry, Store, each_operation};
use crate::types::{ELEMENTS, stamped_ms};

/// A list's elements are tagged with the time of their push. So where a key's type is lost, an
/// entry whose tag reads as a time this close to now is taken for an element of a list.
const STAMP_AGE_MS_MAX: u64 = 365 * 24 * 3600 * 1000;

type Name = (usize, Vec<u8>);

#[derive(Default)]
struct Taint {
    /// Before any hole, the keys in `exceptions` are tainted and all others are clean. After one it
    /// is the other way round.
    after_hole: bool,
    exceptions: BTreeSet<Name>,
    counts: BTreeMap<Name, ChangeCounts>,
}

struct ChangeCounts {
    first_at: Location,
    kind: Option<Kind>,
    kept: u64,
    dropped: u64,
}

impl Image {
    /// Brings the checkpoint's state up to date, and leaves only wanted files in `segments`.
    pub fn replay(&mut self, report: Report) -> Result<()> {
        if !self.is_exact {
            self.account_for_references(report)?;
        }
        let (directory, start) =
            (self.directory.clone(), self.state.checkpoint.manifest.journal_start);
        let (mut taint, mut last_at) = (Taint::default(), None);
        let read = tail::read(&directory, start, |commit| {
            last_at = Some((commit.at.path.clone(), commit.at.offset));
            self.apply(&commit, &mut taint, report)
        });
        let last_number = match read.and_then(|tail| tail.damage.map_or(Ok(tail.end), Err)) {
            Ok(end) => end.segment_number(),
            Err(error) => {
                report(Finding::of(error, Effect::Transactions)?);
                self.is_exact = false;
                each_commit(&directory, start, |commit, follows_hole| {
                    if Some((commit.at.path.clone(), commit.at.offset)) <= last_at {
                        return Ok(());
                    }
                    if follows_hole {
                        (taint.after_hole, taint.exceptions) = (true, BTreeSet::new());
                    }
                    self.apply(&commit, &mut taint, report)
                })?;
                u32::MAX
            }
        };
        self.is_exact &= taint.counts.is_empty();
        taint.findings().for_each(&mut *report);

        let journal = start.segment()..=SegmentId::hot(last_number);
        let liveness = &mut self.state.dataset.ledger.liveness;
        self.segments.retain(|id, bytes| {
            let is_journal = !id.is_cold() && journal.contains(id);
            if is_journal {
                liveness.set_journal_bytes(*id, *bytes);
            }
            // If accounts were lost, a segment without one may still hold live data.
            is_journal || liveness.accounts().contains_key(id) || !self.is_exact
        });
        Ok(())
    }

    fn apply(&mut self, commit: &Commit, taint: &mut Taint, report: Report) -> Result<()> {
        if commit.operations.is_empty() {
            return Ok(());
        }
        if self.commits == 0 && self.is_exact {
            self.account_for_references(report)?;
        }
        self.commits += 1;
        let (fetcher, mut selected) = (self.fetcher.clone(), Selection::default());
        let malformed = || commit.at.clone().damaged("a commit is malformed");
        // All its records are read once beforehand, so that no half of a transaction is applied.
        let whole =
            each_operation(&fetcher, commit.operations, |it| it.map(drop).ok_or_else(malformed));
        let applied = whole.and_then(|()| {
            self.change(|store| {
                each_operation(&fetcher, commit.operations, |operation| {
                    store.begin_operation()?;
                    taint.apply(store, operation.ok_or_else(malformed)?, &mut selected, &commit.at)
                })
            })
        });
        if let Err(error) = applied {
            report(Finding::of(error, Effect::Transactions)?);
            self.is_exact = false;
            (taint.after_hole, taint.exceptions) = (true, BTreeSet::new());
        }
        if self.may_spill && self.is_exact {
            self.state.make_room(&[], &self.loader)
        } else {
            Ok(())
        }
    }

    /// Adds every reference that the checkpoint's accounts lack. The replay must not
    /// release a record that has no owner in them.
    fn account_for_references(&mut self, report: Report) -> Result<()> {
        let (liveness, mut undercounted) =
            (&mut self.state.dataset.ledger.liveness, BTreeSet::new());
        References::count(
            &self.state.dataset.keyspace,
            &self.fetcher,
            0,
            &(),
            &mut |address, owners| {
                let account = liveness.accounts().get(&address.segment);
                if account.is_none_or(|account| account.owners(address.slot) < owners) {
                    liveness.retain(address);
                    undercounted.insert(address.segment);
                }
            },
        )?;
        for id in undercounted.into_iter().filter(|_| self.is_exact) {
            let at = self.directory.locate(FileName::Segment(id), 0);
            let problem = "the checkpoint counts a record as dead that a key refers to";
            report(Finding { at, problem, effect: Effect::Nothing });
        }
        Ok(())
    }
}

/// The key that a commit's operations are on. It may be missing from a damaged state.
#[derive(Default)]
struct Selection {
    name: Name,
    handle: Option<Handle>,
}

impl Taint {
    fn is_clean(&self, name: &Name) -> bool {
        self.exceptions.contains(name) == self.after_hole
    }

    fn set_clean(&mut self, name: &Name, is_clean: bool) {
        if is_clean == self.after_hole {
            self.exceptions.insert(name.clone());
        } else {
            self.exceptions.remove(name);
        }
    }

    fn apply(
        &mut self,
        store: &mut Store,
        operation: Operation,
        selected: &mut Selection,
        at: &Location,
    ) -> Result<()> {
        use Operation::{Copy, Create, Insert, Remove, Rename, Select, Trim};
        if let Create { space, key, .. } | Rename { space, key } | Copy { space, key } = operation {
            // If a key of this name still exists, its removal was lost in a hole.
            let stale = unless_damaged(store.find_as_stored(space, key))?.flatten();
            stale.map_or(Ok(()), |stale| store.destroy(stale))?;
            let is_clean = matches!(operation, Create { .. }) || self.is_clean(&selected.name);
            self.set_clean(&(space.index(), key.to_vec()), is_clean);
        }
        if let Select { space, key } | Create { space, key, .. } = operation {
            *selected = Selection { name: (space.index(), key.to_vec()), handle: None };
        }
        if self.is_clean(&selected.name)
            || !matches!(operation, Insert { .. } | Remove { .. } | Trim { .. })
        {
            let mismatch = || Err(at.clone().damaged("a commit does not fit the state before it"));
            let applied = store.nested(|store| {
                store.apply(operation, &mut selected.handle).unwrap_or_else(mismatch)
            });
            if unless_damaged(applied)?.is_some() {
                return Ok(());
            }
            self.set_clean(&selected.name, false);
        }
        if !matches!(operation, Select { .. }) {
            let was_kept = keep_push(store, operation, selected)?;
            let kind = selected.handle.map(|handle| store.kind_of(handle));
            let new = || ChangeCounts { first_at: at.clone(), kind, kept: 0, dropped: 0 };
            let counts = self.counts.entry(selected.name.clone()).or_insert_with(new);
            *if was_kept { &mut counts.kept } else { &mut counts.dropped } += 1;
        }
        Ok(())
    }

    fn findings(self) -> impl Iterator<Item = Finding> {
        self.counts.into_iter().filter_map(|((space, name), counts)| {
            let ChangeCounts { first_at: at, kind, kept, dropped } = counts;
            let key = KeyName { db: Space::new(space as u8)?.db()?, name, kind };
            let effect = Effect::LaterChanges { key, kept, dropped };
            Some(Finding { at, problem: "changes from here on build on damaged data", effect })
        })
    }
}

/// Applies an insertion into a list at one of its ends, and says whether it was one.
fn keep_push(store: &mut Store, operation: Operation, selected: &mut Selection) -> Result<bool> {
    let Operation::Insert { part: ELEMENTS, position, entry } = operation else {
        return Ok(false);
    };
    let (Some(space), Some(entry)) = (Space::new(selected.name.0 as u8), Packed(entry).next())
    else {
        return Ok(false);
    };
    // If the key's creation was lost in a hole, only its entries can show its type.
    if selected.handle.is_none()
        && space.is_db()
        && stamped_ms(entry.tag).abs_diff(store.now_ms()) < STAMP_AGE_MS_MAX
    {
        selected.handle = Some(store.create(space, &selected.name.1, Kind::List));
    }
    let Some(list) = selected.handle.filter(|&handle| store.kind_of(handle) == Kind::List) else {
        return Ok(false);
    };
    let (end, OwnedEntry { tag, value }) =
        (if position == 0 { End::Left } else { End::Right }, entry.into());
    store.push(list, ELEMENTS, end, &tag, value.as_value()).map(|()| true)
}

/// The numbers of the journal's files from `start` on.
pub fn journal_numbers(directory: &Directory, start: Position) -> Result<Vec<u32>> {
    let numbers = directory.list()?.into_iter().filter_map(|(name, _)| match name {
        FileName::Segment(id) if !id.is_cold() && id >= start.segment() => Some(id.number() as u32),
        _ => None,
    });
    Ok(numbers.collect())
}

/// The offset at which the journal ends in a segment. The start record of the next segment gives
/// it, so it is unknown if that is missing.
pub fn journal_end(directory: &Directory, number: u32) -> Result<Option<u64>> {
    let next = tail::scanner(directory, Position::new(number + 1, FIRST_OFFSET));
    let Some(mut next) = unless_damaged(next)? else {
        return Ok(None);
    };
    let start = next.next()?.filter(|record| record.header.kind == RecordKind::Start);
    Ok(start.as_ref().and_then(tail::split_position).map(|(end, _)| end.offset().into()))
}

/// Visits every whole commit from `start` on, and says of each whether something is missing
/// between it and the one before.
fn each_commit(
    directory: &Directory,
    start: Position,
    mut visit: impl FnMut(Commit, bool) -> Result<()>,
) -> Result<()> {
    let (mut expected, mut follows_hole) = (start, false);
    for number in journal_numbers(directory, start)? {
        let from = start.max(Position::new(number, FIRST_OFFSET));
        let Some(mut scanner) = unless_damaged(tail::scanner(directory, from))? else {
            continue;
        };
        let (file, end) = (scanner.file.clone(), journal_end(directory, number)?);
        scanner.for_each_intact(|record| {
            if end.is_some_and(|end| record.offset >= end) {
                return Ok(());
            }
            let (kind, named) = (record.header.kind, tail::split_position(&record));
            let here = Position::new(number, record.offset as u32);
            let before = named.filter(|_| kind == RecordKind::Start).map_or(here, |(end, _)| end);
            follows_hole |= before != expected;
            expected = Position::new(number, record.end() as u32);
            if let Some((_, operations)) = named.filter(|_| kind.is_commit()) {
                let commit = Commit { operations, at: file.at(record.offset), end: expected };
                visit(commit, std::mem::take(&mut follows_hole))?;
            }
            Ok::<_, Error>(())
        })?;
    }
    Ok(())
}
