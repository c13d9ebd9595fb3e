//! A snapshot's claim on the records that were live when it was taken.

use std::sync::{Arc, OnceLock};

use crate::error::{DiskLimit, Error};

/// Snapshots hold a clone. Each checkpoint starts a new pin, and what it finds dead stays on disk
/// until the older pins are let go, or are revoked because the disk is about to run out.
#[derive(Clone, Default)]
pub(crate) struct Pin(Arc<OnceLock<DiskLimit>>);

impl Pin {
    pub fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1 && self.0.get().is_none()
    }

    /// How many snapshots share it.
    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    /// From now on a holder's reads may fail. Checksums keep them from returning other bytes.
    pub fn revoke(&self, limit: DiskLimit) {
        _ = self.0.set(limit);
    }

    /// Keeps a record that was freed under a snapshot from passing for damage.
    pub fn explain(&self, error: Error) -> Error {
        match (self.0.get(), error) {
            (Some(&limit), Error::Damaged(_)) => Error::DiskFull(limit),
            (_, error) => error,
        }
    }
}
