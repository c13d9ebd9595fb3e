//! The commands that took longer than `latency-monitor-threshold`, by the second.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

const SAMPLES_MAX: usize = 160;

/// The spikes of one kind of event.
#[derive(Debug, Clone, Default)]
pub struct Spikes {
    /// The Unix time in seconds, and the longest of that second in milliseconds; oldest first.
    pub samples: VecDeque<(u64, u64)>,
    /// The longest of all.
    pub worst_ms: u64,
}

/// The spikes by the name of their event.
#[derive(Default)]
pub struct LatencyLog(Mutex<BTreeMap<&'static str, Spikes>>);

impl LatencyLog {
    /// Notes a spike that has just ended.
    pub fn record(&self, event: &'static str, millis: u64) {
        let (now_s, mut all) = (super::unix_time().as_secs(), self.0.lock());
        let spikes = all.entry(event).or_default();
        let earlier = spikes.samples.pop_back_if(|(time_s, _)| *time_s == now_s);
        spikes
            .samples
            .push_back((now_s, earlier.map_or(millis, |(_, earlier)| earlier.max(millis))));
        spikes.samples.drain(..spikes.samples.len().saturating_sub(SAMPLES_MAX));
        spikes.worst_ms = spikes.worst_ms.max(millis);
    }

    /// A copy of all.
    pub fn all(&self) -> BTreeMap<&'static str, Spikes> {
        self.0.lock().clone()
    }

    /// Forgets the events that are chosen, and counts them.
    pub fn reset(&self, is_chosen: impl Fn(&str) -> bool) -> usize {
        self.0.lock().extract_if(.., |event, _| is_chosen(event)).count()
    }
}
