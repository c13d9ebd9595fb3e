//! Reads and removes runs of neighbouring members.

use std::ops::Range;

use bytes::Bytes;

use super::cut::{CopyRanks, RemoveRanks};
use super::index::INDEX_PARTS;
use super::score::{SCORE_BYTES, Scored, decode, ordinal};
use super::{ORDERED, SortedSet};
use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Item, Store, StoredValue, Txn};
use crate::types::dictionary::HASHED;
use crate::types::list::clamp_range;
use crate::types::{Allowance, algebra, batch, bulk};

/// A place between members, where a span starts or stops.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Edge<T> {
    /// Before all of them.
    First,
    /// Just before those with this score or name.
    Before(T),
    /// Just after those with this score or name.
    After(T),
    /// After all of them.
    Last,
}

/// Neighbouring members of a sorted set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Span<'a> {
    /// From one rank to another inclusive. Negative ones count from the far end.
    Ranks(i64, i64),
    /// From a lower score to a higher one.
    Scores(Edge<f64>, Edge<f64>),
    /// From a lower name to a higher one. This assumes that the members are in the order of their
    /// names, as they are when all have one score.
    Names(Edge<&'a [u8]>, Edge<&'a [u8]>),
}

/// Some of a span, in a direction.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Selection<'a> {
    /// The members to select from.
    pub span: Span<'a>,
    /// Where to start, and where ranks count from. The lowest scores are at the left.
    pub from: End,
    /// How many to pass over.
    pub skip: u64,
    /// How many to take.
    pub count_max: u64,
}

impl<'a> From<Span<'a>> for Selection<'a> {
    /// All of it, the lowest first.
    fn from(span: Span<'a>) -> Self {
        Self { span, from: End::Left, skip: 0, count_max: u64::MAX }
    }
}

/// Up to `count` of `ranks`, after `skip` from an end of them.
fn narrow(ranks: Range<u64>, from: End, skip: u64, count: u64) -> Range<u64> {
    let len = ranks.end.saturating_sub(ranks.start);
    let (near, far) = (skip.min(len), skip.saturating_add(count).min(len));
    match from {
        End::Left => ranks.start + near..ranks.start + far,
        End::Right => ranks.end - far..ranks.end - near,
    }
}

impl SortedSet {
    fn score_edge(self, store: &mut Store, edge: Edge<f64>) -> Result<u64> {
        let next = match edge {
            Edge::First | Edge::Before(f64::NEG_INFINITY) => return Ok(0),
            Edge::Last | Edge::After(f64::INFINITY) => return Ok(self.len(store)),
            Edge::Before(score) => ordinal(score),
            Edge::After(score) => ordinal(score).saturating_add(1),
        };
        store.lower_bound(self.handle, ORDERED, &next.to_be_bytes())
    }

    fn name_edge(self, store: &mut Store, edge: Edge<&[u8]>) -> Result<u64> {
        let len = self.len(store);
        let (name, is_after) = match edge {
            Edge::First => return Ok(0),
            Edge::Last => return Ok(len),
            Edge::Before(name) => (name, false),
            Edge::After(name) => (name, true),
        };
        let mut score_at =
            |rank| batch::inspect(store, self.handle, ORDERED, rank, |entry| decode(entry.tag));
        let score = score_at(0)?;
        let spot = match score == score_at(len - 1)? {
            true => self.seek(store, score, name)?,
            false => self.bisect(store, 0..len, name)?,
        };
        Ok(spot.map_or_else(|rank| rank, |rank| rank + u64::from(is_after)))
    }

    /// The key and the ranks that are selected, unless there are none.
    fn select(
        store: &mut Store,
        db: Db,
        key: &[u8],
        selection: Selection,
    ) -> Result<Option<(SortedSet, Range<u64>)>> {
        let Some(set) = SortedSet::find(store, db, key)? else {
            return Ok(None);
        };
        let ranks = match selection.span {
            Span::Ranks(start, stop) => {
                let len = set.len(store);
                let Range { start, end } = clamp_range(start, stop, len);
                narrow(0..len, selection.from, start, end - start)
            }
            Span::Scores(min, max) => set.score_edge(store, min)?..set.score_edge(store, max)?,
            Span::Names(min, max) => set.name_edge(store, min)?..set.name_edge(store, max)?,
        };
        let ranks = narrow(ranks, selection.from, selection.skip, selection.count_max);
        Ok((!ranks.is_empty()).then_some((set, ranks)))
    }

    fn copy_ranks(self, store: &mut Store, ranks: Range<u64>, from: End) -> Result<Vec<Scored>> {
        let mut allowance = Allowance::new(store);
        allowance.check_count(ranks.end - ranks.start)?;
        let members = batch::collect(store, self.handle, ORDERED, ranks, from, |entry| {
            allowance.spend(entry.tag.len() as u64 + entry.content.len())?;
            let member = match entry.content.len() {
                0 => StoredValue::Inline(Bytes::copy_from_slice(&entry.tag[SCORE_BYTES..])),
                _ => entry.content.into(),
            };
            Ok((member, decode(entry.tag)))
        })?;
        let long = members.iter().filter_map(|(member, _)| member.locator());
        long.for_each(|member| store.expect_located(member));
        let load = |(member, score)| Ok(Scored { member: store.load(member)?, score });
        members.into_iter().map(load).collect()
    }

