//! Puts the keys of a large checkpoint roughly into the order of the index, in one pass.
//!
//! Keys that come in no order have every chunk of the index rewritten again and again, and nothing
//! can be reclaimed until the store is open. In buckets they take their own size once more instead.

use std::sync::Arc;

use bytes::Bytes;

use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::keyspace::{Flags, ORDER_BITS, Slot, order_of};
use crate::segment::{Address, Fetcher, Pager, Reader, Reads};
use crate::tuning::memory::{LOAD_BUCKETS_MAX, LOAD_BUFFERS};

/// Each bucket has the keys of one range of orders.
pub(crate) struct Buckets {
    /// What each has not written yet. Like each of its records, that starts with the address of the
    /// record before it, if there is one. So memory does not grow with the number of records.
    buffers: Vec<Vec<u8>>,
    record_bytes: usize,
}

impl Buckets {
    pub fn new(memory_bytes: usize, chunk_bytes: usize) -> Self {
        let bytes = LOAD_BUFFERS.of(memory_bytes);
        let len = (bytes / chunk_bytes).clamp(1, LOAD_BUCKETS_MAX);
        Self { buffers: vec![vec![0]; len], record_bytes: bytes / len / 2 }
    }

    /// Adds a closed key or a tombstone.
    pub fn add(&mut self, table: u16, key: &Slot, flags: Flags, pager: &mut Pager) {
        let bucket = (order_of(key.key()) * self.buffers.len() as u64) >> ORDER_BITS;
        let buffer = &mut self.buffers[bucket as usize];
        buffer.varint(table.into());
        buffer.push(flags.bits());
        let Slot::Closed(encoding) = key else { unreachable!("a checkpoint has closed keys") };
        buffer.counted(encoding);
        if buffer.len() >= self.record_bytes {
            // The record needs no owner, since no file is freed before the store is open.
            let address =
                pager.write_node(std::mem::replace(buffer, vec![1]).into_boxed_slice().into());
            pager.release(address);
            address.encode(buffer);
        }
    }

    /// Visits the keys, with their tables, a bucket at a time.
    pub fn for_each(
        self,
        fetcher: &Arc<Fetcher>,
        mut visit: impl FnMut(u16, Slot, Flags) -> Result<()>,
    ) -> Result<()> {
        for buffer in self.buffers {
            let mut record = Some(Bytes::from(buffer));
            while let Some(bytes) = record {
                let mut input = Decoder(&bytes);
                let earlier = (input.byte() == Some(1)).then(|| Address::decode(&mut input));
                while !input.is_empty() {
                    let (table, key, flags) = decode(&mut input).expect("it is as it was written");
                    visit(table, key, flags)?;
                }
                let reader = &mut Reader { fetcher, reads: &mut Reads::in_place() };
                record = earlier.flatten().map(|address| reader.read(address)).transpose()?;
            }
        }
        Ok(())
    }
}

fn decode(input: &mut Decoder) -> Option<(u16, Slot, Flags)> {
    let (table, flags) = (input.number()?, Flags::from_bits(input.byte()?)?);
    Some((table, Slot::Closed(input.counted()?.into()), flags))
}
