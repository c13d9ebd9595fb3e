//! Follows the memory that the process holds beside the engine's data.

use std::sync::atomic::Ordering;

use super::{Caller, Runtime};
use crate::tuning::memory::{FOREIGN_STEP_BYTES, FREED_BYTES_MAX};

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

    /// Waits until the data has made way for `bytes` more of it, as far as it can. If the engine
    /// stops meanwhile, the next transaction says so.
    pub async fn make_room_in_memory(&self, bytes: usize, caller: Caller) {
        let (holds_large_values, ticket) = {
            let mut session = self.lock_as(caller).await;
            (self.is_serving() && session.state().holds_large_values(), session.finish())
        };
        if holds_large_values && self.threads {
            _ = self.durable(ticket, caller).await;
        }
        // What leaves frees fewer pages than bytes, which only the next measurement shows.
        let mut least_bytes = 0;
        while let Some(foreign_bytes) = self.expect_memory(bytes, caller).await
            && foreign_bytes >= least_bytes
        {
            least_bytes = foreign_bytes + FOREIGN_STEP_BYTES;
            let has_room = || !self.threads || !self.lacks_room.load(Ordering::SeqCst);
            _ = self.health().wait_until(has_room).await;
        }
        if least_bytes > 0 && bytes > 0 {
            self.lock_as(caller).await.state().repack_if_squeezed(bytes);
        }
    }

    async fn expect_memory(&self, bytes: usize, caller: Caller) -> Option<usize> {
        self.lock_as(caller).await.state().expect_memory(bytes)
    }
}
