//! What a queue allows, and what becomes of jobs that fail.

use bytes::Bytes;

use super::{HeldJob, POLICY, Queue};
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::Summary;
use crate::txn::{Store, Txn};
use crate::types::list::sole;

/// The rules of one queue. Zero means no limit, and is the default.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    /// The most ready jobs that a push may leave.
    pub len_max: u64,
    /// The most bytes of ready jobs that a push may leave.
    pub bytes_max: u64,
    /// How often a job may be claimed.
    pub attempts_max: u64,
    /// How long a job waits after a failed attempt.
    pub backoff_ms: u64,
    /// The list, in the same database, that takes jobs which are out of attempts.
    pub dead_letter: Option<Bytes>,
}

impl Policy {
    /// Checks that a list with these totals may grow by `count` elements and `bytes`.
    #[inline]
    pub(in crate::types) fn admit(&self, held: Summary, count: u64, bytes: u64) -> Result<()> {
        let bounds = [
            ("MAXLEN", self.len_max, held.count, count),
            ("MAXBYTES", self.bytes_max, held.bytes, bytes),
        ];
        match bounds
            .into_iter()
            .find(|&(_, limit, held, added)| limit > 0 && added > 0 && held + added > limit)
        {
            Some((bound, limit, ..)) => Err(Error::QueueFull { bound, limit }),
            None => Ok(()),
        }
    }

    /// Whether a job that failed goes straight back to its list.
    pub(super) fn returns_at_once(&self, job: &HeldJob) -> bool {
        self.backoff_ms == 0 && !self.is_out_of_attempts(job)
    }

    pub(super) fn is_out_of_attempts(&self, job: &HeldJob) -> bool {
        (1..=job.attempts.into()).contains(&self.attempts_max)
    }

    fn encode(&self) -> Vec<u8> {
        let mut tag = Vec::new();
        [self.len_max, self.bytes_max, self.attempts_max, self.backoff_ms]
            .into_iter()
            .for_each(|field| tag.varint(field));
        self.dead_letter.iter().for_each(|key| tag.counted(key));
        tag
    }

    fn decode(tag: &[u8]) -> Option<Self> {
        let mut input = Decoder(tag);
        Some(Self {
            len_max: input.varint()?,
            bytes_max: input.varint()?,
            attempts_max: input.varint()?,
            backoff_ms: input.varint()?,
            dead_letter: input.counted().map(Bytes::copy_from_slice),
        })
    }
}

impl Txn<'_> {
    /// The policy of a list, which need not exist.
    #[inline]
    pub fn queue_policy(&mut self, db: Db, key: &[u8]) -> Result<Policy> {
        self.operation(|store| policy_of(store, db, key))
    }

    /// Sets the policy of a list. It stays whether or not the list exists.
    pub fn queue_configure(&mut self, db: Db, key: &[u8], policy: &Policy) -> Result<()> {
        self.operation(|store| {
            if policy.dead_letter.as_deref() == Some(key) {
                return Err(Error::invalid("a queue cannot be its own dead-letter key"));
            }
            let queue = Queue::find_or_create(store, db, key)?;
            let tag = (*policy != Policy::default()).then(|| policy.encode());
            sole::set(store, queue.handle, POLICY, tag.as_deref())?;
            // Parked jobs may have somewhere to go now, also those of queues that send theirs here.
            store.note_obstacle_change(key);
            queue.wake_by(store, store.now_ms())?;
            queue.run_due(store)
        })
    }
}

impl Queue<'_> {
    pub(super) fn policy(self, store: &mut Store) -> Result<Policy> {
        let tag = sole::get(store, self.handle, POLICY)?;
        let policy = tag.map_or(Some(Policy::default()), |tag| Policy::decode(&tag));
        policy.ok_or_else(|| Error::invalid("the stored policy of the queue is malformed"))
    }
}

/// The policy of a list, which is the default unless one was set.
#[inline]
pub(in crate::types) fn policy_of(store: &mut Store, db: Db, key: &[u8]) -> Result<Policy> {
    Queue::find(store, db, key)?.map_or(Ok(Policy::default()), |queue| queue.policy(store))
}
