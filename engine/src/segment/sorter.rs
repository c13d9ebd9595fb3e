//! Sorts more records than memory holds: runs are sorted in memory, written out, and merged.
//! Records with equal keys stay in the order in which they were added.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use super::{Directory, FileName, NamedFile};
use crate::error::Result;
use crate::io::{Caching, Mode};
use crate::tuning::memory::{SORT_BUFFER_BYTES, SORT_RUN};

/// Names the file of runs for the instant before it is unlinked. A start removes any draft.
const DRAFT: FileName = FileName::Draft(999_999_999);
const LENGTH_BYTES: usize = size_of::<u32>();

pub(crate) struct Sorter {
    directory: Arc<Directory>,
    /// How much is sorted in memory at a time.
    run_bytes: usize,
    /// Each record is a key and a value, each behind its length.
    records: Vec<u8>,
    /// The start of each record's key, for quick comparison, and the record's offset.
    order: Vec<(u64, usize)>,
    file: Option<NamedFile>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    /// One for a process with this memory budget.
    pub fn new(directory: Arc<Directory>, memory_bytes: u64) -> Self {
        let (run_bytes, runs) = (SORT_RUN.of(memory_bytes as usize), Vec::new());
        Self { directory, run_bytes, records: Vec::new(), order: Vec::new(), file: None, runs }
    }

    /// Adds a record, whose key and value are given in pieces. After an error the record has been
    /// added all the same, but memory is no longer bounded.
    pub fn add(&mut self, key: &[&[u8]], value: &[&[u8]]) -> Result<()> {
        let mut start = [0; size_of::<u64>()];
        start.iter_mut().zip(key.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
        self.order.push((u64::from_be_bytes(start), self.records.len()));
        for pieces in [key, value] {
            let len: usize = pieces.iter().map(|piece| piece.len()).sum();
            self.records.extend((len as u32).to_le_bytes());
            pieces.iter().for_each(|piece| self.records.extend_from_slice(piece));
        }
        if self.records.len() + size_of_val(&*self.order) >= self.run_bytes {
            self.write_run()?;
        }
        Ok(())
    }

    /// The records that are in memory, in order.
    fn sort(&mut self) -> Vec<u8> {
        let records = &self.records;
        let field = |offset: usize| {
            let len = records[offset..].first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
            offset + LENGTH_BYTES..offset + LENGTH_BYTES + len as usize
        };
        let key = |offset| &records[field(offset)];
        self.order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (key(a.1), a.1).cmp(&(key(b.1), b.1)))
        });
        let mut run = Vec::with_capacity(records.len());
        for &(_, offset) in &self.order {
            run.extend_from_slice(&records[offset..field(field(offset).end).end]);
        }
        run
    }

    fn write_run(&mut self) -> Result<()> {
        let create = || {
            self.directory.remove(DRAFT)?;
            let file = self.directory.open(DRAFT, Mode::Create(Caching::Buffered))?;
            self.directory.remove(DRAFT).map(|()| file)
        };
        let file = self.file.clone().map_or_else(create, Ok)?;
        let start = self.runs.last().map_or(0, |run| run.end);
        let end = start + self.records.len() as u64;
        file.allocate(end)?;
        file.write(start, &self.sort())?;
        self.file = Some(file);
        self.runs.push(start..end);
        self.records.clear();
        self.order.clear();
        Ok(())
    }

    /// It writes nothing, so it works on a full disk.
    pub fn finish(mut self) -> Result<Sorted> {
        let buffer_bytes = (self.run_bytes / self.runs.len().max(1))
            .clamp(*SORT_BUFFER_BYTES.start(), *SORT_BUFFER_BYTES.end());
        let last = Run { buffer: self.sort(), ..Run::default() };
        let written = self.runs.into_iter().map(|unread| Run { unread, ..Run::default() });
        let runs = Vec::from_iter(written.chain([last]));
        let mut sorted = Sorted { file: self.file, buffer_bytes, runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.read_head(run, Vec::new()))?;
        Ok(sorted)
    }
}

/// What is left of a run: the end of a buffer, and then a part of the file.
#[derive(Default)]
struct Run {
    buffer: Vec<u8>,
    taken_bytes: usize,
    unread: Range<u64>,
}

/// The records in the order of their keys. It holds one key of each run, and no value.
pub(crate) struct Sorted {
    file: Option<NamedFile>,
    buffer_bytes: usize,
    runs: Vec<Run>,
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
}

impl Sorted {
    pub fn is_done(&self) -> bool {
        self.heads.is_empty()
    }

    /// The key of the next record.
    pub fn peek(&self) -> Option<&Vec<u8>> {
        self.heads.peek().map(|Reverse((key, _))| key)
    }

    /// Fills `key` and `value` with the next record, and says whether there was one.
    pub fn next(&mut self, key: &mut Vec<u8>, value: &mut Vec<u8>) -> Result<bool> {
        let Some(Reverse((lowest, run))) = self.heads.pop() else {
            return Ok(false);
        };
        self.read_field(run, value)?;
        self.read_head(run, std::mem::replace(key, lowest)).map(|()| true)
    }

    fn read_head(&mut self, run: usize, mut key: Vec<u8>) -> Result<()> {
        let Run { buffer, taken_bytes, unread } = &self.runs[run];
        if *taken_bytes < buffer.len() || !unread.is_empty() {
            self.read_field(run, &mut key)?;
            self.heads.push(Reverse((key, run)));
        }
        Ok(())
    }

    fn read_field(&mut self, run: usize, field: &mut Vec<u8>) -> Result<()> {
        self.read(run, LENGTH_BYTES, field)?;
        let len = field.first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
        self.read(run, len as usize, field)
    }

    /// Fills `out` with the next `len` bytes of a run.
    fn read(&mut self, run: usize, len: usize, out: &mut Vec<u8>) -> Result<()> {
        let Run { buffer, taken_bytes, unread } = &mut self.runs[run];
        out.clear();
        loop {
            let piece = &buffer[*taken_bytes..buffer.len().min(*taken_bytes + len - out.len())];
            out.extend_from_slice(piece);
            *taken_bytes += piece.len();
            let Some(file) = self.file.as_ref().filter(|_| out.len() < len) else {
                return Ok(());
            };
            let wanted = self.buffer_bytes.min((unread.end - unread.start) as usize);
            file.read(unread.start, wanted, |bytes| bytes.clone_into(buffer))?;
            if buffer.is_empty() {
                return Err(file.at(unread.start).damaged("a temporary file ends too soon"));
            }
            (unread.start, *taken_bytes) = (unread.start + buffer.len() as u64, 0);
        }
    }
}
