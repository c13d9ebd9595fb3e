//! A string is a sequence of pieces, so that a change to part of it writes only that part. Most
//! strings are one piece. The first has no tag, and that of any other is its offset, big-endian.

use std::ops::Range;

use bytes::Bytes;

use super::batch::{held_value, inline_value};
use super::{Allowance, batch, keys};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Form, Lookup, Store, Txn, Value};

const PIECES: u8 = 0;

/// The greatest length to which a string can be extended.
/// It is Redis's default limit.
pub const STRING_BYTES_MAX: u64 = 512 << 20;
/// What is appended joins the last piece while the two are no longer than this.
const JOINED_BYTES_MAX: u64 = 256;
/// A range that is rewritten is stored as up to this many pieces of at least this size, so that the
/// next change to it rewrites less.
const CUTS_MAX: usize = 32;
const CUT_BYTES_MIN: usize = 1024;

fn offset_of(tag: &[u8]) -> u64 {
    tag.first_chunk().map_or(0, |&tag| u32::from_be_bytes(tag).into())
}

fn check_len(len: u64) -> Result<u64> {
    let too_long = || Error::invalid("string exceeds maximum allowed size (proto-max-bulk-len)");
    (len <= STRING_BYTES_MAX).then_some(len).ok_or_else(too_long)
}

/// An open key that is a string.
#[derive(Clone, Copy)]
struct Pieces {
    handle: Handle,
}

impl Pieces {
    #[inline]
    fn find(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Self>> {
        Ok(store.find_as(db, key, Kind::String)?.map(|handle| Self { handle }))
    }

    /// The key to which about `bytes` are to be added, made if it is missing and there is room.
    #[inline]
    fn find_or_create(store: &mut Store, db: Db, key: &[u8]) -> Result<Self> {
        store.find_or_create(db, key, Kind::String).map(|handle| Self { handle })
    }

    fn len_bytes(self, store: &Store) -> u64 {
        store.part(self.handle, PIECES).summary().bytes
    }

    fn insert(self, store: &mut Store, at: u64, offset: u64, piece: Value) -> Result<()> {
        let tag = (offset as u32).to_be_bytes();
        store.insert(self.handle, PIECES, at, if at == 0 { &[] } else { &tag }, piece)
    }

    /// The pieces that hold some bytes, and the offset of the first. Bytes past the end count as
    /// part of the last piece.
    fn covering(self, store: &mut Store, bytes: Range<u64>) -> Result<(Range<u64>, u64)> {
        let mut holder = |offset: u64| {
            let spot = store.seek(self.handle, PIECES, &(offset as u32).to_be_bytes())?;
            Ok::<_, Error>(spot.unwrap_or_else(|next| next - 1))
        };
        let pieces = holder(bytes.start)?..holder(bytes.end - 1)? + 1;
        let offset =
            batch::inspect(store, self.handle, PIECES, pieces.start, |piece| offset_of(piece.tag))?;
        Ok((pieces, offset))
    }

    #[inline]
    fn join(self, store: &mut Store, pieces: Range<u64>) -> Result<Bytes> {
        if pieces.end - pieces.start == 1 {
            return batch::value_at(store, self.handle, PIECES, pieces.start);
        }
        let held = batch::collect(store, self.handle, PIECES, pieces, End::Left, |piece| {
            Ok(held_value(piece))
        })?;
        Ok(batch::map_each(store, held, |store, piece| store.load(piece))?.concat().into())
    }

    #[inline]
    fn output<F: Form>(self, store: &mut Store) -> Result<F> {
        if store.part(self.handle, PIECES).len() > 1 {
            return self.whole(store).map(F::from);
        }
        let piece = batch::inspect(store, self.handle, PIECES, 0, held_value)?;
        store.output(piece)
    }

    /// The memory that [`Pieces::output`] is sure to take.
    fn resident_bytes<F: Form>(self, store: &Store) -> u64 {
        let total = store.part(self.handle, PIECES).summary();
        let is_referred = total.count == 1 && store.refers::<F>();
        total.bytes - if is_referred { total.offloaded_bytes } else { 0 }
    }

    #[inline]
    fn whole(self, store: &mut Store) -> Result<Bytes> {
        let total = store.part(self.handle, PIECES).summary();
        // A single piece arrived in one request, so it fits in memory. A string of several may have
        // been appended to until it is far larger than the budget.
        if total.count > 1 {
            Allowance::new(store).check(total.bytes)?;
        }
        self.join(store, 0..total.count)
    }
}

/// Adds bytes to the end of a string, which may be new, and returns its length.
#[inline]
fn append(store: &mut Store, db: Db, key: &[u8], suffix: &[u8]) -> Result<u64> {
    let added = suffix.len() as u64;
    let string = Pieces::find_or_create(store, db, key)?;
    let (len, pieces) = (string.len_bytes(store), store.part(string.handle, PIECES).len());
    let new_len = check_len(len + added)?;
    if let Some(last) = pieces.checked_sub(1) {
        let last_len =
            batch::inspect(store, string.handle, PIECES, last, |piece| piece.content.len())?;
        // Only a string's sole piece may be empty, or two would have the same offset.
        if last_len + added <= JOINED_BYTES_MAX || last_len == 0 {
            let joined = [&batch::value_at(store, string.handle, PIECES, last)?, suffix].concat();
            store.remove(string.handle, PIECES, last)?;
            string.insert(store, last, len - last_len, (&joined).into())?;
            return Ok(new_len);
        } else if added == 0 {
            return Ok(len);
        }
    }
    string.insert(store, pieces, len, suffix.into())?;
    Ok(new_len)
}

impl Txn<'_> {
    /// The value of a string. One that has grown past
    /// [`Options::reply_bytes`](crate::Options::reply_bytes) must be read in ranges.
    pub fn string_get(&mut self, db: Db, key: &[u8]) -> Result<Option<Bytes>> {
        self.string_get_as(db, key)
    }

