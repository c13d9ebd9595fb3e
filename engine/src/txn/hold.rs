//! Keeps a key unchanged while a long operation works on it off the lock.
//!
//! Those who can wait, wait. Those who cannot (scripts, expiry, a flush) break the hold, and the
//! long operation starts again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use event_listener::Event;

use super::{Scope, Store};
use crate::error::Result;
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

/// The holds that are in force. Each ends when its last reference is dropped.
#[derive(Default)]
pub(super) struct Holds(Vec<Weak<Hold>>);

impl Holds {
    fn live(&mut self) -> impl Iterator<Item = Arc<Hold>> {
        self.0.retain(|hold| hold.strong_count() > 0);
        self.0.iter().filter_map(Weak::upgrade)
    }

    /// The slots of the keys that are held, which must stay where they are.
    pub fn places(&mut self) -> impl Iterator<Item = Place> {
        self.live().map(|hold| hold.handle.place)
    }

    /// Breaks the holds on one key of a space, or on all.
    pub fn break_off(&mut self, space: Space, place: Option<Place>) {
        let is_hit = |held: Handle| held.space == space && place.is_none_or(|it| it == held.place);
        self.live().filter(|hold| is_hit(hold.handle)).for_each(|hold| hold.break_off());
    }
}

impl Store<'_> {
    /// Takes the hold on a key for this transaction.
    pub(super) fn hold(&mut self, handle: Handle) -> Result<Arc<Hold>> {
        self.wait_for_holds(handle)?;
        let (serial, broken) = (self.next_serial(), AtomicBool::new(false));
        let hold = Arc::new(Hold { handle, serial, broken, released: Event::new() });
        self.state.holds.0.push(Arc::downgrade(&hold));
        self.retry.hold = Some(hold.clone());
        Ok(hold)
    }

    /// Asks for a retry if another transaction holds a key, or breaks that hold if this one cannot
    /// be retried.
    #[inline]
    pub(super) fn wait_for_holds(&mut self, handle: Handle) -> Result<()> {
        if self.state.holds.0.is_empty() {
            return Ok(());
        }
        let own = self.retry.hold.as_ref().map(|hold| hold.serial);
        let is_in_the_way = |hold: &Arc<Hold>| {
            hold.handle == handle && !hold.is_broken() && Some(hold.serial) != own
        };
        let Some(other) = self.state.holds.live().find(is_in_the_way) else {
            return Ok(());
        };
        if !self.may_retry() || self.retry.breaks_holds {
            other.break_off();
            return Ok(());
        }
        Err(self.retry.await_other(other.released.listen()))
    }

    /// Withdraws the wait for another transaction's hold, and says whether there was one.
    pub(crate) fn give_up_waiting_for_hold(&mut self) -> bool {
        self.retry.awaited_hold.take().is_some()
    }

    /// Drops what long operations left behind when they were abandoned or the process died. Only
    /// their names are serial numbers.
    pub(crate) fn sweep_scratch(&mut self) -> Result<()> {
        if self.state.holds.live().next().is_some() || self.space_len(Space::SCRATCH) == 0 {
            return Ok(());
        }
        let mut names = Vec::new();
        self.scan_space((Space::SCRATCH, Scope::All), 0, usize::MAX, |name, _| {
            names.extend(<[u8; 8]>::try_from(name))
        })?;
        for name in names {
            self.peek(Space::SCRATCH, &name)?.map_or(Ok(()), |handle| self.destroy(handle))?;
        }
        Ok(())
    }
}
