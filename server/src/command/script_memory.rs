//! The memory that the engine has left to a request's scripts.
//!
//! A script may take half of the budget, but the engine cannot keep that free for the rare one that
//! does. So a script starts with a little, which the margin of the budget covers. It gets more as it
//! runs if the cache can give that up. Otherwise it is undone, and runs again with more once keys
//! have gone to disk.

use forebay_engine::Txn;

use crate::memory::Claim;
use crate::script::with_copies;
use crate::tuning;

pub(super) struct ScriptMemory {
    granted_bytes: usize,
    claim: Claim,
    /// Whether the engine has yet to make room for the grant.
    is_pending: bool,
}

impl Default for ScriptMemory {
    fn default() -> ScriptMemory {
        let granted_bytes = tuning::SCRIPT_FIRST_GRANT_BYTES;
        ScriptMemory { granted_bytes, claim: Claim::default(), is_pending: false }
    }
}

impl ScriptMemory {
    /// By how much Lua's heap may grow in one script.
    pub fn granted_bytes(&self) -> usize {
        self.granted_bytes
    }

    /// Doubles the grant of a running script that has nearly used it, if there is room at once.
    pub fn try_grow(&mut self, txn: &mut Txn, bytes_max: usize) -> bool {
        let wanted_bytes = (2 * self.granted_bytes).min(bytes_max);
        self.claim = Claim::new(with_copies(wanted_bytes).saturating_sub(self.granted_bytes));
        let has_room = txn.fit_memory() <= tuning::MEMORY_STEP_BYTES as u64;
        if has_room {
            self.granted_bytes = wanted_bytes;
        }
        has_room
    }

    /// Raises the grant for the next try.
    pub fn grow_for_next_try(&mut self, bytes_max: usize) {
        self.granted_bytes = (tuning::SCRIPT_GRANT_GROWTH * self.granted_bytes).min(bytes_max);
        (self.claim, self.is_pending) = (Claim::new(with_copies(self.granted_bytes)), true);
    }

    /// Says, once, that room must be made before the next try.
    pub fn take_pending(&mut self) -> bool {
        std::mem::take(&mut self.is_pending)
    }
}
