//! Makes few, long reads of the many short ones of a transaction that reads in place.
//!
//! Jobs are mostly used in the order in which they were written, or the reverse, whatever their
//! names are. So a read close to an earlier one takes twice as much of the file in that direction,
//! and later records come out of that without waiting for the disk.

use std::ops::Range;

use bytes::Bytes;

use crate::segment::Address;
use crate::segment::format::Segment;
use crate::tuning::read::{GAP_BYTES_MAX, STRETCH_BYTES_MAX, STRETCHES_MAX};

/// Unchecked bytes of a file.
struct Stretch {
    /// It tells one use of a file from any other.
    salt: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Stretch {
    fn get(&self, wanted: &Range<u64>) -> Option<&[u8]> {
        let start = wanted.start.checked_sub(self.start)?;
        self.bytes.get(start as usize..(wanted.end - self.start) as usize)
    }

    /// What to read for `wanted`, if that continues this stretch.
    fn successor(&self, wanted: &Range<u64>) -> Option<Range<u64>> {
        let (len, own) = (self.bytes.len() as u64, wanted.end - wanted.start);
        let extra = (2 * len).max(GAP_BYTES_MAX).min(STRETCH_BYTES_MAX - own);
        let is_near = wanted.start <= self.start + len + GAP_BYTES_MAX
            && self.start <= wanted.end + GAP_BYTES_MAX;
        is_near.then(|| match wanted.start < self.start {
            true => wanted.start.saturating_sub(extra)..wanted.end,
            false => wanted.start..wanted.end + extra,
        })
    }
}

/// The stretches that were read last, the latest first.
#[derive(Default)]
pub(crate) struct Vicinity(Vec<Stretch>);

impl Vicinity {
    /// It can fail for a sound record, since a stretch may be older than that, or take in a bad
    /// sector that is none of its own.
    pub fn read(&mut self, segment: &Segment, address: Address) -> Option<Bytes> {
        let extent = match segment.index_extent(address.slot, address.slot) {
            Some(entry) => Segment::extent_by(address, address.slot, self.bytes(segment, entry)?),
            None => segment.extent(address),
        };
        segment.decode(address, extent.start, self.bytes(segment, extent)?).ok()
    }

    fn bytes(&mut self, segment: &Segment, wanted: Range<u64>) -> Option<&[u8]> {
        if wanted.end - wanted.start > STRETCH_BYTES_MAX / 2 {
            return None;
        }
        let salt = segment.header.salt;
        let position = |is_useful: &dyn Fn(&Stretch) -> bool| {
            self.0.iter().position(|stretch| stretch.salt == salt && is_useful(stretch))
        };
        if let Some(index) = position(&|stretch| stretch.get(&wanted).is_some()) {
            self.0[..=index].rotate_right(1);
        } else {
            let near = position(&|stretch| stretch.successor(&wanted).is_some());
            let successor = near.and_then(|index| self.0.remove(index).successor(&wanted));
            let Range { start, end } = successor.unwrap_or(wanted.clone());
            self.0.truncate(STRETCHES_MAX - 1);
            let bytes = segment.file.read(start, (end - start) as usize, <[u8]>::to_vec).ok()?;
            self.0.insert(0, Stretch { salt, start, bytes });
        }
        self.0[0].get(&wanted)
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
