//! The operations on strings.

mod bits;
mod bitwise;
mod extent;
mod pieces;

use std::ops::Range;

use bytes::{Buf, Bytes};

pub use self::bitwise::BitOperator;
use self::pieces::{PIECE_BYTES, PIECES, Pieces, ZEROS};
use super::batch::inline_value;
use super::{Allowance, batch, keys};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Form, Lookup, Store, Txn, Value};

/// The greatest length to which a string can be extended.
/// It is Redis's default limit.
pub const STRING_BYTES_MAX: u64 = 512 << 20;
/// What is appended joins the last piece while the two are no longer than this.
const JOINED_BYTES_MAX: u64 = 256;

fn check_len(len: u64) -> Result<u64> {
    let too_long = || Error::invalid("string exceeds maximum allowed size (proto-max-bulk-len)");
    (len <= STRING_BYTES_MAX).then_some(len).ok_or_else(too_long)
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

/// Adds zeros to the end of a string, which may be new. The longest gap is only some thousand
/// references to one record, so it needs no task.
fn pad(store: &mut Store, db: Db, key: &[u8], gap_bytes: u64) -> Result<()> {
    if gap_bytes == 0 {
        return Ok(());
    }
    let whole_pieces = (gap_bytes - 1) / PIECE_BYTES as u64;
    append(store, db, key, &ZEROS[..(gap_bytes - whole_pieces * PIECE_BYTES as u64) as usize])?;
    let (string, mut earlier) = (Pieces::find_or_create(store, db, key)?, None);
    for _ in 0..whole_pieces {
        earlier = Some(string.push_zeros(store, earlier)?);
    }
    Ok(())
}

fn len_or_zero(store: &mut Store, db: Db, key: &[u8]) -> Result<u64> {
    Ok(Pieces::find(store, db, key)?.map_or(0, |string| string.len_bytes(store)))
}

/// Replaces whatever a key holds with a string.
#[inline]
fn set(store: &mut Store, db: Db, key: &[u8], value: Value) -> Result<Pieces> {
    if let Some(old) = store.peek(db.into(), key)? {
        store.destroy(old)?;
    }
    let string = Pieces { handle: store.create(db.into(), key, Kind::String) };
    string.insert(store, 0, 0, value).map(|()| string)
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
            let mut get = |store: &mut Store, key| match Pieces::find(store, db, key) {
                Ok(Some(string)) => {
                    allowance.spend(string.resident_bytes::<F>(store))?;
                    string.output(store).map(Some)
                }
                Ok(None) | Err(Error::WrongType) => Ok(None),
                Err(error) => Err(error),
            };
            batch::map_each(store, keys, |store, key| store.run_step(|store| get(store, key)))
        })
    }

    /// The length of a string, which is not read.
    pub fn string_len(&mut self, db: Db, key: &[u8]) -> Result<Option<u64>> {
        self.operation(|store| {
            let string = Pieces::find(store, db, key)?;
            Ok(string.map(|string| string.len_bytes(store)))
        })
    }

    /// Those of the bytes at `offsets` that a string has. Of one that has been changed in part,
    /// they must fit [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn string_get_range(&mut self, db: Db, key: &[u8], offsets: Range<u64>) -> Result<Bytes> {
        self.operation(|store| {
            let Some(string) = Pieces::find(store, db, key)? else {
                return Ok(Bytes::new());
            };
            let (start, end) = (offsets.start, offsets.end.min(string.len_bytes(store)));
            if start >= end {
                return Ok(Bytes::new());
            }
            string.read(store, start..end)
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
            let string = set(store, db, key, value)?;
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

    /// Fills a string, which may be new, with zeros until it has at least `len` bytes.
    pub fn string_extend(&mut self, db: Db, key: &[u8], len: u64) -> Result<()> {
        self.operation(|store| {
            let gap_bytes = check_len(len)?.saturating_sub(len_or_zero(store, db, key)?);
            pad(store, db, key, gap_bytes)
        })
    }

    /// [`Txn::string_set_range`] for a change that is only convenient. It is left out on a
    /// follower or a full disk, so that it does not get a transaction refused which otherwise only
    /// reads.
    pub fn string_set_range_if_room(
        &mut self,
        db: Db,
        key: &[u8],
        offset: u64,
        patch: &[u8],
    ) -> Result<()> {
        if self.store().is_short_of_disk() || (self.is_following() && !self.is_source()) {
            return Ok(());
        }
        let outcome = self.nested(|txn| {
            txn.string_set_range(db, key, offset, patch)?;
            txn.check_room()
        });
        if matches!(outcome, Err(Error::DiskFull(_))) { Ok(()) } else { outcome }
    }

    /// Overwrites bytes from `offset` on, and returns the string's length. A gap is filled with
    /// zeros.
    pub fn string_set_range(
        &mut self,
        db: Db,
        key: &[u8],
        offset: u64,
        patch: &[u8],
    ) -> Result<u64> {
        self.operation(|store| {
            let len = len_or_zero(store, db, key)?;
            if patch.is_empty() {
                return Ok(len);
            }
            let end = check_len(offset.saturating_add(patch.len() as u64))?;
            if offset >= len {
                pad(store, db, key, offset - len)?;
                return append(store, db, key, patch);
            }
            let string = Pieces::find_or_create(store, db, key)?;
            let (pieces, base) = string.covering(store, offset..end)?;
            // Only the pieces at the two edges have bytes that stay.
            let last_base = string.covering(store, end - 1..end)?.1;
            let mut piece = |position| batch::value_at(store, string.handle, PIECES, position);
            let first = piece(pieces.start)?;
            let last = if last_base == base { first.clone() } else { piece(pieces.end - 1)? };
            let before = &first[..(offset - base) as usize];
            let after = last.get((end - last_base) as usize..).unwrap_or_default();
            for position in pieces.clone().rev() {
                store.remove(string.handle, PIECES, position)?;
            }
            string.insert_cut(store, pieces.start, base, before.chain(patch).chain(after))?;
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
