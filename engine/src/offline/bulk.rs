//! Builds a hash, set or sorted set that is larger than memory.
//!
//! Their entries are kept in an order of the engine's own, so adding them as they come would read
//! and rewrite a chunk for each. They are sorted on disk first, and then only appended.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Import;
use crate::codec::{Decoder, Encode};
use crate::engine::backup::failed;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::store::{Growth, Value};
use crate::types::{HASHED, both_entries, hashed};

/// How much is sorted in memory at a time.
const RUN_BYTES: usize = 12 << 20;
const READ_BYTES: usize = 32 << 10;
const TRANSACTION_BYTES: usize = 128 << 10;

/// The contents of one key, on their way to [`Import::add_bulk`].
pub struct Bulk {
    kind: Kind,
    /// Each record is its part and tag, counted, and then its value, counted.
    records: Vec<u8>,
    /// The start of each record's part and tag, for quick comparison, and its offset.
    order: Vec<(u64, usize)>,
    path: PathBuf,
    /// The runs that were sorted so far, and where each ends.
    spilled: Option<File>,
    run_ends: Vec<u64>,
}

impl Bulk {
    pub(super) fn new(kind: Kind, path: PathBuf) -> Self {
        Self {
            kind,
            records: Vec::new(),
            order: Vec::new(),
            path,
            spilled: None,
            run_ends: Vec::new(),
        }
    }

    /// Adds a hash's field, or with an empty value a set's member.
    pub fn add_field(&mut self, name: &[u8], value: &[u8]) -> Result<()> {
        self.add(HASHED, &hashed(name), value)
    }

    /// Adds a sorted set's member.
    pub fn add_scored(&mut self, member: &[u8], score: f64) -> Result<()> {
        both_entries(member, score)
            .iter()
            .try_for_each(|(part, tag, value)| self.add(*part, tag, value))
    }

    fn add(&mut self, part: u8, tag: &[u8], value: &[u8]) -> Result<()> {
        let mut start = [part, 0, 0, 0, 0, 0, 0, 0];
        start[1..].iter_mut().zip(tag).for_each(|(to, from)| *to = *from);
        self.order.push((u64::from_be_bytes(start), self.records.len()));
        self.records.varint(1 + tag.len() as u64);
        self.records.push(part);
        self.records.extend_from_slice(tag);
        self.records.counted(value);
        if self.records.len() + size_of_val(&*self.order) >= RUN_BYTES {
            self.spill().map_err(failed("write", &self.path))?;
        }
        Ok(())
    }

    /// Writes the records in memory in order, each behind its length.
    fn write_run(&mut self, output: &mut impl Write) -> io::Result<()> {
        let records = &self.records;
        let key = |offset: usize| Decoder(&records[offset..]).counted();
        self.order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(&key(b.1))));
        for (_, offset) in self.order.drain(..) {
            let (.., rest) = split(&records[offset..]);
            let record = &records[offset..records.len() - rest.len()];
            output.write_all(&(record.len() as u32).to_le_bytes())?;
            output.write_all(record)?;
        }
        self.records.clear();
        output.flush()
    }

    fn spill(&mut self) -> io::Result<()> {
        let create =
            || File::options().read(true).write(true).create(true).truncate(true).open(&self.path);
        let file = self.spilled.take().map_or_else(create, Ok)?;
        self.write_run(&mut BufWriter::with_capacity(READ_BYTES, &file))?;
        self.run_ends.push(file.metadata()?.len());
        self.spilled = Some(file);
        Ok(())
    }
}

/// A record's part and tag, its value, and what follows it.
fn split(record: &[u8]) -> (&[u8], &[u8], &[u8]) {
    let mut input = Decoder(record);
    (input.counted().unwrap_or_default(), input.counted().unwrap_or_default(), input.0)
}

/// The rest of a run in the file.
struct Spilled<'a> {
    file: &'a File,
    offsets: std::ops::Range<u64>,
}

impl Read for Spilled<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min((self.offsets.end - self.offsets.start) as usize);
        let read = self.file.read_at(&mut buffer[..len], self.offsets.start)?;
        self.offsets.start += read as u64;
        Ok(read)
    }
}

/// The next record of a run. They compare by their parts and tags.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: Vec<u8>,
    run: usize,
    record: Vec<u8>,
}

impl Head {
    /// `None` at the end of the run.
    fn advance(mut self, runs: &mut [Box<dyn Read + '_>]) -> io::Result<Option<Reverse<Self>>> {
        let (run, mut len) = (&mut runs[self.run], [0; 4]);
        if run.read(&mut len[..1])? == 0 {
            return Ok(None);
        }
        run.read_exact(&mut len[1..])?;
        self.record.resize(u32::from_le_bytes(len) as usize, 0);
        run.read_exact(&mut self.record)?;
        split(&self.record).0.clone_into(&mut self.key);
        Ok(Some(Reverse(self)))
    }
}

impl Import {
    /// Makes a key, which must not exist, of what was gathered. A repeated name is an error.
    pub fn add_bulk(&mut self, db: Db, key: &[u8], mut bulk: Bulk) -> Result<()> {
        let path = bulk.path.clone();
        let unreadable = |cause| failed("read", &path)(cause);
        let mut last_run = Vec::new();
        bulk.write_run(&mut last_run).map_err(unreadable)?;
        (bulk.records, bulk.order) = (Vec::new(), Vec::new());
        let mut runs: Vec<Box<dyn Read>> = vec![Box::new(&last_run[..])];
        if let Some(file) = &bulk.spilled {
            for (&start, &end) in [0].iter().chain(&bulk.run_ends).zip(&bulk.run_ends) {
                runs.push(Box::new(BufReader::with_capacity(
                    READ_BYTES,
                    Spilled { file, offsets: start..end },
                )));
            }
        }
        let mut heads = BinaryHeap::new();
        for run in 0..runs.len() {
            let head = Head { key: Vec::new(), run, record: Vec::new() };
            heads.extend(head.advance(&mut runs).map_err(unreadable)?);
        }

        let mut previous = Vec::new();
        while !heads.is_empty() {
            self.run(|txn| {
                let handle =
                    txn.find_or_create(db, key, bulk.kind, Growth::Job, TRANSACTION_BYTES as u64)?;
                let mut bytes = 0;
                while bytes < TRANSACTION_BYTES
                    && let Some(Reverse(mut head)) = heads.pop()
                {
                    if head.key == previous {
                        return Err(Error::invalid("a field or member is there twice"));
                    }
                    let value = Value::from(split(&head.record).1);
                    txn.push(handle, head.key[0], End::Right, &head.key[1..], value)?;
                    bytes += head.record.len();
                    std::mem::swap(&mut previous, &mut head.key);
                    heads.extend(head.advance(&mut runs).map_err(unreadable)?);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
