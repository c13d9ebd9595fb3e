//! Keeps a key unchanged while a long operation works on it off the lock.
//!
//! Those who can wait, wait. Those who cannot (scripts, expiry, a flush) break the hold, and the
//! long operation starts again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use event_listener::Event;

use super::Txn;
use crate::error::{Error, Result};
use crate::keyspace::{Handle, Place, Space};

pub(crate) struct Hold {
    pub handle: Handle,
    /// Names what the operation keeps in the scratch space.
    pub serial: u64,
    broken: AtomicBool,
    released: Event,
}

impl Hold {
    pub fn is_broken(&self) -> bool {
        self.broken.load(Ordering::Relaxed)
    }

    fn break_off(&self) {
        self.broken.store(true, Ordering::Relaxed);
        self.released.notify(usize::MAX);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.released.notify(usize::MAX);
    }
}

impl Txn<'_> {
    /// Takes the hold on a key for this operation.
    pub(super) fn hold(&mut self, handle: Handle) -> Result<Arc<Hold>> {
        self.pass_holds(handle)?;
        let serial = self.books.next_serial();
        let hold = Arc::new(Hold {
            handle,
            serial,
            broken: AtomicBool::new(false),
            released: Event::new(),
        });
        self.books.holds.push(Arc::downgrade(&hold));
        self.retry.hold = Some(hold.clone());
        Ok(hold)
    }

    /// Clears the way for a change to a key, or arranges to wait.
    pub(super) fn pass_holds(&mut self, handle: Handle) -> Result<()> {
        self.books.holds.retain(|hold| hold.strong_count() > 0);
        let is_own =
            |hold: &Arc<Hold>| self.retry.hold.as_ref().is_some_and(|own| Arc::ptr_eq(own, hold));
        let mut holds = self.books.holds.iter().filter_map(|hold| hold.upgrade());
        let other = holds.find(|hold| hold.handle == handle && !hold.is_broken() && !is_own(hold));
        match other {
            Some(hold) if self.may_retry() => {
                // Waiting while holding another key could deadlock.
                (self.retry.hold, self.retry.matches) = (None, None);
                self.retry.awaited_hold = Some(hold.released.listen());
                Err(Error::Retry)
            }
            Some(hold) => {
                hold.break_off();
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Breaks the holds on one key of a space, or on all.
    pub(super) fn break_holds(&mut self, space: Space, place: Option<Place>) {
        let holds = self.books.holds.iter().filter_map(|hold| hold.upgrade());
        holds
            .filter(|hold| {
                hold.handle.space == space && place.is_none_or(|place| place == hold.handle.place)
            })
            .for_each(|hold| hold.break_off());
    }

    /// Drops what long operations left behind when they were abandoned or the process died.
    pub(crate) fn sweep_scratch(&mut self) {
        self.books.holds.retain(|hold| hold.strong_count() > 0);
        if self.books.holds.is_empty() {
            self.clear_space(Space::SCRATCH);
        }
    }
}
