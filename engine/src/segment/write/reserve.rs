//! Space held back for when the disk fills without warning.
//!
//! Free space is watched, but a quota or another program can take it at once. Then this file gives
//! way, so that a checkpoint and the journal of pops still fit. It shrinks a piece at a time, and its
//! last part becomes a journal file without ever being free, since the other program may be waiting
//! to take whatever is. For the same reason files that are no longer needed are kept as *scraps*
//! while the reserve is short, so that a drain pays for its own checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::io::{BLOCK_BYTES, Caching, Mode};
use crate::segment::{Directory, FileName, NamedFile};
use crate::tuning::disk::{RESERVE_PIECE_BYTES_MIN, RESERVE_PIECE_DIVISOR};

pub(crate) struct Reserve {
    directory: Arc<Directory>,
    /// The size that it was last to be restored to.
    full_bytes: AtomicU64,
    /// Locked while the files change.
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    file_bytes: u64,
    /// With their lengths. They are drafts, so a recovery removes them.
    scraps: Vec<(FileName, u64)>,
}

impl Held {
    fn bytes(&self) -> u64 {
        self.file_bytes + self.scraps.iter().map(|(_, bytes)| bytes).sum::<u64>()
    }

    /// Frees up to `bytes`, of the scraps first. False if nothing was left.
    fn release(&mut self, bytes: u64, directory: &Directory) -> Result<bool> {
        let (had_bytes, bytes) = (self.bytes(), bytes.next_multiple_of(BLOCK_BYTES as u64));
        while let cut_bytes @ 1.. = self.bytes() - had_bytes.saturating_sub(bytes) {
            let (name, file_bytes) = match self.scraps.last_mut() {
                Some((name, file_bytes)) => (*name, file_bytes),
                None => (FileName::Reserve, &mut self.file_bytes),
            };
            // Some filesystems free a removed file's blocks only later, so even the last are cut off.
            let left_bytes = file_bytes.saturating_sub(cut_bytes);
            directory.open(name, Mode::Write(Caching::Direct))?.truncate(left_bytes)?;
            *file_bytes = left_bytes;
            if let Some((name, _)) = self.scraps.pop_if(|(_, bytes)| *bytes == 0) {
                directory.remove(name)?;
            }
        }
        Ok(had_bytes > 0)
    }
}

impl Reserve {
    /// One that holds nothing.
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, full_bytes: AtomicU64::new(0), held: Mutex::default() }
    }

    /// Keeps the file that an earlier run has left, since on a full disk it could not be made again.
    pub fn take_over(directory: Arc<Directory>) -> Result<Self> {
        let found = directory.list()?.into_iter().find(|(name, _)| *name == FileName::Reserve);
        let bytes = found.map_or(0, |(_, bytes)| bytes);
        let held = Mutex::new(Held { file_bytes: bytes, scraps: Vec::new() });
        let reserve = Self { directory, full_bytes: bytes.into(), held };
        // A copy of the file may lack its blocks. If they cannot be had now, it merely helps less.
        match (bytes > 0).then(|| reserve.open()?.allocate(bytes)) {
            Some(Err(error)) if !matches!(error, Error::DiskFull(_)) => Err(error),
            _ => Ok(reserve),
        }
    }

    pub fn held_bytes(&self) -> u64 {
        self.held.lock().bytes()
    }

    /// Whether its own file has its full size.
    pub fn is_whole(&self) -> bool {
        self.held.lock().file_bytes >= self.full_bytes.load(Ordering::Relaxed)
    }

    /// Whether `bytes` are free beside what the reserve lacks. That much of the free space stands in
    /// for it, and may be all that the next checkpoint has.
    pub fn leaves_free(&self, bytes: u64) -> Result<bool> {
        let lacks_bytes = self.full_bytes.load(Ordering::Relaxed).saturating_sub(self.held_bytes());
        Ok(lacks_bytes == 0 || self.directory.space()?.free_bytes >= lacks_bytes + bytes)
    }

    /// Runs `allocate`, and while the disk is full runs it again with less in reserve.
    pub fn spend_on<T>(&self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        let most_bytes = self.full_bytes.load(Ordering::Relaxed) / RESERVE_PIECE_DIVISOR;
        let mut piece_bytes = RESERVE_PIECE_BYTES_MIN;
        loop {
            match allocate() {
                Err(Error::DiskFull(_))
                    if self.held.lock().release(piece_bytes, &self.directory)? => {}
                outcome => return outcome,
            }
            piece_bytes = (2 * piece_bytes).min(most_bytes.max(piece_bytes));
        }
    }

    /// Makes the free space `bytes`, and says whether it could while keeping `least_bytes`. It frees
    /// all of that at once or nothing, so that another program has little time to take it.
    pub fn make_free(&self, bytes: u64, least_bytes: u64) -> Result<bool> {
        let mut held = self.held.lock();
        match bytes.saturating_sub(self.directory.space()?.free_bytes) {
            0 => Ok(true),
            lacks_bytes if held.bytes() < lacks_bytes + least_bytes => Ok(false),
            lacks_bytes => held.release(lacks_bytes, &self.directory),
        }
    }

    /// Removes a file that nothing refers to, or keeps it as a scrap.
    pub fn discard(&self, name: FileName) -> Result<()> {
        let mut held = self.held.lock();
        if held.bytes() < self.full_bytes.load(Ordering::Relaxed)
            && let Ok(Some(scrap)) = self.make_scrap(name)
        {
            held.scraps.push(scrap);
            return Ok(());
        }
        drop(held);
        self.directory.remove(name)
    }

    fn make_scrap(&self, name: FileName) -> Result<Option<(FileName, u64)>> {
        let file = self.directory.open(name, Mode::Read)?;
        // Another link is a backup's, which must not be cut short.
        if file.is_linked()? {
            return Ok(None);
        }
        let (draft, bytes) = (self.directory.draft(), file.size()?);
        self.directory.rename(name, draft).map(|()| Some((draft, bytes)))
    }

    pub fn drop_scraps(&self) -> Result<()> {
        let scraps = std::mem::take(&mut self.held.lock().scraps);
        scraps.into_iter().try_for_each(|(name, _)| self.directory.remove(name))
    }

    /// Gives the file another name, if it is at least `bytes` long, and cuts it to that.
    pub fn hand_over(&self, name: FileName, bytes: u64) -> Result<Option<NamedFile>> {
        let held_bytes = &mut self.held.lock().file_bytes;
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
        let mut held = self.held.lock();
        let held_bytes = &mut held.file_bytes;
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
        drop(held);
        self.drop_scraps().map(|()| true)
    }

    fn open(&self) -> Result<NamedFile> {
        self.directory.open(FileName::Reserve, Mode::Write(Caching::Direct))
    }
}
