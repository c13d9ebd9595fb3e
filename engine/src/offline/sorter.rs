//! Sorts more records than memory holds: runs are sorted in memory, written out, and merged.
//! Records with equal keys stay in the order in which they were added.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::Rc;

/// How much is sorted in memory at a time.
const RUN_BYTES: usize = 12 << 20;
const BUFFER_BYTES: usize = 32 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

pub(super) struct Sorter {
    /// Where the runs go.
    pub path: PathBuf,
    /// Each record is a key and a value, each behind its length.
    records: Vec<u8>,
    /// The start of each record's key, for quick comparison, and the record's offset.
    order: Vec<(u64, usize)>,
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(path: PathBuf) -> Self {
        Self { path, records: Vec::new(), order: Vec::new(), file: None, runs: Vec::new() }
    }

    /// Adds a record whose key is `first` and then `rest`.
    pub fn add(&mut self, first: u8, rest: &[u8], value: &[u8]) -> io::Result<()> {
        let mut start = [first, 0, 0, 0, 0, 0, 0, 0];
        start[1..].iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        self.order.push((u64::from_be_bytes(start), self.records.len()));
        let [key_len, value_len] = [1 + rest.len(), value.len()].map(|n| (n as u32).to_le_bytes());
        for piece in [&key_len[..], &[first], rest, &value_len, value] {
            self.records.extend_from_slice(piece);
        }
        if self.records.len() + size_of_val(&*self.order) >= RUN_BYTES {
            self.spill()?;
        }
        Ok(())
    }

    fn write_run(&mut self, output: &mut impl Write) -> io::Result<()> {
        let records = &self.records;
        let field = |offset: usize| {
            let len = records[offset..].first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
            offset + LENGTH_BYTES..offset + LENGTH_BYTES + len as usize
        };
        let key = |offset| &records[field(offset)];
        self.order.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (key(a.1), a.1).cmp(&(key(b.1), b.1)))
        });
        for (_, offset) in self.order.drain(..) {
            output.write_all(&records[offset..field(field(offset).end).end])?;
        }
        self.records.clear();
        output.flush()
    }

    fn spill(&mut self) -> io::Result<()> {
        // The file needs no name once it is open, and the next sorter uses the same one.
        let create = || {
            let file = crate::io::create_file(&self.path)?;
            std::fs::remove_file(&self.path).map(|()| file)
        };
        let file = self.file.take().map_or_else(create, Ok)?;
        self.write_run(&mut BufWriter::with_capacity(BUFFER_BYTES, &file))?;
        self.runs.push(self.runs.last().map_or(0, |run| run.end)..file.metadata()?.len());
        self.file = Some(file);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        let mut last_run = Vec::with_capacity(self.records.len());
        self.write_run(&mut last_run)?;
        let mut runs: Vec<Box<dyn BufRead>> = Vec::new();
        if let Some(file) = self.file.map(Rc::new) {
            for offsets in self.runs {
                let run = Spilled { file: file.clone(), offsets };
                runs.push(Box::new(BufReader::with_capacity(BUFFER_BYTES, run)));
            }
        }
        runs.push(Box::new(Cursor::new(last_run)));
        let mut sorted = Sorted { runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.read_head(run, Vec::new()))?;
        Ok(sorted)
    }
}

/// The records in the order of their keys. It holds one key of each run, and no value.
pub(super) struct Sorted {
    runs: Vec<Box<dyn BufRead>>,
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
    pub fn next(&mut self, key: &mut Vec<u8>, value: &mut Vec<u8>) -> io::Result<bool> {
        let Some(Reverse((lowest, run))) = self.heads.pop() else {
            return Ok(false);
        };
        read_field(&mut *self.runs[run], value)?;
        self.read_head(run, std::mem::replace(key, lowest)).map(|()| true)
    }

    fn read_head(&mut self, run: usize, mut buffer: Vec<u8>) -> io::Result<()> {
        if !self.runs[run].fill_buf()?.is_empty() {
            read_field(&mut *self.runs[run], &mut buffer)?;
            self.heads.push(Reverse((buffer, run)));
        }
        Ok(())
    }
}

fn read_field(run: &mut dyn BufRead, field: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; LENGTH_BYTES];
    run.read_exact(&mut len)?;
    field.resize(u32::from_le_bytes(len) as usize, 0);
    run.read_exact(field)
}

/// The rest of a run in the file.
struct Spilled {
    file: Rc<File>,
    offsets: Range<u64>,
}

impl Read for Spilled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min((self.offsets.end - self.offsets.start) as usize);
        let read = self.file.read_at(&mut buffer[..len], self.offsets.start)?;
        self.offsets.start += read as u64;
        Ok(read)
    }
}
