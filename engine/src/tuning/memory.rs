//! How the memory budget is divided, and how data leaves it.

use std::ops::RangeInclusive;

use super::read::BUFFERS_BYTES_MAX;
use super::{KIB, MIB};

/// A fraction of a budget, up to the size beyond which more would not help.
pub struct Share {
    pub(super) divisor: usize,
    pub(super) bytes_max: usize,
}

impl Share {
    #[inline]
    pub fn of(&self, budget: usize) -> usize {
        (budget / self.divisor).min(self.bytes_max)
    }
}

/// The least that the cache gets, so that read-ahead works however many keys there are.
pub const CACHE: Share = Share { divisor: 8, bytes_max: 256 * MIB };
/// It is divided by up to this while a large request or script needs the memory.
pub const CACHE_SQUEEZE_DIVISOR: usize = 4;
/// Chunks on their way to disk: enough to keep the writer busy while the next are spilled.
pub const UNWRITTEN: Share = Share { divisor: 16, bytes_max: 16 * MIB };
/// Records that transactions have fetched; and as much again, values that replies hold. Both are
/// mostly in the cache as well.
pub const READS: Share = Share { divisor: 16, bytes_max: 256 * MIB };
/// The buffers of the reads that are in flight.
pub const READ_BUFFERS: Share = Share { divisor: 8, bytes_max: BUFFERS_BYTES_MAX };
/// A transaction's undo and journal. Beyond it the transaction writes while it holds the lock, so
/// it is more than ordinary ones need; and it is small enough to fit in the allocator's slack.
pub const TRANSACTION: Share = Share { divisor: 32, bytes_max: 16 * MIB };
/// What the application is taken to hold when it has no probe to say so.
pub const FOREIGN_GUESS: Share = Share { divisor: 4, bytes_max: 8 * MIB };
/// The IDs of taken jobs, which a nearly full store remembers.
pub const JOB_IDS: Share = Share { divisor: 32, bytes_max: 32 * MIB };
/// The most that one of them takes, in two hash tables.
pub const JOB_ID_BYTES: usize = 64;
/// How much of the keys' share is spilled at a time: little enough to keep a turn short.
pub const SPILL_STEP: Share = Share { divisor: 16, bytes_max: 256 * KIB };
/// How much of a checkpoint is loaded between two looks at the memory that its keys take.
pub const LOAD_WINDOW: Share = Share { divisor: 64, bytes_max: 256 * KIB };
/// How much is sorted in memory at a time, by the tool or by a start whose keys do not fit.
pub const SORT_RUN: Share = Share { divisor: 8, bytes_max: 16 * MIB };
/// Such a start holds this many runs' worth: one of keys, the buffers of the others, and one of
/// deadlines.
pub const SORT_RUNS_HELD: usize = 3;
/// How much of each sorted run is read at a time. The more runs there are, the less it is.
pub const SORT_BUFFER_BYTES: RangeInclusive<usize> = KIB..=32 * KIB;
/// What goes to an index is sorted by this much of its tag, since a merge holds that for each of its runs.
pub const SORTED_TAG_BYTES_MAX: usize = 256;
/// This fraction is left for what the allocator has freed but not yet returned.
pub const ALLOCATOR_SLACK_DIVISOR: usize = 16;
/// The keys keep this fraction whatever the application takes, or every command would spill.
pub const KEYSPACE_MIN_DIVISOR: usize = 16;
/// With each measurement the application's figure may fall by this fraction.
pub const FOREIGN_DECAY_DIVISOR: usize = 16;
/// A smaller change in the application's memory is no reason to measure more often.
pub const FOREIGN_NOISE_BYTES: usize = 64 * KIB;
/// Room is made again for one announcement if making it has left this much more in half-used pages.
pub const FOREIGN_STEP_BYTES: usize = 256 * KIB;
/// Memory counts as full once the application has held it for about this many measurements, which
/// is longer than a large request or script usually lasts.
pub const FOREIGN_LASTING_MEASUREMENTS: usize = 32;
/// How much a transaction may allocate between two measurements. The margin of 16 MB holds it, and
/// measuring costs little beside filling as much.
pub const UNANNOUNCED_BYTES: usize = MIB;
/// A transaction that needs more than this fraction of the budget takes its turn for it.
pub const MUCH_DIVISOR: usize = 8;
/// How far pages that are free but not yet returned may take the process past the budget.
pub const FREED_BYTES_MAX: u64 = MIB as u64;
/// One key stays open for this much budget. An open key's two packs take up to half of it.
pub const BYTES_PER_OPEN_KEY: usize = 32 * KIB;
/// A command names a few keys, and few applications keep more than thousands busy.
pub const OPEN_KEYS: RangeInclusive<usize> = 4..=4096;
/// Opening and closing a key copy its packs, so larger ones stay open.
pub const CLOSED_BYTES_MAX: usize = 4 * KIB;
/// How many keys one round of spilling visits, which bounds the time that it holds the lock.
pub const SPILL_VISITS_MAX: usize = 512;
/// Spilling a pack smaller than this would leave an address of the same size in its place.
pub const SPILL_BYTES_MIN: usize = 64;
/// The leaves at each end of a busy sequence that stay in RAM, since pops want them next.
pub const END_LEAVES: u64 = 2;
/// The roots that an idle sequence may keep. Each costs memory for as long as the key exists.
pub const IDLE_ROOTS_MAX: usize = 7;
/// How many of those stay ungrouped at the consuming end, so that the next pops take one read.
pub const IDLE_ROOTS_SPARED: usize = 3;
/// A sorted set's member goes to the value log at this fraction of the size at which a value does.
/// In chunks it would be stored twice, and both copies rewritten whenever a neighbour changes.
pub const LONG_MEMBER_DIVISOR: usize = 4;
/// Idle keys are evicted once they take the lower of these eighths of the keys' share, and no more
/// are made idle above the higher. The more there are, the more of them share each chunk that is
/// rewritten; the rest of the share is for the keys in use.
pub const IDLE_EIGHTHS: RangeInclusive<usize> = 5..=6;
/// On the way to a lower budget, writers may add this fraction of what has moved to disk. The
/// smallest keys free only half of what they count for, since their slots stay, so it must be less.
pub const RELIEF_GRANTED_DIVISOR: usize = 4;
/// How many keys are evicted in one turn with the lock: enough reads to keep a disk busy, in about
/// half a millisecond of work.
pub const EVICTION_BATCH: RangeInclusive<usize> = 4..=256;
/// Idle keys wait for a change to the deadlines until they are this fraction of those that wait for
/// their entry. They need the smaller part, since deadlines are short and mostly close together.
pub const DEADLINE_LINE_DIVISOR: usize = 2;
/// A step that goes through keys ends after this much of their names, which it holds several times.
pub const STEP_NAME_BYTES: usize = 256 * KIB;
/// Evicting a key can bring this many chunks' worth into RAM: a leaf, and its parent with patches.
pub const CHUNKS_PER_EVICTION: usize = 4;
/// A part of an index keeps the chunks of its latest edits while they take less than this fraction of
/// the keys' share. Idle keys make better use of more, since they then share more writes.
pub const INDEX_RESIDENT_DIVISOR: usize = 8;
/// Tombstones are evicted, even with memory to spare, once they hide this fraction of an index.
pub const DELETED_DIVISOR: usize = 4;
/// How many of them are put in line for that in one turn with the lock.
pub const TOMBSTONES_PER_STEP: usize = 4096;
/// A closed key up to this size may keep its contents in the index. A larger one would have a
/// chunk almost to itself.
pub const STORED_INLINE_BYTES_MAX: usize = 2 * KIB;
/// At most how many of the next keys are read along with one, when they are used in order. Half of it is
/// as much as many workers take between two syncs.
pub const NEIGHBOURS_AHEAD: usize = 512;
/// Replaying changes to this many neighbouring keys on disk takes about as long as one read.
pub const NEIGHBOURS_PER_READ: u32 = 16;
/// A table keeps the leaf of its index that it searched last, unless very long names make that larger.
pub const FINGER_BYTES_MAX: usize = 64 * KIB;
/// How many series of neighbouring names are remembered: more than the queues that are
/// commonly filled at once.
pub const RECENT_SERIES: usize = 256;
/// A leaf's patch takes at most this fraction of a chunk. A parent holds the patches of all its
/// children, and is read and written whole.
pub const PATCH_BYTES_DIVISOR: usize = 16;
/// The same in the index of keys, where a parent is rewritten for many changes at once.
pub const DENSE_PATCH_BYTES_DIVISOR: usize = 8;
/// It has at most one change for this many entries, since what it removes still takes disk space.
pub const PATCH_CHANGES_DIVISOR: u64 = 2;
/// After an edit an inner node stays in RAM this many times as long as a leaf. Without it, none of
/// its leaves can be patched or searched by their sketches.
pub const INNER_PATIENCE: u32 = 8;
/// What a key that is watched or waited for takes beside its name, with its part of a growing table.
pub const INTERESTING_KEY_BYTES: usize = 400;
/// What each waiter or watch on it adds, beside another copy of the name.
pub const INTEREST_BYTES: usize = 96;
/// A table of such keys keeps room for this many, so that ordinary use never resizes it.
pub const INTERESTS_SPARE: usize = 256;

/// How many times of last use the keys on disk share. More make their idle times finer.
pub const SHARED_ACCESS_TIMES: usize = 16 << 10;
