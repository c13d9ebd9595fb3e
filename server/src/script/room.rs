//! How much memory the running script may still take.

use mlua::Lua;

use super::Host;
use super::fault::Fault;
use crate::tuning;

/// What a script may take in all if Lua's heap may take `heap_bytes`. The rest is for the copies of
/// values on their way into and out of Lua.
pub fn with_copies(heap_bytes: usize) -> usize {
    heap_bytes + heap_bytes / 2
}

/// The limits of one run.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    /// Lua's heap before the run, which the engine knows of.
    start_bytes: usize,
    /// The limit on the heap now, and the highest that it can get.
    heap_bytes: usize,
    heap_bytes_max: usize,
    /// What the script's own request holds.
    request_bytes: usize,
    /// At this size of the heap the host is asked for more.
    grow_at_bytes: usize,
}

impl Room {
    pub fn new(lua: &Lua, heap_bytes_max: usize, request_bytes: usize) -> Room {
        Room { start_bytes: lua.used_memory(), heap_bytes_max, request_bytes, ..Room::default() }
    }

    /// Limits Lua to what the host has granted.
    pub fn follow(&mut self, lua: &Lua, host: &mut dyn Host) -> Result<(), Fault> {
        let granted_bytes = host.granted_bytes();
        self.heap_bytes = (self.start_bytes + granted_bytes).min(self.heap_bytes_max);
        self.grow_at_bytes =
            if self.may_grow() { self.heap_bytes - granted_bytes / 4 } else { usize::MAX };
        Ok(lua.set_memory_limit(self.heap_bytes).map(drop)?)
    }

    /// Whether a lack of memory now is no reason to refuse the script.
    pub fn may_grow(&self) -> bool {
        self.heap_bytes < self.heap_bytes_max
    }

    /// Whether the heap is near a limit that could be higher.
    #[inline]
    pub fn should_grow(&self, lua: &Lua) -> bool {
        lua.used_memory() >= self.grow_at_bytes
    }

    /// Asks for a higher limit. After a refusal it does not ask again.
    pub fn grow(&mut self, lua: &Lua, host: &mut dyn Host) -> Result<(), Fault> {
        self.grow_at_bytes = usize::MAX;
        if host.try_grow(self.heap_bytes_max) { self.follow(lua, host) } else { Ok(()) }
    }

    /// How much more Lua's heap may take.
    pub fn in_heap(&self, lua: &Lua) -> usize {
        self.heap_bytes.saturating_sub(lua.used_memory())
    }

    /// How much may be held outside it.
    pub fn beside_heap(&self, lua: &Lua) -> usize {
        let bytes_max = with_copies(self.heap_bytes_max).saturating_sub(self.request_bytes);
        with_copies(self.heap_bytes).min(bytes_max).saturating_sub(lua.used_memory())
    }

    /// The most that a command may return. Some commands end early at that limit. While the heap can
    /// still grow they must not, so they get enough that such a reply would not fit. It is rounded,
    /// so that another try asks a task for the same work.
    pub fn for_reply(&self, lua: &Lua) -> usize {
        self.in_heap(lua).next_multiple_of(tuning::MEMORY_STEP_BYTES)
            * if self.may_grow() { 2 } else { 1 }
    }
}
