//! Redis's directives that are not settings here.

use forebay_engine::glob;

/// Settings that clients and tools ask for, with the only value that each can have.
pub const FIXED: &[(&str, &str)] = &[
    ("appendonly", "yes"),
    ("cluster-enabled", "no"),
    ("daemonize", "no"),
    ("databases", "16"),
    ("maxmemory-policy", "noeviction"),
    ("save", ""),
];

/// Directives that protect something, the value (if any) at which they do not, and what to do
/// instead.
const PROTECTIVE: &[(&[&str], &str, &str)] = &[
    (
        &["rename-command"],
        "",
        "commands cannot be renamed; deny them to users with rules such as -flushall",
    ),
    (
        &["min-replicas-to-write", "min-slaves-to-write"],
        "0",
        "a group always writes to a majority; see raft-members",
    ),
    (&["cluster-enabled"], "no", "there is no cluster mode"),
    (
        &["tls-protocols", "tls-ciphers", "tls-ciphersuites"],
        "",
        "TLS 1.2 and 1.3 are offered, with rustls's cipher suites",
    ),
    (&["tls-ca-cert-dir"], "", "use tls-ca-cert-file"),
    (&["tls-key-file-pass"], "", "the key file must not be encrypted"),
    (&["tls-auth-clients-user"], "off", "a certificate names no user; use passwords"),
];

/// Directives whose loss changes what clients see, the values (if any) at which it does not, and what
/// they see instead.
const NOTICEABLE: &[(&str, &str, &str)] = &[
    ("databases", "", "there are 16 databases"),
    ("loadmodule", "", "a module's commands are unknown"),
    ("locale-collate", "C", "SORT compares bytes"),
    ("maxmemory-policy", "", "no key is evicted, so a cache needs deadlines"),
    ("replica-read-only", "yes", "a follower refuses writes"),
    ("slave-read-only", "yes", "a follower refuses writes"),
    (
        "stream-idmp-duration",
        "100",
        "a stream remembers adds for 100 seconds unless XCFGSET says otherwise",
    ),
    ("stream-idmp-maxsize", "100", "a stream remembers 100 adds unless XCFGSET says otherwise"),
    ("unixsocketgroup", "", "the socket has the daemon's group"),
];

/// The other directives of Redis and Valkey. Following them would make nothing safer here.
#[rustfmt::skip]
const INERT: &[&str] = &[
    "*-cpulist", "*-max-listpack-*", "*-max-ziplist-*", "*_cpulist", "active*", "always-show-logo",
    "aof-*", "append*name", "appendonly", "array-*", "auto-aof-*", "availability-zone",
    "bind-source-addr", "cluster-*", "commandlog-*", "crash-*", "daemonize", "databases",
    "dbfilename", "disable-thp", "dual-channel-*", "dynamic-hz", "enable-*",
    "extended-redis-compatibility", "gopher-enabled", "hash-seed", "hide-user-data-from-log", "hz",
    "ignore-warnings", "import-mode", "io-threads-do-reads", "jemalloc-bg-thread", "key-load-delay",
    "key-memory-histograms", "latency-*", "lazyfree-*", "lfu-*", "list-compress-depth",
    "loadmodule", "locale-collate", "log-timestamp-format", "lookahead", "lua-replicate-commands",
    "master-*", "max-new-*", "maxmemory-*", "min-replicas-*", "min-slaves-*", "mptcp",
    "no-appendfsync-on-rewrite", "oom-score-*", "pidfile", "prefetch-*", "primary-*",
    "proc-title-template", "propagation-error-behavior", "rdb*", "rdma-*", "repl*",
    "sanitize-dump-payload", "save", "set-max-*", "set-proc-title", "shutdown-*", "slave*",
    "slot-migration-*", "slowlog-entry-*", "socket-mark-id", "stop-writes-on-bgsave-error",
    "stream-*", "supervised", "syslog-*", "tls-auto-reload-interval", "tls-client-*", "tls-cluster",
    "tls-dh-params-file", "tls-prefer-server-ciphers", "tls-session-*", "unixsocketgroup",
    "use-exit-on-panic", "vset-*", "watchdog-period",
];

/// The names under which a Redis with this configuration would keep its data.
pub struct RedisNames {
    /// Those of its dump.
    pub dumps: Vec<String>,
    /// Those of its append-only file, or of the folder that holds that file's parts.
    pub logs: Vec<String>,
}

impl Default for RedisNames {
    fn default() -> RedisNames {
        let logs = vec!["appendonlydir".into(), "appendonly.aof".into()];
        RedisNames { dumps: vec!["dump.rdb".into()], logs }
    }
}

impl RedisNames {
    /// Adds the name that a directive gives, if it gives one.
    pub(super) fn note(&mut self, directive: &str, value: &str) {
        match directive {
            _ if value.is_empty() => {}
            "dbfilename" => self.dumps.push(value.into()),
            "appendfilename" | "appenddirname" => self.logs.push(value.into()),
            _ => {}
        }
    }
}

/// What becomes of a directive that is not a setting.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It asks for what happens anyway.
    Satisfied,
    /// It is reported and skipped.
    Ignored,
    /// It is skipped, and the report says what clients see instead.
    Noticeable(&'static str),
    /// It stops the start, for this reason.
    Refused(&'static str),
    /// It stops the start too, because it may be a misspelling of a setting that matters.
    Unknown,
}

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    if FIXED.iter().any(|(fixed, only)| *fixed == name && only.eq_ignore_ascii_case(value)) {
        return Verdict::Satisfied;
    }
    if let Some((_, usual, instead)) = NOTICEABLE.iter().find(|(known, ..)| *known == name) {
        let is_usual =
            usual.eq_ignore_ascii_case(value) || name == "locale-collate" && value.is_empty();
        return if is_usual { Verdict::Satisfied } else { Verdict::Noticeable(instead) };
    }
    let is_named = |pattern: &&str| glob::matches(pattern.as_bytes(), name.as_bytes());
    match PROTECTIVE.iter().find(|(names, ..)| names.contains(&name)) {
        Some((_, harmless, _)) if harmless.eq_ignore_ascii_case(value) => Verdict::Satisfied,
        Some((.., reason)) => Verdict::Refused(reason),
        None if INERT.iter().any(is_named) => Verdict::Ignored,
        None => Verdict::Unknown,
    }
}
