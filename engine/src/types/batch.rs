//! Help for operations on many entries: few trips to the disk, and a bound on their memory.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::sequence::{Content, End, Entry};
use crate::txn::{Item, Store, StoredValue, Txn};

/// The most records that one try asks for.
const MISSES_MAX: u32 = 512;
/// What an item of a result costs beside its bytes.
pub(super) const ITEM_BYTES: u64 = 80;

/// The memory that a result which cannot be streamed may still take.
#[derive(Debug, Clone, PartialEq)]
pub struct Allowance {
    limit_bytes: u64,
    spent_bytes: u64,
}

impl Allowance {
    /// Starts with all that one reply may take.
    #[inline]
    pub(super) fn new(store: &Store) -> Allowance {
        Allowance { limit_bytes: store.reply_limit(), spent_bytes: 0 }
    }

    /// Accounts for an item. The first is never refused, so any one value can be read.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        if self.take(bytes) { Ok(()) } else { Err(self.refusal()) }
    }

    /// As [`Allowance::spend`], for a result that may end early. Says whether the item fits.
    #[inline]
    pub(super) fn take(&mut self, bytes: u64) -> bool {
        let is_first = self.spent_bytes == 0;
        self.spent_bytes += bytes + ITEM_BYTES;
        is_first || self.spent_bytes <= self.limit_bytes
    }

    /// The most that the result may take.
    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    /// How many items of this size fit.
    pub(super) fn items_max(&self, bytes: u64) -> u64 {
        (self.limit_bytes / (bytes + ITEM_BYTES)).max(1)
    }

    /// Refuses at once a number of items that cannot fit.
    pub(super) fn check_count(&self, items: u64) -> Result<()> {
        self.check(items.saturating_sub(1).saturating_mul(ITEM_BYTES))
    }

    /// Refuses a result of this size if it does not fit.
    pub fn check(&self, bytes: u64) -> Result<()> {
        if bytes <= self.limit_bytes { Ok(()) } else { Err(self.refusal()) }
    }

    pub(super) fn refusal(&self) -> Error {
        Error::ResultTooLarge { limit_bytes: self.limit_bytes }
    }
}

impl Txn<'_> {
    /// Starts to account for a result against
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn allowance(&self) -> Allowance {
        Allowance::new(self.store())
    }
}

/// Does `step` for each input. It goes on past those that meet cold data, so that one retry
/// fetches for all of them; what the steps did is then undone with the rest.
#[inline]
pub(super) fn for_each<I>(
    store: &mut Store,
    inputs: impl IntoIterator<Item = I>,
    mut step: impl FnMut(&mut Store, I) -> Result<()>,
) -> Result<()> {
    gathering_misses(inputs, |input| step(store, input))
}

/// [`for_each`], for a step that has the store already.
#[inline]
pub(super) fn gathering_misses<I>(
    inputs: impl IntoIterator<Item = I>,
    mut step: impl FnMut(I) -> Result<()>,
) -> Result<()> {
    let mut misses = 0;
    for input in inputs {
        match step(input) {
            Ok(()) => {}
            Err(Error::Retry) if misses < MISSES_MAX => misses += 1,
            Err(error) if misses == 0 => return Err(error),
            Err(_) => break,
        }
    }
    if misses == 0 { Ok(()) } else { Err(Error::Retry) }
}

/// Like [`for_each`], and collects the outcomes.
pub(super) fn map_each<I, T>(
    store: &mut Store,
    inputs: impl IntoIterator<Item = I>,
    mut step: impl FnMut(&mut Store, I) -> Result<T>,
) -> Result<Vec<T>> {
    let inputs = inputs.into_iter();
    let mut outcomes = Vec::with_capacity(inputs.size_hint().0);
    for_each(store, inputs, |store, input| {
        step(store, input).map(|outcome| outcomes.push(outcome))
    })?;
    Ok(outcomes)
}

/// Like [`for_each`], and counts the steps that say yes.
#[inline]
pub(super) fn count_each<I>(
    store: &mut Store,
    inputs: impl IntoIterator<Item = I>,
    mut step: impl FnMut(&mut Store, I) -> Result<bool>,
) -> Result<u64> {
    let mut count = 0;
    for_each(store, inputs, |store, input| step(store, input).map(|yes| count += u64::from(yes)))?;
    Ok(count)
}

/// Like [`Store::visit`], but a miss fetches the chunks of all the positions.
#[inline]
pub(super) fn visit_all<T>(
    store: &mut Store,
    handle: Handle,
    part: u8,
    positions: Range<u64>,
    from: End,
    visit: impl FnMut(u64, Entry) -> ControlFlow<T>,
) -> Result<Option<T>> {
    let outcome = store.visit(handle, part, positions.clone(), from, visit);
    if let Err(Error::Retry) = outcome {
        store.expect(handle, part, positions, false);
    }
    outcome
}

/// What `convert` makes of each entry at `positions`, from one end of them.
pub(super) fn collect<T>(
    store: &mut Store,
    handle: Handle,
    part: u8,
    positions: Range<u64>,
    from: End,
    mut convert: impl FnMut(Entry) -> Result<T>,
) -> Result<Vec<T>> {
    let mut gathered = Vec::new();
    let failure = visit_all(store, handle, part, positions, from, |_, entry| {
        match convert(entry).map(|item| gathered.push(item)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    })?;
    failure.map_or(Ok(gathered), Err)
}

/// What `convert` makes of the entry at a position that exists.
#[inline]
pub(super) fn inspect<T>(
    store: &mut Store,
    handle: Handle,
    part: u8,
    position: u64,
    mut convert: impl FnMut(Entry) -> T,
) -> Result<T> {
    let positions = position..position + 1;
    store
        .visit(handle, part, positions, End::Left, |_, entry| ControlFlow::Break(convert(entry)))?
        .ok_or(Error::IndexOutOfRange)
}

/// The bytes of the value at a position that exists.
#[inline]
pub(super) fn value_at(
    store: &mut Store,
    handle: Handle,
    part: u8,
    position: u64,
) -> Result<Bytes> {
    let held = inspect(store, handle, part, position, held_value)?;
    store.load(held)
}

/// Reads the value of a tag, if there is one to read.
pub(super) fn load_item(
    store: &mut Store,
    (tag, value): (Bytes, Option<StoredValue>),
) -> Result<Item> {
    let value = value.map_or(Ok(Bytes::new()), |value| store.load(value))?;
    Ok(Item { tag, value })
}

/// Visits a part as it is now, so `visit` may change it.
pub(super) fn each_item(
    store: &mut Store,
    handle: Handle,
    part: u8,
    mut visit: impl FnMut(&mut Store, Item) -> Result<()>,
) -> Result<()> {
    let mut items = store.range(handle, part, 0..store.part(handle, part).len(), End::Left, true);
    items.try_for_each(|item| visit(store, item?))
}

pub(super) fn clear_part(store: &mut Store, handle: Handle, part: u8) -> Result<()> {
    store.trim(handle, part, End::Left, store.part(handle, part).len())
}

/// A copy of an entry's value alone.
#[inline]
pub(super) fn held_value(entry: Entry) -> StoredValue {
    entry.content.into()
}

/// A copy of an entry's value, unless that must be read.
#[inline]
pub(super) fn inline_value(entry: Entry) -> Option<Bytes> {
    match entry.content {
        Content::Inline(bytes) => Some(Bytes::copy_from_slice(bytes)),
        Content::Offloaded(_) => None,
    }
}
