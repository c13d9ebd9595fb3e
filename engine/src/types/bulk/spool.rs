//! Sorted runs of records in the scratch space, and their merge.
//!
//! Records are packed into blocks, each of which is one element of a list. A block is large enough
//! to go to the value log, so it is written once and costs one operation.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::ops::Range;

use bytes::{Buf, Bytes};

use crate::codec::Decoder;
use crate::error::{Error, Result};
use crate::keyspace::Kind;
use crate::sequence::End;
use crate::tuning::task::{BLOCKS_PER_BUFFER, STEP_BYTES};
use crate::txn::{Item, Name, Steps, Store};
use crate::types::{ELEMENTS, batch};

/// Takes the first record, which is a counted tag and a counted value, off `records`.
pub(super) fn take_record(records: &mut Bytes) -> Result<Item> {
    let mut input = Decoder(records);
    let record = input.counted().zip(input.counted());
    let (tag, value) = record.ok_or_else(|| Error::invalid("a sorted run is malformed"))?;
    let item = Item { tag: records.slice_ref(tag), value: records.slice_ref(value) };
    records.advance(records.len() - input.0.len());
    Ok(item)
}

pub(super) struct Spool {
    name: Name,
    /// The positions of each run's blocks.
    runs: Vec<Range<u64>>,
    len: u64,
    /// The records of the next block.
    pub block: Vec<u8>,
    block_bytes_max: usize,
}

impl Spool {
    pub async fn new(steps: &mut Steps<'_>) -> Result<Self> {
        let name = steps.create(Kind::List).await?;
        Ok(Self { name, runs: Vec::new(), len: 0, block: Vec::new(), block_bytes_max: 1 })
    }

    pub fn is_block_full(&self, steps: &Steps) -> bool {
        self.block.len() >= STEP_BYTES.min(steps.buffer_bytes() / BLOCKS_PER_BUFFER)
    }

    pub async fn write_block(&mut self, steps: &mut Steps<'_>) -> Result<()> {
        if !self.block.is_empty() {
            let block = self.block[..].into();
            let push = |store: &mut Store, list| store.push(list, ELEMENTS, End::Right, &[], block);
            steps.with(&self.name, push).await?;
            self.block_bytes_max = self.block_bytes_max.max(self.block.len());
            self.block.clear();
            self.len += 1;
        }
        Ok(())
    }

    pub async fn end_run(&mut self, steps: &mut Steps<'_>) -> Result<()> {
        self.write_block(steps).await?;
        self.runs.push(self.runs.last().map_or(0, |run| run.end)..self.len);
        Ok(())
    }

    /// The runs, in groups of which a block each fits the buffer.
    pub fn groups(&self, steps: &Steps) -> std::slice::Chunks<'_, Range<u64>> {
        self.runs.chunks((steps.buffer_bytes() / self.block_bytes_max).max(2))
    }

    pub async fn merge(
        &self,
        steps: &mut Steps<'_>,
        runs: &[Range<u64>],
        from: End,
    ) -> Result<Merge> {
        let mut merge = Merge { name: self.name.clone(), heads: BinaryHeap::new() };
        for blocks in runs {
            let item = Item { tag: Bytes::new(), value: Bytes::new() };
            let head = Head { item, rest: Bytes::new(), blocks: blocks.clone(), from };
            merge.advance(steps, head).await?;
        }
        Ok(merge)
    }

    pub async fn discard(&self, steps: &mut Steps<'_>) -> Result<()> {
        steps.with(&self.name, |store, list| store.destroy(list)).await
    }
}

/// The first record that is left of a run.
struct Head {
    item: Item,
    rest: Bytes,
    blocks: Range<u64>,
    from: End,
}

/// The greatest is the one that comes next. Among equal tags that is the one of the earliest run.
impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.item.tag.cmp(&other.item.tag);
        let order = if self.from == End::Left { order.reverse() } else { order };
        order.then(other.blocks.end.cmp(&self.blocks.end))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

pub(super) struct Merge {
    name: Name,
    heads: BinaryHeap<Head>,
}

impl Merge {
    pub async fn next(&mut self, steps: &mut Steps<'_>) -> Result<Option<Item>> {
        let Some(head) = self.heads.pop() else {
            return Ok(None);
        };
        let item = head.item.clone();
        self.advance(steps, head).await.map(|()| Some(item))
    }

    async fn advance(&mut self, steps: &mut Steps<'_>, mut head: Head) -> Result<()> {
        if head.rest.is_empty() {
            let Some(position) = head.blocks.next() else {
                return Ok(());
            };
            let read = |store: &mut Store, list| batch::value_at(store, list, ELEMENTS, position);
            head.rest = steps.with(&self.name, read).await?;
        }
        head.item = take_record(&mut head.rest)?;
        self.heads.push(head);
        Ok(())
    }
}
