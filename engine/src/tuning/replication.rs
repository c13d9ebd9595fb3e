//! The journal as the log of a group.

use super::{KIB, MIB};

/// An entry ends after about this much of values, so that a follower can take a batch of any size
/// in little memory. Each end costs up to a block of padding.
pub const ENTRY_BYTES: u64 = MIB as u64;
/// A batch of this size does not wait for the commit of the one before, since its bytes cost more
/// than its round.
pub const HELD_BYTES_MAX: u64 = 128 * KIB as u64;
/// What is in memory at once of a longer value that is sent to a follower, or supplied for damage.
pub const LONG_READ_BYTES: usize = MIB / 2;
/// Shorter values are copied into an entry's encoding, which is cheaper than one more slice.
pub const SHARED_BYTES_MIN: usize = 8 * KIB;
/// Synced entries stay in memory for followers that are a few writes behind: this fraction of the
/// budget, and no more than a fast disk writes in some milliseconds.
pub const RECENT_DIVISOR: u64 = 16;
pub const RECENT_BYTES_MAX: u64 = 8 * MIB as u64;
/// Enough for the other members of a large group to read the files at once, beside a replay.
pub const BOOKMARKS_MAX: usize = 8;
/// What a follower may have unwritten or unapplied before it makes the leader wait. Applying that
/// takes some tens of milliseconds, which a failover has to wait for.
pub const LAG_BYTES_MAX: u64 = 2 * MIB as u64;
/// A byte of operations counts this many times in that. Values cost a replay nothing, whereas each
/// change to a key on disk costs a read or an eviction.
pub const OPERATIONS_WEIGHT: u64 = 4;
/// What a follower applies in one turn with the lock.
pub const REPLAY_BYTES: u64 = 256 * KIB as u64;
/// How long a follower pauses while its checkpoints or its spilling are behind.
pub const CONGESTION_PAUSE: std::time::Duration = std::time::Duration::from_millis(2);
/// The log that is kept for a member that is away. With the default size it is 1 GiB, which covers
/// the restart of a machine under a heavy load.
pub const ABSENT_SEGMENTS_MAX: u32 = 64;
/// A leader whose clock is behind the log's time lets that run this many times slower.
pub const CATCH_UP_DIVISOR: u32 = 2;
/// A clock that is further behind is logged, since no working time service leaves it so.
pub const CLOCK_WARNING_MS: u64 = 10_000;
/// No lease runs out for this long after an election, since its worker could neither acknowledge
/// nor extend it meanwhile, and has yet to reconnect.
pub const LEASE_GRACE_MS: u64 = 5000;