    fn remove_ranks(self, store: &mut Store, ranks: Range<u64>) -> Result<()> {
        let (len, count) = (self.len(store), ranks.end - ranks.start);
        if count == len {
            return store.destroy(self.handle);
        } else if count > store.full_step_len() {
            return store.run_task(&RemoveRanks(store.name(self.handle), ranks), count);
        }
        let is_indexed = self.index(store).part == HASHED;
        // When most members go, it is less work to index the others anew.
        let reindexes = is_indexed && count > len - count;
        if reindexes {
            INDEX_PARTS.iter().try_for_each(|&part| batch::clear_part(store, self.handle, part))?;
        } else if is_indexed {
            self.unindex(store, ranks.clone())?;
        }
        self.remove_ordered(store, ranks)?;
        if reindexes {
            self.index_if_large(store, usize::MAX)?;
        }
        Ok(())
    }

    /// Removes members from the ordered part alone. At an end that takes O(log n).
    pub(super) fn remove_ordered(self, store: &mut Store, ranks: Range<u64>) -> Result<()> {
        let count = ranks.end - ranks.start;
        if ranks.start == 0 {
            store.trim(self.handle, ORDERED, End::Left, count)
        } else if ranks.end == self.len(store) {
            store.trim(self.handle, ORDERED, End::Right, count)
        } else {
            batch::for_each(store, ranks.rev(), |store, rank| {
                store.remove(self.handle, ORDERED, rank).map(drop)
            })
        }
    }

    /// The outermost `count` ranks, unless there are none.
    fn select_end(
        store: &mut Store,
        db: Db,
        key: &[u8],
        from: End,
        count: u64,
    ) -> Result<Option<(SortedSet, Range<u64>)>> {
        Self::select(
            store,
            db,
            key,
            Selection { from, count_max: count, ..Span::Ranks(0, -1).into() },
        )
    }

    fn is_quick(self, store: &mut Store, ranks: &Range<u64>) -> Result<bool> {
        bulk::is_quick(store, self.handle, ORDERED, ranks.end - ranks.start)
    }
}

impl Txn<'_> {
    /// How many members a span has.
    pub fn sorted_set_count(&mut self, db: Db, key: &[u8], span: Span) -> Result<u64> {
        self.operation(|store| {
            let selected = SortedSet::select(store, db, key, span.into())?;
            Ok(selected.map_or(0, |(_, ranks)| ranks.end - ranks.start))
        })
    }

    /// The selected members, as items that convert to [`Scored`].
    pub fn sorted_set_range(
        &mut self,
        db: Db,
        key: &[u8],
        selection: Selection,
    ) -> Result<Entries> {
        self.operation(|store| {
            let selected = SortedSet::select(store, db, key, selection)?;
            Ok(selected.map_or_else(Entries::default, |(set, ranks)| {
                store.range(set.handle, ORDERED, ranks, selection.from, true)
            }))
        })
    }

    /// Replaces `destination` with the selected members, and returns how many they are.
    pub fn sorted_set_store_range(
        &mut self,
        db: Db,
        destination: &[u8],
        key: &[u8],
        selection: Selection,
    ) -> Result<u64> {
        self.operation(|store| {
            let members = match SortedSet::select(store, db, key, selection)? {
                Some((set, ranks)) if set.is_quick(store, &ranks)? => {
                    set.copy_ranks(store, ranks, End::Left)?
                }
                Some((set, ranks)) => {
                    let count = ranks.end - ranks.start;
                    let copy = store.run_task(&CopyRanks(store.name(set.handle), ranks), count)?;
                    let copy = store.named(&copy)?;
                    return store.replace_key(copy, db.into(), destination).map(|_| count);
                }
                None => Vec::new(),
            };
            algebra::store_members(store, db, destination, Kind::SortedSet, &members)
        })
    }

    /// Removes and returns up to `count` members from an end, the outermost first. They must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn sorted_set_pop(
        &mut self,
        db: Db,
        key: &[u8],
        from: End,
        count: u64,
    ) -> Result<Vec<Scored>> {
        self.operation(|store| {
            let Some((set, ranks)) = SortedSet::select_end(store, db, key, from, count)? else {
                return Ok(Vec::new());
            };
            store.read_ahead(set.handle, ORDERED, from, 0, count, true);
            let members = set.copy_ranks(store, ranks.clone(), from)?;
            set.remove_ranks(store, ranks).map(|()| members)
        })
    }

    /// Like [`Txn::sorted_set_pop`], for any number of members. The items convert to [`Scored`].
    pub fn sorted_set_pop_many(
        &mut self,
        db: Db,
        key: &[u8],
        from: End,
        count: u64,
    ) -> Result<Entries> {
        self.operation(|store| {
            let Some((set, ranks)) = SortedSet::select_end(store, db, key, from, count)? else {
                return Ok(Entries::default());
            };
            store.read_ahead(set.handle, ORDERED, from, 0, count, true);
            let mut popped = store.range(set.handle, ORDERED, ranks.clone(), from, true);
            // A few are read before they are removed, so that a failed read loses none.
            if popped.is_snapshot() && set.is_quick(store, &ranks)? {
                let members = set.copy_ranks(store, ranks.clone(), from)?;
                popped = members.into_iter().map(Item::from).collect();
            }
            set.remove_ranks(store, ranks).map(|()| popped)
        })
    }

    /// Removes a span, and returns how many members it had.
    pub fn sorted_set_remove_range(&mut self, db: Db, key: &[u8], span: Span) -> Result<u64> {
        self.operation(|store| {
            let Some((set, ranks)) = SortedSet::select(store, db, key, span.into())? else {
                return Ok(0);
            };
            let count = ranks.end - ranks.start;
            set.remove_ranks(store, ranks).map(|()| count)
        })
    }
}
