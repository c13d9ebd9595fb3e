//! A store as one member of a group. See the [`replication`](crate::replication) module.

mod log;
mod store;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

pub use log::ReadCheck;

use self::store::{Running, Store};
use super::{Engine, Fit, Incoming, Received, Snapshot, incoming, open_for_writing};
use crate::error::{Error, Result};
use crate::journal::log::{LogId, Peers, cut};
use crate::options::Options;
use crate::runtime::Environment;
use crate::segment::{Identity, Vote};
use crate::txn::Txn;

/// A member's store. It keeps the directory locked while the engines in it come and go.
///
/// Methods that say that they *block* wait for the disk or for the engine's lock. The others return
/// at once, whatever the engine is doing.
pub struct Replica {
    /// `None` until the node has a log. After a failure the engine in it has stopped.
    running: RwLock<Option<Running>>,
    /// Held while the engine is replaced. The next one gets these options.
    options: Mutex<Options>,
    /// What the file says. The second lock is held while it is written.
    identity: Mutex<Identity>,
    writing_identity: Mutex<()>,
    had_keys: bool,
    store: Store,
}

impl Replica {
    /// Opens the store in a directory, or makes one there. A member starts as a follower. It asks
    /// `peers` for each damaged record that it meets, from this call on.
    pub fn open(directory: &Path, options: Options, peers: Arc<dyn Peers>) -> Result<Self> {
        options.validate_for_group()?;
        Self::open_on(open_for_writing(directory, options.backend)?, options, Some(peers))
    }

    /// Like [`Replica::open`], on any disk and clock.
    pub fn open_on(
        environment: Environment,
        options: Options,
        peers: Option<Arc<dyn Peers>>,
    ) -> Result<Self> {
        options.validate_for_group()?;
        let store = Store::new(environment, peers);
        let known = Identity::read(&store.directory)?;
        let (running, had_keys) = match known.and_then(|identity| identity.group) {
            Some(_) => (store.follow(&options)?, false),
            None => (None, store.settle(&options)?),
        };
        let node = store.directory.secret();
        let identity =
            known.unwrap_or(Identity { node, group: None, vote: None, dropped_log: None });
        match known {
            // What a killed process has written may not be synced.
            Some(_) => identity.write(&store.directory)?,
            None => identity.create(&store.directory)?,
        }
        Ok(Self {
            running: RwLock::new(running),
            options: Mutex::new(options),
            identity: Mutex::new(identity),
            writing_identity: Mutex::default(),
            had_keys,
            store,
        })
    }

    /// Who this node is.
    pub fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    /// Whether the node is in no group yet and has keys, which joining one would destroy.
    pub fn brings_data(&self) -> bool {
        self.had_keys && self.identity().group.is_none()
    }

    /// Whether its engines have threads of their own, which they lack in a simulation.
    pub fn has_threads(&self) -> bool {
        self.store.has_threads()
    }

    /// Starts a new group with this store's keys. The log's first entry has `note`. This blocks.
    pub fn found(&self, group: u64, note: Bytes) -> Result<()> {
        let options = self.options.lock();
        self.change_identity(|identity| match identity.group.replace(group) {
            None => self.store.begin_log(note),
            Some(_) => Err(Error::invalid("this node is in a group already")),
        })?;
        self.replace(|| self.store.follow(&options))
    }

    /// Makes the node a member of a group, whose snapshot it then needs. This blocks.
    pub fn join(&self, group: u64) -> Result<()> {
        self.change_identity(|identity| match identity.group.replace(group) {
            None if self.had_keys => Err(Error::invalid("this node has data of its own")),
            Some(other) if other != group => Err(Error::invalid("this node is in another group")),
            _ => Ok(()),
        })
    }

    /// Records a member's vote durably. This blocks.
    pub fn save_vote(&self, vote: Vote) -> Result<()> {
        self.change_identity(|identity| {
            identity.vote = Some(vote);
            identity.group.map(drop).ok_or_else(|| Error::invalid("this node is in no group"))
        })
    }

    fn change_identity(&self, change: impl FnOnce(&mut Identity) -> Result<()>) -> Result<()> {
        let _writing = self.writing_identity.lock();
        let mut identity = self.identity();
        change(&mut identity)?;
        identity.write(&self.store.directory)?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// The present engine. Its transactions fail with [`Error::NotLeader`] unless this node leads,
    /// and with [`Error::Closed`] once it has been replaced.
    pub fn engine(&self) -> Option<Engine> {
        self.running.read().as_ref().map(|running| running.engine.clone())
    }

    fn running(&self) -> Result<Running> {
        self.running.read().clone().ok_or_else(|| Error::invalid("this node has no log yet"))
    }

    /// Lets transactions run, also after [`Replica::pause`]. Their entries get the term of `last`,
    /// which must be this node's own, and the last entry that the log has and has applied. This blocks.
    pub fn lead(&self, last: LogId) -> Result<Engine> {
        let Running { engine, .. } = self.running()?;
        engine.runtime.lead(last).map(|()| engine)
    }

    /// Lets no more transactions run, and returns the last entry of those that have. Their replies
    /// may still leave once they are committed. This blocks.
    pub fn pause(&self) -> Result<LogId> {
        let Running { engine, log } = self.running()?;
        engine.runtime.pause();
        Ok(log.tip().id)
    }

    /// Drops the entries after `last`, which must be synced, and goes on as a follower with a new
    /// engine. The old one stops, so that nobody is shown what the group may not keep. This blocks.
    pub fn follow_from(&self, last: LogId) -> Result<()> {
        let mut options = self.options.lock();
        let Running { engine, log } = self.stop(&mut options)?.ok_or(Error::Closed)?;
        let committed = log.progress().committed;
        if last < committed {
            return Err(Error::invalid(format!(
                "entry {committed} is committed, and cannot be dropped"
            )));
        }
        cut(&self.store.directory, log.find(last)?)?;
        self.replace(|| self.store.succeed(engine.runtime.carry_over(), &options))?;
        self.commit(committed);
        Ok(())
    }

    /// Begins to read the last checkpoint for another node. This blocks.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::new(self.running()?.engine.runtime)
    }

