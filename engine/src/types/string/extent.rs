//! How a task goes through a range of a string's bytes, a few pieces at a time.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::pieces::PIECES;
use crate::error::Result;
use crate::sequence::End;
use crate::tuning::task::BYTES_PER_CHANGE;
use crate::txn::{Held, Item, Name, Steps, Task};
use crate::types::bulk::Walk;

/// A range of bytes, and the pieces that hold it.
#[derive(Clone, PartialEq)]
pub(super) struct Extent {
    pub name: Name,
    pub pieces: Range<u64>,
    /// Counted from the start of the first piece.
    pub wanted: Range<u64>,
}

/// What going through some pieces costs, in changes of small entries.
pub(super) fn effort(pieces: u64, bytes: u64) -> u64 {
    pieces + bytes / BYTES_PER_CHANGE
}

impl Extent {
    pub fn len_bytes(&self) -> u64 {
        self.wanted.end - self.wanted.start
    }

    pub fn effort(&self) -> u64 {
        effort(self.pieces.end - self.pieces.start, self.len_bytes())
    }

    pub fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.name.clone())]
    }

    pub fn walk(&self) -> Walk<'_> {
        Walk { name: &self.name, part: PIECES, positions: self.pieces.clone(), from: End::Left }
    }

    /// Shows `visit` the bytes in slices, each with its offset within the range, until it breaks.
    /// It is called between the steps, so a long task does that work off the lock.
    pub async fn visit<T>(
        &self,
        steps: &mut Steps<'_>,
        mut visit: impl FnMut(usize, &[u8]) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let (len, mut skip) = (self.len_bytes() as usize, self.wanted.start as usize);
        let (mut walk, mut offset) = (self.walk(), 0);
        while !walk.positions.is_empty() {
            for Item { value, .. } in walk.items(steps).await? {
                let rest = &value[std::mem::take(&mut skip)..];
                let slice = &rest[..rest.len().min(len - offset)];
                if let ControlFlow::Break(found) = visit(offset, slice) {
                    return Ok(Some(found));
                }
                offset += slice.len();
            }
        }
        Ok(None)
    }

    /// [`Extent::visit`], to the end.
    pub async fn for_each(
        &self,
        steps: &mut Steps<'_>,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let go_on = |offset, slice: &[u8]| {
            visit(offset, slice);
            ControlFlow::<()>::Continue(())
        };
        self.visit(steps, go_on).await.map(drop)
    }
}

/// Puts a range of several pieces together.
#[derive(Clone, PartialEq)]
pub(super) struct Join(pub Extent);

impl Task for Join {
    type Outcome = Bytes;

    fn keys(&self) -> Vec<Held> {
        self.0.keys()
    }

    fn outcome_bytes(&self) -> usize {
        self.0.len_bytes() as usize
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Bytes> {
        let mut joined = Vec::with_capacity(self.outcome_bytes());
        self.0.for_each(steps, |_, slice| joined.extend_from_slice(slice)).await?;
        Ok(joined.into())
    }
}
