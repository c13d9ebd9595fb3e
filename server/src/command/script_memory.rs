//! The memory that the engine has left to a request's scripts.
//!
//! A script may take half of the budget, but the engine cannot keep that free for the rare one that
//! does. So a script starts with a little, which the margin of the budget covers. It gets more as it
//! runs if the cache can give that up. Otherwise it is undone, and runs again with more once keys
//! have gone to disk.

use forebay_engine::{Error, Txn};

use crate::script::with_copies;
use crate::tuning;

pub(super) struct ScriptMemory {
    granted_bytes: usize,
}

impl Default for ScriptMemory {
    fn default() -> ScriptMemory {
        ScriptMemory { granted_bytes: tuning::SCRIPT_FIRST_GRANT_BYTES }
    }
}

impl ScriptMemory {
    /// By how much Lua's heap may grow in one script.
    pub fn granted_bytes(&self) -> usize {
        self.granted_bytes
    }

    /// Comes before each try. The cache may have taken back some of the room for an earlier grant.
    pub fn begin(&self, txn: &mut Txn) {
        if self.granted_bytes > tuning::SCRIPT_FIRST_GRANT_BYTES {
            txn.try_announce_memory(with_copies(self.granted_bytes));
        }
    }

    /// Doubles the grant of a running script that has nearly used it, if there is room at once.
    pub fn try_grow(&mut self, txn: &mut Txn, bytes_max: usize) -> bool {
        let wanted_bytes = (2 * self.granted_bytes).min(bytes_max);
        let has_room =
            txn.try_announce_memory(with_copies(wanted_bytes).saturating_sub(self.granted_bytes));
        if has_room {
            self.granted_bytes = wanted_bytes;
        }
        has_room
    }

    /// Raises the grant, and asks for another try once there is room for it.
    pub fn outgrow(&mut self, txn: &mut Txn, bytes_max: usize) -> Error {
        self.granted_bytes = (tuning::SCRIPT_GRANT_GROWTH * self.granted_bytes).min(bytes_max);
        txn.retry_with_memory(with_copies(self.granted_bytes))
    }
}
