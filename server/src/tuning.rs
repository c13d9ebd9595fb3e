//! The times, sizes and thresholds that were chosen rather than given, each with its reason.
//!
//! Facts of the protocol and limits that Redis defines stay beside the code that uses them.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// Sharing the threads and the engine's lock.

/// How long one connection may hold the lock, and its thread, before others get a turn. It is long
/// enough for hundreds of commands, and short beside a client's round trip with a sync.
pub const BATCH_TIME_MAX: Duration = Duration::from_micros(500);
/// After this much work a connection yields before it sends. A waiting client has gone to sleep by
/// then and is costly to wake, so it pays to run the other ready connections and reply together.
pub const YIELD_AFTER: Duration = Duration::from_micros(12);
/// How long a thread blocks on the engine's lock before it serves its other connections instead.
/// Ordinary batches end well within this, and blocking costs less than suspending the task.
pub const LOCK_TIMEOUT: Duration = Duration::from_millis(5);
/// A look at the sockets takes up to this many that are ready. The rest wait in the kernel, in their
/// order, so that replies do not queue behind the requests of thousands of connections.
pub const SOCKETS_PER_POLL: usize = 64;
/// A thread runs up to this many connections that are ready before it looks at the sockets, or goes
/// on with one that has yielded. All of them then share one sync.
pub const TASKS_PER_POLL: u32 = 256;
/// Connections that are woken by another thread, or are too many for a thread's own queue, wait in a
/// shared one. It gets every second turn, or they would starve while the thread is busy.
pub const SHARED_QUEUE_INTERVAL: u32 = 2;
/// How long a thread that has run out of work polls its sockets before it sleeps. A client on the
/// same machine sends its next request within about this time.
pub const BUSY_POLL_TIME: Duration = Duration::from_micros(60);
/// While polls find nothing, up to this many are skipped between two, so that a lightly loaded
/// server spends next to no CPU on them.
pub const BUSY_POLL_SKIPS_MAX: u32 = 127;
/// When a connection's own write of the journal has lasted from one to two times this long, another
/// thread takes over the other connections. It is far beyond a write that a connection would try,
/// since watching costs a wake-up in each such span.
pub const SLOW_WRITE_TIME: Duration = Duration::from_millis(15);
/// Each such write leaves an entry in the spare thread's queue, which is emptied after this many.
pub const WATCHED_WRITES_MAX: u64 = 1024;
/// `LCS` compares this many pairs of bytes in about 2 ms. With more it leaves the lock.
pub const QUICK_LCS_CELLS: u64 = 1 << 20;

// Pipelines.

/// How many keys of a pipeline are announced to the engine at once. The processor can wait for
/// about this many cache misses together.
pub const EXPECTED_KEYS_MAX: usize = 16;
/// How many requests behind one that needs the disk are tried for what they lack. Each of them runs
/// twice, so this bounds the wasted time under the lock.
pub const PREFETCHED_REQUESTS_MAX: usize = 128;
/// A larger request is not tried, since it would be copied twice.
pub const PREFETCHED_REQUEST_BYTES_MAX: usize = 4 << 10;

// Making room in memory.

/// How far requests may grow before the engine is made to give way. The margin of 16 MB holds this
/// easily, and asking costs little beside receiving as much.
pub const MEMORY_STEP_BYTES: usize = MIB;
/// A request is large beyond this fraction of the limit on input, which is what the allocator's slack holds.
pub const LARGE_REQUEST_DIVISOR: usize = 4;
/// How long a command that needs much memory waits for its turn. Whoever has the turn may be waiting
/// for a key that this command holds, so it cannot wait for good.
pub const MEMORY_TURN_TIME: Duration = Duration::from_secs(5);

// Input.

