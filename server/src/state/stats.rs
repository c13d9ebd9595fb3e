//! Counters for INFO and the metrics.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// The upper bounds of the latency buckets, in microseconds: the powers of two that Redis reports, and
/// the powers of ten that the metrics do. A last bucket takes the rest.
#[rustfmt::skip]
const BOUNDS_MICROS: [u64; 31] = [
    1, 2, 4, 8, 10,
    16, 32, 64, 100,
    128, 256, 512, 1_000,
    1 << 10, 1 << 11, 1 << 12, 1 << 13, 10_000,
    1 << 14, 1 << 15, 1 << 16, 100_000,
    1 << 17, 1 << 18, 1 << 19, 1_000_000,
    1 << 20, 1 << 21, 1 << 22, 1 << 23, 1 << 24,
];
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
    /// Calls by how long they ran.
    buckets: [Counter; BOUNDS_MICROS.len() + 1],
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
        self.buckets[bucket_of(nanos)].add(1);
        self.nanos.add(nanos);
    }

    /// For each power of two or ten, how many calls took at most that many microseconds.
    pub fn histogram(&self) -> impl Iterator<Item = (u64, u64)> {
        let total = |calls: &mut u64, bucket: &Counter| {
            *calls += bucket.get();
            Some(*calls)
        };
        BOUNDS_MICROS.into_iter().zip(self.buckets.iter().scan(0, total))
    }

    /// The number of calls.
    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }
}

fn bucket_of(nanos: u64) -> usize {
    BOUNDS_MICROS.iter().take_while(|&&bound| nanos > bound * 1000).count()
}

/// Error replies by code.
#[derive(Debug, Default)]
struct ErrorCounts(BTreeMap<String, u64>);

impl ErrorCounts {
    fn add(&mut self, line: &[u8], count: u64) {
        let word = line.split(|&byte| byte == b' ').next().unwrap_or_default();
        let is_code = (1..=32).contains(&word.len()) && word.iter().all(u8::is_ascii_alphanumeric);
        let code = str::from_utf8(word).ok().filter(|code| {
            is_code && (self.0.len() < ERROR_CODES_MAX || self.0.contains_key(*code))
        });
        *self.0.entry(code.unwrap_or("ERR").into()).or_default() += count;
    }
}

/// Calls that are not in the [`Stats`] yet, and may never be. Its size does not depend on how many
/// they are.
#[derive(Debug, Default)]
pub struct Tally {
    /// Few enough to search in order: a script uses about ten commands and buckets.
    rows: Vec<TallyRow>,
    errors: ErrorCounts,
}

/// The calls of one command in one latency bucket.
#[derive(Debug, Default)]
struct TallyRow {
    command_and_bucket: (usize, usize),
    calls: u64,
    nanos: u64,
    failed: u64,
}

impl Tally {
    /// Counts a call of the command with this index in the table, and its error line if it failed.
    #[inline]
    pub fn count(&mut self, command: usize, elapsed: Duration, error: Option<&[u8]>) {
        let nanos = elapsed.as_nanos() as u64;
        let command_and_bucket = (command, bucket_of(nanos));
        let found = self.rows.iter().position(|row| row.command_and_bucket == command_and_bucket);
        let at = found.unwrap_or_else(|| {
            self.rows.push(TallyRow { command_and_bucket, ..TallyRow::default() });
            self.rows.len() - 1
        });
        let row = &mut self.rows[at];
        row.calls += 1;
        row.nanos += nanos;
        if let Some(line) = error {
            row.failed += 1;
            self.errors.add(line, 1);
        }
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
    /// Requests whose user lacks the command.
    pub denied_commands: Counter,
    /// Those whose user lacks a key.
    pub denied_keys: Counter,
    /// Those whose user lacks a channel.
    pub denied_channels: Counter,
    /// Keys that reads have found.
    pub keyspace_hits: Counter,
    /// Keys that reads have not found.
    pub keyspace_misses: Counter,
    /// Bytes read from clients.
    pub input_bytes: Counter,
    /// Bytes written to clients.
    pub output_bytes: Counter,
    /// Commands in the last whole second.
    pub commands_per_second: Counter,
    commands_at_sample: Counter,
    errors: Mutex<ErrorCounts>,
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
        self.errors.lock().add(line, 1);
    }

    /// Counts the calls of a tally.
    pub fn add(&self, tally: Tally) {
        for TallyRow { command_and_bucket: (command, bucket), calls, nanos, failed } in tally.rows {
            let stats = &self.commands[command];
            stats.buckets[bucket].add(calls);
            stats.nanos.add(nanos);
            stats.failed.add(failed);
        }
        for (code, count) in tally.errors.0 {
            self.errors.lock().add(code.as_bytes(), count);
        }
    }

    /// Error replies by code.
    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().0.clone()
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
            &self.denied_commands,
            &self.denied_keys,
            &self.denied_channels,
            &self.keyspace_hits,
            &self.keyspace_misses,
            &self.input_bytes,
            &self.output_bytes,
            &self.commands_per_second,
            &self.commands_at_sample,
        ];
        of_commands.chain(totals).for_each(|counter| counter.set(0));
        self.errors.lock().0.clear();
    }
}
