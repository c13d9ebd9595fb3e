//! A set is a dictionary without values. A small one keeps its members in numeric order while
//! they are all integers, and otherwise in the order in which they were added.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::bulk::{self, Method};
use super::dictionary::{Dictionary, LISTED, LISTED_MAX, Page, Step};
use super::sample::{Sample, with_rng};
use super::{Allowance, batch, dictionary};
use crate::error::Result;
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Item, Store, Txn};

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
    /// How many members a set has. A missing key is an empty set, here and elsewhere.
    pub fn set_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| Ok(find_members(store, db, key)?.map_or(0, |members| members.len)))
    }

    /// Whether a set has a member.
    pub fn set_contains(&mut self, db: Db, key: &[u8], member: &[u8]) -> Result<bool> {
        self.operation(|store| {
            find_members(store, db, key)?
                .map_or(Ok(false), |names| Ok(names.locate(store, member)?.is_ok()))
        })
    }

    /// Whether a set has each of several members.
    pub fn set_contains_many<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<Vec<bool>> {
        self.operation(|store| match store.find_as(db, key, Kind::Set)? {
            Some(set) => bulk::map_each(store, set, Contains, members),
            None => Ok(members.into_iter().map(|_| false).collect()),
        })
    }

    /// Adds members, and returns how many of them are new.
    pub fn set_add<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        self.operation(|store| {
            let set = store.find_or_create(db, key, Kind::Set)?;
            let added = bulk::count_each(store, set, Add, members)?;
            store.destroy_if_empty(set).map(|()| added)
        })
    }

    /// Removes members, and returns how many there were.
    pub fn set_remove<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        self.operation(|store| {
            store
                .find_as(db, key, Kind::Set)?
                .map_or(Ok(0), |set| dictionary::remove_names(store, set, members))
        })
    }

    /// Moves a member between sets, and says whether it was there. A full disk or memory does not
    /// refuse this.
    pub fn set_move(&mut self, db: Db, from: &[u8], to: &[u8], member: &[u8]) -> Result<bool> {
        self.operation(|store| {
            let Some(source) = store.find_as(db, from, Kind::Set)? else {
                return Ok(false);
            };
            let target = store.find_as(db, to, Kind::Set)?;
            if from == to {
                return Ok(Dictionary::of(store, source).locate(store, member)?.is_ok());
            }
            let moves = dictionary::remove_names(store, source, [member])? > 0;
            if moves {
                let target = target.unwrap_or_else(|| store.create(db.into(), to, Kind::Set));
                add_member(store, target, member)?;
            }
            Ok(moves)
        })
    }

    /// Removes and returns up to `count` random members, which must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn set_pop(&mut self, db: Db, key: &[u8], count: u64) -> Result<Vec<Bytes>> {
        self.operation(|store| {
            let Some(names) = find_members(store, db, key)? else {
                return Ok(Vec::new());
            };
            pop(store, names, count)
        })
    }

    /// Like [`Txn::set_pop`], for any number of members, which are the items' tags.
    pub fn set_pop_many(&mut self, db: Db, key: &[u8], count: u64) -> Result<Entries> {
        self.operation(|store| match find_members(store, db, key)? {
            None => Ok(Entries::default()),
            Some(names)
                if bulk::is_quick(store, names.handle, names.part, count.min(names.len))? =>
            {
                let item = |tag| Item { tag, value: Bytes::new() };
                Ok(pop(store, names, count)?.into_iter().map(item).collect())
            }
            Some(names) if count < names.len => {
                names.draw(store, Sample::Distinct(count), false, true)
            }
            Some(names) => {
                let members = names.entries(store, false);
                store.destroy(names.handle).map(|()| members)
            }
        })
    }

    /// Every member as an item's tag.
    pub fn set_members(&mut self, db: Db, key: &[u8]) -> Result<Entries> {
        self.operation(|store| {
            let members = find_members(store, db, key)?;
            Ok(members.map_or_else(Entries::default, |members| members.entries(store, false)))
        })
    }

    /// Random members, as [`Txn::set_members`] gives them.
    pub fn set_sample(&mut self, db: Db, key: &[u8], sample: Sample) -> Result<Entries> {
        self.operation(|store| {
            find_members(store, db, key)?.map_or_else(
                || Ok(Entries::default()),
                |members| members.sample(store, sample, false),
            )
        })
    }

    /// One step of a scan of the members.
    pub fn set_scan(&mut self, db: Db, key: &[u8], step: Step) -> Result<Page<Bytes>> {
        self.operation(|store| {
            find_members(store, db, key)?.map_or_else(
                || Ok(Page::default()),
                |members| members.scan(store, step, false, |_, item| item.tag),
            )
        })
    }
}