/// The size of each thread's read buffer, which takes a deep pipeline in one system call.
pub const READ_BYTES: usize = 256 * KIB;
/// The size of a read while input exceeds its budget, so that no connection overshoots by much.
pub const SMALL_READ_BYTES: usize = 4 * KIB;
/// With this much of one argument to come, it is read straight into its own allocation. The copy
/// that this saves then costs more than the extra system call.
pub const DIRECT_READ_BYTES_MIN: usize = 64 * KIB;
/// Arguments from this size get an allocation of their own, which the engine can keep instead of
/// copying. Smaller ones share one, which saves allocations.
pub const OWN_ARGUMENT_BYTES_MIN: usize = KIB;
/// The allocation of such an argument grows by this factor, up to its announced length. The last
/// step then copies only this fraction, and a client must send as much to hold the whole.
pub const ARGUMENT_GROWTH: usize = 4;
/// Input is reserved in these steps, so that small requests never touch the shared total.
pub const INPUT_STEP_BYTES: usize = 4 * KIB;
/// A connection with less input than this is never throttled, so that small commands always run.
pub const SMALL_REQUEST_BYTES: usize = 16 * KIB;
/// One with less than this is throttled only once input exceeds its budget by half, so that a few
/// huge requests do not hold up ordinary jobs.
pub const ORDINARY_REQUEST_BYTES: usize = 64 * KIB;
/// How often a throttled connection looks for memory again: about the time that another takes to
/// finish a large request.
pub const READ_BACKOFF: Duration = Duration::from_millis(5);
/// What is spooled is stored in blocks of this size: enough to compress well and to make an
/// efficient write, and little for each such connection to hold.
pub const SPOOL_BLOCK_BYTES: usize = 64 * KIB;
/// What a client sends ahead stays in memory until input takes its budget divided by this,
/// which leaves the rest to requests that can run.
pub const SPOOL_MEMORY_DIVISOR: usize = 4;
/// The commands after MULTI, and a reply, go to the spooler only from this size, so that ordinary
/// ones never wait for a file.
pub const SPOOLED_BYTES_MIN: usize = 256 * KIB;
/// How long a client whose spool is full may read nothing before its pipeline is refused. That must
/// come well before it counts as stalled, which would close the connection.
pub const PIPELINE_STALL_MS: u64 = REPLY_STALL_MS * 3 / 5;

// Output.

/// The first allocation for replies. It holds those of most pipelines, which then need no copy.
pub const OUTPUT_FIRST_BYTES: usize = 2 * KIB;
/// Values from this size are referred to. A smaller one is copied, which costs less than another
/// slice in a vectored write.
pub const SHARED_VALUE_BYTES_MIN: usize = 2 * KIB;
/// The most slices in one write. So many shared values already fill a socket's buffer.
pub const WRITE_SLICES_MAX: usize = 128;
/// How much of a streamed reply is encoded ahead of the socket: enough for an efficient write, and
/// little to hold for a client that does not read.
pub const STREAM_BATCH_BYTES: usize = 128 * KIB;
/// Output is reserved in these steps, so that small replies never touch the shared total.
pub const OUTPUT_STEP_BYTES: usize = 4 * KIB;
/// With this much new output a connection sends before it runs more, since a socket takes little
/// more at once.
pub const BATCH_OUTPUT_BYTES: usize = 256 * KIB;
/// It shrinks to this as the output budget is used, so that many pipelines fit into the rest.
pub const SMALL_BATCH_OUTPUT_BYTES: usize = 16 * KIB;
/// And to this beyond the budget, since each client that has stopped reading holds one batch.
pub const LEAST_BATCH_OUTPUT_BYTES: usize = 4 * KIB;
/// New snapshots wait while output counts for this many times its budget. Each counts as
/// [`STREAM_BATCH_BYTES`], and by then holds about so many times less.
pub const SNAPSHOT_OVERCOUNT: usize = 8;
/// What each piece of the output costs beside its bytes, with the reference that it may be.
pub const PIECE_OVERHEAD_BYTES: usize = 256;
/// A transaction's replies may keep snapshots and references for this fraction of their memory. The
/// rest is for those that are encoded, until they are spooled.
pub const UNREAD_DIVISOR: usize = 4;
/// A batch takes this fraction of the room that is left for output, so that the sum of any number of
/// them stays within it.
pub const BATCH_ROOM_DIVISOR: usize = 8;
/// How many of the values that a reply refers to are read ahead: enough to fill a long read.
pub const PREFETCHED_VALUES_MAX: usize = 128;
/// What a subscription takes beside its name, with its part of a growing table.
pub const SUBSCRIPTION_BYTES: usize = 500;
/// What a message costs for each receiver beside its bytes, while it waits for its transaction.
pub const MESSAGE_OVERHEAD_BYTES: usize = 192;

