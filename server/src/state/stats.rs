//! Counters for INFO and the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// The upper bounds of the latency buckets. A last bucket takes the rest.
pub const LATENCY_BOUNDS_MICROS: [u64; 6] = [10, 100, 1_000, 10_000, 100_000, 1_000_000];
/// Scripts can invent error codes, so only this many are told apart.
const ERROR_CODES_MAX: usize = 128;

/// A number that any thread may add to.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to it.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// The counters of one command.
#[derive(Debug, Default)]
pub struct CommandStats {
    /// Calls by how long they ran; see [`LATENCY_BOUNDS_MICROS`].
    pub buckets: [Counter; LATENCY_BOUNDS_MICROS.len() + 1],
    /// The time of all calls together.
    pub nanos: Counter,
    /// Requests refused before they ran.
    pub rejected: Counter,
    /// Calls that ended in an error.
    pub failed: Counter,
}

impl CommandStats {
    /// Counts a call.
    pub fn record(&self, elapsed: Duration) {
        let nanos = elapsed.as_nanos() as u64;
        let bucket =
            LATENCY_BOUNDS_MICROS.iter().take_while(|&&bound| nanos > bound * 1000).count();
        self.buckets[bucket].add(1);
        self.nanos.add(nanos);
    }

    /// The number of calls.
    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }
}

/// Everything that CONFIG RESETSTAT resets.
#[derive(Debug, Default)]
pub struct Stats {
    /// By the command's index in the table.
    pub commands: Vec<CommandStats>,
    /// Connections accepted.
    pub connections: Counter,
    /// Connections refused by `maxclients` or protected mode.
    pub rejected_connections: Counter,
    /// Connections closed for a request that was too large, or stalled while memory was short.
    pub input_disconnections: Counter,
    /// Connections closed for not reading.
    pub output_disconnections: Counter,
    /// Wrong passwords.
    pub auth_failures: Counter,
    /// Bytes read from clients.
    pub input_bytes: Counter,
    /// Bytes written to clients.
    pub output_bytes: Counter,
    /// Commands in the last whole second.
    pub commands_per_second: Counter,
    commands_at_sample: Counter,
    errors: Mutex<BTreeMap<String, u64>>,
}

impl Stats {
    pub(super) fn new(commands: usize) -> Stats {
        Stats {
            commands: (0..commands).map(|_| CommandStats::default()).collect(),
            ..Stats::default()
        }
    }

    /// The calls of all commands.
    pub fn total_calls(&self) -> u64 {
        self.commands.iter().map(CommandStats::calls).sum()
    }

    /// Updates the rate. Call it once a second.
    pub fn sample(&self) {
        let total = self.total_calls();
        self.commands_per_second.set(total.saturating_sub(self.commands_at_sample.get()));
        self.commands_at_sample.set(total);
    }

    /// Counts an error reply under its code.
    pub fn record_error(&self, line: &[u8]) {
        let word = line.split(|&byte| byte == b' ').next().unwrap_or_default();
        let is_code = (1..=32).contains(&word.len()) && word.iter().all(u8::is_ascii_alphanumeric);
        let mut errors = self.errors.lock();
        let code = str::from_utf8(word).ok().filter(|code| {
            is_code && (errors.len() < ERROR_CODES_MAX || errors.contains_key(*code))
        });
        *errors.entry(code.unwrap_or("ERR").into()).or_default() += 1;
    }

    /// Error replies by code.
    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().clone()
    }

    /// Sets every counter to 0.
    pub fn reset(&self) {
        let of_commands = self.commands.iter().flat_map(|command| {
            command.buckets.iter().chain([&command.nanos, &command.rejected, &command.failed])
        });
        let totals = [
            &self.connections,
            &self.rejected_connections,
            &self.input_disconnections,
            &self.output_disconnections,
            &self.auth_failures,
            &self.input_bytes,
            &self.output_bytes,
            &self.commands_per_second,
            &self.commands_at_sample,
        ];
        of_commands.chain(totals).for_each(|counter| counter.set(0));
        self.errors.lock().clear();
    }
}