    /// Begins to receive a snapshot that has the files of these names. This blocks.
    pub fn receive(&self, names: &[String]) -> Result<Incoming> {
        Incoming::new(self.store.directory.clone(), names)
    }

    /// Where there is room for a snapshot of this size. This blocks.
    pub fn fit(&self, bytes: u64) -> Result<Fit> {
        let in_force = self.engine().map(|engine| engine.runtime.state().options.disk_bytes);
        incoming::fit(&self.store.directory, bytes, in_force.flatten())
    }

    /// Drops the keys and the whole log to make room for a snapshot, if the log ends before `committed`.
    /// A majority without this node has that entry, and with it all that is worth keeping here.
    /// The node keeps its ID and its vote. Nothing may be appended meanwhile. This blocks.
    pub fn discard_store(&self, committed: LogId) -> Result<()> {
        let mut options = self.options.lock();
        let Some(last) = self.progress().map(|it| it.last).filter(|&last| last < committed) else {
            return Ok(());
        };
        self.change_identity(|identity| {
            identity.dropped_log = identity.dropped_log.max(Some((last.term, last.index)));
            Ok(())
        })?;
        self.stop(&mut options)?;
        incoming::decide_on_empty(&self.store.directory)?;
        self.replace(|| self.store.follow(&options))
    }

    /// Whether this node may help to elect one whose log ends at `last`, as far as a log that it has
    /// dropped is concerned. Without this a member that was removed long ago could win with its vote.
    pub fn may_elect(&self, last: Option<LogId>) -> bool {
        last.map(|id| (id.term, id.index)) >= self.identity().dropped_log
    }

    /// Removes what has been received of snapshots. This blocks.
    pub fn discard_received(&self) -> Result<()> {
        incoming::discard_staged(&self.store.directory)
    }

    /// Replaces the keys and the whole log with a snapshot, and goes on as a follower. This blocks.
    pub fn install(&self, snapshot: &Received) -> Result<()> {
        let mut options = self.options.lock();
        self.stop(&mut options)?;
        snapshot.decide(&self.store.directory)?;
        self.replace(|| self.store.follow(&options))
    }

    /// Answers what another member has passed to [`Peers::ask`], if this node has the record intact. This
    /// blocks.
    pub fn supply(&self, request: &[u8]) -> Option<Vec<u8>> {
        let Running { engine, log } = self.running().ok()?;
        // A log that has been cut since the request was checked may have another record there.
        log.supply(self.identity().node, request)
            .filter(|_| engine.runtime.health().check().is_ok())
    }

    /// Whether the engine has met damage that no other member could mend. That is the case with any
    /// in a cold segment, since those differ from node to node.
    pub fn is_damaged(&self) -> bool {
        let has_unmended = |it: Engine| Some(it.runtime.directory.mender.get()?.has_unmended());
        self.engine().and_then(has_unmended) == Some(true)
    }

    /// Reads this node's own keys, which may be behind the group's or ahead of what it will keep.
    /// Expired keys that no leader has removed yet are among them. This blocks.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut Txn) -> Result<T>) -> Result<T> {
        self.running()?.engine.runtime.inspect(look)
    }

    /// Applies new options to the present engine and to later ones. This blocks.
    pub fn reconfigure(&self, new: Options) -> Result<()> {
        let mut options = self.options.lock();
        new.validate_for_group()?;
        self.engine().map_or(Ok(()), |engine| engine.reconfigure(&new))?;
        *options = new;
        Ok(())
    }

    /// Stops for good. With nothing left uncommitted it takes a last checkpoint first, so that the
    /// next start is quick. This blocks.
    pub fn close(&self) -> Result<()> {
        let _options = self.options.lock();
        self.engine().map_or(Ok(()), |engine| engine.close())
    }

    /// Stops the engine, and fails if it had stopped by itself.
    fn stop(&self, options: &mut Options) -> Result<Option<Running>> {
        let running = self.running.read().clone();
        if let Some(Running { engine, .. }) = &running {
            engine.runtime.health().check()?;
            *options = engine.runtime.state().options.clone();
            engine.owner.shut_down();
            engine.runtime.directory.mender.get().inspect(|mender| mender.close());
            engine.runtime.release_memory();
        }
        Ok(running)
    }

    fn replace(&self, open: impl FnOnce() -> Result<Option<Running>>) -> Result<()> {
        let running = open()?;
        let old = std::mem::replace(&mut *self.running.write(), running);
        self.store.changed.notify(usize::MAX);
        drop(old);
        Ok(())
    }
}

impl Drop for Replica {
    /// The engine must not outlast the directory's lock, whoever still holds it.
    fn drop(&mut self) {
        self.engine().inspect(|engine| engine.owner.shut_down());
    }
}
