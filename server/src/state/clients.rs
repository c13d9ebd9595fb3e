//! The open connections, the memory that they hold together, and which to close when it is short.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Activity, Client, Endpoints, Signals};
use crate::config::Config;

/// How long a request may stand still while memory is short. Closing its connection loses nothing
/// that was acknowledged.
const REQUEST_STALL_MS: u64 = 500;
/// How long a reply may stand still while memory or disk is short. It is longer, because the reply
/// may hold popped jobs.
const REPLY_STALL_MS: u64 = 5_000;
/// How long a large reply waits for room. A program may read its connections in another order, and
/// then there is none until this reply has gone. Those ahead of it must not be closed meanwhile.
const OUTPUT_PATIENCE: Duration = Duration::from_millis(REPLY_STALL_MS / 4);
/// Requests smaller than this are not worth a connection.
const SHED_BYTES_MIN: usize = 4096;

/// The registry of connections.
#[derive(Default)]
pub struct Clients {
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_id: AtomicU64,
    now_ms: AtomicU64,
    input_bytes: AtomicUsize,
    unsent_bytes: Arc<AtomicUsize>,
    /// The connection that may go on reading while memory is short; 0 for none.
    favoured: AtomicU64,
    /// The line, in order of arrival, of those who wait for room for a large reply.
    output_line: tokio::sync::Mutex<()>,
}

