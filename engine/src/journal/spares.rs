//! Has the journal's next file ready before it is needed.
//!
//! Syncing an overwrite costs half as much as syncing new blocks, since no metadata changes. So
//! dead segments are recycled, and new ones are filled with zeros while batches are small.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use crate::error::Result;
use crate::io::{AlignedBuf, Caching, Mode};
use crate::segment::format::{FIRST_OFFSET, FileHeader, Role};
use crate::segment::write::Reserve;
use crate::segment::{Directory, FileName, NamedFile, SegmentId};
use crate::signal::Signal;
use crate::tuning::journal::{RECYCLED_MAX, SMALL_BATCH_BYTES, ZEROS_BYTES};

/// A journal file whose header and name are durable.
pub(super) struct Spare {
    number: u32,
    pub salt: u64,
}

#[derive(Default)]
struct Supply {
    ready: VecDeque<Spare>,
    /// Dead segments, still under their old names.
    recycled: Vec<SegmentId>,
    /// The journal's count of batches when it last took a file.
    batches: u64,
    large_batches: bool,
}

pub(crate) struct Spares {
    directory: Arc<Directory>,
    pub reserve: Arc<Reserve>,
    pub segment_bytes: u64,
    supply: Mutex<Supply>,
    /// The next file to make. Locked while one is being made.
    next_number: Mutex<u32>,
    taken: Arc<Signal>,
}

impl Spares {
    pub fn new(
        directory: Arc<Directory>,
        reserve: Arc<Reserve>,
        segment_bytes: u64,
        next_number: u32,
        taken: Arc<Signal>,
    ) -> Self {
        let next_number = Mutex::new(next_number);
        Self { directory, reserve, segment_bytes, supply: Mutex::default(), next_number, taken }
    }

    /// The space in files that hold nothing.
    pub fn bytes(&self) -> u64 {
        let supply = self.supply.lock();
        (supply.ready.len() + supply.recycled.len()) as u64 * self.segment_bytes
    }

    /// The file of segment `number`, made now if it is not ready.
    pub(super) fn take(&self, number: u32) -> Result<Spare> {
        let batches = self.directory.counters.batches.load(Ordering::Relaxed);
        loop {
            let mut supply = self.supply.lock();
            if let Some(spare) = supply.ready.pop_front() {
                assert_eq!(spare.number, number, "segments are taken in order");
                let since = batches - std::mem::replace(&mut supply.batches, batches);
                supply.large_batches =
                    batches > 0 && since * SMALL_BATCH_BYTES < self.segment_bytes;
                self.taken.raise();
                return Ok(spare);
            }
            drop(supply);
            self.reserve.spend_on(|| self.prepare(false))?;
        }
    }

    /// Makes the next file if none is ready.
    pub fn prepare(&self, may_zero_fill: bool) -> Result<()> {
        let mut number = self.next_number.lock();
        let mut supply = self.supply.lock();
        if !supply.ready.is_empty() {
            return Ok(());
        }
        let (recycled, zero) = (supply.recycled.pop(), may_zero_fill && !supply.large_batches);
        drop(supply);

        let id = SegmentId::hot(*number);
        let header = FileHeader::new(Role::Journal, id.0, self.directory.secret());
        self.directory.with_draft(|draft| {
            let file = match recycled.map(|old| self.reuse(old, draft)).transpose()?.flatten() {
                Some(file) => file,
                None => self.create(draft, zero)?,
            };
            header.write(&file)?;
            file.sync()?;
            self.directory.rename(draft, FileName::Segment(id))
        })?;
        self.directory.sync()?;
        self.supply.lock().ready.push_back(Spare { number: *number, salt: header.salt });
        *number += 1;
        Ok(())
    }

    fn reuse(&self, old: SegmentId, draft: FileName) -> Result<Option<NamedFile>> {
        self.directory.rename(FileName::Segment(old), draft)?;
        let file = self.directory.open(draft, Mode::Write(Caching::Direct))?;
        let size = file.size()?;
        // Another link is a backup's. An overwrite that needs space would fail on a full disk.
        if size < self.segment_bytes || file.is_linked()? || !file.file.prepare_overwrite() {
            return self.directory.remove(draft).map(|()| None);
        }
        if size > self.segment_bytes {
            file.truncate(self.segment_bytes)?;
        }
        Ok(Some(file))
    }

    fn create(&self, draft: FileName, zero: bool) -> Result<NamedFile> {
        let file = self.directory.open(draft, Mode::Create(Caching::Direct))?;
        file.allocate(self.segment_bytes)?;
        if zero && file.file.prepare_overwrite() {
            let zeros = AlignedBuf::new(ZEROS_BYTES.min(self.segment_bytes) as usize);
            for offset in (u64::from(FIRST_OFFSET)..self.segment_bytes).step_by(zeros.len()) {
                file.write(
                    offset,
                    &zeros[..ZEROS_BYTES.min(self.segment_bytes - offset) as usize],
                )?;
            }
        }
        Ok(file)
    }

    /// Takes a dead journal segment for reuse. False if there are enough.
    pub fn offer(&self, id: SegmentId) -> bool {
        let mut supply = self.supply.lock();
        let wanted = supply.recycled.len() < RECYCLED_MAX;
        if wanted {
            supply.recycled.push(id);
        }
        wanted
    }

    /// Gives the space of recycled files back, but for `keep` of them.
    pub fn drop_recycled(&self, keep: usize) -> Result<()> {
        let mut supply = self.supply.lock();
        let keep = keep.min(supply.recycled.len());
        let surplus = supply.recycled.split_off(keep);
        drop(supply);
        surplus.into_iter().try_for_each(|id| self.directory.remove(FileName::Segment(id)))
    }
}
