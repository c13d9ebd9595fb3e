//! An open file of a simulated disk.

use std::io;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::faults::Fate;
use super::image::{Change, Contents, SECTOR_BYTES};
use super::volume::InodeId;
use super::{Operation, State};
use crate::io::buffer::check_direct_write;
use crate::io::{BLOCK_BYTES, Caching, File, Mode};

pub(super) struct SimFile {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) inode: InodeId,
    pub(super) mode: Mode,
}

impl SimFile {
    fn contents<'a>(&self, state: &'a mut State) -> &'a mut Contents {
        &mut state.volume.inode(self.inode).contents
    }

    fn begin_change(&self, state: &mut State) -> io::Result<Fate> {
        if self.mode == Mode::Read {
            return Err(Errno::BADF.into());
        }
        state.faults.begin(Operation::Write)
    }

    /// The length that the file could grow to.
    fn len_max(&self, state: &mut State) -> u64 {
        let len = self.contents(state).visible.len();
        let free = state.space().free_bytes;
        len.next_multiple_of(BLOCK_BYTES) as u64 + free - free % BLOCK_BYTES as u64
    }

    fn resize(&self, new_len: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let state = &mut *self.state.lock();
        self.begin_change(state)?.result()?;
        let len = new_len(self.contents(state).visible.len() as u64);
        if len > self.len_max(state) {
            return Err(Errno::NOSPC.into());
        }
        self.contents(state).change(Change::Resize(len as usize));
        Ok(())
    }
}

impl File for SimFile {
    fn read(&self, offset: u64, len: usize, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let mut state = self.state.lock();
        state.faults.begin(Operation::Read)?.result()?;
        let bytes = self.contents(&mut state).visible.read(offset as usize, len);
        drop(state);
        visit(&bytes);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Mode::Write(Caching::Direct) | Mode::Create(Caching::Direct) = self.mode {
            check_direct_write(offset, bytes)?;
        }
        let state = &mut *self.state.lock();
        let fate = self.begin_change(state)?;
        let room = self.len_max(state).saturating_sub(offset);
        let mut count = room.min(bytes.len() as u64) as usize;
        if fate != Fate::Succeeds {
            count = count.min(state.rng.usize(..=count.div_ceil(SECTOR_BYTES)) * SECTOR_BYTES);
        }
        if count > 0 {
            self.contents(state)
                .change(Change::Write { offset: offset as usize, bytes: bytes[..count].into() });
        }
        fate.result()?;
        if count < bytes.len() {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.resize(|size| size.max(len))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.resize(|_| len)
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let fate = state.faults.begin(Operation::Sync)?;
        let inode = state.volume.inode(self.inode);
        let honoured = state.faults.honours_sync(Location::caller(), &inode.name);
        match fate {
            Fate::Succeeds if honoured => inode.contents.sync(),
            Fate::Fails => inode.contents.lose_unsynced(&mut state.rng),
            _ => {}
        }
        fate.result()
    }

    fn drop_cache(&self) {}

    fn size(&self) -> io::Result<u64> {
        Ok(self.contents(&mut self.state.lock()).visible.len() as u64)
    }

    fn is_linked(&self) -> io::Result<bool> {
        Ok(self.state.lock().volume.inode(self.inode).linked)
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.state.lock().volume.inode(self.inode).handles -= 1;
    }
}
