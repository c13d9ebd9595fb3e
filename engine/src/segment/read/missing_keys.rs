//! The keys on disk that a try has looked for.
//!
//! A few are fetched like any other record. The chunks of many would not fit in memory together, so
//! those are loaded in steps before the next try. A key stays in RAM without the chunk that it came from.

use std::collections::BTreeSet;

use super::Reads;
use crate::error::{Error, Result};
use crate::tuning::read::{LOADED_KEY_BYTES, LOADS_PER_TRANSACTION, LOOKUPS_PER_FETCH};

/// The number of a table, and a name in it.
pub(crate) type KeyName = (u16, Box<[u8]>);

#[derive(Default)]
pub(crate) struct MissingKeys {
    names: BTreeSet<KeyName>,
    /// What they will take once loaded.
    bytes: usize,
    /// The same for those that were loaded for earlier tries.
    loaded_bytes: usize,
    is_over_limit: bool,
}

impl MissingKeys {
    #[inline]
    pub fn begin_try(&mut self) {
        if self.bytes > 0 {
            (self.names, self.bytes, self.is_over_limit) = Default::default();
        }
    }

    /// Whether they are too many for one fetch.
    pub fn are_many(&self) -> bool {
        self.names.len() > LOOKUPS_PER_FETCH
    }

    /// Whether loading them is of no use: they do not fit, or keep leaving RAM before they are used.
    pub fn are_too_many(&self) -> bool {
        self.are_many() && self.is_over_limit
    }
}

impl Reads {
    /// Looks for a key on disk, unless many have missed already. Keys that take more than
    /// `bytes_max` together are not noted.
    pub fn look_up_key<T>(
        &mut self,
        (table, name): (u16, &[u8]),
        bytes_max: usize,
        look_up: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = if self.keys.names.len() < LOOKUPS_PER_FETCH || self.blocking {
            look_up(self)
        } else {
            (self.missed, self.is_unanswered) = (true, true);
            Err(Error::Retry)
        };
        let keys = &mut self.keys;
        if matches!(outcome, Err(Error::Retry))
            && !keys.are_too_many()
            && keys.names.insert((table, name.into()))
        {
            keys.bytes += name.len() + LOADED_KEY_BYTES;
            keys.is_over_limit = keys.bytes > bytes_max
                || keys.loaded_bytes + keys.bytes > LOADS_PER_TRANSACTION * bytes_max;
        }
        outcome
    }

    /// The keys to load. All else is let go, since those loads need grants of their own.
    pub fn take_missing_keys(&mut self) -> Vec<KeyName> {
        let MissingKeys { names, bytes, loaded_bytes, .. } = std::mem::take(&mut self.keys);
        self.clear();
        self.keys.loaded_bytes = loaded_bytes + bytes;
        Vec::from_iter(names)
    }
}
