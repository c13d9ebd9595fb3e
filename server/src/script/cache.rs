//! Scripts by their digests, of which the least recently used are evicted.

use foldhash::fast::RandomState;
use lru::LruCache;

use super::Digest;
use crate::tuning;

/// What an entry takes besides its script.
const ENTRY_BYTES: usize = 256;

/// The command that brought a script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Eval,
    Load,
}

/// Scripts with their sizes.
type Shelf<T> = LruCache<Digest, (T, usize), RandomState>;

pub(super) struct Cache<T> {
    evaluated: Shelf<T>,
    loaded: Shelf<T>,
    bytes: usize,
    /// How many scripts have given way.
    pub evicted: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Cache<T> {
        Cache {
            evaluated: Shelf::unbounded_with_hasher(RandomState::default()),
            loaded: Shelf::unbounded_with_hasher(RandomState::default()),
            bytes: 0,
            evicted: 0,
        }
    }
}

impl<T> Cache<T> {
    pub fn len(&self) -> usize {
        self.evaluated.len() + self.loaded.len()
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.loaded.contains(digest) || self.evaluated.contains(digest)
    }

    pub fn get(&mut self, digest: &Digest) -> Option<(&T, Origin)> {
        match self.loaded.get(digest) {
            Some((script, _)) => Some((script, Origin::Load)),
            None => Some((&self.evaluated.get(digest)?.0, Origin::Eval)),
        }
    }

    /// Notes that a script was sent again. Returns false if it is not cached.
    pub fn renew(&mut self, digest: &Digest, origin: Origin) -> bool {
        if origin == Origin::Load
            && let Some(entry) = self.evaluated.pop(digest)
        {
            self.loaded.put(*digest, entry);
        }
        self.get(digest).is_some()
    }

    /// Adds a script of `bytes`, after dropping others to make room. Those of SCRIPT LOAD go last.
    pub fn insert(
        &mut self,
        digest: Digest,
        script: T,
        bytes: usize,
        origin: Origin,
        memory_bytes: usize,
    ) {
        let entry = (script, bytes + ENTRY_BYTES);
        self.bytes += entry.1;
        while self.bytes > memory_bytes / tuning::SCRIPT_CACHE_DIVISOR
            || (origin == Origin::Eval && self.evaluated.len() >= tuning::EVALUATED_SCRIPTS_MAX)
        {
            let oldest = self.evaluated.pop_lru();
            let Some((_, (_, bytes))) = oldest.or_else(|| self.loaded.pop_lru()) else {
                break;
            };
            self.bytes -= bytes;
            self.evicted += 1;
        }
        match origin {
            Origin::Eval => self.evaluated.put(digest, entry),
            Origin::Load => self.loaded.put(digest, entry),
        };
    }
}
