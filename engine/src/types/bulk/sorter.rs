//! Sorts any number of records by their tags: in memory, off the lock, and through a [`Spool`] if
//! they outgrow the task's buffer. Records with equal tags keep their order.

use bytes::Bytes;

use super::spool::{Merge, Spool, take_record};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::sequence::End;
use crate::tuning::task::{RECORD_COPIES, STEP_BYTES, STEP_ENTRIES};
use crate::txn::{Item, Steps};

/// The first bytes of a record's tag, which decide most comparisons, and where the record starts.
type Slot = (u64, usize);

/// What a record may have beside its element: a score, a hash or a stamp.
const RECORD_EXTRA_BYTES: usize = 64;

pub(in crate::types) struct Sorter {
    records: Vec<u8>,
    slots: Vec<Slot>,
    spool: Option<Spool>,
    from: End,
    /// Only this many of the first records are wanted.
    count_max: usize,
    /// The size of the largest record, and of the largest for whose copies room has been made.
    largest_bytes: usize,
    announced_bytes: usize,
}

impl Default for Sorter {
    /// All records, the lowest tag first.
    fn default() -> Self {
        Self::new(End::Left, u64::MAX)
    }
}

impl Sorter {
    pub fn new(from: End, count_max: u64) -> Self {
        let count_max = count_max.try_into().unwrap_or(usize::MAX);
        let (records, slots) = (Vec::new(), Vec::new());
        Self { records, slots, spool: None, from, count_max, largest_bytes: 0, announced_bytes: 0 }
    }

    /// Adds a record whose tag is `prefix` and then `rest`. [`Sorter::spill_if_full`] must follow
    /// each batch of these.
    pub fn push(&mut self, steps: &Steps, prefix: &[u8], rest: &[u8], value: &[u8]) -> Result<()> {
        let (bytes, limit_bytes) = (rest.len() + value.len(), steps.name_bytes_max());
        if bytes > limit_bytes + RECORD_EXTRA_BYTES {
            return Err(Error::invalid(format!(
                "an element that has to be sorted may have at most {limit_bytes} bytes, which is \
                 a sixteenth of the memory budget"
            )));
        }
        self.largest_bytes = self.largest_bytes.max(bytes);
        let mut word = [0; size_of::<u64>()];
        word.iter_mut().zip(prefix.iter().chain(rest)).for_each(|(to, byte)| *to = *byte);
        self.slots.push((u64::from_be_bytes(word), self.records.len()));
        self.records.varint((prefix.len() + rest.len()) as u64);
        self.records.extend_from_slice(prefix);
        self.records.extend_from_slice(rest);
        self.records.counted(value);
        Ok(())
    }

    pub fn is_full(&self, steps: &Steps) -> bool {
        self.records.len() + size_of_val(&self.slots[..]) >= steps.buffer_bytes()
    }

    pub async fn spill_if_full(&mut self, steps: &mut Steps<'_>) -> Result<()> {
        if self.largest_bytes > STEP_BYTES.max(self.announced_bytes) {
            self.announced_bytes = self.largest_bytes;
            let bytes = self.largest_bytes * RECORD_COPIES;
            steps.run(|store| store.announce_memory(bytes)).await?;
        }
        if self.is_full(steps) { self.spill(steps).await } else { Ok(()) }
    }

    fn sort(&mut self) {
        let tag = |start: usize| Decoder(&self.records[start..]).counted();
        self.slots.sort_unstable_by(|a, b| {
            let order = a.0.cmp(&b.0).then_with(|| tag(a.1).cmp(&tag(b.1)));
            if self.from == End::Left { order } else { order.reverse() }.then(a.1.cmp(&b.1))
        });
        self.slots.truncate(self.count_max);
    }

    async fn spill(&mut self, steps: &mut Steps<'_>) -> Result<()> {
        self.sort();
        let spool = match &mut self.spool {
            Some(spool) => spool,
            missing => missing.insert(Spool::new(steps).await?),
        };
        for (_, start) in self.slots.drain(..) {
            let mut rest = Decoder(&self.records[start..]);
            _ = (rest.counted(), rest.counted());
            spool.block.extend_from_slice(&self.records[start..self.records.len() - rest.0.len()]);
            if spool.is_block_full(steps) {
                spool.write_block(steps).await?;
            }
        }
        self.records.clear();
        spool.end_run(steps).await
    }

    pub async fn finish(mut self, steps: &mut Steps<'_>) -> Result<Sorted> {
        if self.spool.is_some() {
            self.spill(steps).await?;
        }
        self.sort();
        let Self { records, slots, spool, from, count_max, .. } = self;
        let Some(mut spool) = spool else {
            let source = Source::Memory(records.into(), slots.into_iter());
            return Ok(Sorted { source, left: count_max });
        };
        drop((records, slots));
        while spool.groups(steps).len() > 1 {
            spool = merge_groups(steps, spool, from).await?;
        }
        let runs = spool.groups(steps).next().unwrap_or_default();
        let merge = spool.merge(steps, runs, from).await?;
        Ok(Sorted { source: Source::Spool(spool, merge), left: count_max })
    }
}

/// Makes fewer and longer runs.
async fn merge_groups(steps: &mut Steps<'_>, spool: Spool, from: End) -> Result<Spool> {
    let mut merged = Spool::new(steps).await?;
    for runs in spool.groups(steps) {
        let mut merge = spool.merge(steps, runs, from).await?;
        while let Some(Item { tag, value }) = merge.next(steps).await? {
            merged.block.counted(&tag);
            merged.block.counted(&value);
            if merged.is_block_full(steps) {
                merged.write_block(steps).await?;
            }
        }
        merged.end_run(steps).await?;
    }
    spool.discard(steps).await.map(|()| merged)
}

enum Source {
    Memory(Bytes, std::vec::IntoIter<Slot>),
    Spool(Spool, Merge),
    Nothing,
}

pub(in crate::types) struct Sorted {
    source: Source,
    left: usize,
}

impl Sorted {
    /// The next records, about as many as one step takes, or `None` after the last.
    pub async fn next(&mut self, steps: &mut Steps<'_>) -> Result<Option<Vec<Item>>> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        while items.len() < self.left.min(*STEP_ENTRIES.end() as usize) && bytes < STEP_BYTES {
            let item = match &mut self.source {
                Source::Memory(records, slots) => slots
                    .next()
                    .map(|slot| take_record(&mut records.slice(slot.1..)))
                    .transpose()?,
                Source::Spool(_, merge) => merge.next(steps).await?,
                Source::Nothing => None,
            };
            let Some(item) = item else { break };
            bytes += item.tag.len() + item.value.len();
            items.push(item);
        }
        self.left -= items.len();
        if items.is_empty()
            && let Source::Spool(spool, _) = std::mem::replace(&mut self.source, Source::Nothing)
        {
            spool.discard(steps).await?;
        }
        Ok((!items.is_empty()).then_some(items))
    }
}
