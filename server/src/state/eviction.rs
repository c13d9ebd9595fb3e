//! Chooses the connections to close: idle ones, and stalled ones that hold what others need.
//!
//! The choice rests on what each connection last published, so it only raises [`Signals::EVICT`].
//! A connection that has made progress since then ignores the signal.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::sync::Arc;

use super::{Activity, Client, Clients, Signals};
use crate::tuning::{EVICTED_INPUT_BYTES_MIN, REPLY_STALL_MS, REQUEST_STALL_MS};

/// Asks each connection that should close to do so. `idle_seconds` is the setting `timeout`.
pub(super) fn evict(clients: &Clients, idle_seconds: u64, is_space_short: impl FnOnce() -> bool) {
    let (now_ms, limit_bytes) = (clients.now_ms(), clients.buffers().limit_bytes());
    let clients: Vec<_> =
        clients.all().into_iter().map(|client| (client.activity(), client)).collect();
    let stalled_for = |activity: &Activity, ms| now_ms.saturating_sub(activity.progress_ms) >= ms;

    let has_stalled_request = |activity: &Activity| {
        let stall_ms = if activity.output_bytes == 0 { REQUEST_STALL_MS } else { REPLY_STALL_MS };
        activity.input_bytes >= EVICTED_INPUT_BYTES_MIN && stalled_for(activity, stall_ms)
    };
    let has_stalled_reply =
        |activity: &Activity| activity.output_bytes > 0 && stalled_for(activity, REPLY_STALL_MS);
    evict_largest(&clients, limit_bytes, |activity| activity.input_bytes, has_stalled_request);
    evict_largest(&clients, limit_bytes, |activity| activity.output_bytes, has_stalled_reply);

    let is_space_short = LazyCell::new(is_space_short);
    for (activity, client) in &clients {
        let pins_space =
            activity.holds_snapshot && stalled_for(activity, REPLY_STALL_MS) && *is_space_short;
        let is_idle = idle_seconds > 0
            && stalled_for(activity, idle_seconds * 1000)
            && !(activity.is_subscribed()
                || activity.is_monitor
                || activity.is_paused
                || client.waiter().is_some());
        if pins_space || is_idle {
            client.signal(Signals::EVICT);
        }
    }
}

/// Evicts stalled connections, largest first, until the rest fit the limit.
fn evict_largest(
    clients: &[(Activity, Arc<Client>)],
    limit_bytes: usize,
    bytes: impl Fn(&Activity) -> usize,
    is_stalled: impl Fn(&Activity) -> bool,
) {
    let mut total: usize = clients.iter().map(|(activity, _)| bytes(activity)).sum();
    let mut stalled: Vec<_> = clients.iter().filter(|(activity, _)| is_stalled(activity)).collect();
    // The budget holds even against CLIENT NO-EVICT, which only puts a connection last.
    stalled.sort_by_key(|(activity, _)| (activity.is_spared, Reverse(bytes(activity))));
    for (activity, client) in stalled {
        if total <= limit_bytes {
            break;
        }
        total -= bytes(activity);
        client.signal(Signals::EVICT);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    const MB: usize = 1 << 20;

    /// Which of the connections are evicted ten seconds in, with 16 MB for requests.
    fn evicted(activities: &[Activity], is_space_short: bool) -> Vec<bool> {
        let clients = Clients::new(16 * MB);
        for activity in activities {
            clients.register_detached().park(*activity, Waker::noop());
        }
        clients.tick(10_000, 0, || is_space_short);
        clients.all().iter().map(|client| client.signals().contains(Signals::EVICT)).collect()
    }

    #[test]
    fn only_the_largest_stalled_requests_go() {
        let request =
            |input_bytes, progress_ms| Activity { input_bytes, progress_ms, ..Activity::default() };
        assert_eq!(evicted(&[request(15 * MB, 0)], false), [false]);
        let requests = [request(2 * MB, 0), request(8 * MB, 0), request(12 * MB, 9_900)];
        assert_eq!(evicted(&requests, false), [false, true, false]);
    }

    #[test]
    fn a_stalled_snapshot_goes_only_when_space_is_short() {
        let reader = Activity { output_bytes: MB, holds_snapshot: true, ..Activity::default() };
        assert_eq!(evicted(&[reader], false), [false]);
        assert_eq!(
            evicted(&[reader, Activity { progress_ms: 9_000, ..reader }], true),
            [true, false]
        );
    }
}
