//! Settings: their definitions, where their values come from, and what follows from them.

mod events;
mod foreign;
mod group;
mod machine;
mod output_limits;
mod settings;
mod sources;
mod syntax;

use forebay_engine::Options;

pub use events::{EventClasses, Notifications};
pub use foreign::{FIXED, RedisNames};
pub use machine::memory_bytes as machine_memory_bytes;
pub use settings::{ClientAuth, Config, LogFormat, SETTINGS, Setting};
pub use sources::{Loaded, command_line, join_lists, load, read_password, read_unmarked};
pub use syntax::{BindAddress, Endpoint};

use crate::resp::Limits;
use crate::tuning::{CONNECTION_BYTES, TLS_CONNECTION_BYTES};
use syntax::{Addresses, Secret, Size, Syntax};

/// Limits that follow the memory budget go no lower than they are at this budget, the smallest
/// for which the process promises to stay within it.
const PROMISED_MEMORY_BYTES_MIN: u64 = 32 << 20;
/// What the program itself and the least of keys and cache take, which cannot give way to a request.
const FIXED_MEMORY_BYTES: u64 = 22 << 20;

/// Other names that Redis accepts for a setting.
pub const ALIASES: &[(&str, &str)] = &[
    ("lua-time-limit", "busy-reply-threshold"),
    ("primaryauth", "masterauth"),
    ("primaryuser", "masteruser"),
    ("slave-serve-stale-data", "replica-serve-stale-data"),
    ("slaveof", "replicaof"),
];

impl Setting {
    /// Finds a setting by its lower-case name or alias.
    pub fn find(name: &str) -> Option<&'static Setting> {
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// Whether its value is several words.
    fn is_list(&self) -> bool {
        [Addresses::PLACEHOLDER, syntax::WORDS].contains(&self.placeholder)
    }

    /// Whether its value is never shown.
    pub fn is_secret(&self) -> bool {
        self.placeholder == Secret::PLACEHOLDER
    }

    /// Its value for people to read: a size gets the largest unit that divides it.
    pub fn describe(&self, config: &Config) -> String {
        let text = (self.get)(config);
        let bytes = text
            .parse::<u64>()
            .ok()
            .filter(|&bytes| bytes > 0 && self.placeholder == Size::PLACEHOLDER);
        let with_unit = |bytes: u64| {
            let (shift, unit) = [(30, "gb"), (20, "mb"), (10, "kb")]
                .into_iter()
                .find(|(shift, _)| bytes.trailing_zeros() >= *shift)?;
            Some(format!("{}{unit}", bytes >> shift))
        };
        bytes.and_then(with_unit).unwrap_or(text)
    }
}

impl Config {
    /// Replaces the values that stand for "as suits this machine".
    pub fn resolve(&mut self) {
        self.memory_bytes = Some(self.memory_budget());
        if self.io_threads == 0 {
            self.io_threads = (machine::cores() / 2).clamp(1, 8);
        }
    }

    /// `maxmemory` in bytes.
    pub fn memory_budget(&self) -> u64 {
        self.memory_bytes
            .unwrap_or_else(|| (machine::memory_bytes() / 4).max(PROMISED_MEMORY_BYTES_MIN))
    }

    /// What all clients' unfinished requests may hold before they count as pressure on the memory
    /// budget, and likewise their unsent replies.
    pub fn client_buffer_bytes(&self) -> usize {
        (self.memory_budget().max(PROMISED_MEMORY_BYTES_MIN) / 4) as usize
    }

    /// How many connections fit in the memory budget.
    pub fn connections_in_budget(&self) -> u64 {
        let each = if self.tls_port == 0 { CONNECTION_BYTES } else { TLS_CONNECTION_BYTES };
        self.memory_budget().max(PROMISED_MEMORY_BYTES_MIN) / each
    }

    /// What the Lua interpreter may hold.
    pub fn script_memory_bytes(&self) -> usize {
        (self.client_buffer_bytes() * 2).min(self.script_bytes as usize)
    }

    /// What one connection may send, where the other members have at least `peer_memory_bytes`.
    pub fn limits(&self, authenticated: bool, peer_memory_bytes: u64) -> Limits {
        let (request_bytes, request_setting) =
            (request_bytes_within(self.memory_budget()), "maxmemory")
                .min((self.request_bytes as usize, "client-query-buffer-limit"))
                .min((request_bytes_within(peer_memory_bytes), "maxmemory of another member"));
        Limits {
            bulk_bytes: self.bulk_bytes as usize,
            request_bytes,
            request_setting,
            authenticated,
        }
    }

    /// The engine's share of the settings.
    pub fn engine_options(&self) -> Options {
        Options {
            fsync: self.fsync,
            memory_bytes: self.memory_budget(),
            disk_bytes: self.disk_bytes,
            offload_bytes: self.offload_bytes as usize,
            compression: self.compression,
            reply_bytes: self.pop_reply_bytes,
            segment_bytes: self.segment_bytes,
            chunk_bytes: self.chunk_bytes as usize,
            backend: self.backend,
            counted_queues_max: if self.http_port == 0 { 0 } else { self.metrics_queues },
            memory_probe: Some(crate::memory::probe),
            memory_release: Some(crate::memory::release_freed),
        }
    }
}

/// The largest request that a memory budget has room for.
fn request_bytes_within(budget: u64) -> usize {
    let budget = budget.max(PROMISED_MEMORY_BYTES_MIN);
    (budget / 2).min(budget - FIXED_MEMORY_BYTES) as usize
}
