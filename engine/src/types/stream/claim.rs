//! Passes pending entries to another consumer, or to none.

use bytes::Bytes;

use super::deliver::DeliveryBatch;
use super::group::GroupParts;
use super::layout::{PENDING, Serial};
use super::long_reads::AutoClaim;
use super::pending::{DELIVERIES_MAX, NOBODY, PendingOwner};
use super::{DELIVERY_BYTES, Delivery, StreamId};
use crate::error::Result;
use crate::tuning::task::QUICK_DELIVERIES;
use crate::txn::StoredValue;
use crate::types::Allowance;

/// How many pending entries an automatic claim looks at for each that it may take, as in Redis.
const LOOKS_PER_CLAIM: u64 = 10;

/// The terms of a claim.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Takeover {
    /// Take only entries that were released or have been pending this long.
    pub idle_ms_min: u64,
    /// Record this as the time of delivery, instead of now.
    pub delivered_ms: Option<u64>,
    /// Record this as the count of deliveries.
    pub deliveries: Option<u64>,
    /// Also take entries that are not pending.
    pub force: bool,
    /// Read no content, and count no delivery.
    pub ids_only: bool,
    /// Move the group on to this ID, if it is not there yet.
    pub last_id: StreamId,
}

/// What [`ConsumerGroup::auto_claim`](crate::ConsumerGroup::auto_claim) did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AutoClaimed {
    /// The entries taken over.
    pub claimed: Vec<Delivery>,
    /// Entries that had been deleted, and are now no longer pending.
    pub deleted: Vec<StreamId>,
    /// Where to go on. `None` at the end of the pending entries.
    pub next: Option<StreamId>,
}

/// What releasing an entry does to its count of deliveries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Takes back the last delivery.
    Uncounted,
    /// Leaves the count.
    Counted,
    /// Sets it to `i64::MAX`, which marks an entry that nobody should try again.
    Fatal,
    /// Sets it.
    Exactly(u64),
}

/// How much more an automatic claim may do.
#[derive(Clone, PartialEq)]
pub(super) struct ClaimBounds {
    /// Entries to claim or find deleted, and entries to look at.
    count: u64,
    looks: u64,
    allowance: Allowance,
}

impl ClaimBounds {
    pub fn is_used_up(&self) -> bool {
        self.count == 0 || self.looks == 0
    }
}

impl GroupParts<'_, '_> {
    pub(super) fn claim(
        &mut self,
        consumer: &[u8],
        ids: impl IntoIterator<Item = StreamId>,
        terms: Takeover,
    ) -> Result<Vec<Delivery>> {
        let (claimed, ()) = self.claiming(consumer, terms, |group, claimant| {
            for id in ids {
                let Some(content) = group.stream.content(id)? else {
                    group.remove_pending(id)?;
                    continue;
                };
                if !claimant.take(group, id, content)? {
                    return Err(claimant.batch.allowance.refusal());
                }
            }
            Ok(())
        })?;
        Ok(claimed)
    }

    pub(super) fn auto_claim(
        &mut self,
        consumer: &[u8],
        start: StreamId,
        count: u64,
        terms: Takeover,
    ) -> Result<AutoClaimed> {
        let (looks, allowance) =
            (count.saturating_mul(LOOKS_PER_CLAIM), Allowance::new(self.stream.store));
        let mut bounds = ClaimBounds { count, looks, allowance };
        if looks <= QUICK_DELIVERIES || self.count(PENDING)? <= QUICK_DELIVERIES {
            return self.claim_within(consumer, start, &mut bounds, looks, terms);
        }
        let (name, consumer) =
            (self.stream.store.name(self.stream.handle), Bytes::copy_from_slice(consumer));
        let task = AutoClaim { name, group: self.position(), consumer, start, bounds, terms };
        let claimed = self.stream.store.run_task(&task, u64::MAX)?;
        self.reload().map(|()| claimed)
    }

