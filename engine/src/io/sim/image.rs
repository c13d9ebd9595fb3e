//! The bytes of a simulated file, in memory and on the device.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use crate::io::BLOCK_BYTES;

/// What a device writes at once.
pub(super) const SECTOR_BYTES: usize = 512;

/// One version of a file. Clones share their blocks, and a missing block is zeros.
#[derive(Clone, Default)]
pub(super) struct Image {
    len: usize,
    blocks: BTreeMap<usize, Arc<Vec<u8>>>,
}

/// Cuts `range` at every multiple of `unit`.
fn pieces(range: Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    (range.start / unit..range.end.div_ceil(unit))
        .map(move |index| range.start.max(index * unit)..range.end.min((index + 1) * unit))
        .filter(|piece| !piece.is_empty())
}

impl Image {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let len = len.min(self.len.saturating_sub(offset));
        let mut bytes = vec![0; len];
        for piece in pieces(offset..offset + len, BLOCK_BYTES) {
            if let Some(block) = self.blocks.get(&(piece.start / BLOCK_BYTES)) {
                bytes[piece.start - offset..piece.end - offset]
                    .copy_from_slice(&block[piece.start % BLOCK_BYTES..][..piece.len()]);
            }
        }
        bytes
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        for piece in pieces(offset..offset + bytes.len(), BLOCK_BYTES) {
            let block = (self.blocks.entry(piece.start / BLOCK_BYTES))
                .or_insert_with(|| Arc::new(vec![0; BLOCK_BYTES]));
            Arc::make_mut(block)[piece.start % BLOCK_BYTES..][..piece.len()]
                .copy_from_slice(&bytes[piece.start - offset..piece.end - offset]);
            self.len = self.len.max(piece.end);
        }
    }

    fn resize(&mut self, len: usize) {
        if len < self.len {
            let end = len.next_multiple_of(BLOCK_BYTES);
            self.write(len, &vec![0; end - len]);
            self.blocks.split_off(&(end / BLOCK_BYTES));
        }
        self.len = len;
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, bytes } => self.write(*offset, bytes),
            Change::Resize(len) => self.resize(*len),
        }
    }

    /// Leaves each sector of a write old, new or garbage. Garbage takes the whole sector, even
    /// if the write covered only a part.
    fn tear(&mut self, offset: usize, bytes: &[u8], rng: &mut Rng) {
        let sectors = bytes.len().div_ceil(SECTOR_BYTES) as u32;
        let one_in = rng.u32(1..=sectors.max(2));
        for piece in pieces(offset..offset + bytes.len(), SECTOR_BYTES) {
            if rng.u32(..one_in) != 0 {
                self.write(piece.start, &bytes[piece.start - offset..][..piece.len()]);
            } else if rng.bool() {
                let mut garbage = [0; SECTOR_BYTES];
                rng.fill(&mut garbage);
                self.write(piece.start - piece.start % SECTOR_BYTES, &garbage);
            }
        }
    }
}

#[derive(Clone)]
pub(super) enum Change {
    Write { offset: usize, bytes: Arc<[u8]> },
    Resize(usize),
}

/// A file as reads see it, as the device holds it, and the changes between the two.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub(super) visible: Image,
    durable: Image,
    unsynced: Vec<Change>,
}

impl Contents {
    pub(super) fn change(&mut self, change: Change) {
        self.visible.apply(&change);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            self.durable.apply(&change);
        }
    }

    /// Keeps a random part of the unsynced changes, and forgets the rest for good.
    pub(super) fn lose_unsynced(&mut self, rng: &mut Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        // Pure outcomes would be rare if every change drew its own.
        let kept_in_four = rng.u8(..=4);
        let tears = rng.bool();
        let mut lengths = vec![self.durable.len];
        let mut len = self.durable.len;
        for change in self.unsynced.drain(..) {
            let kept = rng.u8(..4) < kept_in_four;
            len = match &change {
                Change::Write { offset, bytes } => len.max(offset + bytes.len()),
                Change::Resize(len) => *len,
            };
            lengths.push(len);
            match change {
                Change::Write { offset, bytes } if tears && rng.bool() => {
                    self.durable.tear(offset, &bytes, rng);
                }
                change if kept => self.durable.apply(&change),
                _ => {}
            }
        }
        // The length reaches the device apart from the bytes.
        if rng.bool() {
            len = lengths[rng.usize(..lengths.len())];
        }
        self.durable.resize(len);
        self.visible = self.durable.clone();
    }

    /// Inverts the bits of `mask` in one byte, as decay of the medium would.
    pub(super) fn flip(&mut self, offset: usize, mask: u8) {
        for image in [&mut self.visible, &mut self.durable] {
            if let [byte] = image.read(offset, 1)[..] {
                image.write(offset, &[byte ^ mask]);
            }
        }
    }
}