// Closing connections.

/// How long a request may make no progress while memory is short. It can be brief, since closing
/// the connection loses nothing that was acknowledged.
pub const REQUEST_STALL_MS: u64 = 500;
/// How long a reply may make no progress while memory or disk is short. It is longer, because the
/// reply may hold popped jobs.
pub const REPLY_STALL_MS: u64 = 5_000;
/// A connection with less input than this is not evicted, since that would free next to nothing.
pub const EVICTED_INPUT_BYTES_MIN: usize = 4 * KIB;
/// The backlog allowed to a subscriber that does not read is divided by this once output exceeds
/// its budget, and again at twice the budget, so that hundreds of them still fit.
pub const STALLED_SUBSCRIBER_DIVISOR: usize = 16;
/// A closing connection's input is discarded until it pauses for this long, so that its last replies
/// are not lost to a reset.
pub const LINGER_TIME: Duration = Duration::from_secs(2);
/// How long a TLS handshake may take, so that silent peers cannot use up `maxclients`.
pub const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

// The daemon.

/// The resolution of the clock for stalls. It must be well below [`REQUEST_STALL_MS`].
pub const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(100);
/// How long connections get to finish at a stop. Docker kills after ten seconds, and the last
/// checkpoint needs its share of those.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// How often a stop looks whether they have finished, which is all that an idle daemon waits.
pub const SHUTDOWN_INTERVAL: Duration = Duration::from_millis(2);
/// How long accepting pauses after a failure, which would repeat at once while descriptors are out.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// `maxmemory` allows one connection for this much of it: what one takes while it is blocked, and a
/// little for the keys.
pub const CONNECTION_BYTES: u64 = 5 << 10;
/// The same with the keys and buffers of TLS.
pub const TLS_CONNECTION_BYTES: u64 = 16 << 10;
/// Descriptors that clients cannot take, so that the store can always open the files it writes.
pub const RESERVED_DESCRIPTORS: u64 = 128;
/// The size to which the table of descriptors is grown at the start. It covers most deployments,
/// for 128 KiB of the kernel's memory.
pub const EXPECTED_DESCRIPTORS: u64 = 16_384;
/// How often a warning that clients can cause is logged, so that they cannot fill the disk with it.
pub const WARNING_INTERVAL: Duration = Duration::from_secs(60);

// Scripts.

