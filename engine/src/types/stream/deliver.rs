//! Reading as a member of a group.
//!
//! Each read stops early where it would take more memory than a reply may. The next read goes on
//! from there.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use smallvec::SmallVec;

use super::group::GroupParts;
use super::lag::Progress;
use super::layout::{ENTRIES, IDLE, Input, OWNED, PENDING, Record, Serial, malformed};
use super::long_reads::{ReadNew, ReadOwn};
use super::pending::{PendingOwner, SCAN_BATCH};
use super::records::at_most;
use super::{DELIVERY_BYTES, Fields, StreamId, StreamParts};
use crate::error::Result;
use crate::sequence::{End, Entry};
use crate::tuning::task::QUICK_DELIVERIES;
use crate::txn::{Entries, JobEvent, StoredValue};
use crate::types::bulk::Pages;
use crate::types::{Allowance, batch};

/// An entry that a consumer was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    /// Its ID.
    pub id: StreamId,
    /// Its content. `None` if it has been deleted, or was not asked for.
    pub fields: Option<Fields>,
    /// How long it had been pending since its last delivery.
    pub idle_ms: u64,
    /// How often it had been delivered before.
    pub earlier_deliveries: u64,
}

/// Deliveries whose content is still to be read, so that all of it is fetched in one wait.
pub(super) struct DeliveryBatch {
    items: Vec<(Delivery, Option<StoredValue>)>,
    pub allowance: Allowance,
    now_ms: u64,
}

impl DeliveryBatch {
    pub fn new(stream: &StreamParts) -> Self {
        Self {
            items: Vec::new(),
            allowance: Allowance::new(stream.store),
            now_ms: stream.store.now_ms(),
        }
    }

    pub fn len(&self) -> u64 {
        self.items.len() as u64
    }

    /// Adds an entry, with its owner before this delivery, and says whether there was room.
    pub fn add(
        &mut self,
        id: StreamId,
        content: Option<StoredValue>,
        before: Option<PendingOwner>,
    ) -> bool {
        let bytes = content.as_ref().map_or(0, |held| held.as_value().len());
        let delivery = Delivery {
            id,
            fields: None,
            idle_ms: before.map_or(0, |ownership| ownership.idle_ms(self.now_ms)),
            earlier_deliveries: before.map_or(0, |ownership| ownership.deliveries),
        };
        let fits = self.allowance.take(bytes + DELIVERY_BYTES);
        if fits {
            self.items.push((delivery, content));
        }
        fits
    }

    pub fn load(self, stream: &mut StreamParts) -> Result<Vec<Delivery>> {
        for (_, content) in &self.items {
            if let Some(StoredValue::Offloaded(blob)) = content {
                stream.store.expect_value(*blob);
            }
        }
        let load = |(delivery, content): (Delivery, Option<StoredValue>)| {
            let bytes = content.map(|held| stream.store.load(held)).transpose()?;
            Ok(Delivery { fields: bytes.map(Fields), ..delivery })
        };
        self.items.into_iter().map(load).collect()
    }
}

impl StreamParts<'_, '_> {
    /// The content of an entry, if it exists. An offloaded one is not read.
    pub(super) fn content(&mut self, id: StreamId) -> Result<Option<StoredValue>> {
        self.store.get(self.handle, ENTRIES, &id.to_bytes())
    }

