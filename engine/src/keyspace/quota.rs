//! Bounds a step of work by its keys and by the length of their names.

use crate::tuning::memory::STEP_NAME_BYTES;

/// How many more keys a step may take. The first always fits, however long its name is.
pub(crate) struct Quota {
    keys: usize,
    name_bytes: usize,
}

impl Quota {
    pub fn new(keys: usize) -> Self {
        Self { keys, name_bytes: STEP_NAME_BYTES }
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.keys == 0 || self.name_bytes == 0
    }

    /// Counts a key whose name has this length.
    #[inline]
    pub fn take(&mut self, name_bytes: usize) {
        self.keys = self.keys.saturating_sub(1);
        self.name_bytes = self.name_bytes.saturating_sub(name_bytes);
    }
}
