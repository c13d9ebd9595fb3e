//! Follows the memory that the process holds beside the engine's data.

use std::sync::atomic::Ordering;

use super::{Caller, Runtime};
use crate::tuning::memory::FREED_BYTES_MAX;

impl Runtime {
    /// Measures it, and says whether it is changing.
    pub(super) fn measure_memory(&self) -> bool {
        let options = self.state().options.clone();
        let Some(probe) = options.memory_probe else {
            return false;
        };
        options.memory_release.inspect(|release| release(options.memory_bytes + FREED_BYTES_MAX));
        let process_bytes = probe();
        self.update(|state| {
            let foreign_bytes = state.foreign_bytes(process_bytes);
            state.memory.observe_foreign(foreign_bytes)
        })
    }

    /// Waits until the data has made way for `bytes` more of it, as far as it can.
    pub async fn make_room_in_memory(&self, bytes: usize, caller: Caller) {
        self.lock_as(caller).await.state().expect_memory(bytes);
        if self.threads && self.lacks_room.load(Ordering::SeqCst) {
            // If the engine has stopped, the next transaction says so.
            _ = self.health().wait_until(|| !self.lacks_room.load(Ordering::SeqCst)).await;
            // This returns the pages that the keys have left.
            self.lock_as(caller).await.state().expect_memory(bytes);
        }
    }
}
