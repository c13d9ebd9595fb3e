//! How fast a queue hands out its jobs, if at all, and how much it keeps.

use super::{CONTROLS, FAR, LEASES, NEAR, Queue, WAITING};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Space};
use crate::txn::{Store, Txn};
use crate::types::list::sole;

/// The most claims in any span of time of a given length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// How many jobs.
    pub claims: u64,
    /// The length of the span.
    pub period_ms: u64,
}

/// The rules of a queue beside its [`Policy`](super::Policy). Zero is the default of each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Controls {
    /// Whether every pop, move and claim finds the list empty.
    pub is_paused: bool,
    /// If set, the backoff doubles with each attempt up to this, and up to half is taken off it at
    /// random.
    pub backoff_max_ms: u64,
    /// The most leases at once.
    pub leases_max: u64,
    /// The limit on claims.
    pub rate: Option<Rate>,
    /// How long the ID of a push is remembered, in place of [`ID_WINDOW_MS`](super::ID_WINDOW_MS).
    pub dedupe_ms: u64,
    /// The most delayed and waiting jobs that a push may leave.
    pub held_max: u64,
}

impl Rate {
    /// `None`, which is no limit, if either figure is zero.
    pub fn new(claims: u64, period_ms: u64) -> Option<Self> {
        (claims > 0 && period_ms > 0).then_some(Self { claims, period_ms })
    }
}

impl Controls {
    fn encode(&self) -> Vec<u8> {
        let (claims, period_ms) = self.rate.map_or((0, 0), |it| (it.claims, it.period_ms));
        let mut tag = vec![u8::from(self.is_paused)];
        [self.backoff_max_ms, self.leases_max, claims, period_ms, self.dedupe_ms, self.held_max]
            .into_iter()
            .for_each(|field| tag.varint(field));
        tag
    }

    fn decode(tag: &[u8]) -> Option<Self> {
        let mut input = Decoder(tag);
        Some(Self {
            is_paused: input.byte()? != 0,
            backoff_max_ms: input.varint()?,
            leases_max: input.varint()?,
            rate: Rate::new(input.varint()?, input.varint()?),
            dedupe_ms: input.varint()?,
            held_max: input.varint()?,
        })
    }
}

impl Txn<'_> {
    /// The controls of a list, which need not exist.
    pub fn queue_controls(&mut self, db: Db, key: &[u8]) -> Result<Controls> {
        self.operation(|store| controls_of(store, db, key))
    }

    /// Sets the controls of a list. They stay whether or not the list exists.
    pub fn queue_control(&mut self, db: Db, key: &[u8], controls: &Controls) -> Result<()> {
        self.operation(|store| {
            let old = controls_of(store, db, key)?;
            if old == *controls {
                return Ok(());
            }
            let queue = Queue::find_or_create(store, db, key)?;
            let tag = (*controls != Controls::default()).then(|| controls.encode());
            // A full disk refuses new jobs, but admits a bounded amount of bookkeeping such as a pause.
            store.change_settings(|store| {
                sole::set(store, queue.handle, CONTROLS, tag.as_deref())
            })?;
            if let Some(time_ms) = queue.forget_claims(store)? {
                queue.wake_by(store, time_ms)?;
            }
            store.destroy_if_empty(queue.handle)
        })
    }
}

impl Queue<'_> {
    #[inline]
    pub(super) fn controls(self, store: &mut Store) -> Result<Controls> {
        let Some(tag) = sole::get(store, self.handle, CONTROLS)? else {
            return Ok(Controls::default());
        };
        let malformed = || Error::invalid("the stored controls of the queue are malformed");
        Controls::decode(&tag).ok_or_else(malformed)
    }

    /// How many jobs may be claimed now.
    #[inline]
    pub(super) fn claims_allowed(self, store: &mut Store, controls: &Controls) -> Result<u64> {
        let by_leases = match controls.leases_max {
            _ if controls.is_paused => return Ok(0),
            0 => u64::MAX,
            leases_max => leases_max.saturating_sub(self.count(store, &[LEASES])),
        };
        let by_rate = controls.rate.map_or(Ok(u64::MAX), |rate| self.claims_left(store, rate))?;
        Ok(by_leases.min(by_rate))
    }

    /// Checks that a push may add `count` delayed or waiting jobs.
    pub(super) fn check_held_bound(self, store: &mut Store, count: u64) -> Result<()> {
        let limit = self.controls(store)?.held_max;
        match limit > 0 && count > 0 && self.count(store, &[NEAR, FAR, WAITING]) + count > limit {
            true => Err(Error::QueueFull { bound: "MAXHELD", limit }),
            false => Ok(()),
        }
    }
}

#[inline]
fn controls_of(store: &mut Store, db: Db, key: &[u8]) -> Result<Controls> {
    Queue::find(store, db, key)?.map_or(Ok(Controls::default()), |queue| queue.controls(store))
}

/// Whether nothing may be taken from a list. A database without queues pays no lookup.
#[inline]
pub(in crate::types) fn is_paused(store: &mut Store, db: Db, key: &[u8]) -> Result<bool> {
    Ok(store.space_len(Space::queues(db)) > 0 && controls_of(store, db, key)?.is_paused)
}