    /// Shows `take` up to `count` entries from `position` on, until it answers false. With `after`
    /// they start one later, and the answer is false, with nothing shown, unless the entry at
    /// `position` has that ID.
    #[inline]
    fn follow(
        &mut self,
        position: u64,
        mut after: Option<StreamId>,
        count: u64,
        mut take: impl FnMut(StreamId, Entry) -> bool,
    ) -> Result<bool> {
        let len = self.len();
        let wanted = at_most(position.min(len)..len, count.saturating_add(after.is_some().into()));
        batch::visit_all(self.store, self.handle, ENTRIES, wanted, End::Left, |_, entry| {
            let goes_on = Input(entry.tag).id().is_some_and(|id| match after {
                Some(_) => after.take_if(|expected| *expected == id).is_some(),
                None => take(id, entry),
            });
            if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        Ok(after.is_none())
    }
}

impl GroupParts<'_, '_> {
    /// Makes room for the reply that a caller will build of some entries.
    pub(super) fn announce<T>(&mut self, entries: Vec<T>) -> Result<Vec<T>> {
        self.stream.store.announce_memory(entries.len() * DELIVERY_BYTES as usize).map(|()| entries)
    }

    #[inline]
    pub(super) fn has_new(&mut self) -> Result<bool> {
        self.stream.has_entries_after(self.state.progress.last_id)
    }

    pub(super) fn read_new(&mut self, consumer: &[u8], count: u64, keep: bool) -> Result<Entries> {
        let count = count.min(Allowance::new(self.stream.store).items_max(DELIVERY_BYTES));
        let positions = if count > QUICK_DELIVERIES && self.new_count()? > QUICK_DELIVERIES {
            let (group, consumer) = (self.position(), Bytes::copy_from_slice(consumer));
            let read = ReadNew { group, consumer, count, keep, positions: 0..0 };
            let positions = self.stream.store.finish_long(self.stream.handle, read)?.positions;
            self.reload().map(|()| positions)?
        } else {
            self.deliver(consumer, count, keep)?
        };
        Ok(self.stream.store.range(self.stream.handle, ENTRIES, positions, End::Left, true))
    }

    /// How many entries it has not delivered.
    fn new_count(&mut self) -> Result<u64> {
        let last = Record::default().id(self.state.progress.last_id);
        Ok(self.stream.len() - self.stream.end_of(ENTRIES, last)?)
    }

    /// Delivers at most `count` new entries, and returns their positions.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        consumer: &[u8],
        count: u64,
        keep: bool,
    ) -> Result<Range<u64>> {
        self.as_consumer(consumer, |group, owner| {
            let positions = group.advance(keep.then_some(owner), count, |_, _| true)?;
            Ok((positions.clone(), keep && !positions.is_empty()))
        })
    }

    pub(super) fn read_idle_and_new(
        &mut self,
        consumer: &[u8],
        idle_ms: u64,
        count: u64,
        keep: bool,
    ) -> Result<Vec<Delivery>> {
        // This comes before any change, so that it can leave the lock.
        self.track_age()?;
        // The entries are copied as they are found, which is too late to make room for them.
        let total = self.stream.store.part(self.stream.handle, ENTRIES).summary();
        if count.min(total.count) > self.stream.store.full_step_len() {
            let entry_bytes = DELIVERY_BYTES + total.bytes / total.count;
            let most = self.count(PENDING)? + self.new_count()?;
            let bytes = count.min(most).saturating_mul(entry_bytes);
            self.stream
                .store
                .announce_memory(bytes.min(self.stream.store.reply_limit()) as usize)?;
        }
        self.as_consumer(consumer, |group, owner| {
            let (mut batch, now_ms) =
                (DeliveryBatch::new(&group.stream), group.stream.store.now_ms());
            let mut taken = Vec::new();
            group.each_idle(idle_ms, |group, id, content| {
                let ownership = group.owner_of(id)?.ok_or_else(malformed)?;
                let fits = batch.len() < count && batch.add(id, Some(content), Some(ownership));
                taken.extend(fits.then_some((id, ownership)));
                Ok(fits && batch.len() < count)
            })?;
            for &(id, ownership) in &taken {
                group.assign(id, ownership.passed_to(owner, now_ms))?;
            }
            let new = group.advance(keep.then_some(owner), count - batch.len(), |id, entry| {
                batch.add(id, Some(entry.content.into()), None)
            })?;
            group.stream.count_jobs(JobEvent::Retried, taken.len() as u64);
            group.stream.count_jobs(JobEvent::Popped, new.end - new.start);
            let is_active = !taken.is_empty() || keep && !new.is_empty();
            Ok((batch.load(&mut group.stream)?, is_active))
        })
    }

    pub(super) fn next_idle_ms(&mut self, idle_ms: u64) -> Result<Option<u64>> {
        let mut is_due = false;
        let due_end = self.each_idle(idle_ms, |_, _, _| {
            is_due = true;
            Ok(false)
        })?;
        if is_due {
            return Ok(Some(self.stream.store.now_ms()));
        }
        let delivered = |mut tag: Input, _: Input| tag.serial().and(tag.number());
        let end = self.stream.end_of(IDLE, self.state.prefix())?;
        let oldest = (due_end < end).then(|| self.stream.read(IDLE, due_end, delivered));
        Ok(oldest.transpose()?.map(|ms| ms.saturating_add(idle_ms)))
    }

    pub(super) fn read_own(
        &mut self,
        consumer: &[u8],
        id: StreamId,
        count: u64,
    ) -> Result<Vec<Delivery>> {
        let (mut allowance, pending) =
            (Allowance::new(self.stream.store), self.stream.count(OWNED));
        if count.min(pending) <= self.stream.store.full_step_len() {
            return self.read_own_within(consumer, id, count, &mut allowance);
        }
        let (group, consumer) = (self.position(), Bytes::copy_from_slice(consumer));
        let read = ReadOwn { group, consumer, after: id, count, allowance, found: Pages::new() };
        let found = self.stream.store.finish(self.stream.handle, read)?.found;
        self.reload().map(|()| found.into_vec())
    }

    /// It ends early once `allowance` is spent.
    pub(super) fn read_own_within(
        &mut self,
        consumer: &[u8],
        id: StreamId,
        count: u64,
        allowance: &mut Allowance,
    ) -> Result<Vec<Delivery>> {
        self.as_consumer(consumer, |group, owner| {
            let (mut batch, now_ms) =
                (DeliveryBatch::new(&group.stream), group.stream.store.now_ms());
            batch.allowance = allowance.clone();
            let prefix = group.owned_by(owner);
            let start = group.stream.end_of(OWNED, prefix.clone().id(id))?;
            // Delivering again leaves the consumer's records where they are.
            for position in at_most(start..group.stream.end_of(OWNED, prefix)?, count) {
                let id = group.stream.read(OWNED, position, |tag, _| tag.last_id())?;
                let ownership = group.owner_of(id)?.ok_or_else(malformed)?;
                let content = group.stream.content(id)?;
                let exists = content.is_some();
                if !batch.add(id, content, Some(ownership)) {
                    break;
                }
                if exists {
                    group.assign(id, ownership.passed_to(owner, now_ms))?;
                }
            }
            *allowance = batch.allowance.clone();
            Ok((batch.load(&mut group.stream)?, false))
        })
    }

    /// Moves past at most `count` new entries, as long as `accept` takes them, and returns their
    /// positions. They become pending if there is an owner.
    fn advance(
        &mut self,
        owner: Option<Serial>,
        count: u64,
        mut accept: impl FnMut(StreamId, Entry) -> bool,
    ) -> Result<Range<u64>> {
        let Progress { last_id, entries_read } = self.state.progress;
        let (mut ids, mut bytes) = (SmallVec::<[_; 4]>::new(), 0);
        let mut take = |id, entry: Entry| {
            let is_accepted = accept(id, entry);
            if is_accepted {
                ids.push(id);
                bytes += entry.summary().bytes;
            }
            is_accepted
        };
        // The group's count of reads gives the position of its last entry without a search, unless
        // entries were deleted from the middle. `follow` checks the guess by the ID.
        let entries_removed = self.stream.header()?.entries_removed;
        let guess = entries_read.and_then(|read| read.checked_sub(entries_removed + 1));
        let start = match guess {
            Some(last) if self.stream.follow(last, Some(last_id), count, &mut take)? => last + 1,
            _ => {
                let start = self.stream.end_of(ENTRIES, Record::default().id(last_id))?;
                self.stream.follow(start, None, count, &mut take)?;
                start
            }
        };
        let (positions, delivered_ms) =
            (start..start + ids.len() as u64, self.stream.store.now_ms());
        self.stream.read_ahead(&positions)?;
        self.stream.store.note_delivery(ids.len() as u64, bytes);
        self.state.progress.advance(&ids, start > 0, &mut self.stream)?;
        if let Some(owner) = owner {
            let ownership = PendingOwner { owner, delivered_ms, deliveries: 1 };
            ids.into_iter().try_for_each(|id| self.assign(id, ownership))?;
        }
        Ok(positions)
    }

    /// Shows `look` the entries that exist and have been pending for `idle_ms`, oldest first, until
    /// it answers false. Returns the position of the first record that is younger.
    fn each_idle(
        &mut self,
        idle_ms: u64,
        mut look: impl FnMut(&mut Self, StreamId, StoredValue) -> Result<bool>,
    ) -> Result<u64> {
        self.track_age()?;
        let prefix = self.state.prefix();
        let mut start = self.stream.start_of(IDLE, &prefix)?;
        let Some(latest_ms) = self.stream.store.now_ms().checked_sub(idle_ms) else {
            return Ok(start);
        };
        let end = self.stream.end_of(IDLE, prefix.number(latest_ms))?;
        while start < end {
            let batch = at_most(start..end, SCAN_BATCH);
            start = batch.end;
            for id in self.stream.read_all(IDLE, batch, |_, mut id| id.id())? {
                if let Some(content) = self.stream.content(id)?
                    && !look(self, id, content)?
                {
                    return Ok(end);
                }
            }
        }
        Ok(end)
    }
}