/// Once a script has run this long, other connections stop blocking their threads on the lock. The
/// scripts of job frameworks end far sooner, and so never pay for the change of threads.
pub const LONG_SCRIPT_TIME: Duration = Duration::from_millis(10);
/// A script looks whether it must stop after this many instructions, which makes the clock read a
/// negligible part of its time.
pub const SCRIPT_POLL_INSTRUCTIONS: u32 = 5000;
/// It also looks after this many commands, since one can take far longer than the few instructions
/// that call it.
pub const SCRIPT_POLL_CALLS: u64 = 32;
/// A script is short, and is run again after a miss, until it has made this many steps. A step is
/// about a microsecond: one command. Job frameworks make tens of them for a job, and a try that is
/// undone holds the lock for about as long as an ordinary batch.
pub const SHORT_SCRIPT_STEPS: u64 = 512;
/// A command counts one step more for this many arguments.
pub const SCRIPT_STEP_ARGUMENTS: u64 = 8;
/// The instructions between two looks count as this many steps.
pub const SCRIPT_POLL_STEPS: u64 = 16;
/// How many lines of `redis.log` wait for their script to end, which takes at most a megabyte.
pub const SCRIPT_LOG_LINES_MAX: usize = 256;
/// By how much Lua's heap may grow before the engine makes room for it. The scripts of job
/// frameworks need less, and the margin of 16 MB holds it.
pub const SCRIPT_FIRST_GRANT_BYTES: usize = 4 * MIB;
/// A script that runs out of memory gets this many times as much in its next try. More would send
/// keys to disk for nothing, and less would repeat more work.
pub const SCRIPT_GRANT_GROWTH: usize = 4;
/// A reply with this many items is freed as it goes into Lua, which is slower for each.
pub const SCRIPT_LONG_REPLY_ITEMS: usize = 64;
/// So is one with an item of this size.
pub const SCRIPT_LONG_REPLY_ITEM_BYTES: usize = 16 * KIB;
/// The threads' compiled scripts together stay within one cache's limit, but each counts as having
/// this much memory, which keeps those of a job framework.
pub const SCRIPT_THREAD_SHARE_MIN: usize = 8 * MIB;
/// The garbage that may stay between scripts, beyond as much as is in use. A full collection after
/// every script would cost more than most scripts do.
pub const SCRIPT_GARBAGE_BYTES_MAX: usize = MIB;
/// The buffer for a script's commands is reused up to this size, so that one large command does
/// not hold memory for good.
pub const SCRIPT_REQUEST_KEPT_BYTES_MAX: usize = 64 * KIB;
/// Up to this size, checking that bytes are UTF-8 costs less than passing them to Lua by a handle.
pub const SCRIPT_UTF8_CHECK_BYTES_MAX: usize = 512;
/// How many scripts that only EVAL has brought are kept. Clients that put their data into the text
/// send a new one every time.
pub const EVALUATED_SCRIPTS_MAX: usize = 500;
/// A cache of scripts takes at most their memory limit divided by this, and leaves the rest to run.
pub const SCRIPT_CACHE_DIVISOR: usize = 8;
/// A function library must load within this many times [`SCRIPT_POLL_INSTRUCTIONS`].
pub const LIBRARY_POLLS_MAX: u32 = 20_000;
/// What a function takes in the catalog beside its name and description.
pub const FUNCTION_BYTES: usize = 256;

// The HTTP port.

/// The most connections at once. The port asks for no password, so it must not be able to take the
/// descriptors and memory that clients need.
pub const HTTP_CONNECTIONS_MAX: usize = 32;
/// The largest request, with ample room for the headers that proxies add.
pub const HTTP_REQUEST_BYTES_MAX: usize = 16 * KIB;
/// How long a whole exchange may take. Prometheus gives up after as long by default.
pub const HTTP_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits for the store, which leaves time to answer that it is busy.
pub const HTTP_STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one scrape may walk the keys, which leaves most of its time for the rest of the page.
pub const KEY_SCAN_TIME: Duration = Duration::from_secs(1);
/// How many keys that walk visits under one hold of the lock: about the work of one batch.
pub const KEY_SCAN_STEP_KEYS: usize = 500;
/// How many lists of a database that walk remembers, at about ten bytes each, so as not to count one
/// again that has moved to disk meanwhile.
pub const KEY_SCAN_REMEMBERED_MAX: usize = 50_000;
/// How many groups of one stream get metrics, since a stream may have a group for each client.
pub const METRICS_GROUPS_MAX: usize = 20;

// Backups.

/// How much of a file a backup reads at a time. The reads bypass the page cache and wait for each
/// other, so smaller ones would leave a network disk idle.
pub const PULL_CHUNK_BYTES: usize = 512 * KIB;
/// What one backup holds on its way: a chunk at each of the disk, its thread, the pipe and the socket.
pub const PULL_MEMORY_BYTES: usize = 4 * PULL_CHUNK_BYTES;
/// How many backups are sent at a time. With more than one, a client that has vanished without a sign
/// does not keep out its next try.
pub const PULLS_MAX: usize = 4;
/// The pause between two measurements of the backups beside the store, and how many times the last
/// one's duration is added to it.
pub const BACKUP_MEASURING_PAUSE: Duration = Duration::from_secs(1);
/// See [`BACKUP_MEASURING_PAUSE`].
pub const BACKUP_MEASURING_REST_FACTOR: u32 = 100;

