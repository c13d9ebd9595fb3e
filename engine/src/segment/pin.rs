//! Readers' claims on records that may have died since they were asked for.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::SegmentId;
use crate::error::{DiskLimit, Error, Result};

/// Snapshots hold a clone. Each checkpoint starts a new pin, and what it finds dead stays on disk
/// until the older pins are let go, or are revoked because the disk is about to run out.
#[derive(Clone, Default)]
pub(crate) struct Pin(Arc<OnceLock<DiskLimit>>);

/// A way to a pin that holds nothing by itself.
#[derive(Clone)]
pub(crate) struct WeakPin(Weak<OnceLock<DiskLimit>>);

impl WeakPin {
    /// `None` once what the pin kept has been let go.
    pub fn upgrade(&self) -> Option<Pin> {
        self.0.upgrade().map(Pin)
    }
}

impl Pin {
    pub fn downgrade(&self) -> WeakPin {
        WeakPin(Arc::downgrade(&self.0))
    }

    /// Fails once it has been revoked.
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |&limit| Err(Error::DiskFull(limit)))
    }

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

/// The segments that replies refer to. These pins are never revoked, since a reply may be the only
/// way to an element that has been popped. In return each keeps just one file.
#[derive(Clone, Default)]
pub(crate) struct SegmentPins(Arc<Mutex<BTreeMap<SegmentId, usize>>>);

/// Keeps a segment from being freed or compacted.
pub(crate) struct SegmentPin(SegmentPins, SegmentId);

impl SegmentPins {
    pub fn pin(&self, id: SegmentId) -> SegmentPin {
        *self.0.lock().entry(id).or_default() += 1;
        SegmentPin(self.clone(), id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn contains(&self, id: SegmentId) -> bool {
        self.0.lock().contains_key(&id)
    }
}

impl Drop for SegmentPin {
    fn drop(&mut self) {
        let mut pins = self.0.0.lock();
        let holders = pins.entry(self.1).or_insert(1);
        *holders -= 1;
        if *holders == 0 {
            pins.remove(&self.1);
        }
    }
}
