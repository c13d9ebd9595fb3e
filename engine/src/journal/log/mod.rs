//! The journal as the log of a group of nodes.
//!
//! The leader's head makes the entries, and a follower is given them. On both they wait here for the
//! writer, and are read from here or from the files. Nothing in this folder decides what is
//! committed: a consensus protocol says so, with [`Log::commit`].
//!
//! The log's lock is the last to be taken, and is never held during I/O. So entries are appended
//! and read while a long transaction holds the engine's lock.

mod copies;
mod entry;
mod files;
mod lag;
pub(super) mod length;
mod long;
mod member;
mod outline;
mod reading;
mod retention;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use event_listener::Event;
use parking_lot::Mutex;

pub(crate) use copies::Copies;
pub use copies::Peers;
pub use entry::{Entry, LogId};
pub(crate) use entry::{Stamp, Tip};
pub(crate) use files::cut;
pub use long::{LongValue, Slice};
pub(crate) use member::Member;
pub use outline::Outline;
pub(crate) use retention::KeptFor;
pub use retention::Retention;

use self::entry::Part;
use self::lag::Lag;
use super::Position;
use super::head::{Batch, Piece};
use super::read_checks::ReadChecks;
use crate::error::{Error, Result};
use crate::segment::{Directory, SegmentId};
use crate::tuning::replication::LAG_BYTES_MAX;

pub(crate) struct Log {
    directory: Arc<Directory>,
    inner: Mutex<Inner>,
    /// Notified when entries are added, synced, replayed or purged, and when a check is wanted.
    changed: Arc<Event>,
    pub checks: ReadChecks,
}

struct Inner {
    outline: Outline,
    /// The last entries: all that are not synced, and as many others as fit.
    recent: VecDeque<Entry>,
    recent_bytes: u64,
    recent_bytes_max: u64,
    /// How far entries have gone to the writer, and have been synced.
    taken: Tip,
    synced: Tip,
    /// How far the group has committed.
    committed: LogId,
    /// How far the keys have the changes of the entries.
    applied: Tip,
    lag: Lag,
    checkpoint: LogId,
    /// The leader's whole entries that are not both synced and committed.
    unsettled: VecDeque<Tip>,
    /// The end of the last whole entry that is synced, committed and applied.
    settled: Position,
    /// Where the last reads of the files have ended, so that the next need not search.
    bookmarks: VecDeque<Tip>,
    retention: Retention,
    segment_bytes: u64,
    /// Whether the entries are made on this node, so that it takes none.
    is_own: bool,
    /// Whether the leader's next batch waits for the commit of `taken`.
    is_batch_held: bool,
}

/// How far the entries of a log have come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The last that can no longer be read.
    pub purged: LogId,
    /// The last that a checkpoint holds.
    pub checkpoint: LogId,
    /// The last whose changes the keys have. On the leader that is the last of all.
    pub applied: LogId,
    /// The last that is known to be committed.
    pub committed: LogId,
    /// The last that a power cut cannot take from this node.
    pub synced: LogId,
    /// The last of all.
    pub last: LogId,
}

impl Log {
    /// Finds the entries after a checkpoint, and clears the files of what follows the last.
    pub fn recover(
        directory: Arc<Directory>,
        mut outline: Outline,
        (segment_bytes, recent_bytes_max): (u64, u64),
        (changed, copies): (Arc<Event>, Option<&Copies>),
    ) -> Result<Self> {
        let applied = outline.tip();
        files::scan(&directory, &mut outline, copies)?;
        cut(&directory, outline.tip())?;
        let inner = Inner {
            recent: VecDeque::new(),
            recent_bytes: 0,
            recent_bytes_max,
            taken: outline.tip(),
            synced: outline.tip(),
            committed: applied.id,
            applied,
            lag: Lag::default(),
            checkpoint: applied.id,
            unsettled: VecDeque::new(),
            settled: applied.end,
            bookmarks: VecDeque::from([applied]),
            retention: Retention::default(),
            segment_bytes,
            is_own: false,
            is_batch_held: false,
            outline,
        };
        Ok(Self { directory, inner: Mutex::new(inner), changed, checks: ReadChecks::default() })
    }

