//! Rebuilds a queue's indexes from the records that they are derived from.

use super::held::{receipt_in, sort_key};
use super::{HeldJob, Holding, ID_ENDS, IDS, LEASE_ENDS, LEASES, PARKED, POLICY, STRANDED};
use crate::error::Result;
use crate::keyspace::{Handle, Object};
use crate::txn::Txn;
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

impl Txn<'_> {
    pub(in crate::types) fn reconcile_queue(&mut self, queue: Handle) -> Result<()> {
        self.clear_part(queue, LEASE_ENDS)?;
        self.each_item(queue, LEASES, |txn, item| {
            let job = HeldJob::decode(&item.tag);
            txn.put(queue, LEASE_ENDS, &sort_key(job.due_ms, job.receipt), b"".into()).map(drop)
        })?;
        self.clear_part(queue, ID_ENDS)?;
        self.each_item(queue, IDS, |txn, id| {
            txn.put(queue, ID_ENDS, &[id.value, id.tag].concat(), b"".into()).map(drop)
        })
    }
}
