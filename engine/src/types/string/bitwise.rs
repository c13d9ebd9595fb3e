//! Computes a string from the bits of others.
//!
//! The result is made a block at a time, and the operands are folded into that block one after the
//! other. So the memory that it takes depends neither on their number nor on their lengths.

use std::ops::Range;

use bytes::Bytes;

use super::extent::{Extent, effort};
use super::pieces::{PIECE_BYTES, PIECES, Pieces, ZEROS};
use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::sequence::Entry;
use crate::tuning::task::STEP_BYTES;
use crate::txn::{Held, Name, Steps, Store, Task, Txn};
use crate::types::keys;

/// Which bits of several strings are set in the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BitOperator {
    /// Those set in all.
    And,
    /// Those set in any.
    Or,
    /// Those set in an odd number.
    Xor,
    /// Those set in none.
    Not,
    /// Those set in the first and in no other.
    FirstOnly,
    /// Those set in any other but not in the first.
    OthersOnly,
    /// Those set in the first and in any other.
    FirstAndOthers,
    /// Those set in exactly one.
    One,
}

impl Txn<'_> {
    /// Replaces `destination` with a combination of strings, of which the shorter ones count as
    /// filled with zeros. Returns its length; if that is 0 the key is removed.
    pub fn string_combine_bits<'k>(
        &mut self,
        db: Db,
        destination: &[u8],
        operator: BitOperator,
        sources: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<u64> {
        self.operation(|store| {
            let (mut operands, mut len, mut total_effort) = (Vec::new(), 0, 0);
            for key in sources {
                let string = Pieces::find(store, db, key)?;
                let operand = string.and_then(|string| whole(store, string));
                len = len.max(operand.as_ref().map_or(0, Extent::len_bytes));
                operands.push(operand);
            }
            if len == 0 {
                return keys::delete(store, db, destination).map(|_| 0);
            }
            // Even a missing operand may take a pass over the result.
            for operand in &operands {
                total_effort += effort(operand.as_ref().map_or(0, |it| it.pieces.end), len);
            }
            match store.run_task(&Combine { operator, operands, len }, total_effort)? {
                Combined::Short(bytes) => _ = super::set(store, db, destination, (&bytes).into())?,
                Combined::Stored(name) => {
                    let built = store.named(&name)?;
                    store.replace_key(built, db.into(), destination)?;
                }
            }
            Ok(len)
        })
    }
}

/// All of a string, unless it is empty.
fn whole(store: &Store, string: Pieces) -> Option<Extent> {
    let (name, total) = (store.name(string.handle), store.part(string.handle, PIECES).summary());
    (total.bytes > 0).then_some(Extent { name, pieces: 0..total.count, wanted: 0..total.bytes })
}

#[derive(Clone, PartialEq)]
struct Combine {
    operator: BitOperator,
    operands: Vec<Option<Extent>>,
    len: u64,
}

#[derive(Clone)]
enum Combined {
    Short(Bytes),
    /// A string in the scratch space.
    Stored(Name),
}

impl Task for Combine {
    type Outcome = Combined;

    const READS_WHOLE_KEYS: bool = true;

    fn keys(&self) -> Vec<Held> {
        self.operands.iter().flatten().flat_map(Extent::keys).collect()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Combined> {
        if self.len <= PIECE_BYTES as u64 {
            let block = self.block(steps, 0..self.len).await?;
            return Ok(Combined::Short(block.into()));
        }
        let block_bytes = steps.buffer_bytes().max(STEP_BYTES) / PIECE_BYTES * PIECE_BYTES;
        let mut task = self.clone();
        for operand in task.operands.iter_mut().flatten() {
            cut_long_pieces(steps, operand, block_bytes as u64).await?;
        }
        let mut result = Builder::new(steps).await?;
        for start in (0..self.len).step_by(block_bytes) {
            let block = task.block(steps, start..self.len.min(start + block_bytes as u64)).await?;
            result.extend(steps, &block).await?;
        }
        Ok(Combined::Stored(result.name))
    }
}

impl Combine {
    /// The bytes of the result at `offsets`.
    async fn block(&self, steps: &mut Steps<'_>, offsets: Range<u64>) -> Result<Vec<u8>> {
        let mut block = Block::new(self.operator, (offsets.end - offsets.start) as usize);
        // The first comes last, so that it meets the union of the others.
        for (index, operand) in self.operands.iter().enumerate().rev() {
            let mut present_bytes = 0;
            if let Some(operand) = operand.as_ref().filter(|it| it.len_bytes() > offsets.start) {
                let present = offsets.start..offsets.end.min(operand.len_bytes());
                let find =
                    |store: &mut Store, handle| Pieces { handle }.extent(store, present.clone());
                let extent = steps.with(&operand.name, find).await?;
                extent.for_each(steps, |start, slice| block.fold(index == 0, start, slice)).await?;
                present_bytes = extent.len_bytes() as usize;
            }
            for start in (present_bytes..block.bytes.len()).step_by(PIECE_BYTES) {
                block.fold(index == 0, start, &ZEROS);
            }
        }
        Ok(block.bytes)
    }
}

/// A part of the result, with the operands so far.
struct Block {
    operator: BitOperator,
    bytes: Vec<u8>,
    /// For [`BitOperator::One`], the bits that any has set.
    seen: Vec<u8>,
}

impl Block {
    fn new(operator: BitOperator, len: usize) -> Block {
        let starts_set = matches!(operator, BitOperator::And | BitOperator::Not);
        let seen = vec![0; if operator == BitOperator::One { len } else { 0 }];
        Block { operator, bytes: vec![if starts_set { u8::MAX } else { 0 }; len], seen }
    }

