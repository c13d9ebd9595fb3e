//! A disk in memory that fails, tears, reorders and forgets, the same way for the same seed.

mod faults;
mod file;
mod image;
mod reads;
mod volume;

use std::collections::BTreeSet;
use std::io;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Disk, File, FileInfo, Mode, Read, Space};
use faults::Faults;
pub use faults::{Counts, Operation, SyncSite};
use file::SimFile;
use reads::PendingReads;
use volume::Volume;

/// A seeded [`Disk`] for tests. It keeps only the promises that the traits make.
///
/// ```
/// use forebay_engine::simulation::{Caching, Disk, Mode, SimDisk};
///
/// let disk = SimDisk::new(7);
/// let file = disk.open("note", Mode::Create(Caching::Buffered))?;
/// file.write(0, b"kept")?;
/// file.sync()?;
/// disk.sync_directory()?;
/// assert_eq!(disk.after_power_loss().contents("note")?, b"kept");
/// # std::io::Result::Ok(())
/// ```
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    /// Apart from `state`, because a read holds a file and a file holds the state.
    reads: Mutex<PendingReads>,
}

struct State {
    volume: Volume,
    faults: Faults,
    rng: Rng,
    capacity_bytes: u64,
}

impl State {
    fn space(&self) -> Space {
        Space {
            total_bytes: self.capacity_bytes,
            free_bytes: self.capacity_bytes.saturating_sub(self.volume.used_bytes()),
        }
    }

    fn into_disk(self) -> Arc<SimDisk> {
        let state = Arc::new(Mutex::new(self));
        Arc::new(SimDisk { state, reads: Mutex::default() })
    }
}

impl SimDisk {
    /// An empty disk of 1 TiB with no faults planned.
    pub fn new(seed: u64) -> Arc<Self> {
        let state = State {
            volume: Volume::default(),
            faults: Faults::default(),
            rng: Rng::with_seed(seed),
            capacity_bytes: 1 << 40,
        };
        state.into_disk()
    }

    /// Sets the size past which files cannot grow.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity_bytes = bytes;
    }

    /// The space of the files, including removed ones that are still open.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().volume.used_bytes()
    }

    /// The calls so far.
    pub fn counts(&self) -> Counts {
        self.state.lock().faults.counts
    }

    /// Has `on_call` told of each call that begins, so that a test can make calls take time. It must
    /// not use the disk. The copy that a restart makes does not have it.
    pub fn on_call(&self, on_call: impl FnMut(Operation) + Send + 'static) {
        self.state.lock().faults.on_call = Some(Box::new(on_call));
    }

    /// Lets `after` more calls of this kind pass and fails the next one, once.
    ///
    /// A failed write leaves a part of its bytes. A failed sync of a file loses unsynced data as
    /// a power cut would, and later syncs succeed.
    pub fn fail(&self, operation: Operation, after: u64) {
        self.state.lock().faults.fail(operation, after);
    }

    /// Lets `after` more calls pass, interrupts the next one and fails all that follow.
    pub fn lose_power(&self, after: u64) {
        self.state.lock().faults.lose_power(None, after);
    }

    /// Like [`SimDisk::lose_power`], counting only calls of one kind.
    pub fn lose_power_at(&self, operation: Operation, after: u64) {
        self.state.lock().faults.lose_power(Some(operation), after);
    }

    /// Cancels the failures and the loss of power that have not happened yet.
    pub fn cancel_faults(&self) {
        self.state.lock().faults.cancel();
    }

    /// Whether the power has gone.
    pub fn is_down(&self) -> bool {
        self.state.lock().faults.is_down
    }

    /// A copy of the disk as a power cut at this moment might leave it. Each call draws anew.
    ///
    /// Unsynced writes are kept, lost or torn by sector, in any combination. Unsynced lengths
    /// and names are lost independently of them and of each other.
    pub fn after_power_loss(&self) -> Arc<Self> {
        let mut state = self.restart();
        state.volume.lose_unsynced(&mut state.rng);
        state.into_disk()
    }

    /// A copy of the disk as `kill -9` leaves it: all is visible, and no more durable than it was.
    pub fn after_kill(&self) -> Arc<Self> {
        self.restart().into_disk()
    }

    fn restart(&self) -> State {
        let mut state = self.state.lock();
        let mut volume = state.volume.clone();
        volume.close_all();
        State {
            volume,
            faults: state.faults.after_restart(),
            rng: state.rng.fork(),
            capacity_bytes: state.capacity_bytes,
        }
    }

    /// The places that have synced this disk, or those that it was copied from.
    pub fn sync_sites(&self) -> BTreeSet<SyncSite> {
        self.state.lock().faults.sync_sites.clone()
    }

    /// Makes the chosen syncs succeed without effect, here and on later copies.
    pub fn ignore_syncs(&self, is_ignored: impl Fn(&SyncSite) -> bool + Send + Sync + 'static) {
        self.state.lock().faults.ignored_syncs = Some(Arc::new(is_ignored));
    }

    /// Inverts the bits of `mask` in one byte of a file.
    pub fn flip(&self, name: &str, offset: u64, mask: u8) -> io::Result<()> {
        self.inspect(name, |inode| inode.contents.flip(offset as usize, mask))
    }

    /// Pretends that a file has gained or lost a hard link elsewhere.
    pub fn set_linked(&self, name: &str, linked: bool) -> io::Result<()> {
        self.inspect(name, |inode| inode.linked = linked)
    }

    /// A whole file. This is not counted as a call, and no fault touches it.
    pub fn contents(&self, name: &str) -> io::Result<Vec<u8>> {
        self.inspect(name, |inode| inode.contents.visible.read(0, usize::MAX))
    }

    fn inspect<T>(&self, name: &str, act: impl FnOnce(&mut volume::Inode) -> T) -> io::Result<T> {
        let volume = &mut self.state.lock().volume;
        let id = volume.find(name)?;
        Ok(act(volume.inode(id)))
    }

    fn change_name(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        let mut state = self.state.lock();
        state.faults.begin(Operation::Write)?.result()?;
        state.volume.rename(from, to)
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn backend(&self) -> &'static str {
        "simulated"
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let mut state = self.state.lock();
        state.faults.begin(Operation::Read)?.result()?;
        let files = state.volume.files().map(|inode| FileInfo {
            name: inode.name.clone(),
            bytes: inode.contents.visible.len() as u64,
        });
        Ok(files.collect())
    }

    fn open(&self, name: &str, mode: Mode) -> io::Result<Arc<dyn File>> {
        let mut state = self.state.lock();
        let inode = if let Mode::Create(_) = mode {
            state.faults.begin(Operation::Write)?.result()?;
            state.volume.create(name)?
        } else {
            state.faults.begin(Operation::Read)?.result()?;
            state.volume.find(name)?
        };
        state.volume.inode(inode).handles += 1;
        let state = Arc::clone(&self.state);
        Ok(Arc::new(SimFile { state, inode, mode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change_name(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change_name(name, None)
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.faults.begin(Operation::Sync)?.result()?;
        if state.faults.honours_sync(Location::caller(), ".") {
            state.volume.sync_names();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        Ok(self.state.lock().space())
    }

    fn submit(&self, reads: Vec<Read>) {
        self.start_reads(reads);
    }

    fn poll(&self) -> bool {
        let pending = self.pending_reads();
        let index = self.state.lock().rng.choice(0..pending);
        index.is_some_and(|index| self.complete_read(index))
    }
}
