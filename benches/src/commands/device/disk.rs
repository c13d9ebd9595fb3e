//! The disk's latency and bandwidth.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use crate::options::Scale;
use crate::report::{Figure, median};
use crate::system::{MIB, check_interrupt};

const BLOCK_BYTES: usize = 4096;
const TRANSFER_BYTES: usize = MIB as usize;

/// What a durable write costs by appending, as Redis does, and by overwriting, as forebay does.
pub fn sync_latency(folder: &Path, scale: Scale) -> Result<Vec<Figure>> {
    let count = scale.count(1000);
    let appended = tempfile::tempfile_in(folder)?;
    let append = median_us(count, |index| {
        appended.write_all_at(&[1; 128], index * 128)?;
        appended.sync_data()
    })?;
    let mut figures = vec![Figure::new("append of 128 B and sync", append, "µs")];

    let mut file = DirectFile::new(folder)?;
    file.write_through(16)?;
    for bytes in [BLOCK_BYTES, 64 << 10, TRANSFER_BYTES] {
        let overwrite = median_us(count.div_ceil(1 + (bytes as u64 >> 17)), |index| {
            file.write(bytes, index * bytes as u64 % (16 * MIB))?;
            file.file.sync_data()
        })?;
        figures.push(Figure::new(
            format!("direct overwrite of {} KiB and sync", bytes >> 10),
            overwrite,
            "µs",
        ));
    }
    Ok(figures)
}

pub fn transfer(folder: &Path, scale: Scale) -> Result<Vec<Figure>> {
    let mib = scale.count(512);
    let mut file = DirectFile::new(folder)?;
    let (first_write, overwrite) = (file.write_through(mib)?, file.write_through(mib)?);
    let read = file.read_through(mib)?;
    let blocks = mib * MIB / BLOCK_BYTES as u64;
    let random_read = median_us(scale.count(2000), |_| {
        file.read(BLOCK_BYTES, fastrand::u64(..blocks) * BLOCK_BYTES as u64)
    })?;
    Ok(vec![
        Figure::new("sequential write of a new file", first_write, "MiB/s"),
        Figure::new("sequential overwrite", overwrite, "MiB/s"),
        Figure::new("sequential read", read, "MiB/s"),
        Figure::new("random read of 4 KiB", random_read, "µs"),
    ])
}

fn median_us(count: u64, mut operation: impl FnMut(u64) -> io::Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for index in 0..count {
        check_interrupt()?;
        let start = Instant::now();
        operation(index)?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    median(times).context("nothing was timed")
}

/// A temporary file that bypasses the page cache.
pub struct DirectFile {
    file: File,
    /// Random bytes, of which an aligned part is used.
    memory: Vec<u8>,
    aligned_start: usize,
}

impl DirectFile {
    pub fn new(folder: &Path) -> Result<Self> {
        let name = NamedTempFile::new_in(folder)?;
        let file = (OpenOptions::new().read(true).write(true))
            .custom_flags(OFlags::DIRECT.bits() as i32)
            .open(name.path())
            .with_context(|| format!("cannot use direct I/O in {}", folder.display()))?;
        let mut memory = vec![0; TRANSFER_BYTES + BLOCK_BYTES];
        fastrand::fill(&mut memory);
        let aligned_start = memory.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        Ok(Self { file, memory, aligned_start })
    }

    /// Writes and syncs the first `mib` MiB, and returns the MiB per second.
    pub fn write_through(&mut self, mib: u64) -> Result<f64> {
        let start = Instant::now();
        (0..mib).try_for_each(|index| self.write(TRANSFER_BYTES, index * MIB))?;
        self.file.sync_data()?;
        Ok(mib as f64 / start.elapsed().as_secs_f64())
    }

    /// Reads the first `mib` MiB, and returns the MiB per second.
    pub fn read_through(&mut self, mib: u64) -> Result<f64> {
        let start = Instant::now();
        (0..mib).try_for_each(|index| self.read(TRANSFER_BYTES, index * MIB))?;
        Ok(mib as f64 / start.elapsed().as_secs_f64())
    }

    fn write(&self, bytes: usize, offset: u64) -> io::Result<()> {
        self.file.write_all_at(&self.memory[self.aligned_start..][..bytes], offset)
    }

    fn read(&mut self, bytes: usize, offset: u64) -> io::Result<()> {
        self.file.read_exact_at(&mut self.memory[self.aligned_start..][..bytes], offset)
    }
}
