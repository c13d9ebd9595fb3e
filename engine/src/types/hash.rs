//! A hash is a dictionary. A small one keeps its fields in the order in which they were added.

use bytes::Bytes;

use super::batch::{held_value, inline_value};
use super::bulk::{self, Method};
use super::dictionary::{Dictionary, Page, Step, is_same};
use super::sample::Sample;
use super::{Allowance, batch, dictionary};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::txn::{Entries, Form, Item, Lookup, Store, StoredValue, Txn, Value};

impl Txn<'_> {
    /// How many fields a hash has. A missing key is an empty hash, here and elsewhere.
    pub fn hash_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| Ok(find_fields(store, db, key)?.map_or(0, |fields| fields.len)))
    }

    /// The value of a field.
    pub fn hash_get(&mut self, db: Db, key: &[u8], field: &[u8]) -> Result<Option<Bytes>> {
        self.hash_get_as(db, key, field)
    }

    /// [`Txn::hash_get`], in any [`Form`].
    pub fn hash_get_as<F: Form>(&mut self, db: Db, key: &[u8], field: &[u8]) -> Result<Option<F>> {
        self.operation(|store| get(store, db, key, field))
    }

    /// The length of a field's value, which is not read.
    pub fn hash_value_len(&mut self, db: Db, key: &[u8], field: &[u8]) -> Result<Option<u64>> {
        self.operation(|store| {
            find_fields(store, db, key)?.map_or(Ok(None), |fields| {
                Ok(fields.find(store, field, |entry| entry.content.len())?.1)
            })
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
        self.hash_get_many_as(db, key, fields)
    }

    /// [`Txn::hash_get_many`], in any [`Form`].
    pub fn hash_get_many_as<'f, F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<Vec<Option<F>>> {
        self.operation(|store| read_fields(store, db, key, fields, false))
    }

    /// Like [`Txn::hash_get_many`], and removes the fields.
    pub fn hash_take<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<Vec<Option<Bytes>>> {
        self.hash_take_as(db, key, fields)
    }

    /// [`Txn::hash_take`], in any [`Form`].
    pub fn hash_take_as<'f, F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<Vec<Option<F>>> {
        self.operation(|store| read_fields(store, db, key, fields, true))
    }

    /// Sets fields, and returns how many of them are new.
    pub fn hash_set<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        pairs: impl IntoIterator<Item = (&'v [u8], impl Into<Value<'v>>)>,
    ) -> Result<u64> {
        self.operation(|store| set_fields(store, db, key, pairs))
    }

    /// Sets a field to what `update` makes of its value, and returns that.
    pub fn hash_update<V: AsRef<[u8]>, E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        field: &[u8],
        update: impl FnOnce(Option<&[u8]>) -> Result<V, E>,
    ) -> Result<V, E> {
        self.operation(|store| {
            let hash = store.find_or_create(db, key, Kind::Hash)?;
            let names = Dictionary::of(store, hash);
            let (spot, old) = names.find(store, field, held_value)?;
            let old = old.map(|value| store.load(value));
            let new = update(old.transpose()?.as_deref())?;
            names.write(store, spot, field, new.as_ref().into())?;
            Ok(new)
        })
    }

    /// Removes fields without reading their values, and returns how many there were.
    pub fn hash_remove<'f>(
        &mut self,
        db: Db,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
    ) -> Result<u64> {
        self.operation(|store| {
            store
                .find_as(db, key, Kind::Hash)?
                .map_or(Ok(0), |hash| dictionary::remove_names(store, hash, fields))
        })
    }

    /// Every field as an item's tag. Without `values`, the items' values are not to be used.
    pub fn hash_entries(&mut self, db: Db, key: &[u8], values: bool) -> Result<Entries> {
        self.operation(|store| {
            Ok(match store.look_up(db, key, Kind::Hash, Entries::of_packed)? {
                Lookup::Missing => Entries::default(),
                Lookup::Packed(entries) => entries,
                Lookup::Opened(hash) => Dictionary::of(store, hash).entries(store, values),
            })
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
        self.operation(|store| {
            find_fields(store, db, key)?.map_or_else(
                || Ok(Entries::default()),
                |fields| fields.sample(store, sample, values),
            )
        })
    }

    /// One step of a scan of the fields, as [`Txn::hash_entries`] gives them.
    pub fn hash_scan(
        &mut self,
        db: Db,
        key: &[u8],
        step: Step,
        values: bool,
    ) -> Result<Page<Item>> {
        self.operation(|store| {
            find_fields(store, db, key)?.map_or_else(
                || Ok(Page::default()),
                |fields| fields.scan(store, step, values, |_, item| item),
            )
        })
    }
}

#[inline]
fn find_fields(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Dictionary>> {
    let hash = store.find_as(db, key, Kind::Hash)?;
    Ok(hash.map(|hash| Dictionary::of(store, hash)))
}

fn read_fields<'f, F: Form>(
    store: &mut Store,
    db: Db,
    key: &[u8],
    fields: impl IntoIterator<Item = &'f [u8]>,
    removes: bool,
) -> Result<Vec<Option<F>>> {
    let Some(hash) = store.find_as(db, key, Kind::Hash)? else {
        return Ok(fields.into_iter().map(|_| None).collect());
    };
    let (mut allowance, mut values) = (Allowance::new(store), Vec::new());
    bulk::each(store, hash, Read { removes }, fields, |store, found| {
        if let Some(value) = &found {
            let is_referred = matches!(value, StoredValue::Offloaded(_)) && store.refers::<F>();
            allowance.spend(if is_referred { 0 } else { value.as_value().len() })?;
        }
        store.announce_memory(batch::ITEM_BYTES as usize)?;
        values.push(found.map(|value| store.output(value)).transpose()?);
        Ok(())
    })?;
    store.destroy_if_empty(hash).map(|()| values)
}

#[derive(Clone, PartialEq)]
struct Read {
    removes: bool,
}

impl Method for Read {
    type Argument<'a> = &'a [u8];
    type Outcome = Option<StoredValue>;

    fn apply(&self, store: &mut Store, hash: Handle, field: &[u8]) -> Result<Self::Outcome> {
        let names = Dictionary::of(store, hash);
        let (spot, value) = names.find(store, field, held_value)?;
        if let (Ok(position), true) = (spot, self.removes) {
            store.remove(hash, names.part, position)?;
        }
        Ok(value)
    }

    fn edits(&self) -> bool {
        self.removes
    }

    fn reply_bytes(value: &Self::Outcome) -> Option<u64> {
        let Some(StoredValue::Inline(bytes)) = value else { return None };
        Some(bytes.len() as u64)
    }
}

/// Sets a field, and says whether it is new.
#[derive(Clone, PartialEq)]
struct Set;

impl Method for Set {
    type Argument<'a> = (&'a [u8], Value<'a>);
    type Outcome = bool;

    #[inline]
    fn apply(&self, store: &mut Store, hash: Handle, pair: (&[u8], Value)) -> Result<bool> {
        let names = Dictionary::of(store, hash);
        let spot = names.locate(store, pair.0)?;
        names.write(store, spot, pair.0, pair.1).map(|()| spot.is_err())
    }
}

/// Sets fields of a hash, which may be new, and returns how many of them are new.
#[inline]
pub(super) fn set_fields<'v>(
    store: &mut Store,
    db: Db,
    key: &[u8],
    pairs: impl IntoIterator<Item = (&'v [u8], impl Into<Value<'v>>)>,
) -> Result<u64> {
    let hash = store.find_or_create(db, key, Kind::Hash)?;
    let pairs = pairs.into_iter().map(|(field, value)| (field, value.into()));
    let added = bulk::count_each(store, hash, Set, pairs)?;
    store.destroy_if_empty(hash).map(|()| added)
}

#[inline]
pub(super) fn get<F: Form>(
    store: &mut Store,
    db: Db,
    key: &[u8],
    field: &[u8],
) -> Result<Option<F>> {
    let found = store.look_up(db, key, Kind::Hash, |mut entries| {
        let entry = entries.find(|entry| is_same(entry.tag, field));
        entry.map_or(Some(None), |entry| inline_value(entry).map(Some))
    });
    match found? {
        Lookup::Missing => Ok(None),
        Lookup::Packed(value) => Ok(value.map(F::from)),
        Lookup::Opened(hash) => {
            let (_, value) = Dictionary::of(store, hash).find(store, field, held_value)?;
            value.map(|value| store.output(value)).transpose()
        }
    }
}
