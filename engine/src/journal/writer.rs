//! Writes and syncs the journal's batches.
//!
//! Any thread may be the writer; the lock on [`JournalWriter`] is taken before the engine's.
//! A position counts as synced only after a sync that began once all before it was written.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::head::{Batch, Piece};
use super::spares::{Spare, Spares};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::journal::Position;
use crate::options::Fsync;
use crate::segment::format::{FIRST_OFFSET, RecordHeader, RecordKind, RecordWriter};
use crate::segment::{Fetcher, FileName, NamedFile, SegmentId, count};

const STAGING_BYTES: u64 = 1 << 20;
/// Under `everysec`, a batch is synced at once if this many segments are dirty.
const UNSYNCED_SEGMENTS_MAX: usize = 4;

#[derive(Default)]
pub(crate) struct JournalWriter {
    records: Option<RecordWriter>,
    /// A batch that waits for disk space, and the files that it has got so far.
    stalled: Option<Batch>,
    claimed: VecDeque<(NamedFile, u64)>,
}

impl JournalWriter {
    pub fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }
}

#[derive(Default)]
struct Unsynced {
    /// Written to since the last sync, the current one last.
    files: Vec<NamedFile>,
    end: Position,
    /// The last end of a batch whose block no later write touches.
    padded_end: Position,
}

pub(crate) struct Journal {
    pub writer: Mutex<JournalWriter>,
    pub spares: Spares,
    fetcher: Arc<Fetcher>,
    unsynced: Mutex<Unsynced>,
    /// Held during a sync. It keeps how far the last one went, or its error, because the next
    /// could succeed without the data.
    syncing: Mutex<Result<Position>>,
    /// How far replies may go.
    acknowledged: AtomicU64,
    /// How far no crash can alter the journal.
    synced: AtomicU64,
    /// A moving average of what writing a small batch takes, with its sync.
    pub batch_nanos: AtomicU64,
}

impl Journal {
    /// A journal that is durable up to `end`.
    pub fn new(end: Position, spares: Spares, fetcher: Arc<Fetcher>) -> Self {
        Self {
            writer: Mutex::default(),
            spares,
            fetcher,
            unsynced: Mutex::new(Unsynced { files: Vec::new(), end, padded_end: end }),
            syncing: Mutex::new(Ok(end)),
            acknowledged: AtomicU64::new(end.0),
            synced: AtomicU64::new(end.0),
            batch_nanos: AtomicU64::new(0),
        }
    }

    pub fn acknowledged(&self) -> Position {
        Position(self.acknowledged.load(Ordering::SeqCst))
    }

    pub fn synced(&self) -> Position {
        Position(self.synced.load(Ordering::SeqCst))
    }

    /// Whether the page cache holds unsynced data of a segment that is already full.
    pub fn has_dirty_segment(&self) -> bool {
        self.unsynced.lock().files.len() > 1
    }

    pub fn note_small_batch(&self, took: Duration) {
        let average = self.batch_nanos.load(Ordering::Relaxed);
        // One hiccup should not change who writes.
        let sample = (took.as_nanos() as u64).min(4 * average.max(50_000));
        self.batch_nanos.store((average * 15 + sample) / 16, Ordering::Relaxed);
    }

    /// The batch that a full disk held up. It must be written before the next is cut.
    pub fn take_stalled(&self, writer: &mut JournalWriter) -> Option<Batch> {
        writer.stalled.take()
    }

