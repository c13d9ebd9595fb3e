//! A set is a dictionary without values. A small one keeps its members in numeric order while
//! they are all integers, and otherwise in the order in which they were added.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::dictionary::{LISTED, LISTED_MAX, Names, Page, Step};
use super::sample::Sample;
use crate::error::Result;
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Growth, Txn};

/// The number that a member spells in the usual way.
pub(super) fn as_integer(member: &[u8]) -> Option<i64> {
    match member {
        b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => {
            str::from_utf8(member).ok()?.parse().ok()
        }
        _ => None,
    }
}

impl Txn<'_> {
    #[inline]
    fn members(&mut self, db: Db, key: &[u8]) -> Result<Option<Names>> {
        let set = self.find_as(db, key, Kind::Set)?;
        Ok(set.map(|set| self.names(set)))
    }

    /// How many members a set has. A missing key is an empty set, here and elsewhere.
    pub fn set_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        Ok(self.members(db, key)?.map_or(0, |members| members.len))
    }

    /// Whether a set has a member.
    pub fn set_contains(&mut self, db: Db, key: &[u8], member: &[u8]) -> Result<bool> {
        self.members(db, key)?.map_or(Ok(false), |names| Ok(self.locate(names, member)?.is_ok()))
    }

    /// Whether a set has each of several members.
    pub fn set_contains_many<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<Vec<bool>> {
        let names = self.members(db, key)?;
        self.map_each(members, |txn, member| {
            names.map_or(Ok(false), |names| Ok(txn.locate(names, member)?.is_ok()))
        })
    }

    /// Adds members, and returns how many of them are new.
    pub fn set_add<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        let set = self.find_or_create(db, key, Kind::Set, Growth::Note, 0)?;
        let added = self.count_each(members, |txn, member| {
            txn.admit(Growth::Note, member.len() as u64)?;
            txn.add_member(set, member)
        })?;
        self.destroy_if_empty(set).map(|()| added)
    }

    fn add_member(&mut self, set: Handle, member: &[u8]) -> Result<bool> {
        let names = self.names(set);
        let Err(mut position) = self.locate(names, member)? else {
            return Ok(false);
        };
        if names.part == LISTED
            && let Some(number) = as_integer(member)
        {
            position = self.numeric_position(names, number)?;
        }
        self.write_name(names, Err(position), member, b"".into())?;
        Ok(true)
    }

    /// Where an integer goes in a small set.
    fn numeric_position(&mut self, names: Names, number: i64) -> Result<u64> {
        let mut position = names.len;
        let appends = self.sweep(names.handle, LISTED, 0..names.len, End::Right, |at, entry| {
            match as_integer(entry.tag) {
                Some(other) if other > number => position = at,
                Some(_) if position < names.len => {}
                _ => return ControlFlow::Break(()),
            }
            ControlFlow::Continue(())
        })?;
        Ok(appends.map_or(position, |()| names.len))
    }

    /// Fills an empty set with distinct members.
    pub(super) fn fill_set<'m>(
        &mut self,
        set: Handle,
        mut members: impl ExactSizeIterator<Item = &'m [u8]>,
    ) -> Result<()> {
        if members.len() as u64 > LISTED_MAX {
            return self.fill_hashed(set, members.map(|member| (member, b"".into())));
        }
        members.try_for_each(|member| {
            let names = self.names(set);
            match names.part {
                LISTED => self.write_name(names, Err(names.len), member, b"".into()),
                _ => self.add_member(set, member).map(drop),
            }
        })
    }

    /// Removes members, and returns how many there were.
    pub fn set_remove<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        self.find_as(db, key, Kind::Set)?.map_or(Ok(0), |set| self.remove_names(set, members))
    }

    /// Moves a member between sets, and says whether it was there. A full disk or memory does not
    /// refuse this.
    pub fn set_move(&mut self, db: Db, from: &[u8], to: &[u8], member: &[u8]) -> Result<bool> {
        let Some(source) = self.find_as(db, from, Kind::Set)? else {
            return Ok(false);
        };
        let target = self.find_as(db, to, Kind::Set)?;
        if from == to {
            return self.set_contains(db, from, member);
        }
        let moves = self.remove_names(source, [member])? > 0;
        if moves {
            let target = target.unwrap_or_else(|| self.create(db.into(), to, Kind::Set));
            self.add_member(target, member)?;
        }
        Ok(moves)
    }

    /// Removes and returns up to `count` random members, which must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn set_pop(&mut self, db: Db, key: &[u8], count: u64) -> Result<Vec<Bytes>> {
        let Some(names) = self.members(db, key)? else {
            return Ok(Vec::new());
        };
        let (Names { handle, part, len, .. }, mut allowance) = (names, self.allowance());
        allowance.check_count(count.min(len))?;
        let mut copy = |tag: &[u8]| {
            allowance.spend(tag.len() as u64)?;
            Ok(Bytes::copy_from_slice(&tag[names.prefix_bytes..]))
        };
        if count >= len {
            let members = self.gather(handle, part, 0..len, End::Left, |entry| copy(entry.tag))?;
            return self.destroy(handle).map(|()| members);
        }
        self.with_chance(|txn, random| {
            txn.map_each(0..count, |txn, popped| {
                copy(txn.remove(handle, part, random.u64(..len - popped))?.tag)
            })
        })
    }

    /// Every member as an item's tag.
    pub fn set_members(&mut self, db: Db, key: &[u8]) -> Result<Entries> {
        let members = self.members(db, key)?;
        Ok(members.map_or_else(Entries::default, |members| self.all_names(members, false)))
    }

    /// Random members, as [`Txn::set_members`] gives them.
    pub fn set_sample(&mut self, db: Db, key: &[u8], sample: Sample) -> Result<Entries> {
        self.members(db, key)?
            .map_or_else(|| Ok(Entries::default()), |members| self.sample(members, sample, false))
    }

    /// One step of a scan of the members.
    pub fn set_scan(&mut self, db: Db, key: &[u8], step: Step) -> Result<Page<Bytes>> {
        self.members(db, key)?.map_or_else(
            || Ok(Page::default()),
            |members| self.scan_names(members, step, false, |_, item| item.tag),
        )
    }
}
