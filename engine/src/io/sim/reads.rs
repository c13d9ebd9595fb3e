//! Submitted reads that stay pending until a test completes them.
//!
//! A read takes its bytes when it completes. So it sees what happened to its file meanwhile, as a
//! read that is slow in the kernel would.

use super::SimDisk;
use crate::io::Read;

#[derive(Default)]
pub(super) struct PendingReads {
    is_holding: bool,
    /// The oldest first.
    reads: Vec<Read>,
}

impl SimDisk {
    /// Makes submitted reads wait for [`SimDisk::complete_read`]. Turning this off completes all
    /// that are pending. The copy that a restart makes has it off.
    pub fn hold_reads(&self, hold: bool) {
        self.reads.lock().is_holding = hold;
        while !hold && self.complete_read(0) {}
    }

    /// How many submitted reads have not completed.
    pub fn pending_reads(&self) -> usize {
        self.reads.lock().reads.len()
    }

    /// Completes one pending read, counted from the oldest. False if there are not so many.
    pub fn complete_read(&self, index: usize) -> bool {
        let mut pending = self.reads.lock();
        let read = (index < pending.reads.len()).then(|| pending.reads.remove(index));
        // A completion may submit further reads.
        drop(pending);
        read.map(complete).is_some()
    }

    pub(super) fn start_reads(&self, mut reads: Vec<Read>) {
        let mut pending = self.reads.lock();
        if pending.is_holding {
            pending.reads.append(&mut reads);
        }
        drop(pending);
        reads.into_iter().for_each(complete);
    }
}

fn complete(read: Read) {
    let mut bytes = Vec::new();
    let keep = &mut |found: &[u8]| bytes.extend_from_slice(found);
    let outcome = read.file.read(read.offset, read.len, keep);
    (read.done)(outcome.map(|()| &bytes[..]));
}