    pub fn notify(&self) {
        self.changed.notify(usize::MAX);
    }

    pub fn outline(&self) -> Outline {
        self.inner.lock().outline.clone()
    }

    pub fn tip(&self) -> Tip {
        self.inner.lock().outline.tip()
    }

    pub fn contains(&self, id: LogId) -> bool {
        self.inner.lock().outline.contains(id)
    }

    pub fn progress(&self) -> Progress {
        let Inner { ref outline, checkpoint, applied, committed, synced, .. } = *self.inner.lock();
        let (purged, last) = (outline.purged(), outline.last());
        Progress { purged, checkpoint, applied: applied.id, committed, synced: synced.id, last }
    }

    /// The first note after an entry.
    pub fn note_after(&self, index: u64) -> Option<(LogId, Bytes)> {
        self.inner.lock().outline.notes().iter().find(|(id, _)| id.index > index).cloned()
    }

    /// Takes no more entries from others, if `last` is the last. Says whether it is.
    pub fn claim(&self, last: LogId) -> bool {
        let mut inner = self.inner.lock();
        inner.is_own |= inner.outline.last() == last;
        inner.is_own
    }

    fn add_own(&self, entries: Vec<Entry>) {
        let mut inner = self.inner.lock();
        for entry in entries {
            inner.applied = entry.tip();
            inner.unsettled.extend(entry.stamp().is_whole.then(|| entry.tip()));
            inner.push(entry);
        }
        drop(inner);
        self.notify();
    }

    /// Adds a leader's entry to a follower's log.
    pub fn append(&self, entry: Entry) -> Result<()> {
        if !entry.has_values() {
            return Err(Error::invalid(
                "a long value can be passed on only in its entry's encoding",
            ));
        }
        let mut inner = self.inner.lock();
        if inner.is_own || !entry.follows(inner.outline.tip()) {
            return Err(Error::invalid(format!(
                "entry {} does not continue this node's log, which ends with entry {}",
                entry.id(),
                inner.outline.last()
            )));
        }
        inner.lag.note_appended(&entry);
        inner.push(entry);
        Ok(())
    }

    /// Adds the empty entry with which a term begins.
    pub fn append_blank(&self, id: LogId) -> Result<()> {
        let (tip, segment_bytes) = (self.tip(), self.inner.lock().segment_bytes);
        let rolls = tip.is_closed() || u64::from(tip.end.offset()) >= segment_bytes;
        let stamp = Stamp {
            id,
            previous: tip.end,
            time_ms: tip.time_ms,
            segment_bytes: segment_bytes as u32,
            slots: if rolls { 0 } else { tip.slots },
            is_whole: true,
            note: Bytes::new(),
        };
        let entry = Entry::new(stamp, Vec::from_iter(rolls.then_some(Part::Start)), Bytes::new());
        self.append(entry.ok_or_else(|| Error::invalid("the journal has no more segment numbers"))?)
    }

    /// The entries that have not gone to the writer yet.
    pub(super) fn take_batch(&self, synced: Position) -> Batch {
        let mut inner = self.inner.lock();
        let mut batch = Batch { end: inner.outline.tip().end, sync: true, ..Batch::default() };
        for entry in inner.recent_from(inner.taken.id.index + 1).into_iter().flatten() {
            let mut segment = entry.stamp().previous.segment();
            for piece in entry.pieces(synced) {
                match piece {
                    Piece::Start { number, previous_end, .. } => {
                        batch.segment_ends.push(previous_end);
                        segment = SegmentId::hot(number);
                    }
                    Piece::Value { slot, .. } => batch.last_value = Some((segment, slot)),
                    _ => {}
                }
                batch.pieces.push(piece);
            }
        }
        batch.segment_ends.push(batch.end);
        inner.taken = inner.outline.tip();
        batch
    }

