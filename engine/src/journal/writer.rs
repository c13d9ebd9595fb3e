//! Takes the journal's batches through their steps, and keeps its watermarks.
//!
//! Any thread may be the writer, a large transaction even while it holds the engine's lock. So
//! nobody may wait for that lock while holding the one on [`JournalWriter`].
//! A position counts as synced only after a sync that began once all before it was written.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::head::{Batch, JournalHead, Piece};
use super::log::{Log, length};
use super::spares::{Spare, Spares};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::journal::Position;
use crate::options::Fsync;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role,
};
use crate::segment::liveness::Liveness;
use crate::segment::{Fetcher, FileName, NamedFile, SegmentId, count};
use crate::tuning::journal::{STAGING, STAGING_BYTES_MIN, UNSYNCED_SEGMENTS_MAX};

/// The right to write, with the batches that are between two steps.
#[derive(Default)]
pub(crate) struct JournalWriter {
    records: Option<RecordWriter>,
    /// It stays here while the disk is too full for it, with the files that it has got so far.
    prepared: Option<Batch>,
    claimed: VecDeque<Claimed>,
    /// The size of the buffer that the next file is written through.
    staging_bytes: usize,
    /// The length that the file of `records` was given.
    file_bytes: u64,
    submitted: Option<Submitted>,
}

/// The file for a segment that has not been written to yet.
struct Claimed {
    file: NamedFile,
    salt: u64,
    bytes: u64,
}

impl JournalWriter {
    /// Sizes the buffer for a memory budget, from the next segment on.
    pub fn follow_budget(&mut self, memory_bytes: u64) {
        self.staging_bytes = STAGING.of(memory_bytes as usize).next_multiple_of(BLOCK_BYTES);
    }

    fn staging_bytes(&self, file_bytes: u64) -> usize {
        self.staging_bytes.max(STAGING_BYTES_MIN).min(file_bytes as usize)
    }

    /// Whether an earlier batch must be submitted before another can be prepared.
    pub fn has_prepared(&self) -> bool {
        self.prepared.is_some()
    }

    /// What has been submitted since the last call, for [`Journal::complete`].
    pub fn take_submitted(&mut self) -> Option<Submitted> {
        self.submitted.take()
    }
}

