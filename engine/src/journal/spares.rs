//! Has the journal's next file ready before it is needed.
//!
//! Syncing an overwrite costs half as much as syncing new blocks, since no metadata changes. So
//! dead segments are recycled, and new ones are filled with zeros while batches are small.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::JournalHead;
use crate::error::{DiskLimit, Error, Result};
use crate::io::{AlignedBuf, Caching, Mode};
use crate::segment::format::{FIRST_OFFSET, FileHeader, Role};
use crate::segment::write::Reserve;
use crate::segment::{Directory, FileName, NamedFile, SegmentId};
use crate::signal::Signal;
use crate::tuning::disk::RESERVE_MARGIN_DIVISOR;
use crate::tuning::journal::{RECYCLED_MAX, SMALL_BATCH_BYTES, ZEROS_BYTES};

/// A journal file whose header and name are durable.
pub(super) struct Spare {
    number: u32,
    pub salt: u64,
    pub bytes: u64,
}

/// How soon a file is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// There is time to fill it with zeros, and it is not worth the reserve.
    Ahead,
    Soon,
    /// A batch waits for it.
    Now,
}

#[derive(Default)]
struct Supply {
    ready: VecDeque<Spare>,
    /// The next file to make.
    next_number: u32,
    /// Dead segments, still under their old names.
    recycled: Vec<SegmentId>,
    /// The journal's count of batches when it last took a file.
    batches: u64,
    large_batches: bool,
    /// Whether a batch waits for the next file.
    is_awaited: bool,
}

