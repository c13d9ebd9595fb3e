//! How much memory the process holds. The allocator's figures need jemalloc to be the global one.

use tikv_jemalloc_ctl::{epoch, stats};

/// The bytes in pages that hold live allocations.
pub fn active_bytes() -> u64 {
    // The allocator refreshes its statistics only when asked to.
    epoch::advance().and_then(|_| stats::active::read()).unwrap_or(0) as u64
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
