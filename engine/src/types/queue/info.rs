//! The state of a queue at a glance.

use super::{Holding, Policy, Queue, WAITING, policy_of};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::txn::Txn;
use crate::types::list;

/// The counts, sizes and policy of a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueueInfo {
    /// Jobs in the list.
    pub ready: u64,
    /// Jobs that workers have.
    pub leased: u64,
    /// Jobs whose time has not come.
    pub delayed: u64,
    /// Jobs that wait for a key that can take them.
    pub parked: u64,
    /// The length of the ready jobs.
    pub bytes: u64,
    /// The length of the others, with those that wait for their groups.
    pub held_bytes: u64,
    /// The part of `bytes` that is in the value log.
    pub offloaded_bytes: u64,
    /// The RAM that the list takes.
    pub resident_bytes: u64,
    /// How long the oldest ready job has waited, judged by the list's two ends.
    pub oldest_age_ms: u64,
    /// Blocked operations on the key.
    pub waiters: usize,
    /// Elements that have entered the list while it was being observed: since the first of a
    /// series of calls that are under a minute apart.
    pub pushed: u64,
    /// Elements that have left it in that time.
    pub popped: u64,
    /// Its rules.
    pub policy: Policy,
}

impl Txn<'_> {
    /// Describes a queue, which need not exist.
    pub fn queue_info(&mut self, db: Db, key: &[u8]) -> Result<QueueInfo> {
        self.operation(|store| {
            let (queue, now_ms) = (Queue::find(store, db, key)?, store.now_ms());
            let mut info = QueueInfo {
                waiters: store.waiters(db, key),
                policy: policy_of(store, db, key)?,
                ..QueueInfo::default()
            };
            match list::info(store, db, key) {
                Ok(Some(list)) => {
                    (info.ready, info.bytes, info.oldest_age_ms) =
                        (list.len, list.bytes, now_ms.saturating_sub(list.oldest_ms));
                    (info.offloaded_bytes, info.resident_bytes) =
                        (list.offloaded_bytes, list.resident_bytes);
                }
                // The key holds another type, but the jobs that this has stranded are still
                // reported.
                Err(Error::WrongType) if queue.is_some() => {}
                other => _ = other?,
            }
            for (holding, queue) in
                Holding::ALL.into_iter().filter_map(|holding| Some((holding, queue?)))
            {
                for held in
                    holding.parts().iter().map(|&part| store.part(queue.handle, part).summary())
                {
                    info.held_bytes += held.bytes;
                    *match holding {
                        Holding::Leased => &mut info.leased,
                        Holding::Delayed => &mut info.delayed,
                        Holding::Parked | Holding::Stranded => &mut info.parked,
                    } += held.count;
                }
            }
            info.held_bytes += queue.map_or(0, |it| store.part(it.handle, WAITING).summary().bytes);
            (info.pushed, info.popped) = store.meters().read(db, key, info.ready, now_ms);
            Ok(info)
        })
    }

    /// How many jobs wait for an earlier one of their group.
    pub fn queue_waiting_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            Ok(Queue::find(store, db, key)?.map_or(0, |queue| queue.count(store, &[WAITING])))
        })
    }
}
