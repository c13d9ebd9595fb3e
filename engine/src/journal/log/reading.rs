//! Reads entries back, from memory if they are recent and otherwise from the files.

use super::files::Reader;
use super::{Entry, Log, LogId, Tip};
use crate::error::{Error, Result};
use crate::tuning::replication::BOOKMARKS_MAX;

impl Log {
    /// The entries from `first` to `last`, or the first few if they pass `bytes_max`. `None` if they
    /// are not in memory.
    pub fn read_recent(&self, first: u64, last: u64, bytes_max: u64) -> Option<Vec<Entry>> {
        let (inner, mut bytes) = (self.inner.lock(), 0);
        let wanted = inner.recent_from(first)?.take_while(|entry| {
            let fits = bytes < bytes_max && entry.id().index <= last;
            bytes += entry.journal_bytes();
            fits
        });
        Some(wanted.cloned().collect())
    }

    /// Like [`Log::read_recent`], but reads the files if it must. There are none if `first` is purged.
    pub fn read(&self, first: u64, last: u64, bytes_max: u64) -> Result<Vec<Entry>> {
        if first > last {
            return Ok(Vec::new());
        }
        if let Some(entries) = self.read_recent(first, last, bytes_max) {
            return Ok(entries);
        }
        let (start, last) = {
            let inner = self.inner.lock();
            if first <= inner.outline.purged().index {
                return Ok(Vec::new());
            }
            let bookmarks = inner.bookmarks.iter().copied().filter(|tip| tip.id.index < first);
            let nearer = |best: Tip, tip: Tip| if tip.id > best.id { tip } else { best };
            (
                bookmarks.fold(inner.outline.mark_at(first - 1), nearer),
                last.min(inner.synced.id.index),
            )
        };
        let (mut reader, mut entries, mut bytes) = (Reader::after(self, start)?, vec![], 0);
        for index in start.id.index + 1..=last {
            let entry = reader.next()?;
            if index >= first {
                bytes += entry.journal_bytes();
                entries.push(entry);
            }
            if bytes >= bytes_max {
                break;
            }
        }
        let bookmarks = &mut self.inner.lock().bookmarks;
        bookmarks.retain(|tip| *tip != start);
        bookmarks.truncate(BOOKMARKS_MAX - 1);
        entries.last().into_iter().for_each(|entry| bookmarks.push_front(entry.tip()));
        Ok(entries)
    }

    /// The end of an entry that the log has.
    pub fn find(&self, id: LogId) -> Result<Tip> {
        let mark = self.inner.lock().outline.mark_at(id.index);
        let tip = if mark.id == id {
            Some(mark)
        } else {
            self.read(id.index, id.index, 1)?.first().map(Entry::tip)
        };
        let found = tip.filter(|tip| tip.id == id);
        found.ok_or_else(|| Error::invalid(format!("this node's log has no entry {id}")))
    }
}
