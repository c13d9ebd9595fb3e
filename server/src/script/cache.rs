//! The compiled scripts, of which the least recently used give way.

use lru::LruCache;
use mlua::RegistryKey;

use super::{Access, Digest};

/// How many scripts that only EVAL has brought are kept. Clients that put their data into the text
/// send a new one every time.
const EVALUATED_MAX: usize = 500;

/// The command that brought a script.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Eval,
    Load,
}

pub(super) struct Script {
    pub function: RegistryKey,
    pub access: Access,
    /// The memory that it takes.
    pub bytes: usize,
}

pub(super) struct Cache {
    evaluated: LruCache<Digest, Script>,
    loaded: LruCache<Digest, Script>,
    bytes: usize,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            evaluated: LruCache::unbounded(),
            loaded: LruCache::unbounded(),
            bytes: 0,
        }
    }
}

impl Cache {
    pub fn len(&self) -> usize {
        self.evaluated.len() + self.loaded.len()
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.loaded.contains(digest) || self.evaluated.contains(digest)
    }

    pub fn get(&mut self, digest: &Digest) -> Option<&Script> {
        let loaded = self.loaded.get(digest);
        loaded.or_else(|| self.evaluated.get(digest))
    }

    /// Notes that a script was sent again. Returns false if it is not cached.
    pub fn renew(&mut self, digest: &Digest, origin: Origin) -> bool {
        if origin == Origin::Load
            && let Some(script) = self.evaluated.pop(digest)
        {
            self.loaded.put(*digest, script);
        }
        self.get(digest).is_some()
    }

    /// Adds a script, after dropping others until all fit in `bytes_max`. Those of SCRIPT LOAD go last.
    pub fn insert(&mut self, digest: Digest, script: Script, origin: Origin, bytes_max: usize) {
        self.bytes += script.bytes;
        while self.bytes > bytes_max
            || (origin == Origin::Eval && self.evaluated.len() >= EVALUATED_MAX)
        {
            let oldest = self.evaluated.pop_lru();
            let Some((_, oldest)) = oldest.or_else(|| self.loaded.pop_lru()) else {
                break;
            };
            self.bytes -= oldest.bytes;
        }
        match origin {
            Origin::Eval => self.evaluated.put(digest, script),
            Origin::Load => self.loaded.put(digest, script),
        };
    }
}
