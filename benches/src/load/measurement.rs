//! What a phase measures.

use std::time::Instant;

use anyhow::Result;
use hdrhistogram::Histogram;

use crate::system::Usage;

/// Records each job's latency, from its arrival to its last reply or to its delivery.
pub struct Latencies {
    pub nanoseconds: Histogram<u64>,
    /// By ID, in a phase that times deliveries.
    push_times: Option<Vec<Instant>>,
}

impl Latencies {
    pub fn new(to_delivery: bool) -> Result<Self> {
        const HOUR_NS: u64 = 3_600_000_000_000;
        let nanoseconds = Histogram::new_with_bounds(1, HOUR_NS, 3)?;
        Ok(Self { nanoseconds, push_times: to_delivery.then(Vec::new) })
    }

    pub fn pushed(&mut self, id: u64, arrival: Instant) {
        if let Some(times) = &mut self.push_times {
            times.resize(times.len().max(id as usize + 1), arrival);
            times[id as usize] = arrival;
        }
    }

    pub fn taken(&mut self, id: u64, now: Instant) {
        if let Some(&pushed) = self.push_times.as_ref().and_then(|times| times.get(id as usize)) {
            self.record(pushed, now);
        }
    }

    pub fn finished(&mut self, arrival: Instant, now: Instant) {
        if self.push_times.is_none() {
            self.record(arrival, now);
        }
    }

    fn record(&mut self, from: Instant, to: Instant) {
        self.nanoseconds.saturating_record((to - from).as_nanos() as u64);
    }
}

#[derive(Clone)]
pub struct Measurement {
    /// A command that pushes or takes several payloads counts as that many jobs.
    pub jobs: u64,
    pub usage: Usage,
    /// How long forebay's lock was held.
    pub lock_seconds: Option<f64>,
    pub latency_ns: Histogram<u64>,
}

impl Measurement {
    /// Jobs per second.
    pub fn rate(&self) -> f64 {
        self.jobs as f64 / self.usage.seconds
    }

    pub fn latency_ms(&self, percentile: f64) -> f64 {
        self.latency_ns.value_at_percentile(percentile) as f64 / 1e6
    }

    /// Adds a later phase that the same jobs went through.
    pub fn chain(&mut self, next: &Self) -> Result<()> {
        let factor = self.jobs as f64 / next.jobs.max(1) as f64;
        self.usage = self.usage.plus(next.usage, factor);
        let both = self.lock_seconds.zip(next.lock_seconds);
        self.lock_seconds = both.map(|(ours, theirs)| ours + factor * theirs);
        Ok(self.latency_ns.add(&next.latency_ns)?)
    }
}
