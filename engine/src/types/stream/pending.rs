//! A group's pending entries. Each has a record by ID, one by consumer unless it was released, and
//! one by age if the group tracks that. Only this module changes those records.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use super::bulk::IndexAges;
use super::group::GroupParts;
use super::layout::{IDLE, Input, NAMES, OWNED, PENDING, Serial, fixed, malformed};
use super::long_reads::ListPending;
use super::records::at_most;
use super::{DELIVERY_BYTES, StreamId};
use crate::error::Result;
use crate::txn::Value;
use crate::types::bulk::Pages;
use crate::types::{Allowance, batch};

/// The owner of an entry that was released. Consumers' serials start at 1.
pub(super) const NOBODY: Serial = 0;
/// The count of deliveries saturates here, at the largest integer that a reply can hold.
pub(super) const DELIVERIES_MAX: u64 = i64::MAX as u64;
/// How many records a scan holds at a time.
pub(super) const SCAN_BATCH: u64 = 128;

/// An entry that a group has delivered and that nobody has acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingEntry {
    /// The entry, which may have been deleted since.
    pub id: StreamId,
    /// Who holds it. `None` if it was released.
    pub consumer: Option<Bytes>,
    /// When it was last delivered, in Unix milliseconds. 0 if it was released.
    pub delivered_ms: u64,
    /// How often it was delivered.
    pub deliveries: u64,
}

/// Which pending entries to list.
#[derive(Debug, Clone)]
pub struct PendingQuery<'a> {
    /// Those with these IDs.
    pub ids: RangeInclusive<StreamId>,
    /// Only those that this consumer holds.
    pub consumer: Option<&'a [u8]>,
    /// Only those that were released or have waited this long.
    pub idle_ms_min: u64,
    /// At most this many, the lowest IDs first.
    pub count: u64,
}

impl Default for PendingQuery<'_> {
    fn default() -> Self {
        Self {
            ids: StreamId::ZERO..=StreamId::MAX,
            consumer: None,
            idle_ms_min: 0,
            count: u64::MAX,
        }
    }
}

/// Who has a pending entry, and since when.
#[derive(Debug, Clone, Copy)]
pub(super) struct PendingOwner {
    pub owner: Serial,
    pub delivered_ms: u64,
    pub deliveries: u64,
}

impl PendingOwner {
    /// Also returns the serial number of the delivery.
    pub fn decode(mut value: Input) -> Option<(Self, u64)> {
        let (owner, delivered_ms, serial) = (value.serial()?, value.number()?, value.number()?);
        let ownership = Self { owner, delivered_ms, deliveries: value.number()? };
        Some((ownership, serial))
    }

    fn encode(&self, serial: u64) -> [u8; 28] {
        let [delivered_ms, serial, deliveries] =
            [self.delivered_ms, serial, self.deliveries].map(u64::to_be_bytes);
        fixed(&[&self.owner.to_be_bytes(), &delivered_ms, &serial, &deliveries])
    }

    pub fn idle_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.delivered_ms)
    }

    pub fn is_idle_for(&self, idle_ms: u64, now_ms: u64) -> bool {
        self.owner == NOBODY || self.idle_ms(now_ms) >= idle_ms
    }

    /// After one more delivery.
    pub fn passed_to(&self, owner: Serial, now_ms: u64) -> Self {
        Self {
            owner,
            delivered_ms: now_ms,
            deliveries: self.deliveries.saturating_add(1).min(DELIVERIES_MAX),
        }
    }
}

impl GroupParts<'_, '_> {
    pub(super) fn acknowledge(&mut self, ids: impl IntoIterator<Item = StreamId>) -> Result<u64> {
        if self.stream.store.is_prefetch() {
            return batch::gathering_misses(ids, |id| self.look_up_pending(id)).map(|()| 0);
        }
        let mut count = 0;
        let remove = |id| self.remove_pending(id).map(|was_there| count += u64::from(was_there));
        batch::gathering_misses(ids, remove).map(|()| count)
    }

    pub(super) fn pending_bounds(&mut self) -> Result<Option<(StreamId, StreamId)>> {
        let positions = self.stream.span(PENDING, self.state.prefix())?;
        if positions.is_empty() {
            return Ok(None);
        }
        let mut id_at = |position| self.stream.read(PENDING, position, |tag, _| tag.last_id());
        Ok(Some((id_at(positions.start)?, id_at(positions.end - 1)?)))
    }

    pub(super) fn pending(&mut self, query: PendingQuery) -> Result<Vec<PendingEntry>> {
        let (part, prefix) = match query.consumer.map(|name| self.consumer(name)).transpose()? {
            Some(None) => return Ok(Vec::new()),
            Some(Some((_, consumer))) => (OWNED, self.owned_by(consumer.serial)),
            None => (PENDING, self.state.prefix()),
        };
        let listing = ListPending {
            group: self.position(),
            part,
            positions: self.stream.id_span(part, prefix, query.ids)?,
            idle_ms_min: query.idle_ms_min,
            count: query.count,
            allowance: Allowance::new(self.stream.store),
            found: Pages::new(),
        };
        Ok(self.finish(listing)?.found.into_vec())
    }

