//! One open file, with direct I/O where the filesystem has it.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::{fs, io};

use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::io::{Errno, retry_on_intr};

use super::buffers::KEPT_BUFFER_BYTES_MAX;
use super::request::Span;
use crate::io::buffer::check_direct_write;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, File};

const ZERO_FILL_BYTES: usize = 256 << 10;
/// What `statfs` gives as the type of btrfs and of ZFS, where every overwrite takes new blocks.
const COPY_ON_WRITE_FILESYSTEMS: [u32; 2] = [0x9123_683e, 0x2fc1_2fc1];

thread_local! {
    static READ_BUFFER: Cell<Option<AlignedBuf>> = const { Cell::new(None) };
}

pub(super) struct OsFile {
    file: fs::File,
    caching: Caching,
    /// What a read's offset and length must be multiples of.
    read_alignment: usize,
}

impl OsFile {
    pub(super) fn new(fd: OwnedFd, caching: Caching) -> Self {
        // Only the owner may turn access times off, and they are merely a cost.
        let _ = rustix::fs::fcntl_setfl(&fd, OFlags::NOATIME);
        let alignment = match caching {
            Caching::Direct => go_direct(&fd),
            Caching::Buffered => None,
        };
        Self { file: fd.into(), caching, read_alignment: alignment.unwrap_or(1) }
    }

    pub(super) fn raw_fd(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    pub(super) fn span(&self, offset: u64, len: usize) -> Span {
        Span::new(offset, len, self.read_alignment)
    }

    /// Blocks until `span` is complete.
    pub(super) fn fill(&self, span: &mut Span, buffer: &mut [u8]) -> io::Result<()> {
        while !span.is_complete() {
            let (offset, range) = span.rest();
            let count = retry_on_intr(|| {
                rustix::io::pread(&self.file, &mut buffer[range.clone()], offset)
            })?;
            span.advance(count);
        }
        Ok(())
    }

    /// Applies `mode` to the first `len` bytes, and says whether the filesystem supports that.
    fn fallocate(&self, mode: FallocateFlags, len: u64) -> io::Result<bool> {
        match retry_on_intr(|| rustix::fs::fallocate(&self.file, mode, 0, len)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// Grows the file from `size` to `len` by writing zeros.
    fn zero_fill(&self, size: u64, len: u64) -> io::Result<()> {
        let zeros = AlignedBuf::new(ZERO_FILL_BYTES);
        let [start, end] = [size, len].map(|at| at.next_multiple_of(BLOCK_BYTES as u64));
        for offset in (start..end).step_by(ZERO_FILL_BYTES) {
            let count = (end - offset).min(ZERO_FILL_BYTES as u64) as usize;
            self.write(offset, &zeros[..count])?;
        }
        self.truncate(len)
    }
}

/// Turns direct I/O on and gives its alignment for reads, unless the filesystem refuses.
///
/// The flag is not passed to `open`, which would create the file and then fail.
fn go_direct(fd: &OwnedFd) -> Option<usize> {
    let stated = rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .ok()
        .filter(|stat| stat.stx_mask & StatxFlags::DIOALIGN.bits() != 0)
        .map(|stat| stat.stx_dio_offset_align.max(stat.stx_dio_mem_align) as usize);
    let alignment = stated.unwrap_or(BLOCK_BYTES);
    if !BLOCK_BYTES.is_multiple_of(alignment) {
        return None;
    }
    let flags = rustix::fs::fcntl_getfl(fd).ok()?;
    rustix::fs::fcntl_setfl(fd, flags | OFlags::DIRECT).ok()?;
    let probe = || rustix::io::pread(fd, &mut AlignedBuf::new(BLOCK_BYTES)[..], 0);
    if stated.is_none()
        && probe() == Err(Errno::INVAL)
        && rustix::fs::fcntl_setfl(fd, flags).is_ok()
    {
        return None;
    }
    Some(alignment)
}

impl File for OsFile {
    fn read(&self, offset: u64, len: usize, visit: &mut dyn FnMut(&[u8])) -> io::Result<()> {
        let mut span = self.span(offset, len);
        let needed = span.buffer_bytes();
        let keep = needed <= KEPT_BUFFER_BYTES_MAX;
        // The buffer leaves its cell, because `visit` may read too.
        let mut buffer = keep
            .then(|| READ_BUFFER.take())
            .flatten()
            .filter(|buffer| buffer.len() >= needed)
            .unwrap_or_else(|| AlignedBuf::new(needed));
        let outcome = self.fill(&mut span, &mut buffer);
        if outcome.is_ok() {
            visit(span.bytes(&buffer));
        }
        if keep {
            READ_BUFFER.set(Some(buffer));
        }
        outcome
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.caching == Caching::Direct {
            check_direct_write(offset, bytes)?;
        }
        self.file.write_all_at(bytes, offset)
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        if len == 0 {
            return Ok(());
        }
        let size = self.size()?;
        let outcome = match self.fallocate(FallocateFlags::empty(), len) {
            Ok(false) if len > size => self.zero_fill(size, len),
            outcome => outcome.map(drop),
        };
        if outcome.is_err() && len > size {
            // A failed attempt keeps what it got, which would leave the filesystem with nothing.
            let _ = self.truncate(size);
        }
        outcome
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn drop_cache(&self) {
        // Advice that is refused changes nothing.
        let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn is_linked(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.nlink() > 1)
    }

    fn prepare_overwrite(&self) -> bool {
        let is_copy_on_write = rustix::fs::fstatfs(&self.file)
            .is_ok_and(|stat| COPY_ON_WRITE_FILESYSTEMS.contains(&(stat.f_type as u32)));
        if is_copy_on_write {
            return false;
        }
        let mode = FallocateFlags::UNSHARE_RANGE | FallocateFlags::KEEP_SIZE;
        let unshared = self.size().and_then(|size| self.fallocate(mode, size));
        if matches!(unshared, Ok(true)) {
            // The kernel copies shared blocks through the page cache.
            self.drop_cache();
        }
        unshared.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_filling_keeps_the_bytes_of_a_partial_block() {
        let plain = tempfile::tempfile().unwrap();
        plain.write_all_at(b"kept", 0).unwrap();
        let file = OsFile::new(plain.into(), Caching::Direct);
        file.zero_fill(4, 300_001).unwrap();
        let mut expected = vec![0; 300_001];
        expected[..4].copy_from_slice(b"kept");
        let mut found = Vec::new();
        file.read(0, 400_000, &mut |bytes| found = bytes.to_vec()).unwrap();
        assert!(found == expected);
        assert!(file.file.metadata().unwrap().blocks() * 512 >= 300_001);
    }
}
