//! Rebuilds a queue's indexes from the records that they are derived from.

use super::held::JOB_PARTS;
use super::record::{receipt_in, sort_key};
use super::{
    CLAIMS, CONTROLS, HELD_HEADS, Holding, ID_ENDS, IDS, JobId, JobRecord, LEASE_ENDS, LEASES,
    PARKED, POLICY, Queue, SEAL, STRANDED, SWEEP, WAITING,
};
use crate::error::Result;
use crate::keyspace::{Handle, Object};
use crate::sequence::End;
use crate::txn::Store;
use crate::types::batch;
use crate::types::layout::Part;

pub(in crate::types) fn describe(part: u8) -> Part {
    fn label(id: impl ToString) -> Option<Vec<u8>> {
        Some(id.to_string().into_bytes())
    }
    let jobs = |name| Part {
        label: |tag| label(JobId::of(&JobRecord::from_held(tag))),
        ..Part::named(name)
    };
    match part {
        POLICY | CONTROLS => Part::named("policies"),
        LEASES => Part { label: |tag| label(receipt_in(tag)), ..Part::named("leased jobs") },
        PARKED | STRANDED => jobs("parked jobs"),
        WAITING => Part {
            label: |tag| label(JobId::of(&JobRecord::from_waiting(tag))),
            ..Part::named("waiting jobs")
        },
        IDS => Part::named("IDs of recent pushes"),
        CLAIMS => Part::named("counts of recent claims"),
        LEASE_ENDS | HELD_HEADS => Part::index_of(LEASES),
        ID_ENDS => Part::index_of(IDS),
        SEAL | SWEEP => Part::index_of(WAITING),
        _ => jobs("delayed jobs"),
    }
}

pub(in crate::types) fn held_count(queue: &Object) -> u64 {
    JOB_PARTS.into_iter().map(|part| queue.part(part).len()).sum()
}

pub(in crate::types) fn reconcile(store: &mut Store, queue: Handle) -> Result<()> {
    batch::clear_part(store, queue, LEASE_ENDS)?;
    batch::each_item(store, queue, LEASES, |store, item| {
        let job = JobRecord::from_held(&item.tag).held;
        store.put(queue, LEASE_ENDS, &sort_key(job.due_ms, job.receipt), b"".into()).map(drop)
    })?;
    batch::clear_part(store, queue, ID_ENDS)?;
    batch::each_item(store, queue, IDS, |store, id| {
        store.put(queue, ID_ENDS, &[id.value, id.tag].concat(), b"".into()).map(drop)
    })?;
    let key = store.name_of(queue).to_vec();
    let db = queue.space.db().unwrap_or_default();
    Queue { db, key: &key, handle: queue }.reconcile_groups(store)
}

impl Queue<'_> {
    /// A group whose head was lost goes on with its next job, once the timer has found it.
    fn reconcile_groups(self, store: &mut Store) -> Result<()> {
        batch::clear_part(store, self.handle, HELD_HEADS)?;
        for &part in Holding::ALL.into_iter().flat_map(Holding::parts) {
            let all = 0..self.count(store, &[part]);
            for item in store.range(self.handle, part, all, End::Left, false) {
                self.mark_held(store, &JobRecord::from_held(&item?.tag))?;
            }
        }
        self.drop_seal(store)?;
        if self.has_waiting(store) { self.start_sweep(store) } else { Ok(()) }
    }
}
