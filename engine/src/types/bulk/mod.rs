//! What tasks are made of: ways to go through, sort and produce any number of entries in bounded
//! memory.

mod arguments;
mod draw;
mod each;
mod output;
mod sorter;
mod spool;

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

pub(super) use draw::Draw;
pub(super) use each::{Method, count_each, each, in_steps, map_each};
pub(super) use output::{Gathered, Output, Pages};
pub(super) use sorter::Sorter;

use super::batch;
use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::sequence::{End, Entry};
use crate::tuning::task::{BYTES_PER_CHANGE, FETCH_BYTES, STEP_BYTES, UNSAMPLED_ENTRIES_MAX};
use crate::txn::{Item, Name, Steps, Store};

/// What going through `count` entries of a part costs, in changes of small entries.
pub(super) fn effort(store: &mut Store, handle: Handle, part: u8, count: u64) -> Result<u64> {
    let total = store.part(handle, part).summary();
    // The totals leave out the tags, so the first stands for them all.
    let tag_bytes = match count > UNSAMPLED_ENTRIES_MAX && total.count > 0 {
        true => batch::inspect(store, handle, part, 0, |entry| entry.tag.len() as u64)?,
        false => 0,
    };
    Ok(count.saturating_mul(1 + (tag_bytes + total.bytes / total.count.max(1)) / BYTES_PER_CHANGE))
}

/// How many entries of a part one step should read, with their values.
pub(super) fn step_entries(store: &Store, handle: Handle, part: u8) -> u64 {
    let total = store.part(handle, part).summary();
    (STEP_BYTES as u64 / (1 + total.bytes / total.count.max(1))).clamp(1, store.step_len())
}

/// Whether a reply of `count` entries of a part is so small that it needs no task.
#[inline]
pub(super) fn is_quick(store: &mut Store, handle: Handle, part: u8, count: u64) -> Result<bool> {
    Ok(count <= 1 || effort(store, handle, part, count)? <= store.quick_len())
}

/// What `look` finds for as many of the first inputs as one step takes, which is at least one.
/// `look` also says how many bytes that holds, and changes nothing if it fails.
pub(super) fn gather<I, T>(
    store: &mut Store,
    inputs: &[I],
    mut look: impl FnMut(&mut Store, &I) -> Result<(T, usize)>,
) -> Result<Vec<T>> {
    let mut inputs = inputs.iter().take(store.step_len() as usize);
    let (first, mut bytes) = match inputs.next().map(|input| look(store, input)) {
        None => return Ok(Vec::new()),
        Some(Err(Error::Retry)) => {
            // One fetch then serves the inputs behind it too.
            while let Some(input) = inputs.next().filter(|_| store.wanted_bytes() < FETCH_BYTES) {
                _ = look(store, input);
            }
            return Err(Error::Retry);
        }
        Some(outcome) => outcome?,
    };
    let mut found = vec![first];
    // A later miss ends the step, and the next one starts with it.
    while let Some(input) = inputs.next().filter(|_| bytes < STEP_BYTES)
        && let Some((outcome, more_bytes)) = store.unless_missing(|store| look(store, input))?
    {
        found.push(outcome);
        bytes += more_bytes;
    }
    Ok(found)
}

/// Changes a key once for each input, in as many steps as that takes.
pub(super) async fn apply<I: Sync>(
    steps: &mut Steps<'_>,
    name: &Name,
    mut inputs: &[I],
    change: impl Fn(&mut Store, Handle, &I) -> Result<()> + Sync,
) -> Result<()> {
    while !inputs.is_empty() {
        let step = |store: &mut Store, handle| {
            let taken = &inputs[..inputs.len().min(store.step_len() as usize)];
            batch::for_each(store, taken, |store, input| change(store, handle, input))?;
            Ok(taken.len())
        };
        inputs = &inputs[steps.edit(name, step).await?..];
    }
    Ok(())
}

/// Goes through a run of entries of a key that a task holds.
pub(super) struct Walk<'a> {
    pub name: &'a Name,
    pub part: u8,
    pub positions: Range<u64>,
    pub from: End,
}

impl Walk<'_> {
    /// The next entries with their values. There are none at the end.
    pub async fn items(&mut self, steps: &mut Steps<'_>) -> Result<Vec<Item>> {
        let copy = |entry: Entry| (Bytes::copy_from_slice(entry.tag), Some(entry.content.into()));
        self.next(steps, true, copy, batch::load_item).await
    }

    /// What `convert` makes of each of the next entries, whose values are not read.
    pub async fn entries<T: Send>(
        &mut self,
        steps: &mut Steps<'_>,
        convert: impl Fn(Entry) -> T + Sync,
    ) -> Result<Vec<T>> {
        self.next(steps, false, convert, |_, converted| Ok(converted)).await
    }

    async fn next<C, T: Send>(
        &mut self,
        steps: &mut Steps<'_>,
        values: bool,
        copy: impl Fn(Entry) -> C + Sync,
        load: impl Fn(&mut Store, C) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (Range { start, end }, part, from) = (self.positions.clone(), self.part, self.from);
        if start >= end {
            return Ok(Vec::new());
        }
        let step = |store: &mut Store, handle| {
            let (len, count) = (store.part(handle, part).len(), store.step_len().min(end - start));
            let skip = if from == End::Left { start } else { len - end };
            store.read_ahead(handle, part, from, skip, count, values);
            // Only a miss on the first entry is retried. A later one ends the step.
            batch::inspect(store, handle, part, start + from.position(0, end - start), |_| ())?;
            let (mut copies, mut bytes) = (Vec::new(), 0);
            let take = |_, entry: Entry| {
                bytes += entry.tag.len() + if values { entry.content.len() as usize } else { 0 };
                copies.push(copy(entry));
                let is_full = copies.len() as u64 == count || bytes >= STEP_BYTES;
                if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            store.unless_missing(|store| store.visit(handle, part, start..end, from, take))?;
            batch::map_each(store, copies, &load)
        };
        let found = steps.with(self.name, step).await?;
        match from {
            End::Left => self.positions.start += found.len() as u64,
            End::Right => self.positions.end -= found.len() as u64,
        }
        Ok(found)
    }
}

/// Changes a key once for each record of a sorter, in their order.
pub(super) async fn apply_sorted(
    steps: &mut Steps<'_>,
    name: &Name,
    sorter: Sorter,
    change: impl Fn(&mut Store, Handle, &Item) -> Result<()> + Sync,
) -> Result<()> {
    let mut sorted = sorter.finish(steps).await?;
    while let Some(items) = sorted.next(steps).await? {
        apply(steps, name, &items, &change).await?;
    }
    Ok(())
}
