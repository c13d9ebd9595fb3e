//! The engine's one lock, which threads and async tasks can both wait for.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use parking_lot::{Mutex, MutexGuard};

use crate::segment::{Fetcher, PanicGuard, count};
use crate::tuning::threads::LOCK_PATIENCE;
use crate::txn::State;

pub(super) struct StateLock {
    state: Mutex<State>,
    /// How many tasks wait for `released`. While there are none, unlocking notifies nobody.
    tasks: AtomicUsize,
    released: Event,
}

/// The fields are dropped in this order: a panic stops the engine before anyone else can see a
/// half-changed state, and a task is woken only once the lock is free.
pub(crate) struct StateGuard<'a> {
    panic: PanicGuard<'a>,
    _timed: Timed<'a>,
    state: MutexGuard<'a, State>,
    _wake: WakeTask<'a>,
}

/// Adds the time since an instant to a counter of nanoseconds when it is dropped.
struct Timed<'a>(Instant, &'a AtomicU64);

struct WakeTask<'a>(&'a StateLock);

/// Counts a task as waiting for as long as it lives, which also covers a cancelled future.
struct WaitingTask<'a>(&'a StateLock);

impl StateLock {
    pub fn new(state: State) -> Self {
        Self { state: Mutex::new(state), tasks: AtomicUsize::new(0), released: Event::new() }
    }

    #[inline]
    fn guard<'a>(&'a self, state: MutexGuard<'a, State>, fetcher: &'a Fetcher) -> StateGuard<'a> {
        let _timed = Timed(Instant::now(), &fetcher.directory.counters.lock_nanos);
        StateGuard { panic: fetcher.abort_on_panic(), _timed, state, _wake: WakeTask(self) }
    }

    #[inline]
    pub fn lock<'a>(&'a self, fetcher: &'a Fetcher) -> StateGuard<'a> {
        self.guard(self.state.lock(), fetcher)
    }

    #[inline]
    pub fn try_lock<'a>(&'a self, fetcher: &'a Fetcher) -> Option<StateGuard<'a>> {
        self.state.try_lock().map(|state| self.guard(state, fetcher))
    }

    #[inline]
    pub fn try_lock_for<'a>(
        &'a self,
        fetcher: &'a Fetcher,
        timeout: Duration,
    ) -> Option<StateGuard<'a>> {
        // The first try saves reading the clock.
        let state = self.state.try_lock().or_else(|| self.state.try_lock_for(timeout));
        state.map(|state| self.guard(state, fetcher))
    }

    /// Blocks the thread only briefly, and not at all once another task has found the lock held
    /// for long.
    pub async fn lock_async<'a>(&'a self, fetcher: &'a Fetcher) -> StateGuard<'a> {
        let is_first = self.tasks.load(Ordering::Relaxed) == 0;
        let mut patience = if is_first { LOCK_PATIENCE } else { Duration::ZERO };
        loop {
            if let Some(state) = self.try_lock_for(fetcher, patience) {
                return state;
            }
            let (_waiting, released) = WaitingTask::new(self);
            if self.state.is_locked() {
                released.await;
            }
            patience = LOCK_PATIENCE;
        }
    }
}

impl<'a> WaitingTask<'a> {
    fn new(lock: &'a StateLock) -> (Self, EventListener) {
        lock.tasks.fetch_add(1, Ordering::Relaxed);
        // Listening ends with a full fence, which pairs with the one in `WakeTask`.
        (Self(lock), lock.released.listen())
    }
}

impl Drop for Timed<'_> {
    #[inline]
    fn drop(&mut self) {
        count(self.1, self.0.elapsed().as_nanos() as u64);
    }
}

impl Drop for WaitingTask<'_> {
    fn drop(&mut self) {
        self.0.tasks.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for WakeTask<'_> {
    #[inline]
    fn drop(&mut self) {
        fence(Ordering::SeqCst);
        if self.0.tasks.load(Ordering::Relaxed) > 0 {
            // That task wakes the next when it lets go of the lock.
            self.0.released.notify(1);
        }
    }
}

impl StateGuard<'_> {
    /// Whether a panic has begun since the lock was taken.
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        self.panic.is_unwinding()
    }
}

impl Deref for StateGuard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for StateGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
