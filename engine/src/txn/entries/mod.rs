//! Produces a range of any size in bounded memory, as it was when it was asked for.

mod copies;
mod cursor;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::copies::Copies;
use self::cursor::{Cursor, Limits, Piece};
use super::Store;
use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::segment::{Fetcher, Pin, Reader, Reads, Reference};
use crate::sequence::{Content, End, Packed, Sequence};
use crate::tuning::read::RANGE_BATCH_BYTES;

/// One element of a range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    /// What the type sorts or marks it by, such as a hash's field.
    pub tag: Bytes,
    /// Its value.
    pub value: Bytes,
}

struct Snapshot {
    sequence: Arc<Sequence>,
    /// What that takes, unless an earlier snapshot has it too.
    own_bytes: usize,
    fetcher: Arc<Fetcher>,
    pin: Pin,
}

/// A range of elements. A short one is complete at once; a long one is read in batches by
/// [`Entries::fetch`], and until it is finished or dropped no disk space is freed. If the disk
/// is about to run out it is freed anyway, and the elements that are lost to the range come as
/// [`Error::DiskFull`]. It can be read after its engine has closed, but what a later engine has
/// freed by then comes as [`Error::Closed`].
pub struct Entries {
    len: u64,
    ready: VecDeque<Piece>,
    cursor: Cursor,
    snapshot: Option<Box<Snapshot>>,
    /// How much of the start of each tag is left out.
    hidden_bytes: usize,
}

impl Default for Entries {
    fn default() -> Self {
        let cursor = Cursor { positions: 0..0, from: End::Left, values: false };
        Self { len: 0, ready: VecDeque::new(), cursor, snapshot: None, hidden_bytes: 0 }
    }
}

impl FromIterator<Item> for Entries {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        let ready: VecDeque<_> = items.into_iter().map(Ok).map(Piece::Single).collect();
        Self { len: ready.len() as u64, ready, ..Self::default() }
    }
}

impl std::fmt::Debug for Entries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entries").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Entries {
    /// Takes what is at hand and a reply may keep, and a snapshot for the rest.
    pub(super) fn new(
        sequence: &Sequence,
        positions: Range<u64>,
        from: End,
        values: bool,
        (pin, copies): (&Pin, &mut Copies),
        reader: &mut Reader,
    ) -> Self {
        let (len, mut ready) = (positions.end - positions.start, VecDeque::new());
        let (mut cursor, fetcher) = (Cursor { positions, from, values }, reader.fetcher);
        let keep = &mut |bytes| reader.keep(bytes);
        let limits = Limits { bytes_max: RANGE_BATCH_BYTES, pin: None, keep };
        let mut own_reader = Reader { fetcher, reads: &mut Reads::default() };
        cursor.fill(sequence, &mut own_reader, limits, &mut ready);
        let snapshot = (!cursor.positions.is_empty()).then(|| {
            let (sequence, own_bytes) = copies.of(sequence);
            Box::new(Snapshot { sequence, own_bytes, fetcher: fetcher.clone(), pin: pin.clone() })
        });
        Self { len, ready, cursor, snapshot, hidden_bytes: 0 }
    }

    /// All of some packed entries, unless a value would have to be read.
    pub(crate) fn of_packed(entries: Packed) -> Option<Self> {
        let total = entries.summary();
        (total.offloaded_bytes == 0).then(|| {
            let ready = [Piece::Inline(Bytes::copy_from_slice(entries.0))].into();
            Self { len: total.count, ready, ..Self::default() }
        })
    }

    /// How many elements the whole range has.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the whole range is empty.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether every element has been taken.
    pub fn is_done(&self) -> bool {
        self.ready.is_empty() && self.snapshot.is_none()
    }

    /// Whether some elements are still to be fetched, so that disk space is pinned.
    pub fn is_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// About how much memory its snapshot takes, apart from what that shares with the store.
    pub fn snapshot_bytes(&self) -> usize {
        self.snapshot.as_ref().map_or(0, |snapshot| size_of::<Snapshot>() + snapshot.own_bytes)
    }

    /// The next element's tag and value, if [`Entries::fetch_within`] has left that on disk.
    #[inline]
    pub fn next_reference(&mut self) -> Option<(Bytes, Box<Reference>)> {
        match self.ready.pop_front_if(|piece| matches!(piece, Piece::Referred(..)))? {
            Piece::Referred(tag, value) => Some((tag.slice(self.hidden_bytes..), value)),
            _ => None,
        }
    }

    /// The next element if it is at hand. An error stands for one that cannot be read.
    #[inline]
    pub fn next_ready(&mut self) -> Option<Result<Item>> {
        let mut next = self.next_as_stored();
        if let Some(Ok(item)) = &mut next {
            bytes::Buf::advance(&mut item.tag, self.hidden_bytes);
        }
        next
    }

    /// About how many bytes [`Entries::visit_packed`] will show next.
    pub fn packed_bytes(&self) -> usize {
        match self.ready.front() {
            Some(Piece::Inline(run)) => run.len(),
            _ => 0,
        }
    }

    /// Takes the next elements that are at hand and packed together, if any, and shows `visit`
    /// the tag and value of each. That is quicker than an [`Item`] for each.
    #[inline]
    pub fn visit_packed(&mut self, mut visit: impl FnMut(&[u8], &[u8])) -> bool {
        let Some(Piece::Inline(run)) =
            self.ready.pop_front_if(|piece| matches!(piece, Piece::Inline(_)))
        else {
            return false;
        };
        let mut entries = Packed(&run);
        while let Some(entry) = entries.next_from(self.cursor.from) {
            visit(&entry.tag[self.hidden_bytes..], inline_bytes(entry.content));
        }
        true
    }

    /// Leaves out the start of each tag, which only serves to sort it.
    pub(crate) fn without_tag_prefix(mut self, bytes: usize) -> Self {
        self.hidden_bytes = bytes;
        self
    }

    #[inline]
    fn next_as_stored(&mut self) -> Option<Result<Item>> {
        let Piece::Inline(run) = self.ready.front_mut()? else {
            return match self.ready.pop_front_if(|piece| matches!(piece, Piece::Single(_)))? {
                Piece::Single(item) => Some(item),
                _ => None,
            };
        };
        let mut rest = Packed(run);
        let entry = rest.next_from(self.cursor.from)?;
        let value = run.slice_ref(inline_bytes(entry.content));
        let (item, left) = (Item { tag: run.slice_ref(entry.tag), value }, rest.0.len());
        match self.cursor.from {
            _ if left == 0 => drop(self.ready.pop_front()),
            End::Left => bytes::Buf::advance(run, run.len() - left),
            End::Right => run.truncate(left),
        }
        Some(Ok(item))
    }

    /// Waits until [`Entries::next_ready`] has more, unless the range is finished.
    pub async fn fetch(&mut self) {
        self.fetch_batch(RANGE_BATCH_BYTES, false).await;
    }

    /// Like [`Entries::fetch`], for about `bytes_max`. A value that is larger by itself is not
    /// read, and must be taken with [`Entries::next_reference`].
    pub async fn fetch_within(&mut self, bytes_max: usize) {
        self.fetch_batch(bytes_max.max(1) as u64, true).await;
    }

    async fn fetch_batch(&mut self, bytes_max: u64, refers: bool) {
        let mut reads = Reads::default();
        while let Some(snapshot) = self.snapshot.as_ref().filter(|_| self.ready.is_empty()) {
            let mut reader = Reader { fetcher: &snapshot.fetcher, reads: &mut reads };
            let pin = refers.then_some(&snapshot.pin);
            let limits = Limits { bytes_max, pin, keep: &mut Some };
            self.cursor.fill(&snapshot.sequence, &mut reader, limits, &mut self.ready);
            for piece in &mut self.ready {
                if let Piece::Single(Err(error)) = piece {
                    *error = snapshot.pin.explain(error.clone());
                }
            }
            self.cursor.look_ahead(&snapshot.sequence, &mut reader);
            if self.ready.is_empty() {
                reads.fetch(&snapshot.fetcher).await;
            }
            snapshot.fetcher.prefetch(&mut reads.hints);
            if self.cursor.positions.is_empty() {
                self.snapshot = None;
            }
        }
    }
}

