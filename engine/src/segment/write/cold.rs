//! The head for spilled chunks. An address here is only a slot, so it can be handed out before
//! the chunk is compressed.
//!
//! Nothing durable refers to a cold segment until a checkpoint has sealed and synced it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::Reserve;
use crate::error::Result;
use crate::segment::format::{Compressor, PackedWriter, RecordHeader, span};
use crate::segment::liveness::Liveness;
use crate::segment::{Address, Fetcher, FileName, SegmentId};
use crate::tuning::cold::{BATCH_BYTES, SLOTS_PER_SEGMENT};
use crate::yielding::yield_to_clients;

pub(crate) struct Queued {
    address: Address,
    bytes: Bytes,
    for_checkpoint: bool,
}

pub(crate) struct ColdHead {
    segment_bytes: u64,
    number: u64,
    slots: u32,
    filled_bytes: u64,
    queue: VecDeque<Queued>,
    /// The queued bytes that have left their lists, and so hold memory of their own.
    pub spilled_bytes: u64,
    pub appended_bytes: u64,
    /// While a checkpoint captures a key, the addresses handed out.
    pub captured: Option<Vec<Address>>,
}

impl ColdHead {
    pub fn new(number: u64, segment_bytes: u64) -> Self {
        let queue = VecDeque::new();
        Self {
            segment_bytes,
            number,
            slots: 0,
            filled_bytes: 0,
            queue,
            spilled_bytes: 0,
            appended_bytes: 0,
            captured: None,
        }
    }

    pub fn segment(&self) -> SegmentId {
        SegmentId::cold(self.number)
    }

    pub fn append(&mut self, bytes: Bytes) -> Address {
        if self.filled_bytes >= self.segment_bytes || self.slots == SLOTS_PER_SEGMENT {
            self.roll();
        }
        let address = Address {
            segment: self.segment(),
            slot: self.slots,
            offset: 0,
            len: bytes.len() as u32,
        };
        self.slots += 1;
        self.filled_bytes += bytes.len() as u64;
        self.appended_bytes += bytes.len() as u64;
        match &mut self.captured {
            Some(captured) => captured.push(address),
            None => self.spilled_bytes += bytes.len() as u64,
        }
        self.queue.push_back(Queued { address, bytes, for_checkpoint: self.captured.is_some() });
        address
    }

    /// Ends the current segment, if it holds anything, and returns the next.
    pub fn roll(&mut self) -> SegmentId {
        if self.slots > 0 {
            (self.number, self.slots, self.filled_bytes) = (self.number + 1, 0, 0);
        }
        self.segment()
    }

    /// The oldest chunks that are not written yet, all of one segment before `limit`.
    pub fn peek(&self, limit: SegmentId) -> Vec<(Address, Bytes)> {
        let segment =
            self.queue.front().map(|first| first.address.segment).filter(|id| *id < limit);
        let mut bytes = 0;
        let batch = self.queue.iter().take_while(|queued| {
            let fits = bytes < BATCH_BYTES && Some(queued.address.segment) == segment;
            bytes += queued.bytes.len() as u64;
            fits
        });
        batch.map(|queued| (queued.address, queued.bytes.clone())).collect()
    }

    pub fn mark_written(&mut self, count: usize) {
        for queued in self.queue.drain(..count).filter(|queued| !queued.for_checkpoint) {
            self.spilled_bytes -= queued.bytes.len() as u64;
        }
    }
}

/// Compresses and writes chunks. After a full disk any call may be repeated.
pub(crate) struct ColdWriter {
    fetcher: Arc<Fetcher>,
    reserve: Arc<Reserve>,
    compressor: Compressor,
    current: Option<(SegmentId, PackedWriter)>,
    /// Finished files with their lengths, for the accounts.
    pub finished: Vec<(SegmentId, u64)>,
}

impl ColdWriter {
    pub fn new(fetcher: Arc<Fetcher>, reserve: Arc<Reserve>) -> Self {
        Self {
            fetcher,
            reserve,
            compressor: Compressor::default(),
            current: None,
            finished: Vec::new(),
        }
    }

    /// Writes a batch from [`ColdHead::peek`].
    pub fn write(&mut self, batch: &[(Address, Bytes)], level: i32) -> Result<()> {
        let Some(&(last, _)) = batch.last() else {
            return Ok(());
        };
        self.finish_before(last.segment)?;
        let (_, writer) = match &mut self.current {
            Some(current) => current,
            vacant => {
                let (directory, name) = (&self.fetcher.directory, FileName::Segment(last.segment));
                let writer = self
                    .reserve
                    .spend_on(|| PackedWriter::create(directory, name, last.segment))?;
                self.fetcher.handles.set_growing(Some(writer.segment.clone()));
                vacant.insert((last.segment, writer))
            }
        };
        let most_bytes = batch.iter().map(|(_, bytes)| span(bytes.len())).sum();
        self.reserve.spend_on(|| writer.reserve(most_bytes))?;
        for (address, bytes) in batch {
            let (kind, payload) = self.compressor.pack(bytes, level);
            writer.append(RecordHeader::new(kind, address.slot, payload), payload)?;
            yield_to_clients();
        }
        writer.flush()?;
        self.fetcher.cache.lock().mark_written(last.id());
        Ok(())
    }

    /// Enters the lengths of the files that were finished since the last call.
    pub fn account_finished(&mut self, liveness: &mut Liveness) {
        self.finished.drain(..).for_each(|(id, bytes)| liveness.set_file_bytes(id, bytes));
    }

    /// Finishes and syncs the current segment if it is older than `limit`.
    pub fn finish_before(&mut self, limit: SegmentId) -> Result<()> {
        if let Some((id, writer)) = self.current.as_mut().filter(|(id, _)| *id < limit) {
            self.finished.push((*id, self.reserve.spend_on(|| writer.finish())?));
            self.fetcher.handles.set_growing(None);
            self.current = None;
        }
        Ok(())
    }
}
