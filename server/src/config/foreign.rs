//! Redis's directives that are not settings here.

use forebay_engine::glob;

/// Settings that clients and tools ask for, with the only value that each can have.
pub const FIXED: &[(&str, &str)] = &[
    ("appendonly", "yes"),
    ("cluster-enabled", "no"),
    ("daemonize", "no"),
    ("databases", "16"),
    ("maxmemory-policy", "noeviction"),
    ("notify-keyspace-events", ""),
    ("replicaof", ""),
    ("save", ""),
    ("slaveof", ""),
];

/// Directives that protect something, the value (if any) at which they do not, and what to do
/// instead.
const PROTECTIVE: &[(&[&str], &str, &str)] = &[
    (&["user", "aclfile"], "", "there are no ACLs; use requirepass"),
    (&["rename-command"], "", "commands cannot be renamed or disabled"),
    (&["replicaof", "slaveof"], "no one", "nodes replicate as a group; see raft-members"),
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
    (&["tls-auth-clients-user"], "off", "there are no ACLs; use requirepass"),
];

/// The other directives of Redis and Valkey. Following them would make nothing safer here.
#[rustfmt::skip]
const INERT: &[&str] = &[
    "*-cpulist", "*-max-listpack-*", "*-max-ziplist-*", "*_cpulist", "acl*", "active*",
    "always-show-logo", "aof-*", "append*name", "appendonly", "array-*", "auto-aof-*",
    "availability-zone", "bind-source-addr", "client-output-buffer-limit", "cluster-*",
    "commandlog-*", "crash-*", "daemonize", "databases", "dbfilename", "disable-thp",
    "dual-channel-*", "dynamic-hz", "enable-*", "extended-redis-compatibility", "gopher-enabled",
    "hash-seed", "hide-user-data-from-log", "hll-*", "hz", "ignore-warnings", "import-mode",
    "io-threads-do-reads", "jemalloc-bg-thread", "key-load-delay", "key-memory-histograms",
    "latency-*", "lazyfree-*", "lfu-*", "list-compress-depth", "loadmodule", "locale-collate",
    "log-timestamp-format", "lookahead", "lua-replicate-commands", "master*", "max-new-*",
    "maxmemory-*", "min-replicas-*", "min-slaves-*", "mptcp", "no-appendfsync-on-rewrite",
    "notify-keyspace-events", "oom-score-*", "pidfile", "prefetch-*", "primary*",
    "proc-title-template", "propagation-error-behavior", "rdb*", "rdma-*", "repl*",
    "sanitize-dump-payload", "save", "set-max-*", "set-proc-title", "shutdown-*", "slave*",
    "slot-migration-*", "slowlog-entry-*", "socket-mark-id", "stop-writes-on-bgsave-error",
    "stream-*", "supervised", "syslog-*", "tls-auto-reload-interval", "tls-client-*", "tls-cluster",
    "tls-dh-params-file", "tls-prefer-server-ciphers", "tls-replication", "tls-session-*",
    "tracking-table-max-keys", "unixsocketgroup", "use-exit-on-panic", "vset-*", "watchdog-period",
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
    /// It stops the start, for this reason.
    Refused(&'static str),
    /// It stops the start too, because it may be a misspelling of a setting that matters.
    Unknown,
}

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    if FIXED.iter().any(|(fixed, only)| *fixed == name && only.eq_ignore_ascii_case(value)) {
        return Verdict::Satisfied;
    }
    let is_named = |pattern: &&str| glob::matches(pattern.as_bytes(), name.as_bytes());
    match PROTECTIVE.iter().find(|(names, ..)| names.contains(&name)) {
        Some((_, harmless, _)) if harmless.eq_ignore_ascii_case(value) => Verdict::Satisfied,
        Some((.., reason)) => Verdict::Refused(reason),
        None if INERT.iter().any(is_named) => Verdict::Ignored,
        None => Verdict::Unknown,
    }
}