impl Clients {
    /// Adds a connection, unless there are `clients_max` already.
    pub fn register(
        &self,
        socket: Arc<OwnedFd>,
        endpoints: Endpoints,
        clients_max: usize,
    ) -> Option<Arc<Client>> {
        let mut by_id = self.by_id.lock();
        if by_id.len() >= clients_max {
            return None;
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let client =
            Arc::new(Client::new(id, socket, endpoints, self.now_ms(), self.unsent_bytes.clone()));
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

    /// The memory held by requests that have not run.
    pub fn input_bytes(&self) -> usize {
        self.input_bytes.load(Relaxed)
    }

    /// The memory held by replies and messages that have not been sent.
    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes.load(Relaxed)
    }

    /// Waits until the unsent replies are within `budget`, for a client that has a large one coming.
    /// False if it gave up.
    pub async fn room_for_output(&self, client: &Client, budget: usize) -> bool {
        let deadline = Instant::now() + OUTPUT_PATIENCE;
        let _turn = self.output_line.lock().await;
        while self.unsent_bytes() > budget
            && Instant::now() < deadline
            && !client.signals().intersects(Signals::KILL | Signals::DRAIN)
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Instant::now() < deadline
    }

    /// Replaces one connection's part of [`Clients::input_bytes`].
    pub fn account_input(&self, before: usize, after: usize) {
        self.input_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
    }

    /// Whether this connection is the one that may go on reading while memory is short. Letting one
    /// finish at a time is what lets many large requests through a small budget.
    pub fn try_favour(&self, id: u64) -> bool {
        self.favoured
            .compare_exchange(0, id, Relaxed, Relaxed)
            .map_or_else(|holder| holder == id, |_| true)
    }

    /// Gives up what [`Clients::try_favour`] gave.
    pub fn release_favour(&self, id: u64) {
        _ = self.favoured.compare_exchange(id, 0, Relaxed, Relaxed);
    }

    /// Advances the clock, and asks idle and stalled connections to close.
    pub fn tick(&self, now_ms: u64, config: &Config, is_space_short: impl FnOnce() -> bool) {
        let is_new_second = self.now_ms.swap(now_ms, Relaxed) / 1000 != now_ms / 1000;
        let budget = config.client_buffer_bytes();
        if !is_new_second && self.input_bytes() <= budget {
            return;
        }
        let clients: Vec<_> =
            self.all().into_iter().map(|client| (client.activity(), client)).collect();
        let still_for = |activity: &Activity, ms| now_ms.saturating_sub(activity.progress_ms) >= ms;

        let stalled_request = |activity: &Activity| {
            let patience =
                if activity.output_bytes == 0 { REQUEST_STALL_MS } else { REPLY_STALL_MS };
            activity.input_bytes >= SHED_BYTES_MIN && still_for(activity, patience)
        };
        shed_largest(&clients, budget, |activity| activity.input_bytes, stalled_request);
        shed_largest(
            &clients,
            budget,
            |activity| activity.output_bytes,
            |activity| activity.output_bytes > 0 && still_for(activity, REPLY_STALL_MS),
        );

        let is_space_short = LazyCell::new(is_space_short);
        for (activity, client) in &clients {
            let pins_space =
                activity.holds_snapshot && still_for(activity, REPLY_STALL_MS) && *is_space_short;
            let is_idle = config.idle_seconds > 0
                && still_for(activity, config.idle_seconds * 1000)
                && !(activity.is_subscribed() || activity.is_monitor || client.waiter().is_some());
            if pins_space || is_idle {
                client.signal(Signals::SHED);
            }
        }
    }
}

/// Sheds stalled connections, largest first, until the rest fit the budget.
fn shed_largest(
    clients: &[(Activity, Arc<Client>)],
    budget: usize,
    bytes: impl Fn(&Activity) -> usize,
    is_stalled: impl Fn(&Activity) -> bool,
) {
    let mut total: usize = clients.iter().map(|(activity, _)| bytes(activity)).sum();
    let mut stalled: Vec<_> = clients.iter().filter(|(activity, _)| is_stalled(activity)).collect();
    stalled.sort_by_key(|(activity, _)| Reverse(bytes(activity)));
    for (activity, client) in stalled {
        if total <= budget {
            break;
        }
        total -= bytes(activity);
        client.signal(Signals::SHED);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::task::Waker;

    use super::*;

    const MB: usize = 1 << 20;

    fn connect(clients: &Clients) -> Arc<Client> {
        let socket = Arc::new(UnixStream::pair().unwrap().0.into());
        let endpoints = Endpoints { peer: String::new(), local: String::new(), is_unix: true };
        clients.register(socket, endpoints, usize::MAX).unwrap()
    }

    #[tokio::test]
    async fn a_large_reply_waits_while_others_hold_the_budget() {
        let clients = Clients::default();
        let (holder, waiter) = (connect(&clients), connect(&clients));
        let has_room = || {
            let room = std::pin::pin!(clients.room_for_output(&waiter, MB));
            room.poll(&mut std::task::Context::from_waker(Waker::noop())).is_ready()
        };
        holder.set_output_bytes(2 * MB);
        assert!(!has_room());
        clients.unregister(holder.id);
        drop(holder);
        assert!(has_room());
    }

    /// Which of the connections are shed ten seconds in, with 16 MB for requests.
    fn shed(activities: &[Activity], is_space_short: bool) -> Vec<bool> {
        let clients = Clients::default();
        for activity in activities {
            connect(&clients).park(*activity, Waker::noop());
        }

        clients.tick(10_000, &Config { memory_bytes: Some(64 << 20), ..Config::default() }, || {
            is_space_short
        });
        clients.all().iter().map(|client| client.signals().contains(Signals::SHED)).collect()
    }

    #[test]
    fn only_the_largest_stalled_requests_go() {
        let request =
            |input_bytes, progress_ms| Activity { input_bytes, progress_ms, ..Activity::default() };
        assert_eq!(shed(&[request(15 * MB, 0)], false), [false]);
        let requests = [request(2 * MB, 0), request(8 * MB, 0), request(12 * MB, 9_900)];
        assert_eq!(shed(&requests, false), [false, true, false]);
    }

    #[test]
    fn a_stalled_snapshot_goes_only_when_space_is_short() {
        let reader = Activity { output_bytes: MB, holds_snapshot: true, ..Activity::default() };
        assert_eq!(shed(&[reader], false), [false]);
        assert_eq!(shed(&[reader, Activity { progress_ms: 9_000, ..reader }], true), [true, false]);
    }
}
