//! Every setting, defined once for flags, variables, the file, CONFIG and the manual.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use forebay_engine::{Backend, Fsync, Options};
use tracing::Level;

use super::events::{Letters, Notifications};
use super::output_limits;
use super::syntax::{
    Addresses, BindAddress, Choice, Directory, Endpoint, Endpoints, HostAndPort, Integer, Mode,
    OptionalEndpoint, OptionalWord, Path, Secret, Size, SizeOrZero, Syntax, Word, YesNo,
};

const KB: u64 = 1 << 10;
const MB: u64 = 1 << 20;
const GB: u64 = 1 << 30;
const UNBOUNDED: u64 = i64::MAX as u64;

/// One setting, apart from its value.
pub struct Setting {
    /// As in `redis.conf`.
    pub name: &'static str,
    /// What it does, in a sentence or two.
    pub help: &'static str,
    /// A word that stands for its value.
    pub placeholder: &'static str,
    /// Whether CONFIG SET may change it.
    pub live: bool,
    /// Shows its value.
    pub get: fn(&Config) -> String,
    /// Changes its value, or says what is wrong with the text.
    pub set: fn(&mut Config, &str) -> Result<(), String>,
}

/// Whether TLS clients must show a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    /// They must.
    Required,
    /// One that is shown must be valid.
    Optional,
    /// They are not asked.
    Off,
}

/// How log lines are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    /// A message followed by `name=value` fields.
    Text,
    /// One JSON object per line.
    Json,
}

const BACKENDS: Choice<Backend> = Choice(&[
    ("auto", Backend::Auto),
    ("io_uring", Backend::IoUring),
    ("threads", Backend::Threads),
]);
const CLIENT_AUTHS: Choice<ClientAuth> = Choice(&[
    ("no", ClientAuth::Off),
    ("yes", ClientAuth::Required),
    ("optional", ClientAuth::Optional),
]);
const LOG_LEVELS: Choice<Level> = Choice(&[
    ("debug", Level::TRACE),
    ("verbose", Level::DEBUG),
    ("notice", Level::INFO),
    ("warning", Level::WARN),
    ("nothing", Level::ERROR),
]);

const LIVE: bool = true;
const AT_START: bool = false;

const fn placeholder<T, S: Syntax<T>>(_: &S) -> &'static str {
    S::PLACEHOLDER
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+
       $live:ident $name:literal $field:ident: $type:ty = $default:expr, $syntax:expr;)*) => {
        /// The value of every setting. It is not `Debug`, since it holds the password.
        #[derive(Clone)]
        pub struct Config {
            $($(#[doc = $help])+ pub $field: $type,)*
            /// The words after each `user` in the file.
            pub user_lines: Vec<Vec<String>>,
            /// The bytes and seconds of the soft limit in `client-output-buffer-limit pubsub`.
            pub subscriber_soft_limit: (u64, u64),
        }

        impl Default for Config {
            fn default() -> Config {
                Config { $($field: $default,)* user_lines: Vec::new(), subscriber_soft_limit: (0, 0) }
            }
        }

        /// Every setting, in the order of the manual.
        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            help: concat!($($help),+).trim_ascii(),
            placeholder: placeholder::<$type, _>(&$syntax),
            live: $live,
            get: |config| $syntax.show(&config.$field),
            set: |config, text| $syntax.parse(text).map(|value| config.$field = value),
        },)* output_limits::SETTING];
    };
}

fn engine() -> Options {
    Options::default()
}

fn loopback() -> Vec<BindAddress> {
    vec![BindAddress { ip: Ipv4Addr::LOCALHOST.into(), optional: false }]
}

