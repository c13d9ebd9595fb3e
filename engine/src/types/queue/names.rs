//! Finds the queues of a database, whether or not they have a list.

use bytes::Bytes;

use super::held::JOB_PARTS;
use super::{CONTROLS, POLICY, Queue};
use crate::error::Result;
use crate::keyspace::{Db, Kind, Space};
use crate::txn::{Scope, Store, Txn};
use crate::types::{Page, Step, batch};

/// Marks the cursors of the second pass. It is above any cursor of a space.
const AMONG_LISTS: u64 = 1 << 60;

impl Txn<'_> {
    /// One step of a scan for the names that have a list, held jobs or rules. Those with held jobs
    /// or rules come first, so one that gains or loses them meanwhile may be missed or shown twice.
    pub fn queue_names(&mut self, db: Db, step: Step) -> Result<Page<Bytes>> {
        self.operation(|store| {
            let (mut cursor, mut items) = (step.cursor, Vec::new());
            if cursor < AMONG_LISTS {
                cursor = scan(store, db, true, step, &mut items)?;
                if cursor != 0 {
                    return Ok(Page { cursor, items });
                }
            }
            cursor =
                scan(store, db, false, Step { cursor: cursor & !AMONG_LISTS, ..step }, &mut items)?;
            Ok(Page { cursor: if cursor == 0 { 0 } else { AMONG_LISTS | cursor }, items })
        })
    }
}

/// Collects the names with held jobs or rules, or else the lists without.
fn scan(
    store: &mut Store,
    db: Db,
    are_managed: bool,
    step: Step,
    items: &mut Vec<Bytes>,
) -> Result<u64> {
    let space =
        if are_managed { (Space::queues(db), Scope::All) } else { (db.into(), Scope::Queues) };
    let mut names = Vec::new();
    let next = store.scan_space(space, step.cursor, step.count as usize, |name, kind| {
        if matches!(kind, Kind::List | Kind::Queue) && (step.filter)(name) {
            names.push(Bytes::copy_from_slice(name));
        }
    })?;
    batch::for_each(store, names, |store, name| {
        // An object that only remembers the IDs of pushes makes no queue.
        let is_managed = Queue::find(store, db, &name)?.is_some_and(|queue| {
            queue.count(store, &JOB_PARTS) + queue.count(store, &[POLICY, CONTROLS]) > 0
        });
        items.extend((is_managed == are_managed).then_some(name));
        Ok(())
    })?;
    Ok(next)
}