    /// Looks at up to `looks` pending entries, and takes what it does off `left`.
    pub(super) fn claim_within(
        &mut self,
        consumer: &[u8],
        start: StreamId,
        left: &mut ClaimBounds,
        looks: u64,
        terms: Takeover,
    ) -> Result<AutoClaimed> {
        let mut deleted = Vec::new();
        let (claimed, next) = self.claiming(consumer, terms, |group, claimant| {
            let (prefix, ids) = (group.state.prefix(), start..=StreamId::MAX);
            let positions = group.stream.id_span(PENDING, prefix, ids)?;
            let count = left.count;
            claimant.batch.allowance = left.allowance.clone();
            for (looked, position) in (0..).zip(positions) {
                let position = position - deleted.len() as u64;
                let id = group.stream.read(PENDING, position, |tag, _| tag.last_id())?;
                if looked == looks || left.is_used_up() {
                    left.allowance = claimant.batch.allowance.clone();
                    return Ok(Some(id));
                }
                match group.stream.content(id)? {
                    Some(content) if claimant.take(group, id, content.clone())? => {}
                    None if claimant.batch.allowance.take(DELIVERY_BYTES) => {
                        group.remove_pending(id)?;
                        deleted.push(id);
                    }
                    _ => {
                        // The reply has no more room.
                        left.count = 0;
                        return Ok(Some(id));
                    }
                }
                left.count = count - claimant.batch.len() - deleted.len() as u64;
                left.looks -= 1;
            }
            Ok(None)
        })?;
        Ok(AutoClaimed { claimed, deleted, next })
    }

    pub(super) fn release(
        &mut self,
        ids: impl IntoIterator<Item = StreamId>,
        release: Release,
        force: bool,
    ) -> Result<u64> {
        let mut count = 0;
        for id in ids {
            let before = match self.owner_of(id)? {
                Some(ownership) => ownership.deliveries,
                None if force && self.stream.position_of(id)?.is_some() => 0,
                None => continue,
            };
            let deliveries = match release {
                Release::Uncounted => before.saturating_sub(1),
                Release::Counted => before,
                Release::Fatal => DELIVERIES_MAX,
                Release::Exactly(deliveries) => deliveries,
            };
            let ownership = PendingOwner { owner: NOBODY, delivered_ms: 0, deliveries };
            self.assign(id, ownership)?;
            count += 1;
        }
        self.save().map(|()| count)
    }

    fn claiming<T>(
        &mut self,
        consumer: &[u8],
        terms: Takeover,
        work: impl FnOnce(&mut Self, &mut Claimant) -> Result<T>,
    ) -> Result<(Vec<Delivery>, T)> {
        let last_id = &mut self.state.progress.last_id;
        *last_id = terms.last_id.max(*last_id);
        self.as_consumer(consumer, |group, owner| {
            let mut claimant = Claimant { owner, terms, batch: DeliveryBatch::new(&group.stream) };
            let outcome = work(group, &mut claimant)?;
            let claimed = claimant.batch.load(&mut group.stream)?;
            let is_active = !claimed.is_empty();
            Ok(((claimed, outcome), is_active))
        })
    }
}

struct Claimant {
    owner: Serial,
    terms: Takeover,
    batch: DeliveryBatch,
}

impl Claimant {
    /// Takes an entry that exists, if the terms allow. False if there was no room for it.
    fn take(&mut self, group: &mut GroupParts, id: StreamId, content: StoredValue) -> Result<bool> {
        let (terms, now_ms) = (self.terms, group.stream.store.now_ms());
        let before = match group.owner_of(id)? {
            Some(ownership) if ownership.is_idle_for(terms.idle_ms_min, now_ms) => ownership,
            None if terms.force => {
                PendingOwner { owner: NOBODY, delivered_ms: now_ms, deliveries: 1 }
            }
            _ => return Ok(true),
        };
        let content = (!terms.ids_only).then_some(content);
        if !self.batch.add(id, content, Some(before)) {
            return Ok(false);
        }
        let mut after = before.passed_to(self.owner, terms.delivered_ms.unwrap_or(now_ms));
        let uncounted = terms.ids_only.then_some(before.deliveries);
        after.deliveries = terms.deliveries.or(uncounted).unwrap_or(after.deliveries);
        group.assign(id, after).map(|()| true)
    }
}
