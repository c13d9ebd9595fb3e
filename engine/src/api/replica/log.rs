//! What a consensus protocol does with a member's log.

use bytes::Bytes;

use super::Replica;
use super::store::Running;
use crate::error::{Error, Result};
use crate::journal::log::{Entry, Log, LogId, LongValue, Outline, Progress, Retention};
use crate::runtime::{Caller, Room};

/// A check of this node's leadership that has begun. Reads from before it wait for it.
pub struct ReadCheck {
    running: Running,
    number: u64,
}

impl ReadCheck {
    /// Says that a majority has accepted this node as its leader since the check began, in the term
    /// in which it ran the reads.
    pub fn pass(self) {
        self.running.log.checks.pass(self.number);
        self.running.engine.runtime.health().notify_progress();
    }
}

impl Replica {
    fn with_log<T>(&self, look: impl FnOnce(&Log) -> T) -> Option<T> {
        self.running.read().as_ref().map(|running| look(&running.log))
    }

    /// The shape of the log, unless the node has none yet.
    pub fn outline(&self) -> Option<Outline> {
        self.with_log(Log::outline)
    }

    /// How far its entries have come.
    pub fn progress(&self) -> Option<Progress> {
        self.with_log(Log::progress)
    }

    /// Whether the log has an entry.
    pub fn contains(&self, id: LogId) -> bool {
        self.with_log(|log| log.contains(id)) == Some(true)
    }

    /// Waits until `look` finds something. It looks again whenever entries are added, synced, applied
    /// or purged, a check is wanted, or the engine is replaced.
    pub async fn wait_for<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        loop {
            event_listener::listener!(self.store.changed => changed);
            match look() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Waits until an engine has stopped by itself, and says why.
    pub async fn failed(&self) -> Error {
        loop {
            let is_open = |running: &Running| {
                !matches!(running.engine.runtime.health().check(), Err(Error::Closed))
            };
            let Running { engine, .. } =
                self.wait_for(|| self.running.read().clone().filter(is_open)).await;
            match engine.failed().await {
                Error::Closed => {}
                error => return error,
            }
        }
    }

    /// Adds a leader's entries to a follower's log, and has them written.
    pub fn append(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        self.extend(|log| entries.into_iter().try_for_each(|entry| log.append(entry)))
    }

    /// Adds the empty entry with which this node begins a term of its own.
    pub fn append_blank(&self, id: LogId) -> Result<()> {
        self.extend(|log| log.append_blank(id))
    }

    fn extend(&self, add: impl FnOnce(&Log) -> Result<()>) -> Result<()> {
        let Running { engine, log } = self.running()?;
        engine.runtime.health().check()?;
        let added = add(&log);
        engine.runtime.write_entries();
        added
    }

    /// Whether a follower should be given no more entries for now. A leader that waits for this
    /// cannot get far ahead of the node that would replace it.
    pub fn is_behind(&self) -> bool {
        self.with_log(Log::is_behind) == Some(true)
    }

    /// About how much of the log waits for nothing but the disk.
    pub fn writing_bytes(&self) -> u64 {
        self.with_log(Log::writing_bytes).unwrap_or(0)
    }

    /// Has a follower take the entries up to `needed` although it is behind with applying, since a
    /// new leader cannot begin without them.
    pub fn tolerate_lag(&self, needed: LogId) {
        self.with_log(|log| log.tolerate_lag(needed));
    }

    /// Whether the disk is too full for the entries that the log has been given.
    pub fn lacks_space(&self) -> bool {
        self.engine().is_some_and(|engine| engine.runtime.journal().lacks_space())
    }

    /// Has the leader make an entry with a note, and names it. The last note stays with the store
    /// when its entry is purged. This blocks.
    pub fn add_note(&self, note: Bytes) -> Result<LogId> {
        self.running()?.engine.runtime.add_note(note)
    }

    /// The first note after the entry of this index.
    pub fn note_after(&self, index: u64) -> Option<(LogId, Bytes)> {
        self.with_log(|log| log.note_after(index)).flatten()
    }

    /// The entries from the index `first` to `last`, or the first few if they pass `bytes_max`. There
    /// are none if `first` is purged. This blocks.
    pub fn read(&self, first: u64, last: u64, bytes_max: u64) -> Result<Vec<Entry>> {
        self.running()?.log.read(first, last, bytes_max)
    }

    /// Like [`Replica::read`], but `None` unless they are in memory.
    pub fn read_recent(&self, first: u64, last: u64, bytes_max: u64) -> Option<Vec<Entry>> {
        self.with_log(|log| log.read_recent(first, last, bytes_max)).flatten()
    }

    /// The next bytes of a long value in an entry's encoding, or `None` at its end. This blocks.
    pub fn read_long(&self, value: &mut LongValue) -> Result<Option<Vec<u8>>> {
        self.running()?.log.read_long(value)
    }

    /// Has the keys and the cache make way for entries of this size, which are about to arrive. This
    /// blocks.
    pub fn make_room(&self, bytes: usize) {
        if let Ok(Running { engine, .. }) = self.running() {
            engine.runtime.block_on(engine.runtime.make_room_in_memory(bytes, Caller::Blocking));
        }
    }

    /// Says that the group has committed an entry. The leader's replies and checkpoints then go
    /// ahead, and a follower applies it. It is ignored unless the log has that entry.
    pub fn commit(&self, id: LogId) {
        if let Some(Running { engine, log }) = &*self.running.read() {
            engine.runtime.commit_entry(log, id);
        }
    }

    /// Begins a check, if any read is waiting for one.
    pub fn begin_read_check(&self) -> Option<ReadCheck> {
        let running =
            self.running.read().as_ref().filter(|it| it.log.checks.is_wanted()).cloned()?;
        Some(ReadCheck { number: running.log.checks.begin(), running })
    }

    /// Says which entries the other members may still need.
    pub fn retain(&self, retention: Retention) {
        self.with_log(|log| log.set_retention(retention));
    }

    /// How much this node's disk can take, as of its last measurement.
    pub fn room(&self) -> Option<Room> {
        self.running.read().as_ref().map(|running| running.engine.runtime.room())
    }

    /// Has the leader admit no more than fits in the least [`Room::capacity_bytes`] of the others,
    /// since a follower cannot refuse an entry.
    pub fn limit_capacity(&self, bytes: Option<u64>) {
        self.running.read().as_ref().inspect(|it| it.engine.runtime.limit_capacity(bytes));
    }
}
