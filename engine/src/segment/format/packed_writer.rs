//! Writes a packed segment, in the order of its slots.

use std::sync::Arc;

use parking_lot::RwLock;

use super::packed::STAGING_BYTES;
use super::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role, Segment, span,
};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::segment::{Directory, FileName, SegmentId};

pub(crate) struct PackedWriter {
    records: RecordWriter,
    /// Can read whatever has been flushed.
    pub segment: Arc<Segment>,
}

impl PackedWriter {
    pub fn create(directory: &Directory, name: FileName, id: SegmentId) -> Result<Self> {
        let header = FileHeader::new(Role::Packed, id.0, directory.secret());
        Self::start(directory, name, header, vec![FIRST_OFFSET])
    }

    /// Starts with a copy of a finished segment, whose index must be in RAM. The records keep their
    /// salt and offsets and are not checked, so a damaged one stays just as a repair needs it.
    pub fn extend(directory: &Directory, name: FileName, source: &Segment) -> Result<Self> {
        let index = source.index.read().clone();
        let end = u64::from(index.last().copied().unwrap_or(FIRST_OFFSET));
        let header = FileHeader { edition: directory.secret(), ..source.header };
        let mut writer = Self::start(directory, name, header, index)?;
        let records = &mut writer.records;
        records.reserve((end - records.offset()) as usize)?;
        while records.offset() < end {
            let offset = records.offset();
            let len = STAGING_BYTES.min((end - offset) as usize);
            source.file.read(offset, len, |bytes| match bytes.len() == len {
                true => records.put(bytes),
                false => Err(source.file.at(offset).damaged("the file ends too soon")),
            })??;
        }
        records.flush().map(|()| writer)
    }

    fn start(
        directory: &Directory,
        name: FileName,
        header: FileHeader,
        index: Vec<u32>,
    ) -> Result<Self> {
        let file = directory.open(name, Mode::Create(Caching::Direct))?;
        let staging = AlignedBuf::new(STAGING_BYTES);
        let records = RecordWriter::new(file.clone(), header.salt, FIRST_OFFSET.into(), staging);
        Ok(Self { records, segment: Arc::new(Segment { file, header, index: RwLock::new(index) }) })
    }

    /// Secures space for records that span `bytes`.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.records.reserve(bytes)
    }

    pub fn append(&mut self, header: RecordHeader, payload: &[u8]) -> Result<()> {
        self.append_with(header, |records| records.put(payload))
    }

    /// See [`RecordWriter::append_with`].
    pub fn append_with(
        &mut self,
        header: RecordHeader,
        fill: impl FnOnce(&mut RecordWriter) -> Result<()>,
    ) -> Result<()> {
        let start = self.records.offset() as u32;
        self.records.append_with(header, fill)?;
        let mut index = self.segment.index.write();
        assert!(index.len() <= header.slot as usize + 1, "slots must rise");
        index.resize(header.slot as usize + 1, start);
        index.push(self.records.offset() as u32);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.records.flush()
    }

    /// Adds the index and the header, syncs, and returns the file's length. It may be called
    /// again after a full disk.
    pub fn finish(&mut self) -> Result<u64> {
        let index: Vec<u8> =
            self.segment.index.read().iter().flat_map(|at| at.to_le_bytes()).collect();
        self.records.reserve(span(index.len()))?;
        let header = FileHeader { index_offset: self.records.offset(), ..self.segment.header };
        self.records.append(RecordHeader::new(RecordKind::Index, 0, &index), &index)?;
        self.records.flush()?;
        let len = self.records.offset().next_multiple_of(BLOCK_BYTES as u64);
        let file = &self.segment.file;
        header.write(file)?;
        file.truncate(len)?;
        file.sync()?;
        Ok(len)
    }
}