/// Blocks while it reads the disk.
impl Iterator for Entries {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(snapshot) = self.snapshot.as_ref().filter(|_| self.ready.is_empty()) {
            snapshot.fetcher.clone().block_on(self.fetch());
        }
        self.next_ready()
    }
}

/// A value that was not asked for comes out empty.
fn inline_bytes(content: Content<'_>) -> &[u8] {
    match content {
        Content::Inline(bytes) => bytes,
        Content::Offloaded(_) => &[],
    }
}

impl Store<'_> {
    /// [`Entries::fetch`] for one who holds the lock. A range that is small enough to keep between
    /// tries asks for a retry, with all that it lacks. A longer one is read in place.
    pub(crate) fn refill(&mut self, entries: &mut Entries) -> Result<()> {
        let Entries { snapshot: Some(snapshot), cursor, ready, .. } = entries else {
            return Ok(());
        };
        let (sequence, kept_max) = (&snapshot.sequence, self.reader.fetcher.budget.limit_bytes());
        self.announce_memory(cursor::batch_bytes(sequence) as usize)?;
        if self.may_retry() && self.reader.reads.fetched_bytes() > kept_max {
            self.never_retry();
        }
        let limits = Limits { bytes_max: RANGE_BATCH_BYTES, pin: None, keep: &mut Some };
        cursor.fill(sequence, &mut self.reader, limits, ready);
        if self.reader.reads.is_unanswered {
            cursor.plan_reads(sequence, &mut self.reader, kept_max as u64, true);
            return Err(Error::Retry);
        }
        cursor.look_ahead(sequence, &mut self.reader);
        entries.snapshot.take_if(|_| entries.cursor.positions.is_empty());
        Ok(())
    }

    /// The entries at `positions`, starting from one end of them. Without `values`, offloaded
    /// values are not read and come out empty.
    pub(crate) fn range(
        &mut self,
        handle: Handle,
        part: u8,
        positions: Range<u64>,
        from: End,
        values: bool,
    ) -> Entries {
        let dataset = &mut self.state.dataset;
        let sequence = dataset.keyspace.slot(handle.place).as_open().object.part(part);
        let keepers = (&dataset.ledger.pin, &mut dataset.copies);
        Entries::new(sequence, positions, from, values, keepers, &mut self.reader)
    }
}
