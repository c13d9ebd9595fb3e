//! A hash is a dictionary. A small one keeps its fields in the order in which they were added.

use bytes::Bytes;

use super::batch::{at_hand, hold};
use super::dictionary::{Names, Page, Step, is_same};
use super::sample::Sample;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::txn::{Entries, Glance, Growth, Item, Txn, Value};

impl Txn<'_> {
    #[inline]
    fn fields(&mut self, db: Db, key: &[u8]) -> Result<Option<Names>> {
        let hash = self.find_as(db, key, Kind::Hash)?;
        Ok(hash.map(|hash| self.names(hash)))
    }

    /// How many fields a hash has. A missing key is an empty hash, here and elsewhere.
    pub fn hash_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        Ok(self.fields(db, key)?.map_or(0, |fields| fields.len))
    }

    /// The value of a field.
    pub fn hash_get(&mut self, db: Db, key: &[u8], field: &[u8]) -> Result<Option<Bytes>> {
        let glance = self.glance(db, key, Kind::Hash, |mut entries| {
            let entry = entries.find(|entry| is_same(entry.tag, field));
            entry.map_or(Some(None), |entry| at_hand(entry).map(Some))
        });
        match glance? {
            Glance::Missing => Ok(None),
            Glance::Answer(value) => Ok(value),
            Glance::Opened(hash) => {
                let (_, value) = self.find_name(self.names(hash), field, hold)?;
                value.map(|value| self.load(value)).transpose()
            }
        }
    }

    /// The length of a field's value, which is not read.
    pub fn hash_value_len(&mut self, db: Db, key: &[u8], field: &[u8]) -> Result<Option<u64>> {
        self.fields(db, key)?.map_or(Ok(None), |fields| {
            Ok(self.find_name(fields, field, |entry| entry.content.len())?.1)
        })
    }

    /// The values of several fields, which must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn hash_get_many<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<Vec<Option<Bytes>>> {
        self.read_fields(db, key, fields, false)
    }

    /// Like [`Txn::hash_get_many`], and removes the fields.
    pub fn hash_take<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<Vec<Option<Bytes>>> {
        self.read_fields(db, key, fields, true)
    }

    fn read_fields<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
        removes: bool,
    ) -> Result<Vec<Option<Bytes>>> {
        let Some(hash) = self.find_as(db, key, Kind::Hash)? else {
            return Ok(fields.into_iter().map(|_| None).collect());
        };
        let mut allowance = self.allowance();
        let values = self.map_each(fields, |txn, field| {
            let names = txn.names(hash);
            let found = txn.find_name(names, field, |it| (hold(it), it.content.len()))?;
            let (Ok(position), Some((value, bytes))) = found else {
                return Ok(None);
            };
            allowance.spend(bytes)?;
            if removes {
                txn.remove(hash, names.part, position)?;
            }
            txn.load(value).map(Some)
        })?;
        self.destroy_if_empty(hash).map(|()| values)
    }

    /// Sets fields, and returns how many of them are new.
    pub fn hash_set<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        pairs: impl IntoIterator<Item = (&'v [u8], impl Into<Value<'v>>)>,
    ) -> Result<u64> {
        let hash = self.find_or_create(db, key, Kind::Hash, Growth::Note, 0)?;
        let added = self.count_each(pairs, |txn, (field, value)| {
            let (names, value) = (txn.names(hash), value.into());
            txn.admit(Growth::Note, field.len() as u64 + value.len())?;
            let spot = txn.locate(names, field)?;
            txn.write_name(names, spot, field, value)?;
            Ok(spot.is_err())
        })?;
        self.destroy_if_empty(hash).map(|()| added)
    }

    /// Sets a field to what `update` makes of its value, and returns that.
    pub fn hash_update<V: AsRef<[u8]>, E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        field: &[u8],
        update: impl FnOnce(Option<&[u8]>) -> Result<V, E>,
    ) -> Result<V, E> {
        let hash = self.find_or_create(db, key, Kind::Hash, Growth::Note, 0)?;
        let names = self.names(hash);
        let (spot, old) = self.find_name(names, field, hold)?;
        let old = old.map(|value| self.load(value));
        let new = update(old.transpose()?.as_deref())?;
        self.admit(Growth::Note, (field.len() + new.as_ref().len()) as u64)?;
        self.write_name(names, spot, field, new.as_ref().into())?;
        Ok(new)
    }

    /// Removes fields without reading their values, and returns how many there were.
    pub fn hash_remove<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<u64> {
        self.find_as(db, key, Kind::Hash)?.map_or(Ok(0), |hash| self.remove_names(hash, fields))
    }

    /// Every field as an item's tag. Without `values`, the items' values are not to be used.
    pub fn hash_entries(&mut self, db: Db, key: &[u8], values: bool) -> Result<Entries> {
        Ok(match self.glance(db, key, Kind::Hash, Entries::of_packed)? {
            Glance::Missing => Entries::default(),
            Glance::Answer(entries) => entries,
            Glance::Opened(hash) => self.all_names(self.names(hash), values),
        })
    }

    /// Random fields, as [`Txn::hash_entries`] gives them.
    pub fn hash_sample(
        &mut self,
        db: Db,
        key: &[u8],
        sample: Sample,
        values: bool,
    ) -> Result<Entries> {
        self.fields(db, key)?
            .map_or_else(|| Ok(Entries::default()), |fields| self.sample(fields, sample, values))
    }

    /// One step of a scan of the fields, as [`Txn::hash_entries`] gives them.
    pub fn hash_scan(
        &mut self,
        db: Db,
        key: &[u8],
        step: Step,
        values: bool,
    ) -> Result<Page<Item>> {
        self.fields(db, key)?.map_or_else(
            || Ok(Page::default()),
            |fields| self.scan_names(fields, step, values, |_, item| item),
        )
    }
}
