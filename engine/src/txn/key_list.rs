//! A snapshot of the names in a database that match a pattern, however many are on disk.

use std::collections::HashSet;

use super::load::malformed;
use super::{Entries, Txn};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::glob;
use crate::keyspace::index::{KEYS, StoredKey};
use crate::keyspace::{Db, Flags, Marks};
use crate::sequence::{Content, End, Entry};

/// The matching names as they were when [`Txn::keys`] was called, each once. It keeps a copy of
/// those that were only in RAM, and reads the others as [`Entries`] does.
pub struct KeyList {
    pattern: Box<[u8]>,
    now_ms: u64,
    /// The names that the index does not speak for, each after its length.
    resident: Vec<u8>,
    visited_bytes: usize,
    /// Names whose entries in the index were out of date.
    overridden: HashSet<Box<[u8]>>,
    stored: Entries,
    /// The same again, for [`KeyList::rewind`].
    spare: Entries,
}

impl Txn<'_> {
    /// The keys whose names match a [`glob`] pattern.
    pub fn keys(&mut self, db: Db, pattern: &[u8]) -> KeyList {
        let store = &mut self.store;
        let (table, now_ms) = (store.state.dataset.keyspace.table_of(db.into()), store.now_ms);
        let (mut resident, mut overridden) = (Vec::new(), HashSet::new());
        let occupied_from = |slot| table.next_marked(slot, |marks| marks.occupied);
        for number in std::iter::successors(occupied_from(0), |slot| occupied_from(slot + 1)) {
            let (flags, is_visible) =
                (table.flags(number), table.is_marked(number, Marks::visible));
            let (slot, is_stored) = (table.slot(number), flags.contains(Flags::STORED));
            let differs =
                if is_stored { !is_visible || !flags.contains(Flags::CLEAN) } else { is_visible };
            if differs && glob::matches(pattern, slot.key()) {
                overridden.extend(is_stored.then(|| slot.key().into()));
                if is_visible && is_alive(slot.head().1, now_ms) {
                    resident.counted(slot.key());
                }
            }
        }
        let index = table.index().map(|index| index.part(KEYS));
        let [stored, spare] = [index; 2].map(|index| {
            let (pin, reader) = (&store.state.dataset.ledger.pin, &mut store.reader);
            index
                .map(|it| Entries::new(it, 0..it.len(), End::Left, false, pin, reader))
                .unwrap_or_default()
        });
        let pattern = pattern.into();
        KeyList { pattern, now_ms, resident, visited_bytes: 0, overridden, stored, spare }
    }
}

fn is_alive(deadline: Option<u64>, now_ms: u64) -> bool {
    deadline.is_none_or(|deadline| deadline >= now_ms)
}

impl KeyList {
    /// Looks at about `bytes_max` more of the names, and shows `visit` those that match. Says
    /// whether any are left.
    pub async fn next_batch(
        &mut self,
        bytes_max: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<bool> {
        let mut names = Decoder(&self.resident[self.visited_bytes..]);
        if !names.0.is_empty() {
            let left_bytes = names.0.len().saturating_sub(bytes_max.max(1));
            while names.0.len() > left_bytes {
                visit(names.counted().ok_or_else(malformed)?);
            }
            self.visited_bytes = self.resident.len() - names.0.len();
            return Ok(true);
        }
        self.stored.fetch_within(bytes_max).await;
        while let Some(item) = self.stored.next_ready().transpose()? {
            let entry = Entry { tag: &item.tag, content: Content::Inline(&item.value) };
            let StoredKey { name, deadline, .. } =
                StoredKey::decode(entry).ok_or_else(malformed)?;
            if is_alive(deadline, self.now_ms)
                && glob::matches(&self.pattern, name)
                && !self.overridden.contains(name)
            {
                visit(name);
            }
        }
        Ok(!self.stored.is_done())
    }

    /// Starts again from the first name, for one who has to count them first. It works once.
    pub fn rewind(&mut self) {
        (self.stored, self.visited_bytes) = (std::mem::take(&mut self.spare), 0);
    }
}
