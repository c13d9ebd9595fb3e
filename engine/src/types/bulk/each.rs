//! Does the same to one key for each argument of a command, of which there may be very many.

use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;

use super::arguments::{Argument, Packed};
use super::gather;
use crate::error::Result;
use crate::keyspace::Handle;
use crate::tuning::task::BYTES_PER_CHANGE;
use crate::txn::{Held, Name, Steps, Store, Task};
use crate::types::{Allowance, batch, dictionary};

/// What is done for one argument.
pub(in crate::types) trait Method:
    Clone + PartialEq + Send + Sync + 'static
{
    type Argument<'a>: Argument<'a>;
    type Outcome: Clone + Send + Sync + 'static;

    fn apply(
        &self,
        store: &mut Store,
        handle: Handle,
        argument: Self::Argument<'_>,
    ) -> Result<Self::Outcome>;

    /// Whether it may change the key.
    fn edits(&self) -> bool {
        true
    }

    /// What an outcome counts against the limit on a reply, if it does.
    fn reply_bytes(_outcome: &Self::Outcome) -> Option<u64> {
        None
    }
}

/// Gives `take` the outcome of `method` for each argument, in their order. Many arguments leave the
/// lock. The key may be left empty.
#[inline]
pub(in crate::types) fn each<'a, M: Method>(
    store: &mut Store,
    handle: Handle,
    method: M,
    arguments: impl IntoIterator<Item = M::Argument<'a>>,
    mut take: impl FnMut(&mut Store, M::Outcome) -> Result<()>,
) -> Result<()> {
    let mut arguments = arguments.into_iter().peekable();
    let count = arguments.size_hint().0 as u64;
    // The first name stands for them all.
    let effort =
        |first: &M::Argument<'a>| count * (1 + first.name().len() as u64 / BYTES_PER_CHANGE);
    if count > 1 && store.should_leave(arguments.peek().map_or(0, effort)) {
        let outcomes = in_steps(store, handle, method, arguments)?;
        return batch::for_each(store, outcomes.iter().cloned(), take);
    }
    batch::for_each(store, arguments, |store, argument| {
        method.apply(store, handle, argument).and_then(|outcome| take(store, outcome))
    })
}

/// [`each`], with the outcomes collected.
pub(in crate::types) fn map_each<'a, M: Method>(
    store: &mut Store,
    handle: Handle,
    method: M,
    arguments: impl IntoIterator<Item = M::Argument<'a>>,
) -> Result<Vec<M::Outcome>> {
    let mut outcomes = Vec::new();
    each(store, handle, method, arguments, |_, outcome| {
        outcomes.push(outcome);
        Ok(())
    })?;
    store.announce_memory(outcomes.len() * batch::ITEM_BYTES as usize).map(|()| outcomes)
}

/// [`each`], with a count of the outcomes that say yes.
#[inline]
pub(in crate::types) fn count_each<'a, M: Method<Outcome = bool>>(
    store: &mut Store,
    handle: Handle,
    method: M,
    arguments: impl IntoIterator<Item = M::Argument<'a>>,
) -> Result<u64> {
    let mut count = 0;
    each(store, handle, method, arguments, |_, yes| {
        count += u64::from(yes);
        Ok(())
    })?;
    Ok(count)
}

/// The outcome of `method` for each argument, from a task.
pub(in crate::types) fn in_steps<'a, M: Method>(
    store: &mut Store,
    handle: Handle,
    method: M,
    arguments: impl IntoIterator<Item = M::Argument<'a>>,
) -> Result<Arc<Vec<M::Outcome>>> {
    let mut packed = Packed::default();
    for argument in arguments {
        store.announce_memory(packed.push(argument))?;
    }
    let task = Each {
        name: store.name(handle),
        method,
        allowance: Allowance::new(store),
        count: packed.len(),
        fingerprint: foldhash::quality::FixedState::default().hash_one(&packed),
        arguments: Arc::new(Mutex::new(packed)),
    };
    // An empty key may have just been made, and steps off the lock would not find it.
    store.run_task(&task, if store.is_empty(handle) { 0 } else { u64::MAX })
}

#[derive(Clone)]
struct Each<M> {
    name: Name,
    method: M,
    allowance: Allowance,
    count: usize,
    fingerprint: u64,
    /// A run takes them, so that they are freed before the next try makes its own copy.
    arguments: Arc<Mutex<Packed>>,
}

impl<M: Method> PartialEq for Each<M> {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.count, self.fingerprint) == (&other.name, other.count, other.fingerprint)
            && self.method == other.method
    }
}

impl<M: Method> Task for Each<M> {
    type Outcome = Arc<Vec<M::Outcome>>;

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.name.clone())]
    }

    fn outcome_bytes(&self) -> usize {
        self.count * size_of::<(u32, M::Outcome)>()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Self::Outcome> {
        let (packed, method) = (std::mem::take(&mut *self.arguments.lock()), &self.method);
        let (mut order, mut is_sorted) = (Vec::from_iter(0..self.count as u32), false);
        let (mut outcomes, mut allowance) =
            (Vec::with_capacity(self.count), self.allowance.clone());
        while outcomes.len() < self.count {
            let rest = &mut order[outcomes.len()..];
            // A small collection keeps the order in which its members came. A large one has them by
            // hash, and in that order each chunk is changed once. Repeats of a name keep theirs.
            let is_hashed = |store: &mut Store, handle| Ok(dictionary::is_hashed(store, handle));
            if !is_sorted && steps.with(&self.name, is_hashed).await? {
                let name = |index| M::Argument::unpack(packed.get(index)).name();
                rest.sort_by_cached_key(|&index| crc32c::crc32c(name(index)));
                is_sorted = true;
            }
            let step = |store: &mut Store, handle| {
                gather(store, rest, |store, &index| {
                    let argument = M::Argument::unpack(packed.get(index));
                    let outcome = store.nested(|store| method.apply(store, handle, argument))?;
                    let reply_bytes = M::reply_bytes(&outcome).unwrap_or(0) as usize;
                    Ok((outcome, packed.get(index).len() + reply_bytes))
                })
            };
            let found = match method.edits() {
                true => steps.edit(&self.name, step).await?,
                false => steps.with(&self.name, step).await?,
            };
            found.iter().filter_map(M::reply_bytes).try_for_each(|bytes| allowance.spend(bytes))?;
            outcomes.extend(found);
        }
        // Each swap puts one outcome in the place of its argument.
        for place in 0..order.len() {
            while order[place] as usize != place {
                let other = order[place] as usize;
                outcomes.swap(place, other);
                order.swap(place, other);
            }
        }
        Ok(Arc::new(outcomes))
    }
}
