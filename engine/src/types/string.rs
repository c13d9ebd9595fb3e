//! A string is a sequence of pieces, so that a change to part of it writes only that part. Most
//! strings are one piece. The first has no tag, and that of any other is its offset, big-endian.

use std::ops::Range;

use bytes::Bytes;

use super::batch::{at_hand, hold};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Glance, Growth, Txn, Value};

const PIECES: u8 = 0;

/// The greatest length to which a string can be extended.
pub const STRING_BYTES_MAX: u64 = 512 << 20;
/// What is appended joins the last piece while the two are no longer than this.
const JOINED_BYTES_MAX: u64 = 256;
/// What is rewritten is cut up, so that the next change to it writes less.
const CUTS_MAX: usize = 32;
const CUT_BYTES_MIN: usize = 1024;

fn offset_of(tag: &[u8]) -> u64 {
    tag.first_chunk().map_or(0, |&tag| u32::from_be_bytes(tag).into())
}

fn check_len(len: u64) -> Result<u64> {
    let too_long = || Error::invalid("string exceeds maximum allowed size (proto-max-bulk-len)");
    (len <= STRING_BYTES_MAX).then_some(len).ok_or_else(too_long)
}

impl Txn<'_> {
    fn length(&self, string: Handle) -> u64 {
        self.part(string, PIECES).summary().bytes
    }

    fn insert_piece(&mut self, string: Handle, at: u64, offset: u64, piece: Value) -> Result<()> {
        let tag = (offset as u32).to_be_bytes();
        self.insert(string, PIECES, at, if at == 0 { &[] } else { &tag }, piece)
    }

    /// The pieces that hold some bytes, and the offset of the first. Bytes past the end count as
    /// part of the last piece.
    fn pieces_of(&mut self, string: Handle, bytes: Range<u64>) -> Result<(Range<u64>, u64)> {
        let mut holder = |offset: u64| {
            let spot = self.seek(string, PIECES, &(offset as u32).to_be_bytes())?;
            Ok::<_, Error>(spot.unwrap_or_else(|next| next - 1))
        };
        let pieces = holder(bytes.start)?..holder(bytes.end - 1)? + 1;
        let offset = self.inspect(string, PIECES, pieces.start, |piece| offset_of(piece.tag))?;
        Ok((pieces, offset))
    }

    #[inline]
    fn join(&mut self, string: Handle, pieces: Range<u64>) -> Result<Bytes> {
        if pieces.end - pieces.start == 1 {
            return self.value_at(string, PIECES, pieces.start);
        }
        let held = self.gather(string, PIECES, pieces, End::Left, |piece| Ok(hold(piece)))?;
        Ok(self.map_each(held, Self::load)?.concat().into())
    }

    #[inline]
    fn whole(&mut self, string: Handle) -> Result<Bytes> {
        let total = self.part(string, PIECES).summary();
        // One piece came in one request. Appending can go on far past the budget.
        if total.count > 1 {
            self.allowance().check(total.bytes)?;
        }
        self.join(string, 0..total.count)
    }

    /// The value of a string. One that has grown past
    /// [`Options::reply_bytes`](crate::Options::reply_bytes) must be read in ranges.
    pub fn string_get(&mut self, db: Db, key: &[u8]) -> Result<Option<Bytes>> {
        let glance = self.glance(db, key, Kind::String, |mut pieces| {
            pieces.next().filter(|_| pieces.0.is_empty()).and_then(at_hand)
        });
        match glance? {
            Glance::Missing => Ok(None),
            Glance::Answer(value) => Ok(Some(value)),
            Glance::Opened(string) => self.whole(string).map(Some),
        }
    }

    /// The values of those keys that hold strings. They must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn string_get_many<'k>(
        &mut self,
        db: Db,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<Bytes>>> {
        let mut allowance = self.allowance();
        self.map_each(keys, |txn, key| match txn.find_as(db, key, Kind::String) {
            Ok(Some(string)) => {
                allowance.spend(txn.length(string))?;
                txn.whole(string).map(Some)
            }
            Ok(None) | Err(_) => Ok(None),
        })
    }

    /// The length of a string, which is not read.
    pub fn string_len(&mut self, db: Db, key: &[u8]) -> Result<Option<u64>> {
        let string = self.find_as(db, key, Kind::String)?;
        Ok(string.map(|string| self.length(string)))
    }

    /// Those of the bytes at `offsets` that a string has.
    pub fn string_get_range(&mut self, db: Db, key: &[u8], offsets: Range<u64>) -> Result<Bytes> {
        let Some(string) = self.find_as(db, key, Kind::String)? else {
            return Ok(Bytes::new());
        };
        let (start, end) = (offsets.start, offsets.end.min(self.length(string)));
        if start >= end {
            return Ok(Bytes::new());
        }
        let (pieces, base) = self.pieces_of(string, start..end)?;
        let joined = self.join(string, pieces)?;
        Ok(joined.slice((start - base) as usize..(end - base) as usize))
    }

    /// Replaces whatever a key holds with a string that expires at `deadline`.
    pub fn string_set(
        &mut self,
        db: Db,
        key: &[u8],
        value: Value,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.admit(Growth::Note, value.len())?;
        match self.peek(db.into(), key) {
            Some(old) => self.destroy(old)?,
            None => self.admit_key(Growth::Note)?,
        }
        let string = self.create(db.into(), key, Kind::String);
        self.insert_piece(string, 0, 0, value)?;
        self.expire_at(string, deadline)
    }

    /// Sets a string to what `update` makes of its value, and returns that. Its deadline stays.
    pub fn string_update<V: AsRef<[u8]>, E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        update: impl FnOnce(Option<&[u8]>) -> Result<V, E>,
    ) -> Result<V, E> {
        let string = self.find_or_create(db, key, Kind::String, Growth::Note, 0)?;
        let pieces = self.part(string, PIECES).len();
        let old = (pieces > 0).then(|| self.whole(string)).transpose()?;
        let new = update(old.as_deref())?;
        self.admit(Growth::Note, new.as_ref().len() as u64)?;
        self.trim(string, PIECES, End::Right, pieces)?;
        self.insert_piece(string, 0, 0, new.as_ref().into())?;
        Ok(new)
    }

    /// Adds bytes to the end of a string, which may be new, and returns its length.
    pub fn string_append(&mut self, db: Db, key: &[u8], suffix: &[u8]) -> Result<u64> {
        let added = suffix.len() as u64;
        let string = self.find_or_create(db, key, Kind::String, Growth::Note, added)?;
        let (len, pieces) = (self.length(string), self.part(string, PIECES).len());
        let new_len = check_len(len + added)?;
        if let Some(last) = pieces.checked_sub(1) {
            let last_len = self.inspect(string, PIECES, last, |piece| piece.content.len())?;
            // Only a string's sole piece may be empty, or two would have the same offset.
            if last_len + added <= JOINED_BYTES_MAX || last_len == 0 {
                let joined = [&self.value_at(string, PIECES, last)?, suffix].concat();
                self.remove(string, PIECES, last)?;
                self.insert_piece(string, last, len - last_len, (&joined).into())?;
                return Ok(new_len);
            } else if added == 0 {
                return Ok(len);
            }
        }
        self.insert_piece(string, pieces, len, suffix.into())?;
        Ok(new_len)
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
        let len = self.string_len(db, key)?.unwrap_or(0);
        if patch.is_empty() {
            return Ok(len);
        }
        let end = check_len(offset.saturating_add(patch.len() as u64))?;
        if offset >= len {
            self.allowance().check(offset - len)?;
            let mut suffix = vec![0; (end - len) as usize];
            suffix[(offset - len) as usize..].copy_from_slice(patch);
            return self.string_append(db, key, &suffix);
        }
        let string = self.find_or_create(db, key, Kind::String, Growth::Note, 0)?;
        let (pieces, base) = self.pieces_of(string, offset..end)?;
        let mut bytes = Vec::from(self.join(string, pieces.clone())?);
        bytes.resize(bytes.len().max((end - base) as usize), 0);
        bytes[(offset - base) as usize..][..patch.len()].copy_from_slice(patch);
        self.admit(Growth::Note, bytes.len() as u64)?;
        for position in pieces.clone().rev() {
            self.remove(string, PIECES, position)?;
        }
        let step = bytes.len().div_ceil(CUTS_MAX).max(CUT_BYTES_MIN);
        for (index, piece) in (0..).zip(bytes.chunks(step)) {
            let offset = base + index * step as u64;
            self.insert_piece(string, pieces.start + index, offset, piece.into())?;
        }
        Ok(len.max(end))
    }
}
