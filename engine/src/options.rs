//! The settings of an engine.

use crate::error::{Error, Result};
use crate::io::{BLOCK_BYTES, Backend};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The smallest segment, which a very small disk may force.
pub(crate) const SEGMENT_BYTES_MIN: u64 = 16 * BLOCK_BYTES as u64;

/// When writes reach the device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fsync {
    /// Before they are acknowledged: they survive power loss.
    #[default]
    Always,
    /// Within about a second. They reach the kernel before they are acknowledged, so they
    /// survive the death of the process.
    EverySecond,
}

/// How an engine uses memory and disk. None of it is stored: any options open any store.
#[derive(Debug, Clone)]
pub struct Options {
    /// When writes reach the device.
    pub fsync: Fsync,
    /// The memory budget. Past it data moves to disk.
    pub memory_bytes: u64,
    /// The disk budget. Near it writes that add data are refused.
    pub disk_bytes: Option<u64>,
    /// Larger values live in the value log, and lists hold a reference to them.
    pub offload_bytes: usize,
    /// The zstd level for spilled chunks and compacted values; 0 turns compression off.
    pub compression: i32,
    /// The most that one counted pop may return. Half of the memory budget caps it too.
    pub reply_bytes: u64,
    /// The size of a log file, and so the unit in which disk space returns. A disk or disk
    /// budget under 64 times this gets smaller segments.
    pub segment_bytes: u64,
    /// The size of the chunks in which small elements are packed, spilled and read.
    pub chunk_bytes: usize,
    /// What reads the disk.
    pub backend: Backend,
    /// How many of the busiest lists and streams [`Txn::queue_traffic`](crate::Txn::queue_traffic)
    /// reports. With 0 nothing is counted.
    pub counted_queues_max: usize,
    /// Reports the bytes that the whole process has allocated. With it the budget also covers
    /// the application's memory, for which the engine makes room.
    pub memory_probe: Option<fn() -> u64>,
    /// Has the allocator return freed pages to the kernel, if it holds more than the bytes given.
    /// With [`Options::memory_probe`], it is called once the engine has made room.
    pub memory_release: Option<fn(u64)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fsync: Fsync::Always,
            memory_bytes: 256 * MIB,
            disk_bytes: None,
            offload_bytes: 1024,
            compression: 1,
            reply_bytes: 128 * MIB,
            segment_bytes: 16 * MIB,
            chunk_bytes: 8192,
            backend: Backend::Auto,
            counted_queues_max: 0,
            memory_probe: None,
            memory_release: None,
        }
    }
}

impl Options {
    /// Checks each setting's range.
    pub fn validate(&self) -> Result<()> {
        let ranges = [
            ("maxmemory", self.memory_bytes, 16 * KIB, 1 << 60),
            ("maxdisk", self.disk_bytes.unwrap_or(MIB), MIB, 1 << 62),
            ("offload-threshold", self.offload_bytes as u64, 0, MIB),
            ("segment-size", self.segment_bytes, SEGMENT_BYTES_MIN, 1024 * MIB),
            ("chunk-size", self.chunk_bytes as u64, 32, MIB),
        ];
        for (name, value, least, most) in ranges {
            if !(least..=most).contains(&value) {
                return Err(Error::invalid(format!(
                    "{name} must be from {least} to {most} bytes, not {value}"
                )));
            }
        }
        if !(-7..=22).contains(&self.compression) {
            return Err(Error::invalid("compression-level must be from -7 to 22"));
        }
        Ok(())
    }

    /// Checks them for a member of a group.
    pub(crate) fn validate_for_group(&self) -> Result<()> {
        if self.fsync != Fsync::Always {
            return Err(Error::invalid(
                "appendfsync must be always in a group, since a node that forgets a write can make \
                 the others lose it",
            ));
        }
        self.validate()
    }
}
