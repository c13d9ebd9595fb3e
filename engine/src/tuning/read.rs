//! How much is read at once, and how far ahead.

use super::{KIB, MIB};

/// The narrowest read-ahead window: a couple of chunks, for when very many queues compete.
pub const WINDOW_BYTES_MIN: usize = 16 * KIB;
/// The widest, which keeps a fast disk busy for a single consumer.
pub const WINDOW_BYTES_MAX: usize = 8 * MIB;
/// A window is refilled in this many steps, since a burst of reads would delay the journal's sync.
pub const READ_AHEAD_STEPS: u64 = 8;
/// What a pipeline's later requests may ask for while one waits, as a fraction of the window.
pub const PREFETCH_WINDOW_DIVISOR: usize = 2;
/// Each of them runs twice, so no more are tried after this many in a row that lacked nothing new.
pub const FRUITLESS_PREFETCHES_MAX: u32 = 16;
/// Reading over a gap this small is cheaper than one more request.
pub const GAP_BYTES_MAX: u64 = 16 * KIB as u64;
/// The same for a segment's index, in slots: one block of it.
pub const GAP_SLOTS_MAX: u32 = 1024;
/// Longer reads are no quicker, and keep their first record waiting.
pub const READ_BYTES_MAX: u64 = 512 * KIB as u64;
/// What the buffers of background reads may hold together, lent or idle, apart from one larger read.
pub const BUFFERS_BYTES_MAX: usize = 4 * MIB;
/// How far a transaction that reads in place reads along a file: the time of a few short reads.
pub const STRETCH_BYTES_MAX: u64 = 128 * KIB as u64;
/// How many such stretches it keeps: chunks and values, and the indexes of their segments.
pub const STRETCHES_MAX: usize = 4;
/// How much of a long range is in memory at once: about what a socket takes in one send.
pub const RANGE_BATCH_BYTES: u64 = 256 * KIB as u64;
/// How many keys' ranges can be asked for in turn and still share their snapshots.
pub const SHARED_COPIES: usize = 8;
/// How far a search for a value reads ahead once it has proved to be long.
pub const SCAN_AHEAD_BYTES: u64 = MIB as u64;
/// How far the index of keys is read ahead at most, when they are used in its order. It holds more
/// small jobs than many workers take between two syncs, after which such reads start.
pub const INDEX_AHEAD_BYTES: u64 = 256 * KIB as u64;
/// That is done again after this many keys, which is a small part of it for jobs of up to 2 KiB.
pub const LOADS_PER_HINT: u32 = 32;
/// How many of its deadlines are read ahead while keys expire: a few leaves.
pub const DEADLINES_AHEAD: u64 = 512;
/// The most segments that are open for reading. With the default size they cover 64 GiB.
pub const DESCRIPTORS_MAX: u64 = 4096;
/// Segment indexes beyond this stay on disk, which costs their records one more read.
pub const INDEX_BYTES_MAX: usize = MIB;
/// When the lowest members of a sorted set go and their index is on disk, that of this many more is
/// read with it. The reads overlap, so they take little longer than one.
pub const UNINDEXED_AHEAD: u64 = 16;
/// A transaction that wants no more than this, a few chunks or an ordinary job, does not wait in
/// line behind those that want much.
pub const SMALL_GRANT_BYTES: usize = 64 * KIB;
/// This much of a reply needs no loan, so that small replies touch no shared total.
pub const UNCOUNTED_REPLY_BYTES: usize = 16 * KIB;
/// What a value that a reply refers to takes, from its check until it is sent.
pub const REFERENCE_BYTES: usize = 384;
/// What a zstd decoder takes beside its window.
pub const DECODER_BYTES: usize = 512 * KIB;
/// Its window at the usual levels of compression.
pub const DECODER_WINDOW_BYTES: usize = 2 * MIB;
/// One fetch is for at most this many keys on disk, each of which may need a chunk of its own.
pub const LOOKUPS_PER_FETCH: usize = 64;
/// About what such a key takes once it is loaded, beside its name.
pub const LOADED_KEY_BYTES: usize = 128;
/// A transaction whose keys have been loaded this often over reads in place, rather than starve.
pub const LOADS_PER_TRANSACTION: usize = 4;