settings! {
    /// The data directory, created if it is missing.
    AT_START "dir" dir: PathBuf = "forebay-data".into(), Directory;
    /// With `always` a write is on the disk before its reply. With `everysec` it has reached the
    /// kernel, and a power cut can lose the last second.
    LIVE "appendfsync" fsync: Fsync = Fsync::Always,
        Choice(&[("everysec", Fsync::EverySecond), ("always", Fsync::Always)]);
    /// The memory budget of the whole process; data beyond it goes to disk. 0 stands for a quarter
    /// of the machine's or the cgroup's memory.
    LIVE "maxmemory" memory_bytes: Option<u64> = None, SizeOrZero(Size(MB..=UNBOUNDED));
    /// The disk budget, at which pushes are refused. 0 leaves only the filesystem's limit.
    LIVE "maxdisk" disk_bytes: Option<u64> = None, SizeOrZero(Size(MB..=UNBOUNDED));
    /// Values larger than this live in the value log instead of the index, as do members of sorted
    /// sets above a quarter of it.
    LIVE "offload-threshold" offload_bytes: u64 = engine().offload_bytes as u64, Size(0..=MB);
    /// The zstd level for cold data. 0 turns compression off.
    LIVE "compression-level" compression: i32 = engine().compression, Integer(-7..=22);
    /// The most that one pop with a count may return. A larger one is refused and removes nothing.
    /// Half of `maxmemory` limits it too.
    LIVE "max-pop-reply" pop_reply_bytes: u64 = engine().reply_bytes, Size(1..=UNBOUNDED);
    /// The size of a log file, which is the unit in which disk space comes back.
    AT_START "segment-size" segment_bytes: u64 = engine().segment_bytes, Size(64 * KB..=GB);
    /// The size of an index chunk, which is the unit in which data leaves memory.
    AT_START "chunk-size" chunk_bytes: u64 = engine().chunk_bytes as u64, Size(32..=MB);
    /// `io_uring`, `threads`, or `auto` for io_uring where the system allows it.
    AT_START "io-backend" backend: Backend = Backend::Auto, BACKENDS;
    /// Threads that serve connections. 0 stands for half the cores, from 1 to 8.
    AT_START "io-threads" io_threads: usize = 0, Integer(0..=128);

    /// The addresses to listen on. `*` is all of IPv4, `::*` all of IPv6, and one with a leading
    /// `-` is skipped if the machine lacks it.
    AT_START "bind" bind: Vec<BindAddress> = loopback(), Addresses;
    /// The TCP port. 0 turns plain TCP off.
    AT_START "port" port: u16 = 6379, Integer(0..=u16::MAX);
    /// A Unix socket to listen on as well.
    AT_START "unixsocket" unix_socket: Option<PathBuf> = None, Path;
    /// The permissions of the Unix socket.
    AT_START "unixsocketperm" unix_socket_mode: u32 = 0o700, Mode;
    /// How many connections may wait to be accepted.
    AT_START "tcp-backlog" tcp_backlog: u32 = 4096, Integer(1..=i32::MAX as u32);
    /// Seconds of silence before a peer is probed, so that dead ones are dropped. 0 turns it off.
    LIVE "tcp-keepalive" keepalive_seconds: u64 = 300, Integer(0..=32767);
    /// Seconds after which an idle client is closed, unless it is blocked or subscribed. 0 is
    /// never.
    LIVE "timeout" idle_seconds: u64 = 0, Integer(0..=i32::MAX as u64);

    /// The password that clients must give.
    LIVE "requirepass" password: Option<String> = None, Secret;
    /// A file whose first line is the password.
    AT_START "requirepass-file" password_file: Option<PathBuf> = None, Path;
    /// A file that defines the users, in place of `user` lines.
    AT_START "aclfile" acl_file: Option<PathBuf> = None, Path;
    /// Whether a new user has `allchannels` or `resetchannels`.
    LIVE "acl-pubsub-default" has_all_channels: bool = false,
        Choice(&[("allchannels", true), ("resetchannels", false)]);
    /// How many denials `ACL LOG` keeps.
    LIVE "acllog-max-len" acl_log_len: usize = 128, Integer(0..=1000);
    /// Refuses clients from other machines while there is no password.
    LIVE "protected-mode" protected_mode: bool = true, YesNo;
    /// The TLS port. 0 turns TLS off.
    AT_START "tls-port" tls_port: u16 = 0, Integer(0..=u16::MAX);
    /// The server's certificate chain, in PEM.
    AT_START "tls-cert-file" tls_cert_file: Option<PathBuf> = None, Path;
    /// The server's private key, in PEM.
    AT_START "tls-key-file" tls_key_file: Option<PathBuf> = None, Path;
    /// The authorities that clients' certificates must come from, in PEM.
    AT_START "tls-ca-cert-file" tls_ca_file: Option<PathBuf> = None, Path;
    /// Whether TLS clients need a certificate: `yes`, `optional` or `no`.
    AT_START "tls-auth-clients" tls_client_auth: ClientAuth = ClientAuth::Required, CLIENT_AUTHS;

    /// Makes this node a member of a group, whose other members connect to it here.
    AT_START "raft-listen" raft_listen: Option<Endpoint> = None, OptionalEndpoint;
    /// The address at which the other members reach this node, if it is not `raft-listen`.
    AT_START "raft-announce" raft_announce: Option<Endpoint> = None, OptionalEndpoint;
    /// The addresses of all members, this node's too, with commas between them. They count until the
    /// node has joined its group.
    AT_START "raft-members" raft_members: Vec<Endpoint> = Vec::new(), Endpoints;
    /// A file with the secret that members prove to each other: 16 bytes or more.
    AT_START "raft-secret-file" raft_secret_file: Option<PathBuf> = None, Path;
    /// A member's port for Sentinel's protocol, and for commands about this one node. 0 turns it off.
    AT_START "sentinel-port" sentinel_port: u16 = 0, Integer(0..=u16::MAX);
    /// The name under which Sentinel's clients ask for the leader.
    AT_START "sentinel-name" sentinel_name: String = "mymaster".into(), Word;
    /// The host at which those clients reach this node, if it is not that of its address in the group.
    AT_START "sentinel-announce-host" sentinel_announce_host: Option<String> = None, OptionalWord;
    /// The port at which they reach it. 0 stands for `port`, or for `tls-port` if that is the only one.
    AT_START "sentinel-announce-port" sentinel_announce_port: u16 = 0, Integer(0..=u16::MAX);

    /// The host and the port of a Redis to follow, until this server is promoted.
    AT_START "replicaof" replica_of: Option<Endpoint> = None, HostAndPort;
    /// The user to log in as there.
    LIVE "masteruser" master_user: Option<String> = None, OptionalWord;
    /// Its password.
    LIVE "masterauth" master_password: Option<String> = None, Secret;
    /// Whether the link to it uses TLS. Its certificate must come from `tls-ca-cert-file`.
    LIVE "tls-replication" tls_replication: bool = false, YesNo;
    /// Whether that certificate must also be for its host, which Redis does not check.
    LIVE "tls-replication-verify-name" verifies_source_name: bool = true, YesNo;
    /// The certificate chain to show it, if that is not `tls-cert-file`.
    AT_START "tls-client-cert-file" tls_client_cert_file: Option<PathBuf> = None, Path;
    /// The private key of that.
    AT_START "tls-client-key-file" tls_client_key_file: Option<PathBuf> = None, Path;
    /// Whether the source's keys that cannot be stored are left out. Otherwise following stops at one.
    LIVE "replica-skip-unsupported" skips_unsupported: bool = false, YesNo;
    /// Whether a follower serves reads while its link is down.
    LIVE "replica-serve-stale-data" serves_stale_data: bool = true, YesNo;

    /// Which changes to keys are published, in Redis's letters.
    LIVE "notify-keyspace-events" notifications: Notifications = Notifications::default(), Letters;
    /// How many keys are remembered for clients that cache. 0 leaves only the limit of a sixteenth of
    /// `maxmemory`.
    LIVE "tracking-table-max-keys" tracked_keys_max: usize = 1_000_000, Integer(0..=isize::MAX as usize);
    /// The size above which a HyperLogLog takes its dense form.
    LIVE "hll-sparse-max-bytes" hll_sparse_bytes: u64 = 3000, Size(0..=UNBOUNDED);

    /// The most connections at once.
    LIVE "maxclients" clients_max: u32 = 20_000, Integer(1..=u32::MAX);
    /// The largest argument, and so the largest element.
    LIVE "proto-max-bulk-len" bulk_bytes: u64 = 512 * MB, Size(MB..=GB);
    /// How much a client may send ahead of what it reads, and the largest request or transaction.
    /// Half of `maxmemory` limits the last two as well.
    LIVE "client-query-buffer-limit" request_bytes: u64 = GB, Size(MB..=GB);
    /// How far a subscriber or monitor may fall behind before it is closed. A quarter of
    /// `maxmemory` limits it too.
    LIVE "max-subscriber-buffer" subscriber_bytes: u64 = 32 * MB, Size(KB..=UNBOUNDED);
    /// The most memory for Lua, cached scripts included. Half of `maxmemory` limits it too.
    LIVE "max-script-memory" script_bytes: u64 = 512 * MB, Size(MB..=UNBOUNDED);
    /// Milliseconds that a script may run before other clients get BUSY. With 0 they wait.
    LIVE "busy-reply-threshold" busy_ms: u64 = 5000, Integer(0..=UNBOUNDED);

    /// The HTTP port for metrics and health checks. 0 turns it off.
    AT_START "http-port" http_port: u16 = 0, Integer(0..=u16::MAX);
    /// The addresses of the HTTP port, which asks for no password.
    AT_START "http-bind" http_bind: Vec<BindAddress> = loopback(), Addresses;
    /// How many of the largest queues get gauges of their own, and how many of the busiest get counters.
    LIVE "metrics-max-queues" metrics_queues: usize = 100, Integer(0..=10_000);
    /// Microseconds from which a command enters the slow log. -1 turns the log off.
    LIVE "slowlog-log-slower-than" slowlog_micros: i64 = 10_000, Integer(-1..=i64::MAX);
    /// Milliseconds from which `LATENCY` notes a command. 0 turns that off.
    LIVE "latency-monitor-threshold" latency_ms: u64 = 0, Integer(0..=UNBOUNDED);
    /// How many commands the slow log keeps.
    LIVE "slowlog-max-len" slowlog_len: usize = 128, Integer(0..=100_000);
    /// `debug`, `verbose`, `notice`, `warning`, or `nothing`, which leaves only errors.
    LIVE "loglevel" log_level: Level = Level::INFO, LOG_LEVELS;
    /// `text`, or `json` for one object per line.
    AT_START "log-format" log_format: LogFormat = LogFormat::Text,
        Choice(&[("text", LogFormat::Text), ("json", LogFormat::Json)]);
    /// A file to append the log to instead of standard error.
    AT_START "logfile" log_file: Option<PathBuf> = None, Path;
}
