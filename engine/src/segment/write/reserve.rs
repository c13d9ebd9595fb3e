//! Space held back for when the disk fills without warning.
//!
//! Free space is watched, but a quota or another program can take it at once. Then this file gives
//! way, so that a checkpoint and the journal of pops still fit. It shrinks a piece at a time, and its
//! last part becomes a journal file without ever being free, since the other program may be waiting
//! to take whatever is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::io::{BLOCK_BYTES, Caching, Mode};
use crate::segment::{Directory, FileName, NamedFile};
use crate::tuning::disk::RESERVE_PIECES;

pub(crate) struct Reserve {
    directory: Arc<Directory>,
    /// The size that it was last restored to, which sets the size of a piece.
    full_bytes: AtomicU64,
    /// The file's length. Locked while that changes.
    held_bytes: Mutex<u64>,
}

impl Reserve {
    /// One that holds nothing.
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, full_bytes: AtomicU64::new(0), held_bytes: Mutex::new(0) }
    }

    /// Keeps the file that an earlier run has left, since on a full disk it could not be made again.
    pub fn take_over(directory: Arc<Directory>) -> Result<Self> {
        let found = directory.list()?.into_iter().find(|(name, _)| *name == FileName::Reserve);
        let bytes = found.map_or(0, |(_, bytes)| bytes);
        let reserve = Self { directory, full_bytes: bytes.into(), held_bytes: Mutex::new(bytes) };
        // A copy of the file may lack its blocks. If they cannot be had now, it merely helps less.
        match (bytes > 0).then(|| reserve.open()?.allocate(bytes)) {
            Some(Err(error)) if !matches!(error, Error::DiskFull(_)) => Err(error),
            _ => Ok(reserve),
        }
    }

    pub fn held_bytes(&self) -> u64 {
        *self.held_bytes.lock()
    }

    /// Runs `allocate`, and while the disk is full runs it again with less in reserve.
    pub fn spend_on<T>(&self, allocate: impl FnMut() -> Result<T>) -> Result<T> {
        self.spend_down_to(0, allocate)
    }

    /// Like [`Reserve::spend_on`], but keeps `least_bytes`.
    pub fn spend_down_to<T>(
        &self,
        least_bytes: u64,
        mut allocate: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match allocate() {
                Err(Error::DiskFull(_)) if self.release_piece(least_bytes)? => {}
                outcome => return outcome,
            }
        }
    }

    fn release_piece(&self, least_bytes: u64) -> Result<bool> {
        let mut held_bytes = self.held_bytes.lock();
        if *held_bytes <= least_bytes {
            return Ok(false);
        }
        let piece_bytes = self.full_bytes.load(Ordering::Relaxed) / RESERVE_PIECES + 1;
        let bytes = held_bytes.saturating_sub(piece_bytes.next_multiple_of(BLOCK_BYTES as u64));
        self.open()?.truncate(bytes.max(least_bytes))?;
        *held_bytes = bytes.max(least_bytes);
        Ok(true)
    }

    /// Gives the file another name, if it is at least `bytes` long, and cuts it to that.
    pub fn hand_over(&self, name: FileName, bytes: u64) -> Result<Option<NamedFile>> {
        let mut held_bytes = self.held_bytes.lock();
        if *held_bytes < bytes {
            return Ok(None);
        }
        self.directory.rename(FileName::Reserve, name)?;
        *held_bytes = 0;
        let file = self.directory.open(name, Mode::Write(Caching::Direct))?;
        file.truncate(bytes)?;
        Ok(Some(file))
    }

    /// Brings the file to `bytes`, if there is room for that and for `headroom_bytes` beside it.
    /// False if the filesystem has less room than it reports, as under a quota.
    pub fn restore(&self, bytes: u64, headroom_bytes: u64) -> Result<bool> {
        let mut held_bytes = self.held_bytes.lock();
        self.full_bytes.store(bytes, Ordering::Relaxed);
        let lacks_bytes = bytes.saturating_sub(*held_bytes);
        if *held_bytes == bytes
            || lacks_bytes > 0 && self.directory.space()?.free_bytes < lacks_bytes + headroom_bytes
        {
            return Ok(true);
        }
        let resize = || {
            let file = match *held_bytes {
                0 => {
                    self.directory.remove(FileName::Reserve)?;
                    self.directory.open(FileName::Reserve, Mode::Create(Caching::Direct))?
                }
                _ => self.open()?,
            };
            if lacks_bytes > 0 {
                // Only an allocation shows what a quota allows.
                file.allocate(bytes + headroom_bytes)?;
            }
            file.truncate(bytes)
        };
        match resize() {
            Err(Error::DiskFull(_)) => return Ok(false),
            outcome => outcome?,
        }
        *held_bytes = bytes;
        Ok(true)
    }

    fn open(&self) -> Result<NamedFile> {
        self.directory.open(FileName::Reserve, Mode::Write(Caching::Direct))
    }
}
