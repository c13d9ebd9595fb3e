//! Reports the progress of long work, and spreads it over threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::Result;

/// Receives progress reports. `()` ignores them.
pub trait Progress: Sync {
    /// A phase starts that will get through this many bytes, or through an unknown number.
    fn begin(&self, _phase: &'static str, _total_bytes: Option<u64>) {}
    /// The phase got through this many more.
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}

/// Maps `items` on several threads and keeps their order. After an error no further item is
/// started.
pub(super) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let take_all = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let outcomes = indexes.map_while(|index| Some((index, work(items.get(index)?))));
        let stop_others = |(_, outcome): &(usize, Result<U>)| {
            if outcome.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
        };
        outcomes.inspect(stop_others).collect::<Vec<_>>()
    };
    let mut outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads.min(items.len())).map(|_| scope.spawn(take_all)).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .flat_map(|outcomes| outcomes.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}