    /// Writes a batch, and acknowledges it unless it must be synced first: then the result is
    /// true. After a full disk the batch is kept; any other error is final.
    pub fn write(&self, writer: &mut JournalWriter, batch: Batch) -> Result<bool> {
        if batch.pieces.is_empty() {
            return Ok(batch.sync);
        }
        if let Err(error) = self.claim_space(writer, &batch) {
            writer.stalled = Some(batch);
            return Err(error);
        }
        let mut files = Vec::new();
        for piece in &batch.pieces {
            if let Piece::Start { .. } = piece {
                let (file, salt) = writer.claimed.pop_front().expect("a file was claimed");
                let staging = match writer.records.take() {
                    Some(previous) => {
                        files.push(previous.file.clone());
                        previous.finish()?
                    }
                    None => AlignedBuf::new(STAGING_BYTES.min(self.spares.segment_bytes) as usize),
                };
                writer.records = Some(RecordWriter::new(file, salt, FIRST_OFFSET.into(), staging));
            }
            append(writer.records.as_mut().expect("a journal opens with a start"), piece)?;
        }
        let records = writer.records.as_mut().expect("a journal opens with a start");
        records.flush()?;
        assert_eq!(records.offset(), u64::from(batch.end.offset()), "the layout was not kept");
        files.push(records.file.clone());
        if let Some(last) = batch.last_value {
            self.fetcher.cache.lock().mark_written(last);
        }
        count(&self.fetcher.directory.counters.batches, 1);

        let mut unsynced = self.unsynced.lock();
        unsynced.files.append(&mut files);
        unsynced.files.dedup_by(|a, b| Arc::ptr_eq(&a.file, &b.file));
        unsynced.end = batch.end;
        if (batch.end.offset() as usize).is_multiple_of(BLOCK_BYTES) {
            unsynced.padded_end = batch.end;
        }
        let must_sync = batch.sync || unsynced.files.len() > UNSYNCED_SEGMENTS_MAX;
        if !must_sync {
            self.acknowledged.fetch_max(batch.end.0, Ordering::SeqCst);
        }
        Ok(must_sync)
    }

    /// Gets every file and byte that a batch needs, before any of it is written.
    fn claim_space(&self, writer: &mut JournalWriter, batch: &Batch) -> Result<()> {
        let starts = batch.pieces.iter().filter_map(|piece| match *piece {
            Piece::Start { number, fsync, .. } => Some((number, fsync)),
            _ => None,
        });
        for (number, fsync) in starts.skip(writer.claimed.len()) {
            let Spare { salt, .. } = self.spares.take(number)?;
            let caching = if fsync == Fsync::Always { Caching::Direct } else { Caching::Buffered };
            let name = FileName::Segment(SegmentId::hot(number));
            writer
                .claimed
                .push_back((self.fetcher.directory.open(name, Mode::Write(caching))?, salt));
        }
        let current = writer.records.as_ref().map(|records| &records.file);
        let files =
            std::iter::once(current).chain(writer.claimed.iter().map(|(file, _)| Some(file)));
        for (file, end) in files.zip(&batch.segment_ends) {
            let len = u64::from(end.offset()).next_multiple_of(BLOCK_BYTES as u64);
            if let Some(file) = file.filter(|_| len > self.spares.segment_bytes) {
                self.spares.reserve.spend_on(|| file.allocate(len))?;
            }
        }
        Ok(())
    }

    /// Syncs and acknowledges all that has been written. An error is final.
    pub fn sync(&self) -> Result<()> {
        let mut outcome = self.syncing.lock();
        let (files, end, padded_end) = {
            let unsynced = self.unsynced.lock();
            (unsynced.files.clone(), unsynced.end, unsynced.padded_end)
        };
        if end <= outcome.clone()? {
            return Ok(());
        }
        let started = Instant::now();
        *outcome = files.iter().try_for_each(|file| file.sync()).map(|()| end);
        outcome.clone()?;
        count(&self.fetcher.directory.counters.syncs, 1);
        count(&self.fetcher.directory.counters.sync_nanos, started.elapsed().as_nanos() as u64);
        self.synced.store(padded_end.0, Ordering::SeqCst);
        self.acknowledged.fetch_max(end.0, Ordering::SeqCst);
        let full = files.len() - 1;
        self.unsynced.lock().files.drain(..full);
        files[..full].iter().for_each(|file| file.file.drop_cache());
        Ok(())
    }
}

fn append(records: &mut RecordWriter, piece: &Piece) -> Result<()> {
    match piece {
        Piece::Start { previous_end, .. } => {
            let payload = previous_end.0.to_le_bytes();
            records.append(RecordHeader::new(RecordKind::Start, 0, &payload), &payload)
        }
        Piece::Value { slot, crc, bytes } => {
            let len = bytes.len() as u32;
            records.append(
                RecordHeader { kind: RecordKind::Data, slot: *slot, len, payload_crc: *crc },
                bytes,
            )
        }
        Piece::Commit { padded: false, bytes } => {
            records.append(RecordHeader::new(RecordKind::Commit, 0, bytes), bytes)
        }
        Piece::Commit { padded: true, bytes } => {
            records.append(RecordHeader::new(RecordKind::PaddedCommit, 0, bytes), bytes)?;
            records.pad();
            Ok(())
        }
    }
}
