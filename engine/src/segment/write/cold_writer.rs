//! Compresses the cold head's chunks, and writes them to their segments' files.
//!
//! A finished file is never changed, since a backup may share it and a checkpoint relies on it. To
//! add to its segment, the writer copies it to a draft, which takes its name once that is finished
//! in turn. Either file serves the last checkpoint, so a crash at any point is harmless.

use std::sync::Arc;

use bytes::Bytes;

use super::Reserve;
use crate::error::Result;
use crate::segment::format::{Compressor, PackedWriter, RecordHeader, Segment, span};
use crate::segment::liveness::Liveness;
use crate::segment::{Address, Fetcher, FileName, RecordId, SegmentId};
use crate::yielding::yield_to_clients;

/// A file that is being written.
struct Growing {
    id: SegmentId,
    writer: PackedWriter,
    /// Its name, if it is to replace the segment's file.
    draft: Option<FileName>,
    /// Its length, once it is synced and takes no more records.
    finished_bytes: Option<u64>,
}

/// After a full disk any call may be repeated.
pub(crate) struct ColdWriter {
    fetcher: Arc<Fetcher>,
    reserve: Arc<Reserve>,
    compressor: Compressor,
    growing: Option<Growing>,
    /// The last finished file, while its segment may get more chunks.
    unsealed: Option<Arc<Segment>>,
    /// Finished files with their lengths, for the accounts.
    pub finished: Vec<(SegmentId, u64)>,
}

impl ColdWriter {
    pub fn new(fetcher: Arc<Fetcher>, reserve: Arc<Reserve>) -> Self {
        let (compressor, finished) = (Compressor::default(), Vec::new());
        Self { fetcher, reserve, compressor, growing: None, unsealed: None, finished }
    }

    /// Takes what [`ColdHead::resume`](super::ColdHead::resume) returned.
    pub fn resume(&mut self, unsealed: Option<Segment>) {
        self.unsealed = unsealed.map(Arc::new);
    }

    /// Writes a batch from [`ColdHead::peek`](super::ColdHead::peek).
    pub fn write(&mut self, batch: &[(Address, Bytes)], level: i32) -> Result<()> {
        let Some(&(last, _)) = batch.last() else {
            return Ok(());
        };
        let takes_batch = |it: &Growing| it.id == last.segment && it.finished_bytes.is_none();
        if !self.growing.as_ref().is_some_and(takes_batch) {
            self.finish(last.segment)?;
        }
        let growing = self.growing.take().map_or_else(|| self.begin(last.segment), Ok)?;
        let writer = &mut self.growing.insert(growing).writer;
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

    fn begin(&mut self, id: SegmentId) -> Result<Growing> {
        let directory = &self.fetcher.directory;
        let (draft, writer) = self.reserve.spend_on(|| match &self.unsealed {
            Some(source) => directory.with_draft(|draft| {
                Ok((Some(draft), PackedWriter::extend(directory, draft, source)?))
            }),
            None => Ok((None, PackedWriter::create(directory, FileName::Segment(id), id)?)),
        })?;
        self.unsealed = None;
        self.fetcher.handles.set_growing(Some(writer.segment.clone()));
        Ok(Growing { id, writer, draft, finished_bytes: None })
    }

    /// Enters the lengths of the files that were finished since the last call.
    pub fn account_finished(&mut self, liveness: &mut Liveness) {
        self.finished.drain(..).for_each(|(id, bytes)| liveness.set_file_bytes(id, bytes));
    }

    /// Makes the chunks before `end` durable but for their files' names. They must be written.
    pub fn sync_before(&mut self, end: RecordId) -> Result<()> {
        // A file that holds only later chunks goes on growing, or it would have to be copied
        // however large it has become.
        match &self.growing {
            Some(growing) if (growing.id, 0) >= end => Ok(()),
            _ => self.finish(end.0),
        }
    }

    /// Finishes and syncs the file that is being written. The segments before `unsealed` get no
    /// more chunks.
    fn finish(&mut self, unsealed: SegmentId) -> Result<()> {
        if let Some(Growing { id, writer, draft, finished_bytes }) = &mut self.growing {
            let (directory, handles) = (&self.fetcher.directory, &self.fetcher.handles);
            let bytes =
                finished_bytes.map_or_else(|| self.reserve.spend_on(|| writer.finish()), Ok)?;
            *finished_bytes = Some(bytes);
            if let Some(draft) = *draft {
                self.reserve.spend_on(|| directory.rename(draft, FileName::Segment(*id)))?;
                handles.close(*id);
            }
            handles.set_growing(None);
            self.finished.push((*id, bytes));
            self.unsealed = Some(writer.segment.clone());
            self.growing = None;
        }
        self.unsealed.take_if(|segment| segment.header.id < unsealed.0);
        Ok(())
    }
}
