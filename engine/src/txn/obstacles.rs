//! Notices changes to the keys that keep a queue's jobs from moving, in a fixed amount of memory.
//!
//! Which queue waits for which key is on disk, filed under a hash of the key's name. Here each
//! hash has two bits: whether a queue waits for it, and whether such a key has changed. Neither is
//! stored, so after a start every queue that waits is woken once.

use std::collections::BTreeSet;

use super::Store;

const WORDS: usize = (1 << u16::BITS) / u64::BITS as usize;

/// Stands for the name of a key, in any database. Names that share one only cause needless wakes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Obstacle(pub u16);

/// Whose queues are to be woken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ObstacleChange {
    All,
    One(Obstacle),
}

#[derive(Default)]
pub(crate) struct Obstacles {
    /// A bit for each. Empty until a queue waits, so that other stores hash no names.
    watched: Vec<u64>,
    changed: BTreeSet<Obstacle>,
    /// False after a start, a flush or a swap, any of which may have freed every queue.
    is_tracked: bool,
}

impl Obstacle {
    pub fn of(key: &[u8]) -> Self {
        Self(crc32c::crc32c(key) as u16)
    }

    fn bit(self) -> (usize, u64) {
        (usize::from(self.0) / 64, 1 << (self.0 % 64))
    }
}

impl Obstacles {
    /// Each change is reported once. A queue that still has to wait then watches the key again.
    #[inline]
    pub fn note_change(&mut self, key: &[u8]) {
        if self.watched.is_empty() {
            return;
        }
        let obstacle = Obstacle::of(key);
        let (word, bit) = obstacle.bit();
        if self.watched[word] & bit != 0 {
            self.watched[word] &= !bit;
            self.changed.insert(obstacle);
        }
    }

    pub fn note_remap(&mut self) {
        self.is_tracked = false;
    }

    /// What has changed since this was last asked.
    pub fn take(&mut self) -> Vec<ObstacleChange> {
        let changed = std::mem::take(&mut self.changed).into_iter().map(ObstacleChange::One);
        let was_tracked = std::mem::replace(&mut self.is_tracked, true);
        if was_tracked { changed.collect() } else { vec![ObstacleChange::All] }
    }
}

impl Store<'_> {
    /// Has the next change to such a key reported. This is not undone with the transaction.
    pub(crate) fn watch_obstacle(&mut self, obstacle: Obstacle) {
        let (watched, (word, bit)) = (&mut self.state.obstacles.watched, obstacle.bit());
        watched.resize(WORDS, 0);
        watched[word] |= bit;
    }

    /// Reports a change to what a queue keeps beside the key of this name.
    pub(crate) fn note_obstacle_change(&mut self, key: &[u8]) {
        self.state.obstacles.note_change(key);
    }
}