pub(crate) struct Spares {
    directory: Arc<Directory>,
    pub reserve: Arc<Reserve>,
    segment_bytes: AtomicU64,
    supply: Mutex<Supply>,
    /// Held while a file is being made.
    making: Mutex<()>,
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
        let supply = Mutex::new(Supply { next_number, ..Supply::default() });
        let (segment_bytes, making) = (segment_bytes.into(), Mutex::default());
        Self { directory, reserve, segment_bytes, supply, making, taken }
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes.load(Ordering::Relaxed)
    }

    /// Sets the size of the files that are made from now on.
    pub fn set_segment_bytes(&self, bytes: u64) -> Result<()> {
        let is_new = self.segment_bytes.swap(bytes, Ordering::Relaxed) != bytes;
        if is_new { self.drop_recycled(0) } else { Ok(()) }
    }

    /// The space in files that hold nothing.
    pub fn bytes(&self) -> u64 {
        let supply = self.supply.lock();
        let ready_bytes: u64 = supply.ready.iter().map(|spare| spare.bytes).sum();
        ready_bytes + supply.recycled.len() as u64 * self.segment_bytes()
    }

    /// What the journal can still take without a new file. It is negative if it lacks one already.
    pub fn supplied_bytes(&self, head: &JournalHead) -> i64 {
        head.room_before(self.supply.lock().next_number)
    }

    /// The file of segment `number`, made now if it is not ready.
    pub(super) fn take(&self, number: u32) -> Result<Spare> {
        let batches = self.directory.counters.batches.load(Ordering::Relaxed);
        loop {
            let mut supply = self.supply.lock();
            supply.is_awaited = supply.ready.is_empty();
            if let Some(spare) = supply.ready.pop_front() {
                assert_eq!(spare.number, number, "segments are taken in order");
                let since = batches - std::mem::replace(&mut supply.batches, batches);
                supply.large_batches = batches > 0 && since * SMALL_BATCH_BYTES < spare.bytes;
                self.taken.raise();
                return Ok(spare);
            }
            drop(supply);
            self.prepare(Urgency::Now)?;
        }
    }

    /// Makes the next file if none is ready.
    pub fn prepare(&self, urgency: Urgency) -> Result<()> {
        let _making = self.making.lock();
        let mut supply = self.supply.lock();
        if !supply.ready.is_empty() {
            return Ok(());
        }
        let recycled = supply.recycled.pop();
        let zero = urgency == Urgency::Ahead && !supply.large_batches;
        let (number, bytes) = (supply.next_number, self.segment_bytes());
        drop(supply);

        let id = SegmentId::hot(number);
        let header = FileHeader::new(Role::Journal, id.0, self.directory.secret());
        self.directory.with_draft(|draft| {
            let file =
                match recycled.map(|old| self.reuse(old, draft, bytes)).transpose()?.flatten() {
                    Some(file) => file,
                    None => self.create(draft, bytes, urgency, zero)?,
                };
            header.write(&file)?;
            file.sync()?;
            self.reserve.spend_on(|| self.directory.rename(draft, FileName::Segment(id)))
        })?;
        self.directory.sync()?;
        let mut supply = self.supply.lock();
        supply.ready.push_back(Spare { number, salt: header.salt, bytes });
        supply.next_number += 1;
        Ok(())
    }

    fn reuse(&self, old: SegmentId, draft: FileName, bytes: u64) -> Result<Option<NamedFile>> {
        self.directory.rename(FileName::Segment(old), draft)?;
        let file = self.directory.open(draft, Mode::Write(Caching::Direct))?;
        let size = file.size()?;
        // Another link is a backup's. An overwrite that needs space would fail on a full disk.
        if size < bytes || file.is_linked()? || !file.file.prepare_overwrite() {
            return self.directory.remove(draft).map(|()| None);
        }
        if size > bytes {
            file.truncate(bytes)?;
        }
        Ok(Some(file))
    }

    fn create(
        &self,
        draft: FileName,
        bytes: u64,
        urgency: Urgency,
        zero: bool,
    ) -> Result<NamedFile> {
        let allocate = || {
            self.directory.remove(draft)?;
            let file = self.directory.open(draft, Mode::Create(Caching::Direct))?;
            file.allocate(bytes).map(|()| file)
        };
        if urgency == Urgency::Ahead && !self.reserve.leaves_free(bytes)? {
            return Err(Error::DiskFull(DiskLimit::Filesystem));
        }
        let file = match allocate() {
            Err(full @ Error::DiskFull(_)) if urgency != Urgency::Ahead => {
                self.create_from_reserve(draft, bytes, urgency, allocate)?.ok_or(full)?
            }
            outcome => outcome?,
        };
        if zero && file.file.prepare_overwrite() {
            let zeros = AlignedBuf::new(ZEROS_BYTES.min(bytes) as usize);
            // On a slow disk a burst of large jobs can need the file before it is filled.
            let offsets = (u64::from(FIRST_OFFSET)..bytes).step_by(zeros.len());
            for offset in offsets.take_while(|_| !self.supply.lock().is_awaited) {
                file.write(offset, &zeros[..ZEROS_BYTES.min(bytes - offset) as usize])?;
            }
        }
        Ok(file)
    }

    /// Handing the reserve's file over cannot fail, but may leave nothing for the checkpoint that
    /// would make room. So that is done only for a batch that waits, and is kept possible for one.
    fn create_from_reserve(
        &self,
        draft: FileName,
        bytes: u64,
        urgency: Urgency,
        allocate: impl Fn() -> Result<NamedFile>,
    ) -> Result<Option<NamedFile>> {
        let margin_bytes = bytes / RESERVE_MARGIN_DIVISOR;
        let least_bytes = if urgency == Urgency::Now { bytes } else { margin_bytes };
        // The filesystem's own records take some, and it may report more than it gives.
        for extra_bytes in [0, margin_bytes, bytes] {
            if !self.reserve.make_free(bytes + extra_bytes, least_bytes)? {
                break;
            }
            match allocate() {
                Err(Error::DiskFull(_)) => {}
                outcome => return outcome.map(Some),
            }
        }
        match urgency {
            Urgency::Now => match self.reserve.hand_over(draft, bytes)? {
                None => self.reserve.spend_on(allocate).map(Some),
                file => Ok(file),
            },
            _ => Ok(None),
        }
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
        surplus.into_iter().try_for_each(|id| self.reserve.discard(FileName::Segment(id)))
    }
}