/// Batches that are written but not complete.
pub(crate) struct Submitted {
    end: Position,
    must_sync: bool,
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
    /// How far the journal is as durable on this disk as the options ask.
    completed: AtomicU64,
    /// How far it is final. This never passes `completed`.
    committed: AtomicU64,
    /// How far no crash can alter the journal.
    synced: AtomicU64,
    lacks_space: AtomicBool,
    /// In a group.
    log: Option<Arc<Log>>,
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
            completed: AtomicU64::new(end.0),
            committed: AtomicU64::new(end.0),
            synced: AtomicU64::new(end.0),
            lacks_space: AtomicBool::new(false),
            log: None,
        }
    }

    /// The journal of a follower, which goes on in the segment that its log ends in.
    pub fn of_member(log: Arc<Log>, spares: Spares, fetcher: Arc<Fetcher>) -> Result<Self> {
        let (tip, mut writer) = (log.tip(), JournalWriter::default());
        if !tip.is_closed() {
            let name = FileName::Segment(tip.end.segment());
            let file = fetcher.directory.open(name, Mode::Write(Caching::Direct))?;
            let salt = FileHeader::read(&file, &[Role::Journal], tip.end.segment().0)?.salt;
            let staging = AlignedBuf::new(writer.staging_bytes(spares.segment_bytes()));
            writer.file_bytes = file.size()?;
            writer.records = Some(RecordWriter::new(file, salt, tip.end.offset().into(), staging));
        }
        let (writer, committed) = (Mutex::new(writer), AtomicU64::new(log.settle().0));
        Ok(Self { writer, committed, log: Some(log), ..Self::new(tip.end, spares, fetcher) })
    }

    #[inline]
    pub fn log(&self) -> Option<&Arc<Log>> {
        self.log.as_ref()
    }

    #[inline]
    pub fn committed(&self) -> Position {
        Position(self.committed.load(Ordering::SeqCst))
    }

    pub fn synced(&self) -> Position {
        Position(self.synced.load(Ordering::SeqCst))
    }

    /// Whether a batch waits for disk space.
    pub fn lacks_space(&self) -> bool {
        self.lacks_space.load(Ordering::Relaxed)
    }

    /// Whether the page cache holds unsynced data of a segment that is already full.
    pub fn has_dirty_segment(&self) -> bool {
        self.unsynced.lock().files.len() > 1
    }

    /// Takes the pending transactions as a batch, unless one is prepared already. With `sync` it
    /// will be synced even under `everysec`.
    pub fn prepare(
        &self,
        writer: &mut JournalWriter,
        head: &mut JournalHead,
        liveness: &mut Liveness,
        sync: bool,
    ) {
        writer.prepared.get_or_insert_with(|| head.cut(self.synced(), sync, liveness));
    }

    /// Takes the entries that a follower has been given as a batch, unless one is prepared already.
    pub fn prepare_entries(&self, writer: &mut JournalWriter, log: &Log) {
        writer.prepared.get_or_insert_with(|| log.take_batch(self.synced()));
    }

    /// Writes the prepared batch, if there is one. After a full disk it stays prepared; any other
    /// error is final.
    pub fn submit(&self, writer: &mut JournalWriter) -> Result<()> {
        let Some(batch) = writer.prepared.take() else {
            return Ok(());
        };
        let mut must_sync = batch.sync;
        if !batch.pieces.is_empty() {
            let claimed = self.claim_space(writer, &batch);
            self.lacks_space.store(claimed.is_err(), Ordering::Relaxed);
            if let Err(error) = claimed {
                writer.prepared = Some(batch);
                return Err(error);
            }
            must_sync |= self.write(writer, &batch)? > UNSYNCED_SEGMENTS_MAX;
        }
        must_sync |= writer.submitted.as_ref().is_some_and(|earlier| earlier.must_sync);
        writer.submitted = Some(Submitted { end: batch.end, must_sync });
        Ok(())
    }

    /// Writes the pending values in the middle of a transaction, whose commit will follow them.
    pub fn submit_ahead(&self, writer: &mut JournalWriter, head: &mut JournalHead) -> Result<()> {
        self.submit(writer)?;
        writer.prepared = Some(head.cut_records(self.synced()));
        self.submit(writer)?;
        if self.log.is_some() {
            // Entries stay in memory until they are synced.
            return writer.take_submitted().map_or(Ok(()), |batch| self.complete(batch));
        }
        // Full files are synced on the way, so that they do not all stay open and in the page cache.
        let is_due = self.unsynced.lock().files.len() > UNSYNCED_SEGMENTS_MAX;
        if is_due { self.sync() } else { Ok(()) }
    }

    /// Syncs what was submitted, if it must be. An error is final.
    pub fn complete(&self, Submitted { end, must_sync }: Submitted) -> Result<()> {
        if must_sync {
            self.sync()?;
        }
        self.completed.fetch_max(end.0, Ordering::SeqCst);
        self.log.as_ref().inspect(|log| log.note_synced(end));
        Ok(())
    }

    /// Declares all that is complete final, as far as a group agrees, and says whether the
    /// watermark moved.
    pub fn commit(&self) -> bool {
        let completed = || self.completed.load(Ordering::SeqCst);
        let end = self.log.as_ref().map_or_else(completed, |log| log.settle().0);
        self.committed.fetch_max(end, Ordering::SeqCst) < end
    }

    /// Returns how many segments now hold unsynced records.
    fn write(&self, writer: &mut JournalWriter, batch: &Batch) -> Result<usize> {
        let mut files = Vec::new();
        for piece in &batch.pieces {
            if let Piece::Start { .. } = piece {
                let Claimed { file, salt, bytes } =
                    writer.claimed.pop_front().expect("a file was claimed");
                writer.file_bytes = bytes;
                let (previous, wanted_bytes) = (writer.records.take(), writer.staging_bytes(bytes));
                files.extend(previous.as_ref().map(|previous| previous.file.clone()));
                let staging = (previous.map(RecordWriter::finish).transpose()?)
                    .filter(|staging| staging.len() == wanted_bytes)
                    .unwrap_or_else(|| AlignedBuf::new(wanted_bytes));
                writer.records = Some(RecordWriter::new(file, salt, FIRST_OFFSET.into(), staging));
            }
            append(writer.records.as_mut().expect("a journal opens with a start"), piece)?;
        }
        let records = writer.records.as_mut().expect("a journal opens with a start");
        records.flush()?;
        let laid_out = batch.segment_ends.last().map(|end| u64::from(end.offset()));
        assert_eq!(Some(records.offset()), laid_out, "the layout was not kept");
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
        Ok(unsynced.files.len())
    }

    /// Gets every file and byte that a batch needs, before any of it is written.
    fn claim_space(&self, writer: &mut JournalWriter, batch: &Batch) -> Result<()> {
        let starts = batch.pieces.iter().filter_map(|piece| match *piece {
            Piece::Start { number, fsync, file_bytes, .. } => Some((number, fsync, file_bytes)),
            _ => None,
        });
        for (number, fsync, file_bytes) in starts.skip(writer.claimed.len()) {
            let Spare { salt, bytes, .. } = self.spares.take(number)?;
            let caching = if fsync == Fsync::Always { Caching::Direct } else { Caching::Buffered };
            let name = FileName::Segment(SegmentId::hot(number));
            let file = self.fetcher.directory.open(name, Mode::Write(caching))?;
            // The size of segments may have changed since the file was made.
            if bytes > file_bytes {
                file.truncate(file_bytes)?;
            }
            writer.claimed.push_back(Claimed { file, salt, bytes: bytes.min(file_bytes) });
        }
        let (reserve, is_member) = (&self.spares.reserve, self.log.is_some());
        for Claimed { file, bytes, .. } in writer.claimed.iter().filter(|_| is_member) {
            reserve.spend_on(|| file.truncate(length::marked(*bytes)))?;
            file.sync()?;
        }
        let current = writer.records.as_ref().map(|records| (&records.file, writer.file_bytes));
        let claimed = writer.claimed.iter().map(|claimed| Some((&claimed.file, claimed.bytes)));
        let files = std::iter::once(current).chain(claimed);
        for (file, end) in files.zip(&batch.segment_ends) {
            let len = u64::from(end.offset()).next_multiple_of(BLOCK_BYTES as u64);
            if let Some((file, _)) = file.filter(|&(_, bytes)| len > bytes) {
                reserve.spend_on(|| {
                    file.allocate(if is_member { length::marked(len) } else { len })
                })?;
                if is_member {
                    file.sync()?;
                }
            }
        }
        Ok(())
    }

    /// Syncs all that has been written.
    fn sync(&self) -> Result<()> {
        let mut outcome = self.syncing.lock();
        let (files, end, padded_end) = {
            let unsynced = self.unsynced.lock();
            (unsynced.files.clone(), unsynced.end, unsynced.padded_end)
        };
        if end <= outcome.clone()? && files.len() <= 1 {
            return Ok(());
        }
        let started = Instant::now();
        *outcome = files.iter().try_for_each(|file| file.sync()).map(|()| end);
        outcome.clone()?;
        count(&self.fetcher.directory.counters.syncs, 1);
        count(&self.fetcher.directory.counters.sync_nanos, started.elapsed().as_nanos() as u64);
        self.synced.store(padded_end.0, Ordering::SeqCst);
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
        Piece::Stamped { prefix, operations } => {
            let mut header = RecordHeader::new(RecordKind::PaddedCommit, 0, prefix);
            header.len += operations.len() as u32;
            header.payload_crc = crc32c::crc32c_append(header.payload_crc, operations);
            records.append_slices(header, &[prefix, operations])?;
            records.pad();
            Ok(())
        }
        Piece::EntryEnd(_) => unreachable!("an entry is stamped before it is written"),
    }
}