    pub(super) fn note_synced(&self, end: Position) {
        let mut inner = self.inner.lock();
        let count = inner.recent.partition_point(|entry| entry.tip().end <= end);
        let Some(tip) = count.checked_sub(1).map(|last| inner.recent[last].tip()) else { return };
        if tip.id <= inner.synced.id {
            return;
        }
        inner.synced = tip;
        while inner.recent_bytes > inner.recent_bytes_max
            && let Some(oldest) = inner.recent.pop_front_if(|entry| entry.id() <= tip.id)
        {
            inner.recent_bytes -= oldest.journal_bytes();
        }
        drop(inner);
        self.notify();
    }

    /// Has the leader's next batch wait for the commit of the last, if that is still to come.
    pub fn hold_batch(&self) -> bool {
        let mut inner = self.inner.lock();
        let holds = inner.is_own && inner.taken.id > inner.committed;
        inner.is_batch_held |= holds;
        holds
    }

    /// Notes that the group has committed an entry, unless this log has another in its place. Says
    /// whether a batch that was held is now due.
    pub fn commit(&self, id: LogId) -> bool {
        let mut inner = self.inner.lock();
        if id > inner.committed && inner.outline.contains(id) {
            inner.committed = id;
        }
        inner.taken.id <= inner.committed && std::mem::take(&mut inner.is_batch_held)
    }

    /// How far the journal is final.
    pub(super) fn settle(&self) -> Position {
        let inner = &mut *self.inner.lock();
        let bound = inner.committed.min(inner.synced.id);
        while let Some(tip) = inner.unsettled.pop_front_if(|tip| tip.id <= bound) {
            inner.settled = tip.end;
        }
        inner.settled
    }

    /// The next entries for a follower to apply. They are synced, so their values can be read.
    pub fn replayable(&self, bytes_max: u64) -> Result<Vec<Entry>> {
        let Progress { applied, committed, synced, .. } = self.progress();
        self.read(applied.index + 1, committed.min(synced).index, bytes_max)
    }

    pub fn note_applied(&self, entry: &Entry) {
        let mut inner = self.inner.lock();
        inner.applied = entry.tip();
        inner.lag.note_applied(entry);
        if entry.stamp().is_whole {
            inner.settled = inner.applied.end;
        }
    }

    /// About how much the writer has taken and not synced. Only the disk can hold that up.
    pub fn writing_bytes(&self) -> u64 {
        let inner = self.inner.lock();
        inner.distance(inner.synced.end, inner.taken.end).max((inner.synced != inner.taken).into())
    }

    /// Whether a follower has so much to write or to apply that it should take no more for now.
    /// Neither waits for another entry, so this ends by itself.
    pub fn is_behind(&self) -> bool {
        let inner = self.inner.lock();
        inner.bytes_after(inner.synced) > LAG_BYTES_MAX
            || inner.applied.id < inner.committed
                && inner.lag.is_excessive(inner.bytes_after(inner.applied))
    }

    /// Has a follower take the entries up to `needed` however much it has yet to apply.
    pub fn tolerate_lag(&self, needed: LogId) {
        let mut inner = self.inner.lock();
        let unapplied_bytes = inner.bytes_after(inner.applied);
        inner.lag.tolerate(unapplied_bytes, needed);
    }
}

impl Inner {
    fn push(&mut self, entry: Entry) {
        self.outline.push(entry.stamp(), entry.tip().end);
        self.segment_bytes = entry.stamp().segment_bytes.into();
        self.recent_bytes += entry.journal_bytes();
        self.recent.push_back(entry);
    }

    fn recent_from(&self, index: u64) -> Option<impl Iterator<Item = &Entry>> {
        let oldest = self.outline.last().index + 1 - self.recent.len() as u64;
        let skipped = (index.checked_sub(oldest)? as usize).min(self.recent.len());
        Some(self.recent.range(skipped..))
    }

    fn bytes_after(&self, tip: Tip) -> u64 {
        self.distance(tip.end, self.outline.tip().end)
    }

    /// About how much of the journal lies between two positions.
    fn distance(&self, from: Position, to: Position) -> u64 {
        let segments = u64::from(to.segment_number() - from.segment_number());
        (segments * self.segment_bytes + u64::from(to.offset()))
            .saturating_sub(from.offset().into())
    }
}