    /// Takes in an operand's bytes from `start` on, as far as the block goes.
    fn fold(&mut self, is_first: bool, start: usize, operand: &[u8]) {
        let pairs = self.bytes[start..].iter_mut().zip(operand);
        match (self.operator, is_first) {
            (BitOperator::And, _) | (BitOperator::FirstAndOthers, true) => {
                pairs.for_each(|(byte, new)| *byte &= new);
            }
            (BitOperator::Not, _) | (BitOperator::OthersOnly, true) => {
                pairs.for_each(|(byte, new)| *byte &= !new);
            }
            (BitOperator::FirstOnly, true) => pairs.for_each(|(byte, new)| *byte = new & !*byte),
            (BitOperator::Xor, _) => pairs.for_each(|(byte, new)| *byte ^= new),
            (BitOperator::One, _) => {
                for ((byte, new), seen) in pairs.zip(&mut self.seen[start..]) {
                    (*byte, *seen) = (*byte & !new | new & !*seen, *seen | new);
                }
            }
            _ => pairs.for_each(|(byte, new)| *byte |= new),
        }
    }
}

/// A piece can only be read whole, so one that spans many blocks would be read for each of them.
/// An operand that has such a piece is replaced by a copy in short ones.
async fn cut_long_pieces(
    steps: &mut Steps<'_>,
    operand: &mut Extent,
    bytes_max: u64,
) -> Result<()> {
    let (mut walk, mut has_long_piece) = (operand.walk(), false);
    while operand.len_bytes() > bytes_max && !has_long_piece && !walk.positions.is_empty() {
        let is_long = |piece: Entry| piece.content.len() > bytes_max;
        has_long_piece = walk.entries(steps, is_long).await?.contains(&true);
    }
    if !has_long_piece {
        return Ok(());
    }
    let (mut walk, mut copy) = (operand.walk(), Builder::new(steps).await?);
    while !walk.positions.is_empty() {
        for piece in walk.items(steps).await? {
            copy.extend(steps, &piece.value).await?;
        }
    }
    (operand.name, operand.pieces) = (copy.name, 0..copy.pieces);
    Ok(())
}

/// A string that is being made in the scratch space.
struct Builder {
    name: Name,
    pieces: u64,
    /// The position of its last piece of zeros.
    zeros_at: Option<u64>,
}

impl Builder {
    async fn new(steps: &mut Steps<'_>) -> Result<Builder> {
        Ok(Builder { name: steps.create(Kind::String).await?, pieces: 0, zeros_at: None })
    }

    async fn extend(&mut self, steps: &mut Steps<'_>, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(STEP_BYTES) {
            let step = |store: &mut Store, handle| {
                let (string, mut zeros_at) = (Pieces { handle }, self.zeros_at);
                for piece in part.chunks(PIECE_BYTES) {
                    if *piece == ZEROS {
                        zeros_at = Some(string.push_zeros(store, zeros_at)?);
                    } else {
                        string.push(store, piece.into())?;
                    }
                }
                Ok(zeros_at)
            };
            self.zeros_at = steps.with(&self.name, step).await?;
            self.pieces += part.len().div_ceil(PIECE_BYTES) as u64;
        }
        Ok(())
    }
}
