//! The segments that are open for reading, bounded in descriptors and in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::error::{Error, Result};
use crate::segment::format::Segment;
use crate::segment::{Directory, FileName, SegmentId};
use crate::tuning::read::{DESCRIPTORS_MAX, INDEX_BYTES_MAX};

pub(crate) struct Handles {
    open: Mutex<Open>,
    /// Held while a file is opened, so that `close` cannot be undone by an open in progress.
    opening: Mutex<()>,
    /// Once the directory is unlocked: the salts of the segments that may still be opened.
    last_salts: OnceLock<BTreeMap<SegmentId, u64>>,
}

struct Open {
    segments: LruCache<SegmentId, (Arc<Segment>, usize), FixedState>,
    index_bytes: usize,
    descriptors_max: usize,
    /// The cold segment being written, whose index exists nowhere else yet.
    growing: Option<Arc<Segment>>,
}

impl Handles {
    pub fn new() -> Self {
        // Under a low limit, reads must leave descriptors for the files that writes need.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let descriptors_max = (limit / 8).min(DESCRIPTORS_MAX) as usize;
        let segments = LruCache::unbounded_with_hasher(FixedState::default());
        Self {
            open: Mutex::new(Open { segments, index_bytes: 0, descriptors_max, growing: None }),
            opening: Mutex::new(()),
            last_salts: OnceLock::new(),
        }
    }

    /// The segment, if that takes no I/O.
    pub fn get(&self, id: SegmentId) -> Option<Arc<Segment>> {
        let mut open = self.open.lock();
        let growing = open.growing.as_ref().filter(|segment| segment.header.id == id.0).cloned();
        growing.or_else(|| open.segments.get(&id).map(|(segment, _)| segment.clone()))
    }

    pub fn open(&self, directory: &Directory, id: SegmentId) -> Result<Arc<Segment>> {
        if let Some(segment) = self.get(id) {
            return Ok(segment);
        }
        let _opening = self.opening.lock();
        let room = INDEX_BYTES_MAX.saturating_sub(self.open.lock().index_bytes);
        let opened = Segment::open_within(directory, id, room as u64);
        if let Some(salts) = self.last_salts.get()
            && !opened.as_ref().is_ok_and(|segment| salts.get(&id) == Some(&segment.header.salt))
        {
            return Err(Error::Closed);
        }
        let segment = Arc::new(opened?);
        let bytes = segment.heap_bytes();
        // Closing a file can be slow, so it happens after the lock is released.
        let mut evicted = Vec::new();
        let mut open = self.open.lock();
        while open.segments.len() >= open.descriptors_max {
            let Some((_, (oldest, freed))) = open.segments.pop_lru() else {
                break;
            };
            open.index_bytes -= freed;
            evicted.push(oldest);
        }
        let replaced = open.segments.put(id, (segment.clone(), bytes));
        open.index_bytes = open.index_bytes + bytes - replaced.map_or(0, |(_, freed)| freed);
        drop(open);
        Ok(segment)
    }

    /// Comes before the directory is unlocked. The next engine may give a segment's name to another
    /// file, so from now on only the present files are opened, and only if `has_readers`.
    pub fn freeze(&self, directory: &Directory, has_readers: bool) {
        let salt_of = |(name, _)| {
            let FileName::Segment(id) = name else { return None };
            Some((id, Segment::open_within(directory, id, 0).ok()?.header.salt))
        };
        self.last_salts.get_or_init(|| {
            let files = has_readers.then(|| directory.list().ok()).flatten();
            files.into_iter().flatten().filter_map(salt_of).collect()
        });
    }

    pub fn set_growing(&self, segment: Option<Arc<Segment>>) {
        self.open.lock().growing = segment;
    }

    /// Lets go of a file that has been removed or replaced, so that its space returns.
    pub fn close(&self, id: SegmentId) {
        let _opening = self.opening.lock();
        let mut open = self.open.lock();
        let closed = open.segments.pop(&id);
        open.index_bytes -= closed.as_ref().map_or(0, |(_, freed)| *freed);
        drop(open);
    }
}
