//! How much memory the process holds, or is about to. This needs jemalloc as the global allocator.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tikv_jemalloc_ctl::{Access, Name, epoch, stats};

/// The sum of all [`Claim`]s.
static CLAIMED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Memory that counts as used before it is allocated, so that the engine makes room for it.
#[derive(Default)]
pub struct Claim(usize);

impl Claim {
    /// Claims `bytes` until it is dropped.
    pub fn new(bytes: usize) -> Claim {
        CLAIMED_BYTES.fetch_add(bytes, Relaxed);
        Claim(bytes)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.0 > 0 {
            CLAIMED_BYTES.fetch_sub(self.0, Relaxed);
        }
    }
}

/// What the engine must fit into the budget: the pages in use, what the allocator keeps about them,
/// and the claims.
pub fn probe() -> u64 {
    let used_bytes = epoch::advance()
        .and_then(|_| Ok(stats::active::read()? + stats::metadata::read()?))
        .unwrap_or(0);
    (used_bytes + CLAIMED_BYTES.load(Relaxed)) as u64
}

/// Gives freed pages back to the kernel now, if they could take the process past `budget_bytes`.
/// The allocator would keep them for a moment, and one large allocation cannot reuse them.
pub fn release_freed(budget_bytes: u64) {
    let resident_bytes = epoch::advance().and_then(|_| stats::resident::read()).unwrap_or(0);
    if (resident_bytes + CLAIMED_BYTES.load(Relaxed)) as u64 > budget_bytes {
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
