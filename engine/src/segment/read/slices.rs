//! Reads a value of any size a slice at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use zstd::stream::raw::{Decoder, Operation};

use super::Fetcher;
use crate::error::{Error, Result};
use crate::segment::Blob;
use crate::segment::format::{RecordHeader, Segment, span};
use crate::tuning::read::{DECODER_BYTES, DECODER_WINDOW_BYTES, READ_BYTES_MAX};

/// The last slice is given only if the checksum of the whole value is right.
pub(super) struct Slices {
    pub blob: Blob,
    done_bytes: usize,
    /// Of the bytes that have been given.
    crc: u32,
    /// Stays open, so that a compaction cannot move the record between two slices.
    record: Option<Box<Located>>,
    unpacker: Option<Box<Unpacker>>,
}

struct Located {
    segment: Arc<Segment>,
    extent: Range<u64>,
}

/// The progress through a compressed record.
struct Unpacker {
    decoder: Decoder<'static>,
    /// The next byte to read from the file.
    offset: u64,
    unpacked_bytes: usize,
}

impl Slices {
    pub fn new(blob: Blob) -> Self {
        Self { blob, done_bytes: 0, crc: 0, record: None, unpacker: None }
    }

    /// A whole value. Reading it in one piece would take a buffer of its size as well.
    pub async fn join(blob: Blob, fetcher: &Arc<Fetcher>) -> Result<Bytes> {
        let mut whole = Vec::with_capacity(blob.address.len as usize);
        Self::read_through(blob, fetcher, READ_BYTES_MAX as usize, Some(&mut whole)).await?;
        Ok(whole.into())
    }

    /// Reads a value only to see that it is whole.
    pub async fn check(blob: Blob, fetcher: &Arc<Fetcher>, slice_bytes: usize) -> Result<()> {
        Self::read_through(blob, fetcher, slice_bytes, None).await
    }

    /// It starts again, once, if a damaged value has been mended.
    async fn read_through(
        blob: Blob,
        fetcher: &Arc<Fetcher>,
        slice_bytes: usize,
        mut whole: Option<&mut Vec<u8>>,
    ) -> Result<()> {
        let (mut slices, mut is_mended) = (Self::new(blob), false);
        while slices.left_bytes() > 0 {
            match slices.next(fetcher, slice_bytes).await {
                Ok(slice) => whole.iter_mut().for_each(|whole| whole.extend_from_slice(&slice)),
                Err(error) if is_mended || !fetcher.mend_async(blob.address, &error).await => {
                    return Err(error);
                }
                Err(_) => {
                    (slices, is_mended) = (Self::new(blob), true);
                    whole.iter_mut().for_each(|whole| whole.clear());
                }
            }
        }
        Ok(())
    }

    pub fn left_bytes(&self) -> usize {
        self.blob.address.len as usize - self.done_bytes
    }

    /// What it takes to unpack the value, or `None` if it is not compressed.
    pub async fn decoder_bytes(&mut self, fetcher: &Arc<Fetcher>) -> Result<Option<usize>> {
        let len = self.blob.address.len as usize;
        let Located { extent, .. } = locate(&mut self.record, self.blob, fetcher).await?;
        let is_compressed = extent.end - extent.start < span(len) as u64;
        Ok(is_compressed.then_some(len.min(DECODER_WINDOW_BYTES) + DECODER_BYTES))
    }

    /// Frees the memory for unpacking. The next slice then has to start from the beginning.
    pub fn drop_decoder(&mut self) {
        self.unpacker = None;
    }

    /// The next slice, if the value is in the cache. It is a copy, which keeps nothing else alive.
    pub fn next_cached(&mut self, fetcher: &Fetcher, bytes_max: usize) -> Option<Bytes> {
        let value = fetcher.cache.lock().get(self.blob.address.id())?;
        let slice = &value[self.done_bytes..][..bytes_max.min(self.left_bytes())];
        self.advance(slice);
        Some(Bytes::copy_from_slice(slice))
    }

    /// The next slice from the file.
    pub async fn next(&mut self, fetcher: &Arc<Fetcher>, bytes_max: usize) -> Result<Bytes> {
        let is_compressed = self.decoder_bytes(fetcher).await?.is_some();
        let wanted = self.done_bytes..self.done_bytes + bytes_max.min(self.left_bytes());
        let record = locate(&mut self.record, self.blob, fetcher).await?;
        let (start, damage) = (record.extent.start + RecordHeader::BYTES as u64, record.damage());
        let slice = if is_compressed {
            let unpacker = match &mut self.unpacker {
                Some(unpacker) => unpacker,
                none => none.insert(Unpacker::new(record, start)?),
            };
            unpacker.unpack(fetcher, record, wanted.clone()).await?
        } else {
            let bytes = start + wanted.start as u64..start + wanted.end as u64;
            fetcher.read_bytes(&record.segment, bytes).await?
        };
        self.advance(&slice);
        let is_wrong = self.left_bytes() == 0 && self.crc != self.blob.crc;
        if is_wrong || slice.len() < wanted.len() { Err(damage) } else { Ok(slice.into()) }
    }

    fn advance(&mut self, slice: &[u8]) {
        self.crc = crc32c::crc32c_append(self.crc, slice);
        self.done_bytes += slice.len();
    }
}

async fn locate<'a>(
    record: &'a mut Option<Box<Located>>,
    Blob { address, .. }: Blob,
    fetcher: &Arc<Fetcher>,
) -> Result<&'a Located> {
    if let Some(record) = record {
        return Ok(record);
    }
    let segment = fetcher.open(address.segment).await?;
    let extent = match segment.index_extent(address.slot, address.slot) {
        Some(index) => {
            Segment::extent_by(address, address.slot, &fetcher.read_bytes(&segment, index).await?)
        }
        None => segment.extent(address),
    };
    Ok(record.insert(Box::new(Located { segment, extent })))
}

impl Located {
    fn damage(&self) -> Error {
        self.segment.file.at(self.extent.start).damaged("the record fails its checksum")
    }
}

impl Unpacker {
    fn new(record: &Located, offset: u64) -> Result<Box<Self>> {
        let failed = |cause| record.segment.file.at(offset).failed("unpack", cause);
        Ok(Box::new(Self { decoder: Decoder::new().map_err(failed)?, offset, unpacked_bytes: 0 }))
    }

    /// The bytes at `wanted` in the value. Any before them are unpacked and dropped.
    async fn unpack(
        &mut self,
        fetcher: &Arc<Fetcher>,
        record: &Located,
        wanted: Range<usize>,
    ) -> Result<Vec<u8>> {
        let (mut slice, mut input) = (vec![0; wanted.len()], Bytes::new());
        while self.unpacked_bytes < wanted.end {
            if input.is_empty() && self.offset < record.extent.end {
                let end = record.extent.end.min(self.offset + DECODER_BYTES as u64 / 4);
                input = fetcher.read_bytes(&record.segment, self.offset..end).await?.into();
            }
            let room = match self.unpacked_bytes.checked_sub(wanted.start) {
                Some(filled) => filled..wanted.len(),
                None => 0..wanted.len().min(wanted.start - self.unpacked_bytes),
            };
            let step = self.decoder.run_on_buffers(&input, &mut slice[room]).ok();
            let step = step.filter(|step| step.bytes_read + step.bytes_written > 0);
            let step = step.ok_or_else(|| record.damage())?;
            input = input.slice(step.bytes_read..);
            self.offset += step.bytes_read as u64;
            self.unpacked_bytes += step.bytes_written;
        }
        Ok(slice)
    }
}
