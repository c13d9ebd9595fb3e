//! Removes or copies runs of very many members.
//!
//! Neighbours in the ordered part are scattered over the index. So their index entries are sorted
//! first, and each chunk of the index is changed once.

use std::ops::Range;

use super::index::{INDEX_PARTS, index_entries};
use super::{ORDERED, SortedSet};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::sequence::End;
use crate::txn::{Held, Item, Name, Steps, Store, Task, Value};
use crate::types::batch;
use crate::types::bulk::{Sorter, Walk, apply_sorted};
use crate::types::dictionary::{HASHED, LISTED_MAX};

/// Removes the members at some ranks, which are not all.
#[derive(Clone, PartialEq)]
pub(super) struct RemoveRanks(pub Name, pub Range<u64>);

impl Task for RemoveRanks {
    type Outcome = ();

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.0.clone())]
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<()> {
        cut(steps, &self.0, std::slice::from_ref(&self.1)).await
    }
}

/// Makes a sorted set in the scratch space of the members at some ranks. They are not read.
#[derive(Clone, PartialEq)]
pub(super) struct CopyRanks(pub Name, pub Range<u64>);

impl Task for CopyRanks {
    type Outcome = Name;

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.0.clone())]
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Name> {
        let copy = steps.copy(&self.0).await?;
        let clear_deadline = |store: &mut Store, handle| {
            store.schedule(handle, None).map(|()| SortedSet::at(handle).len(store))
        };
        let len = steps.edit(&copy, clear_deadline).await?;
        cut(steps, &copy, &[self.1.end..len, 0..self.1.start]).await.map(|()| copy)
    }
}

/// Removes runs of members, which are given from the highest down.
async fn cut(steps: &mut Steps<'_>, name: &Name, runs: &[Range<u64>]) -> Result<()> {
    let survey = |store: &mut Store, handle| {
        let set = SortedSet::at(handle);
        Ok((set.len(store), set.index(store).part == HASHED, store.is_short_of_disk()))
    };
    let (len, is_indexed, is_short_of_disk) = steps.with(name, survey).await?;
    let kept = len - runs.iter().map(|run| run.end - run.start).sum::<u64>();
    // When most members go, it is less work to index the others anew. But that takes room.
    let reindexes = is_indexed && kept < len - kept && (!is_short_of_disk || kept <= LISTED_MAX);
    if reindexes {
        let clear = |store: &mut Store, handle| {
            INDEX_PARTS.iter().try_for_each(|&part| batch::clear_part(store, handle, part))
        };
        steps.edit(name, clear).await?;
    } else if is_indexed {
        let unset = |store: &mut Store, handle, part, item: &Item| {
            store.unset(handle, part, &item.tag[1..]).map(drop)
        };
        change_index(steps, name, runs, !is_short_of_disk, unset).await?;
    }
    for mut run in runs.iter().cloned() {
        while !run.is_empty() {
            let remove = |store: &mut Store, handle| {
                let set = SortedSet::at(handle);
                let is_outermost = run.start == 0 || run.end == set.len(store);
                let count = if is_outermost { u64::MAX } else { store.step_len() };
                let start = run.start.max(run.end.saturating_sub(count));
                set.remove_ordered(store, start..run.end).map(|()| start)
            };
            run.end = steps.edit(name, remove).await?;
        }
    }
    if reindexes && kept <= LISTED_MAX {
        steps.edit(name, |store, it| SortedSet::at(it).index_if_large(store, usize::MAX)).await?;
    } else if reindexes {
        let append = |store: &mut Store, handle, part, item: &Item| {
            store.push(handle, part, End::Right, &item.tag[1..], Value::inline(&item.value))
        };
        change_index(steps, name, std::slice::from_ref(&(0..kept)), true, append).await?;
    }
    Ok(())
}

/// Calls `change` with the index entries of some members, in their order. An item's tag starts with
/// the part. Without `may_spool` the order holds only within each buffer's worth.
async fn change_index(
    steps: &mut Steps<'_>,
    name: &Name,
    runs: &[Range<u64>],
    may_spool: bool,
    change: impl Fn(&mut Store, Handle, u8, &Item) -> Result<()> + Sync,
) -> Result<()> {
    let change = |store: &mut Store, handle, item: &Item| change(store, handle, item.tag[0], item);
    let mut sorter = Sorter::default();
    for positions in runs.iter().cloned() {
        let mut walk = Walk { name, part: ORDERED, positions, from: End::Left };
        while !walk.positions.is_empty() {
            let entries = walk.entries(steps, index_entries).await?.into_iter().flatten();
            for (part, tag, value) in entries {
                sorter.push(steps, &[part], &tag, &value)?;
            }
            if may_spool {
                sorter.spill_if_full(steps).await?;
            } else if sorter.is_full(steps) {
                apply_sorted(steps, name, std::mem::take(&mut sorter), &change).await?;
            }
        }
    }
    apply_sorted(steps, name, sorter, &change).await
}
