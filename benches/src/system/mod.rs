//! What the operating system can tell about processes, disks and the machine.

mod disk;
mod interrupt;
mod process;
mod slow_disk;

pub use disk::{LoopMount, cached_bytes, disk_bytes, evict, scratch_folder, sync_filesystem};
pub use interrupt::{catch_interrupts, check_interrupt, pause, wait_for};
pub use process::{
    Stopwatch, Usage, cpu_seconds, describe_machine, peak_rss_bytes, process_group,
    raise_file_limit, read_bytes, rss_bytes, run_program, written_bytes,
};
pub use slow_disk::SlowDisk;

pub const MIB: u64 = 1 << 20;