    /// Takes a listing one step further.
    pub(super) fn list_pending(&mut self, listing: &mut ListPending) -> Result<()> {
        let looks = if listing.idle_ms_min == 0 { listing.count } else { u64::MAX };
        let batch = at_most(listing.positions.clone(), self.stream.store.step_len().min(looks));
        listing.positions.start = batch.end;
        let records = self.stream.read_all(listing.part, batch, |tag, value| {
            Some((tag.last_id()?, PendingOwner::decode(value)))
        })?;
        let (now_ms, mut page, mut names) = (self.stream.store.now_ms(), vec![], BTreeMap::new());
        batch::gathering_misses(records, |(id, record)| {
            if page.len() as u64 == listing.count {
                return Ok(());
            }
            let ownership = match record {
                Some((ownership, _)) => ownership,
                None => self.owner_of(id)?.ok_or_else(malformed)?,
            };
            if ownership.is_idle_for(listing.idle_ms_min, now_ms) {
                listing.allowance.spend(DELIVERY_BYTES)?;
                page.push(PendingEntry {
                    id,
                    consumer: self.name_of(ownership.owner, &mut names)?,
                    delivered_ms: ownership.delivered_ms,
                    deliveries: ownership.deliveries,
                });
            }
            Ok(())
        })?;
        listing.count -= page.len() as u64;
        listing.found.push(page);
        Ok(())
    }

    fn name_of(
        &mut self,
        consumer: Serial,
        known: &mut BTreeMap<Serial, Bytes>,
    ) -> Result<Option<Bytes>> {
        if consumer != NOBODY && !known.contains_key(&consumer) {
            let copy = |name: Input| Some(Bytes::copy_from_slice(name.0));
            let found = self.stream.find(NAMES, &self.owned_by(consumer), copy)?;
            known.insert(consumer, found.ok_or_else(malformed)?.1);
        }
        Ok(known.get(&consumer).cloned())
    }

    pub(super) fn owner_of(&mut self, id: StreamId) -> Result<Option<PendingOwner>> {
        let found = self.stream.find(PENDING, &self.id_tag(id), PendingOwner::decode)?;
        Ok(found.map(|(_, (ownership, _))| ownership))
    }

    /// Makes an entry pending, or passes it on. The caller saves the group.
    pub(super) fn assign(&mut self, id: StreamId, ownership: PendingOwner) -> Result<()> {
        let (tag, serial) = (self.id_tag(id), self.state.delivery_serial);
        self.state.delivery_serial += 1;
        let value = ownership.encode(serial);
        let handle = self.stream.handle;
        match self.stream.store.seek(handle, PENDING, &tag)? {
            Ok(position) => {
                let before =
                    self.stream.read(PENDING, position, |_, old| PendingOwner::decode(old))?;
                self.unindex(id, before)?;
                self.stream.set_at(PENDING, position, &tag, &value)?;
            }
            Err(position) => {
                self.stream.store.insert(handle, PENDING, position, &tag, Value::inline(&value))?
            }
        }
        if ownership.owner != NOBODY {
            self.stream.set(OWNED, &self.owner_tag(ownership, id), &[])?;
        }
        if self.state.tracks_age {
            self.stream.set(IDLE, &self.age_tag(ownership, serial), &id.to_bytes())?;
        }
        Ok(())
    }

    /// Reads what removing a pending entry would, and leaves nothing to undo.
    fn look_up_pending(&mut self, id: StreamId) -> Result<()> {
        let Some(ownership) = self.owner_of(id)? else { return Ok(()) };
        self.stream.find_uniform(OWNED, &self.owner_tag(ownership, id)).map(drop)
    }

    /// Removes an entry from the pending ones, and says whether it was there.
    pub(super) fn remove_pending(&mut self, id: StreamId) -> Result<bool> {
        let Some(position) = self.stream.find_uniform(PENDING, &self.id_tag(id))? else {
            return Ok(false);
        };
        let removed = self.stream.store.remove(self.stream.handle, PENDING, position)?;
        let before = PendingOwner::decode(Input::value_of(removed)).ok_or_else(malformed)?;
        self.unindex(id, before).map(|()| true)
    }

    /// Starts to keep the pending entries by age too, unless the group does so already.
    pub(super) fn track_age(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.state.tracks_age, true) {
            return Ok(());
        }
        let positions = self.stream.span(PENDING, self.state.prefix())?;
        self.finish(IndexAges { group: self.position(), positions })?;
        self.save()
    }

    pub(super) fn index_ages(&mut self, positions: Range<u64>) -> Result<()> {
        let decode =
            |tag: Input, value: Input| Some((tag.last_id()?, PendingOwner::decode(value)?));
        let records = self.stream.read_all(PENDING, positions, decode)?;
        batch::gathering_misses(records, |(id, (ownership, serial))| {
            self.stream.set(IDLE, &self.age_tag(ownership, serial), &id.to_bytes())
        })
    }

    fn unindex(&mut self, id: StreamId, (ownership, serial): (PendingOwner, u64)) -> Result<()> {
        if let Some(position) = self.stream.find_uniform(OWNED, &self.owner_tag(ownership, id))? {
            self.stream.store.remove(self.stream.handle, OWNED, position)?;
        }
        if self.state.tracks_age {
            self.stream.unset(IDLE, &self.age_tag(ownership, serial))?;
        }
        Ok(())
    }

    fn id_tag(&self, id: StreamId) -> [u8; 20] {
        fixed(&[&self.state.serial.to_be_bytes(), &id.to_bytes()])
    }

    fn owner_tag(&self, ownership: PendingOwner, id: StreamId) -> [u8; 24] {
        let [group, owner] = [self.state.serial, ownership.owner].map(Serial::to_be_bytes);
        fixed(&[&group, &owner, &id.to_bytes()])
    }

    fn age_tag(&self, ownership: PendingOwner, serial: u64) -> [u8; 20] {
        let [delivered_ms, serial] = [ownership.delivered_ms, serial].map(u64::to_be_bytes);
        fixed(&[&self.state.serial.to_be_bytes(), &delivered_ms, &serial])
    }
}
