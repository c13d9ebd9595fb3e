//! Space held back for when the disk fills without warning.
//!
//! Free space is watched, but a quota or another program can take it at once. Then this file is
//! removed, so that a checkpoint and the journal of pops still fit, and the store counts as full
//! until the file can be made again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::io::{Caching, Mode};
use crate::segment::{Directory, FileName};

pub(crate) struct Reserve {
    directory: Arc<Directory>,
    pub bytes: u64,
    held: AtomicBool,
    changing: Mutex<()>,
}

impl Reserve {
    pub fn new(directory: Arc<Directory>, bytes: u64) -> Self {
        Self { directory, bytes, held: AtomicBool::new(false), changing: Mutex::new(()) }
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Ordering::Relaxed)
    }

    /// Runs `allocate`, and once more without the reserve if the disk is full.
    pub fn spend_on<T>(&self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        match allocate() {
            Err(Error::DiskFull(_)) => self.release().and_then(|()| allocate()),
            outcome => outcome,
        }
    }

    pub fn release(&self) -> Result<()> {
        let _changing = self.changing.lock();
        if self.held.swap(false, Ordering::Relaxed) {
            tracing::warn!("the disk is full: refusing new data until there is room");
        }
        self.directory.remove(FileName::Reserve)
    }

    /// Makes the file if there is room for it and for `headroom_bytes` beside it.
    pub fn restore(&self, headroom_bytes: u64) -> Result<()> {
        let _changing = self.changing.lock();
        self.directory.remove(FileName::Reserve)?;
        if self.directory.space()?.free_bytes < self.bytes + headroom_bytes {
            return Ok(());
        }
        // Only an allocation shows what a quota allows.
        let made = self.directory.open(FileName::Reserve, Mode::Create(Caching::Direct)).and_then(
            |file| {
                file.allocate(self.bytes + headroom_bytes)?;
                file.truncate(self.bytes)
            },
        );
        self.held.store(made.is_ok(), Ordering::Relaxed);
        match made {
            Err(Error::DiskFull(_)) => self.directory.remove(FileName::Reserve),
            outcome => outcome,
        }
    }
}