    /// [`Txn::string_get`], in any [`Form`].
    pub fn string_get_as<F: Form>(&mut self, db: Db, key: &[u8]) -> Result<Option<F>> {
        self.operation(|store| get(store, db, key))
    }

    /// The values of those keys that hold strings. They must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn string_get_many<'k>(
        &mut self,
        db: Db,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<Bytes>>> {
        self.string_get_many_as(db, keys)
    }

    /// [`Txn::string_get_many`], in any [`Form`].
    pub fn string_get_many_as<'k, F: Form>(
        &mut self,
        db: Db,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<F>>> {
        self.operation(|store| {
            let mut allowance = Allowance::new(store);
            batch::map_each(store, keys, |store, key| match Pieces::find(store, db, key) {
                Ok(Some(string)) => {
                    allowance.spend(string.resident_bytes::<F>(store))?;
                    string.output(store).map(Some)
                }
                Ok(None) | Err(Error::WrongType) => Ok(None),
                Err(error) => Err(error),
            })
        })
    }

    /// The length of a string, which is not read.
    pub fn string_len(&mut self, db: Db, key: &[u8]) -> Result<Option<u64>> {
        self.operation(|store| {
            let string = Pieces::find(store, db, key)?;
            Ok(string.map(|string| string.len_bytes(store)))
        })
    }

    /// Those of the bytes at `offsets` that a string has.
    pub fn string_get_range(&mut self, db: Db, key: &[u8], offsets: Range<u64>) -> Result<Bytes> {
        self.operation(|store| {
            let Some(string) = Pieces::find(store, db, key)? else {
                return Ok(Bytes::new());
            };
            let (start, end) = (offsets.start, offsets.end.min(string.len_bytes(store)));
            if start >= end {
                return Ok(Bytes::new());
            }
            let (pieces, base) = string.covering(store, start..end)?;
            let joined = string.join(store, pieces)?;
            Ok(joined.slice((start - base) as usize..(end - base) as usize))
        })
    }

    /// Replaces whatever a key holds with a string that expires at `deadline`.
    pub fn string_set(
        &mut self,
        db: Db,
        key: &[u8],
        value: Value,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.operation(|store| {
            if let Some(old) = store.peek(db.into(), key)? {
                store.destroy(old)?;
            }
            let string = Pieces { handle: store.create(db.into(), key, Kind::String) };
            string.insert(store, 0, 0, value)?;
            keys::expire_at(store, string.handle, deadline)
        })
    }

    /// Sets a string to what `update` makes of its value, and returns that. Its deadline stays.
    pub fn string_update<V: AsRef<[u8]>, E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        update: impl FnOnce(Option<&[u8]>) -> Result<V, E>,
    ) -> Result<V, E> {
        self.operation(|store| {
            let string = Pieces::find_or_create(store, db, key)?;
            let pieces = store.part(string.handle, PIECES).len();
            let old = (pieces > 0).then(|| string.whole(store)).transpose()?;
            let new = update(old.as_deref())?;
            store.trim(string.handle, PIECES, End::Right, pieces)?;
            string.insert(store, 0, 0, new.as_ref().into())?;
            Ok(new)
        })
    }

    /// Adds bytes to the end of a string, which may be new, and returns its length.
    pub fn string_append(&mut self, db: Db, key: &[u8], suffix: &[u8]) -> Result<u64> {
        self.operation(|store| append(store, db, key, suffix))
    }

    /// Overwrites bytes from `offset` on, and returns the string's length. A gap is filled with
    /// zeros, and must fit [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn string_set_range(
        &mut self,
        db: Db,
        key: &[u8],
        offset: u64,
        patch: &[u8],
    ) -> Result<u64> {
        self.operation(|store| {
            let len = Pieces::find(store, db, key)?.map_or(0, |string| string.len_bytes(store));
            if patch.is_empty() {
                return Ok(len);
            }
            let end = check_len(offset.saturating_add(patch.len() as u64))?;
            if offset >= len {
                Allowance::new(store).check(offset - len)?;
                let mut suffix = vec![0; (end - len) as usize];
                suffix[(offset - len) as usize..].copy_from_slice(patch);
                return append(store, db, key, &suffix);
            }
            let string = Pieces::find_or_create(store, db, key)?;
            let (pieces, base) = string.covering(store, offset..end)?;
            let mut bytes = Vec::from(string.join(store, pieces.clone())?);
            bytes.resize(bytes.len().max((end - base) as usize), 0);
            bytes[(offset - base) as usize..][..patch.len()].copy_from_slice(patch);
            for position in pieces.clone().rev() {
                store.remove(string.handle, PIECES, position)?;
            }
            let step = bytes.len().div_ceil(CUTS_MAX).max(CUT_BYTES_MIN);
            for (index, piece) in (0..).zip(bytes.chunks(step)) {
                let offset = base + index * step as u64;
                string.insert(store, pieces.start + index, offset, piece.into())?;
            }
            Ok(len.max(end))
        })
    }
}

#[inline]
pub(super) fn get<F: Form>(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<F>> {
    let found = store.look_up(db, key, Kind::String, |mut pieces| {
        pieces.next().filter(|_| pieces.0.is_empty()).and_then(inline_value)
    });
    match found? {
        Lookup::Missing => Ok(None),
        Lookup::Packed(value) => Ok(Some(value.into())),
        Lookup::Opened(handle) => Pieces { handle }.output(store).map(Some),
    }
}
