//! Reads and removes runs of neighbouring members.

use std::ops::Range;

use bytes::Bytes;

use super::ORDERED;
use super::score::{SCORE_BYTES, Scored, decode, ordered, ordinal};
use crate::error::Result;
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Txn};
use crate::types::dictionary::HASHED;
use crate::types::list::clamp_range;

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

impl Txn<'_> {
    fn score_edge(&mut self, set: Handle, edge: Edge<f64>) -> Result<u64> {
        let next = match edge {
            Edge::First | Edge::Before(f64::NEG_INFINITY) => return Ok(0),
            Edge::Last | Edge::After(f64::INFINITY) => return Ok(self.part(set, ORDERED).len()),
            Edge::Before(score) => ordinal(score),
            Edge::After(score) => ordinal(score).saturating_add(1),
        };
        let (Ok(rank) | Err(rank)) = self.seek(set, ORDERED, &next.to_be_bytes())?;
        Ok(rank)
    }

    fn name_edge(&mut self, set: Handle, edge: Edge<&[u8]>) -> Result<u64> {
        let (mut low, mut high) = (0, self.part(set, ORDERED).len());
        let (name, is_after) = match edge {
            Edge::First => return Ok(low),
            Edge::Last => return Ok(high),
            Edge::Before(name) => (name, false),
            Edge::After(name) => (name, true),
        };
        let mut score_at = |rank| self.inspect(set, ORDERED, rank, |entry| decode(entry.tag));
        let score = score_at(0)?;
        if score == score_at(high - 1)? {
            let spot = self.seek(set, ORDERED, &ordered(score, name))?;
            return Ok(spot.map_or_else(|rank| rank, |rank| rank + u64::from(is_after)));
        }
        while low < high {
            let rank = low.midpoint(high);
            let order = self.inspect(set, ORDERED, rank, |it| it.tag[SCORE_BYTES..].cmp(name))?;
            if order.is_lt() || order.is_eq() && is_after {
                low = rank + 1;
            } else {
                high = rank;
            }
        }
        Ok(low)
    }

    /// The key and the ranks that are selected, unless there are none.
    fn select(
        &mut self,
        db: Db,
        key: &[u8],
        selection: Selection,
    ) -> Result<Option<(Handle, Range<u64>)>> {
        let Some(set) = self.find_as(db, key, Kind::SortedSet)? else {
            return Ok(None);
        };
        let ranks = match selection.span {
            Span::Ranks(start, stop) => {
                let len = self.part(set, ORDERED).len();
                let Range { start, end } = clamp_range(start, stop, len);
                narrow(0..len, selection.from, start, end - start)
            }
            Span::Scores(min, max) => self.score_edge(set, min)?..self.score_edge(set, max)?,
            Span::Names(min, max) => self.name_edge(set, min)?..self.name_edge(set, max)?,
        };
        let ranks = narrow(ranks, selection.from, selection.skip, selection.count_max);
        Ok((!ranks.is_empty()).then_some((set, ranks)))
    }

    /// How many members a span has.
    pub fn sorted_set_count(&mut self, db: Db, key: &[u8], span: Span) -> Result<u64> {
        let selected = self.select(db, key, span.into())?;
        Ok(selected.map_or(0, |(_, ranks)| ranks.end - ranks.start))
    }

    /// The selected members, as items that convert to [`Scored`].
    pub fn sorted_set_range(
        &mut self,
        db: Db,
        key: &[u8],
        selection: Selection,
    ) -> Result<Entries> {
        let selected = self.select(db, key, selection)?;
        Ok(selected.map_or_else(Entries::default, |(set, ranks)| {
            self.range(set, ORDERED, ranks, selection.from, false)
        }))
    }

    /// Replaces `destination` with the selected members, and returns how many they are. They must
    /// fit [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn sorted_set_store_range(
        &mut self,
        db: Db,
        destination: &[u8],
        key: &[u8],
        selection: Selection,
    ) -> Result<u64> {
        let members = match self.select(db, key, selection)? {
            Some((set, ranks)) => self.copy_ranks(set, ranks, End::Left)?,
            None => Vec::new(),
        };
        self.store_members(db, destination, Kind::SortedSet, &members)
    }

    fn copy_ranks(&mut self, set: Handle, ranks: Range<u64>, from: End) -> Result<Vec<Scored>> {
        let mut allowance = self.allowance();
        allowance.check_count(ranks.end - ranks.start)?;
        self.gather(set, ORDERED, ranks, from, |entry| {
            allowance.spend(entry.tag.len() as u64)?;
            Ok(Scored {
                member: Bytes::copy_from_slice(&entry.tag[SCORE_BYTES..]),
                score: decode(entry.tag),
            })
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
        let selection = Selection { from, count_max: count, ..Span::Ranks(0, -1).into() };
        let Some((set, ranks)) = self.select(db, key, selection)? else {
            return Ok(Vec::new());
        };
        self.read_ahead(set, ORDERED, from, 0, count, false);
        let members = self.copy_ranks(set, ranks.clone(), from)?;
        self.remove_ranks(set, ranks).map(|()| members)
    }

    /// Removes a span, and returns how many members it had.
    pub fn sorted_set_remove_range(&mut self, db: Db, key: &[u8], span: Span) -> Result<u64> {
        let Some((set, ranks)) = self.select(db, key, span.into())? else {
            return Ok(0);
        };
        let count = ranks.end - ranks.start;
        self.remove_ranks(set, ranks).map(|()| count)
    }

    fn remove_ranks(&mut self, set: Handle, ranks: Range<u64>) -> Result<()> {
        let (len, count) = (self.part(set, ORDERED).len(), ranks.end - ranks.start);
        if count == len {
            return self.destroy(set);
        }
        let indexed = self.part(set, HASHED).len();
        // When most members go, it is less work to index the others anew.
        let reindexes = indexed > 0 && count > len - count;
        if reindexes {
            self.trim(set, HASHED, End::Right, indexed)?;
        } else if indexed > 0 {
            self.unindex(set, ranks.clone())?;
        }
        if ranks.start == 0 {
            self.trim(set, ORDERED, End::Left, count)?;
        } else if ranks.end == len {
            self.trim(set, ORDERED, End::Right, count)?;
        } else {
            self.for_each(ranks.rev(), |txn, rank| txn.remove(set, ORDERED, rank).map(drop))?;
        }
        if reindexes {
            self.index_if_large(set, usize::MAX)?;
        }
        Ok(())
    }
}