#[inline]
fn find_members(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Dictionary>> {
    let set = store.find_as(db, key, Kind::Set)?;
    Ok(set.map(|set| Dictionary::of(store, set)))
}

fn pop(store: &mut Store, names: Dictionary, count: u64) -> Result<Vec<Bytes>> {
    let (Dictionary { handle, part, len, .. }, mut allowance) = (names, Allowance::new(store));
    allowance.check_count(count.min(len))?;
    let mut copy = |tag: &[u8]| {
        allowance.spend(tag.len() as u64)?;
        Ok(Bytes::copy_from_slice(&tag[names.prefix_bytes..]))
    };
    if count >= len {
        let members =
            batch::collect(store, handle, part, 0..len, End::Left, |entry| copy(entry.tag))?;
        return store.destroy(handle).map(|()| members);
    }
    with_rng(store, |store, random| {
        batch::map_each(store, 0..count, |store, popped| {
            let member = copy(store.remove(handle, part, random.u64(..len - popped))?.tag)?;
            store.announce_memory(member.len()).map(|()| member)
        })
    })
}

#[derive(Clone, PartialEq)]
struct Contains;

impl Method for Contains {
    type Argument<'a> = &'a [u8];
    type Outcome = bool;

    fn apply(&self, store: &mut Store, set: Handle, member: &[u8]) -> Result<bool> {
        Ok(Dictionary::of(store, set).locate(store, member)?.is_ok())
    }

    fn edits(&self) -> bool {
        false
    }
}

#[derive(Clone, PartialEq)]
struct Add;

impl Method for Add {
    type Argument<'a> = &'a [u8];
    type Outcome = bool;

    fn apply(&self, store: &mut Store, set: Handle, member: &[u8]) -> Result<bool> {
        add_member(store, set, member)
    }
}

fn add_member(store: &mut Store, set: Handle, member: &[u8]) -> Result<bool> {
    let names = Dictionary::of(store, set);
    let Err(mut position) = names.locate(store, member)? else {
        return Ok(false);
    };
    if names.part == LISTED
        && let Some(number) = as_integer(member)
    {
        position = numeric_position(store, names, number)?;
    }
    names.write(store, Err(position), member, b"".into())?;
    Ok(true)
}

/// Where an integer goes in a small set.
fn numeric_position(store: &mut Store, names: Dictionary, number: i64) -> Result<u64> {
    let mut position = names.len;
    let appends =
        batch::visit_all(store, names.handle, LISTED, 0..names.len, End::Right, |at, entry| {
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
pub(super) fn fill<'m>(
    store: &mut Store,
    set: Handle,
    mut members: impl ExactSizeIterator<Item = &'m [u8]>,
) -> Result<()> {
    if members.len() as u64 > LISTED_MAX {
        return dictionary::fill_hashed(store, set, members.map(|member| (member, b"".into())));
    }
    members.try_for_each(|member| {
        let names = Dictionary::of(store, set);
        match names.part {
            LISTED => names.write(store, Err(names.len), member, b"".into()),
            _ => add_member(store, set, member).map(drop),
        }
    })
}