// A group.

/// How long a member holds a new connection while it knows of no leader. It allows for an election
/// with a split vote, and is under the five seconds that many clients wait for a reply.
pub const LEADER_WAIT: Duration = Duration::from_secs(3);
/// The pause before a leader that has refused a connection is tried again.
pub const LEADER_RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long the connections of a node that has stopped leading may wait for their last replies.
pub const DEPOSED_GRACE: Duration = Duration::from_secs(3);
/// How long their clients may take to read those. It has a limit since they keep the old engine's files open.
pub const DEPOSED_SENDING: Duration = Duration::from_secs(60);
/// How long another node waits for more of those. A leader that hands over has released them all by
/// then, and one that is dead must not delay its clients' failover.
pub const DEPOSED_SILENCE: Duration = Duration::from_millis(400);
/// The silence after which a connection between members is probed. It is short, since the waiters of
/// a dead member's clients are given jobs until their connections end.
pub const PEER_KEEPALIVE: Duration = Duration::from_secs(2);
/// What is read at once of a client's bytes on their way to the leader or back.
pub const SPLICE_BYTES: usize = 64 << 10;
/// How often WAIT looks whether its client is still there.
pub const WAIT_INTERVAL: Duration = Duration::from_millis(100);
/// What is read at once on `sentinel-port`, whose requests are short.
pub const SENTINEL_READ_BYTES: usize = 1 << 10;
/// What the names of one connection's subscriptions may take there. Sentinel has some forty channels.
pub const SENTINEL_SUBSCRIPTION_BYTES: usize = 4 << 10;

// Users, and clients that cache.

/// What all users may take in memory, which is enough for some thousands.
pub const USERS_BYTES_MAX: usize = 2 << 20;
/// What a key that clients cache takes beside its name, and each of its readers.
pub const TRACKED_KEY_BYTES: usize = 128;
pub const TRACKED_READER_BYTES: usize = 16;
/// Such keys may take this fraction of the memory budget, and so may all clients' prefixes.
pub const TRACKING_DIVISOR: u64 = 16;
/// How many changed keys one message names.
pub const INVALIDATED_KEYS_MAX: usize = 256;
/// What the prefixes of one client may take.
pub const TRACKED_PREFIX_BYTES_MAX: usize = 64 * KIB;

// Following a Redis.

/// How much of what the source sends may wait in memory as it came. More goes to the spooler.
pub const LINK_PLAIN_BYTES_MAX: usize = 512 * KIB;
/// How much memory it may take in all before the source has to keep the rest. The handles of spooled
/// blocks are a 2,000th of their contents.
pub const LINK_MEMORY_BYTES_MAX: usize = 3 << 20;
/// How often the source is told that the follower is alive, and a stalled one looks again.
pub const LINK_TICK: Duration = Duration::from_millis(250);
/// How long the source may be silent. It sends something every ten seconds.
pub const LINK_SILENCE_MAX: Duration = Duration::from_secs(60);
/// How long connecting to the source may take.
pub const LINK_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before connecting again. The source's backlog fills meanwhile, so it is short.
pub const LINK_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The source's commands are applied in transactions of about this many, or of this size. They share
/// their reads from disk, and readers wait for no more than one.
pub const APPLIED_COMMANDS_MAX: usize = 128;
pub const APPLIED_BYTES_MAX: u64 = 256 << 10;
/// The follower waits for a sync when it has nothing to do, or after this much.
pub const UNSYNCED_BYTES_MAX: u64 = 1 << 20;
/// The memory budget of the engine that a whole dump is read from.
pub const DUMP_ENGINE_BYTES: u64 = 4 << 20;
