//! Rebuilds a queue's indexes from the records that they are derived from.

use super::held::{receipt_in, sort_key};
use super::{HeldJob, Holding, ID_ENDS, IDS, LEASE_ENDS, LEASES, PARKED, POLICY, STRANDED};
use crate::error::Result;
use crate::keyspace::{Handle, Object};
use crate::txn::Store;
use crate::types::batch;
use crate::types::layout::Part;

pub(in crate::types) fn describe(part: u8) -> Part {
    let jobs = |name| Part {
        label: |tag| Some(receipt_in(tag).to_string().into_bytes()),
        ..Part::named(name)
    };
    match part {
        POLICY => Part::named("policies"),
        LEASES => jobs("leased jobs"),
        PARKED | STRANDED => jobs("parked jobs"),
        IDS => Part::named("IDs of recent pushes"),
        LEASE_ENDS => Part::index_of(LEASES),
        ID_ENDS => Part::index_of(IDS),
        _ => jobs("delayed jobs"),
    }
}

pub(in crate::types) fn held_count(queue: &Object) -> u64 {
    let parts = Holding::ALL.into_iter().flat_map(Holding::parts);
    parts.map(|&part| queue.part(part).len()).sum()
}

pub(in crate::types) fn reconcile(store: &mut Store, queue: Handle) -> Result<()> {
    batch::clear_part(store, queue, LEASE_ENDS)?;
    batch::each_item(store, queue, LEASES, |store, item| {
        let job = HeldJob::decode(&item.tag);
        store.put(queue, LEASE_ENDS, &sort_key(job.due_ms, job.receipt), b"".into()).map(drop)
    })?;
    batch::clear_part(store, queue, ID_ENDS)?;
    batch::each_item(store, queue, IDS, |store, id| {
        store.put(queue, ID_ENDS, &[id.value, id.tag].concat(), b"".into()).map(drop)
    })
}
