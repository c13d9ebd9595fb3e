//! The times and sizes of a group, each with its reason. None decides whether a result is right.

use std::ops::Range;
use std::time::Duration;

const MIB: usize = 1 << 20;

/// Several heartbeats can be lost or late before a follower misses its leader.
pub const HEARTBEAT: Duration = Duration::from_millis(50);
/// A follower stands for election this long after the leader's lease has run out, and that lasts for
/// the upper end. So a failover takes about a second, and stays under two after a split vote.
pub const ELECTION_MS: Range<u64> = 350..550;
/// A leader without a majority falls silent for this long at a time. Otherwise followers that hear it
/// but cannot answer would never replace it. It must allow for a whole election.
pub const SILENCE_MS: u64 = 2 * ELECTION_MS.end + 200;
/// After this long without a word from the leader or from a majority, clients are told so.
pub const CONTACT_MAX: Duration = Duration::from_millis(1500);
/// The pause before something that a peer or openraft has refused is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// The same for an unreachable follower. It is short, since a majority may be waiting for it.
pub const BACKOFF: &str = "100ms";

/// For connecting and for a small request. A new connection gets through a healed network sooner
/// than an old one, whose retransmissions have slowed down.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// For the answer to entries, which waits for a sync, and for a follower that is behind.
pub const APPEND_TIMEOUT: Duration = Duration::from_secs(2);
/// For a peer to find its copy of a damaged record, which may take reading a segment.
pub const COPY_TIMEOUT: Duration = Duration::from_secs(2);
/// Each timeout grows by the time that its bytes take at this rate.
pub const BYTES_PER_SECOND_MIN: u64 = MIB as u64;
/// For each step of a snapshot, which may sync a large file.
pub const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);
/// For the last step, in which the receiver loads the checkpoint.
pub const INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

/// How long word of a commit waits for entries to go with. No client waits for it.
pub const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);
/// The entries of one message, unless a single one is larger.
pub const APPEND_BYTES: u64 = MIB as u64 / 2;
/// What may be on its way to one follower: enough to send during its sync, in little of its memory.
pub const WINDOW_BYTES: u32 = 2 * MIB as u32;
/// The part of a snapshot's file that is in memory at once.
pub const CHUNK_BYTES: usize = MIB / 2;
/// A connection's buffers, which gather small messages. Large values go past them.
pub const BUFFER_BYTES: usize = 32 << 10;
/// The slots of each of openraft's queues. One proposer and a few peers never fill them.
pub const QUEUE_SLOTS: u64 = 1024;

/// How often a node asks each peer how it is, and looks after the log and the membership.
pub const TICK: Duration = Duration::from_millis(200);
/// A peer that has not answered for this long is away, and the log is kept for it only within a budget.
pub const PRESENCE: Duration = Duration::from_secs(5);
/// The pause between two questions to a member that is to take over once it has caught up.
pub const SUCCESSOR_PAUSE: Duration = Duration::from_millis(2);
/// How long a change of members or of the leader may take before it is reported as failed.
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(3);

/// `base`, and the time that it takes to move `bytes`.
pub fn timeout_for(base: Duration, bytes: u64) -> Duration {
    base + Duration::from_secs(bytes / BYTES_PER_SECOND_MIN)
}
