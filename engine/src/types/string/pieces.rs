//! A string is a sequence of pieces, so that a change to part of it writes only that part. Most
//! strings are one piece. The first has no tag, and that of any other is its offset, big-endian.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::extent::{Extent, Join};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::txn::{Form, Store, Value};
use crate::types::batch::held_value;
use crate::types::{Allowance, batch};

pub(super) const PIECES: u8 = 0;

/// A range that is rewritten is stored as up to this many pieces of at least this size, so that the
/// next change to it rewrites less.
const CUTS_MAX: usize = 32;
const CUT_BYTES_MIN: usize = 256;

/// The size of the pieces of what the engine makes itself: a gap, or the result of an operation.
pub(super) const PIECE_BYTES: usize = 64 << 10;
pub(super) static ZEROS: [u8; PIECE_BYTES] = [0; PIECE_BYTES];

fn offset_of(tag: &[u8]) -> u64 {
    tag.first_chunk().map_or(0, |&tag| u32::from_be_bytes(tag).into())
}

/// An open key that is a string.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    pub handle: Handle,
}

impl Pieces {
    #[inline]
    pub fn find(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Self>> {
        Ok(store.find_as(db, key, Kind::String)?.map(|handle| Self { handle }))
    }

    #[inline]
    pub fn find_or_create(store: &mut Store, db: Db, key: &[u8]) -> Result<Self> {
        store.find_or_create(db, key, Kind::String).map(|handle| Self { handle })
    }

    pub fn len_bytes(self, store: &Store) -> u64 {
        store.part(self.handle, PIECES).summary().bytes
    }

    pub fn insert(self, store: &mut Store, at: u64, offset: u64, piece: Value) -> Result<()> {
        let tag = (offset as u32).to_be_bytes();
        store.insert(self.handle, PIECES, at, if at == 0 { &[] } else { &tag }, piece)
    }

    /// Adds a piece to the end, and returns its position.
    pub fn push(self, store: &mut Store, piece: Value) -> Result<u64> {
        let total = store.part(self.handle, PIECES).summary();
        self.insert(store, total.count, total.bytes, piece).map(|()| total.count)
    }

    /// Adds [`ZEROS`] to the end, and returns their position. They share the record of the piece
    /// at `earlier`, which this has added too, so a sparse string takes little disk.
    pub fn push_zeros(self, store: &mut Store, earlier: Option<u64>) -> Result<u64> {
        let Some(earlier) = earlier else {
            return self.push(store, Value::offloaded(&ZEROS));
        };
        let shared = batch::inspect(store, self.handle, PIECES, earlier, held_value)?;
        self.push(store, shared.as_value())
    }

    /// The pieces that hold some bytes, and the offset of the first. Bytes past the end count as
    /// part of the last piece.
    pub fn covering(self, store: &mut Store, bytes: Range<u64>) -> Result<(Range<u64>, u64)> {
        let mut holder = |offset: u64| {
            let spot = store.seek(self.handle, PIECES, &(offset as u32).to_be_bytes())?;
            Ok::<_, Error>(spot.unwrap_or_else(|next| next - 1))
        };
        let pieces = holder(bytes.start)?..holder(bytes.end - 1)? + 1;
        let offset =
            batch::inspect(store, self.handle, PIECES, pieces.start, |piece| offset_of(piece.tag))?;
        Ok((pieces, offset))
    }

    /// Where some bytes are, which exist.
    pub fn extent(self, store: &mut Store, bytes: Range<u64>) -> Result<Extent> {
        let (pieces, base) = self.covering(store, bytes.clone())?;
        let wanted = bytes.start - base..bytes.end - base;
        Ok(Extent { name: store.name(self.handle), pieces, wanted })
    }

    /// Some of its bytes, which exist.
    pub fn read(self, store: &mut Store, bytes: Range<u64>) -> Result<Bytes> {
        let extent = self.extent(store, bytes)?;
        let Extent { pieces, wanted, .. } = &extent;
        if pieces.end - pieces.start == 1 {
            let piece = batch::value_at(store, self.handle, PIECES, pieces.start)?;
            return Ok(piece.slice(wanted.start as usize..wanted.end as usize));
        }
        // A single piece arrived in one request, so it fits in memory. A string of several may have
        // been appended to until it is far larger than the budget.
        Allowance::new(store).check(extent.len_bytes())?;
        let effort = extent.effort();
        store.run_task(&Join(extent), effort)
    }

    #[inline]
    pub fn output<F: Form>(self, store: &mut Store) -> Result<F> {
        if store.part(self.handle, PIECES).len() > 1 {
            return self.whole(store).map(F::from);
        }
        let piece = batch::inspect(store, self.handle, PIECES, 0, held_value)?;
        store.output(piece)
    }

    /// The memory that [`Pieces::output`] is sure to take.
    pub fn resident_bytes<F: Form>(self, store: &Store) -> u64 {
        let total = store.part(self.handle, PIECES).summary();
        let is_referred = total.count == 1 && store.refers::<F>();
        total.bytes - if is_referred { total.offloaded_bytes } else { 0 }
    }

    #[inline]
    pub fn whole(self, store: &mut Store) -> Result<Bytes> {
        let total = store.part(self.handle, PIECES).summary();
        match total.count {
            1 => batch::value_at(store, self.handle, PIECES, 0),
            _ => self.read(store, 0..total.bytes),
        }
    }

    /// Stores `parts` one after the other as new pieces, from a position and an offset on.
    pub fn insert_cut(
        self,
        store: &mut Store,
        at: u64,
        offset: u64,
        mut parts: impl Buf,
    ) -> Result<()> {
        let step = parts.remaining().div_ceil(CUTS_MAX).max(CUT_BYTES_MIN);
        for index in 0..parts.remaining().div_ceil(step) as u64 {
            store.announce_memory(step)?;
            let piece = parts.copy_to_bytes(step.min(parts.remaining()));
            self.insert(store, at + index, offset + index * step as u64, (&piece).into())?;
        }
        Ok(())
    }
}
