//! How much memory the process holds. This needs jemalloc as the global allocator.

use parking_lot::Mutex;
use tikv_jemalloc_ctl::{Access, Name, epoch, stats};

/// The allocator's map has eight bytes for each page.
const BYTES_PER_PAGE_MAP_BYTE: usize = 4096 / 8;
/// The program's code is resident too, and would leave too little of the margin for bursts. So this
/// much of it comes out of the budget: all but about 8 MB of a release's 12 to 15 MB. A debug build
/// has far more, of which the tests count 11 MB.
const CODE_BYTES: u64 = if cfg!(debug_assertions) { 3 << 20 } else { 6 << 20 };

/// What the engine must fit into the budget: the pages in use, what the allocator keeps about them,
/// and a part of the code.
pub fn probe() -> u64 {
    // SAFETY: this key is a `size_t`, and any thread may read it.
    #[allow(unsafe_code)]
    let page_map = unsafe { Name::<usize>::new(b"stats.metadata_rtree\0") };
    let measure = || {
        epoch::advance()?;
        // The map of pages counts megabytes at a time, but only its entries in use are resident.
        let (active, unused) = (stats::active::read()?, page_map?.read()?);
        let metadata = stats::metadata::read()?.saturating_sub(unused);
        tikv_jemalloc_ctl::Result::Ok(active + active / BYTES_PER_PAGE_MAP_BYTE + metadata)
    };
    measure().unwrap_or(0) as u64 + CODE_BYTES
}

/// Gives freed pages back to the kernel now, if with them the heap passes `bytes_max`.
/// The allocator would keep them for a moment, and one large allocation cannot reuse them.
pub fn release_freed(bytes_max: u64) {
    let resident_bytes = epoch::advance().and_then(|_| stats::resident::read()).unwrap_or(0);
    if resident_bytes as u64 + CODE_BYTES > bytes_max {
        // SAFETY: this key is an `ssize_t`, and any thread may read and write it.
        #[allow(unsafe_code)]
        let decay = unsafe { Name::<isize>::new(b"arena.0.dirty_decay_ms\0") };
        // Setting the time for which they are kept to zero releases them. The lock keeps a second
        // caller from taking that zero for the setting.
        static RELEASING: Mutex<()> = Mutex::new(());
        let _turn = RELEASING.lock();
        _ = decay.and_then(|decay| decay.write(decay.update(0)?));
    }
}

/// Turns transparent huge pages off for this process. With them, touching one byte can make 2 MiB
/// resident, and freed memory is not given back.
pub fn refuse_huge_pages() {
    _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// The bytes in live allocations.
pub fn allocated_bytes() -> u64 {
    epoch::advance().and_then(|_| stats::allocated::read()).unwrap_or(0) as u64
}

/// The resident set, now and at its largest.
pub fn resident_bytes() -> (u64, u64) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    (field("VmRSS:").unwrap_or(0) * 1024, field("VmHWM:").unwrap_or(0) * 1024)
}
