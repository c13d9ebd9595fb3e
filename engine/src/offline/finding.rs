//! What is wrong with a store, and what that costs.

use std::ops::Range;

use crate::error::{Error, Location, Result};
use crate::keyspace::{Db, Kind};

/// One fault.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// Where it is.
    pub at: Location,
    /// What is wrong there.
    pub problem: &'static str,
    /// What it does to the data.
    pub effect: Effect,
}

/// What a fault does to the data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// No key needs what is damaged.
    Nothing,
    /// A repair restored the bytes.
    Mended,
    /// A repair changed one byte so that the checksum holds. If the damage was wider than that
    /// byte, the record is now wrong and nothing shows it.
    Guessed,
    /// Entries cannot be read.
    Entries {
        /// Whose they are.
        key: KeyName,
        /// What they are to it, such as `elements` or `pending entries`.
        part: &'static str,
        /// Their positions, counted from 0 before any is removed.
        positions: Range<u64>,
        /// What the first one is filed under, such as a field or an ID, where that is known.
        label: Option<Vec<u8>>,
        /// Whether the key holds them twice, so that a repair restores them.
        has_copy: bool,
    },
    /// Whole keys are lost, or are back in an older state.
    Keys {
        /// Their names as far as the damaged bytes still show them.
        names: Vec<Vec<u8>>,
    },
    /// Keys on disk are lost with a chunk of their index.
    StoredKeys {
        /// Their database.
        db: Db,
        /// How many they are.
        count: u64,
        /// The names of those that the rest of the index mentions, up to a thousand.
        names: Vec<Vec<u8>>,
    },
    /// No key is lost, but the index of the keys on disk has to be rebuilt.
    Index,
    /// Transactions are lost, and with them the knowledge of which keys they changed.
    Transactions,
    /// A key's later changes do not fit what is known of it. Pushes onto a list are kept and its
    /// removals are not, so that elements may come back but none goes missing.
    LaterChanges {
        /// Which key.
        key: KeyName,
        /// The pushes that were kept.
        kept: u64,
        /// The other changes.
        dropped: u64,
    },
}

/// Which key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyName {
    /// Its database.
    pub db: Db,
    /// Its name.
    pub name: Vec<u8>,
    /// Its type, if that is known.
    pub kind: Option<Kind>,
}

/// Receives each fault as it is found.
pub(super) type Report<'a> = &'a mut dyn FnMut(Finding);

impl Finding {
    /// Passes on any error but damage, since an unreadable device says nothing about the data.
    pub(super) fn of(error: Error, effect: Effect) -> Result<Self> {
        match error {
            Error::Damaged(damage) => {
                Ok(Self { at: damage.at.clone(), problem: damage.problem, effect })
            }
            other => Err(other),
        }
    }
}

/// `None` for damage, which the caller has other means to report.
pub(super) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Damaged(_)) => Ok(None),
        outcome => outcome.map(Some),
    }
}
