//! The space that the backups beside the store keep.
//!
//! It grows whenever the store drops a file that a backup shares, and measuring it takes a system call
//! for each file. So a thread does that now and then, and INFO and the metrics show its last result.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use forebay_engine::{BackupList, Backups, Error};
use parking_lot::Mutex;

use crate::tuning::{BACKUP_MEASURING_PAUSE, BACKUP_MEASURING_REST_FACTOR};

/// What the last measurement has found.
#[derive(Clone, Copy, Default)]
pub struct BackupUsage {
    /// How many backups there are.
    pub count: usize,
    /// What removing all of them would free.
    pub kept_bytes: u64,
}

/// The backups of the daemon's store.
pub struct BackupWatch {
    /// It is locked during a measurement, so that an older one cannot replace a newer.
    backups: Mutex<Backups>,
    usage: Mutex<BackupUsage>,
}

impl BackupWatch {
    /// Starts the thread, which ends soon after the watch is dropped.
    pub fn start(dir: &Path) -> Arc<BackupWatch> {
        let watch =
            Arc::new(BackupWatch { backups: Backups::of(dir).into(), usage: Mutex::default() });
        let weak = Arc::downgrade(&watch);
        let keep_measuring = move || {
            while let Some(watch) = weak.upgrade() {
                let started = Instant::now();
                if let Err(error) = watch.measure() {
                    tracing::debug!(%error, "cannot measure the backups");
                }
                drop(watch);
                std::thread::sleep(
                    BACKUP_MEASURING_PAUSE + started.elapsed() * BACKUP_MEASURING_REST_FACTOR,
                );
            }
        };
        let thread = std::thread::Builder::new().name("forebay-backups".into());
        if let Err(error) = thread.spawn(keep_measuring) {
            tracing::warn!(%error, "the space that backups keep is measured only by BACKUPS LIST");
        }
        watch
    }

    /// This does not wait for the disk.
    pub fn usage(&self) -> BackupUsage {
        *self.usage.lock()
    }

    /// Lists the backups as they are now. This blocks.
    pub fn measure(&self) -> Result<BackupList, Error> {
        let backups = self.backups.lock();
        let list = backups.list()?;
        *self.usage.lock() = BackupUsage { count: list.backups.len(), kept_bytes: list.kept_bytes };
        Ok(list)
    }

    /// Removes one, and says whether it was there. This blocks.
    pub fn remove(&self, name: &str) -> Result<bool, Error> {
        let was_there = self.backups.lock().remove(name)?;
        _ = self.measure();
        Ok(was_there)
    }
}
