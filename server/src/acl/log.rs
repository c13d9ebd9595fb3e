//! The latest requests that were denied.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// A denial is counted with one of the same kind that is among this many newest and this recent.
const GROUPED_AMONG: usize = 10;
const GROUPED_WITHIN_MS: u64 = 60_000;

/// Where a command was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scene {
    /// By itself.
    TopLevel,
    /// In a transaction.
    Multi,
    /// By a script.
    Lua,
}

/// Denials of one kind.
#[derive(Debug, Clone)]
pub struct Denied {
    /// `auth`, `command`, `key` or `channel`.
    pub reason: &'static str,
    /// Where the command was given.
    pub scene: Scene,
    /// The command, key or channel, shortened.
    pub object: String,
    /// Likewise.
    pub username: String,
    /// The last connection's line in CLIENT LIST.
    pub client: String,
    /// How many there were.
    pub count: u64,
    /// Counts up from 0.
    pub id: u64,
    /// The first and the last, in Unix milliseconds.
    pub times_ms: (u64, u64),
}

/// The entries, newest first, and the next ID.
#[derive(Default)]
pub struct Log(Mutex<(VecDeque<Denied>, u64)>);

impl Log {
    /// Adds one denial, which gets its ID here, and keeps the newest `len_max` entries.
    pub fn record(&self, mut new: Denied, len_max: usize) {
        let (entries, next_id) = &mut *self.0.lock();
        let is_like = |old: &Denied| {
            (old.reason, old.scene, &old.object, &old.username)
                == (new.reason, new.scene, &new.object, &new.username)
                && new.times_ms.1.abs_diff(old.times_ms.1) <= GROUPED_WITHIN_MS
        };
        match entries.iter().take(GROUPED_AMONG).position(is_like).and_then(|at| entries.remove(at))
        {
            Some(old) => {
                (new.id, new.count, new.times_ms.0) = (old.id, old.count + 1, old.times_ms.0)
            }
            None => (new.id, *next_id) = (*next_id, *next_id + 1),
        }
        entries.push_front(new);
        entries.truncate(len_max);
    }

    /// The newest `count` entries.
    pub fn newest(&self, count: usize) -> Vec<Denied> {
        self.0.lock().0.iter().take(count).cloned().collect()
    }

    /// Forgets every entry.
    pub fn reset(&self) {
        self.0.lock().0.clear();
    }
}
