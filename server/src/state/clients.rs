//! The registry of open connections, and the coarse clock by which their progress is timed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{BufferBudget, Client, Direction, Endpoints, Peer};

/// The registry of connections.
pub struct Clients {
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_id: AtomicU64,
    now_ms: AtomicU64,
    buffers: Arc<BufferBudget>,
}

impl Clients {
    /// No connections yet, and a limit on their buffers.
    pub(super) fn new(buffer_bytes: usize) -> Clients {
        let buffers = BufferBudget::new(buffer_bytes);
        Clients { by_id: Mutex::default(), last_id: 0.into(), now_ms: 0.into(), buffers }
    }

    /// The budget for their requests and replies.
    pub fn buffers(&self) -> &Arc<BufferBudget> {
        &self.buffers
    }

    /// Adds a connection, unless there are `clients_max` already.
    pub fn register(
        &self,
        peer: Arc<dyn Peer>,
        endpoints: Endpoints,
        clients_max: usize,
    ) -> Option<Arc<Client>> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= clients_max {
            return None;
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let output = self.buffers.reserve(Direction::Output);
        let client = Arc::new(Client::new(id, peer, endpoints, self.now_ms(), output));
        by_id.insert(id, Arc::clone(&client));
        Some(client)
    }

    /// Removes a connection.
    pub fn unregister(&self, id: u64) {
        self.by_id.lock().remove(&id);
    }

    /// One connection.
    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// Every connection, oldest first.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.lock().values().cloned().collect()
    }

    /// The number of connections.
    pub fn count(&self) -> usize {
        self.by_id.lock().len()
    }

    /// Milliseconds since the start, as of the last [`Clients::tick`]. Reading it costs no system
    /// call.
    pub fn now_ms(&self) -> u64 {
        self.now_ms.load(Relaxed)
    }

    /// Advances the clock, and asks idle and stalled connections to close: once a second, or at
    /// every tick while requests exceed their budget.
    pub fn tick(&self, now_ms: u64, idle_seconds: u64, is_space_short: impl FnOnce() -> bool) {
        let is_new_second = self.now_ms.swap(now_ms, Relaxed) / 1000 != now_ms / 1000;
        self.buffers.forget_room();
        if is_new_second || self.buffers.is_exceeded(Direction::Input) {
            super::eviction::evict(self, idle_seconds, is_space_short);
        }
    }
}

struct Detached;

impl Peer for Detached {
    fn descriptor(&self) -> i32 {
        -1
    }

    fn has_hung_up(&self) -> bool {
        false
    }

    fn shut_down(&self) {}
}

impl Clients {
    /// A client that has no socket and is not in the registry, for commands that come from `peer` another way.
    pub fn detached(&self, peer: String) -> Arc<Client> {
        let (endpoints, output) = (
            Endpoints { peer, local: String::new(), is_unix: false },
            self.buffers.reserve(Direction::Output),
        );
        Arc::new(Client::new(0, Arc::new(Detached), endpoints, self.now_ms(), output))
    }

    /// Registers a connection that has no socket and never hangs up.
    #[cfg(test)]
    pub(crate) fn register_detached(&self) -> Arc<Client> {
        let endpoints = Endpoints { peer: String::new(), local: String::new(), is_unix: true };
        self.register(Arc::new(Detached), endpoints, usize::MAX).unwrap()
    }
}
