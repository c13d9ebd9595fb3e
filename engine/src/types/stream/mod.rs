//! A stream is a sequence of entries sorted by ID, and further sequences of small records about
//! them. [`layout`] names them.
//!
//! Adding an entry changes one sequence only: the last ID and the number of entries ever added
//! are derived from the entries and a header that only removals rewrite.

mod bulk;
mod claim;
mod delete;
mod deliver;
mod entry;
mod group;
mod group_handle;
mod handle;
mod idempotence;
mod lag;
mod layout;
mod long_reads;
mod many_ids;
mod pending;
mod reconcile;
mod records;
mod transfer;

use std::ops::{Range, RangeInclusive};

pub use claim::{AutoClaimed, Release, Takeover};
pub use delete::{Deletion, References, Trim, TrimBound};
pub use deliver::Delivery;
pub use entry::{FieldPart, FieldSplitter, Fields, NewId, StreamEntry, StreamId};
pub use group::{ConsumerInfo, GroupInfo};
pub use group_handle::ConsumerGroup;
pub use handle::Stream;
pub use idempotence::{IdempotenceInfo, IdempotenceWindow};
pub use pending::{PendingEntry, PendingQuery};
pub(super) use reconcile::{describe, reconcile};
pub use transfer::StreamPiece;

use self::layout::{ENTRIES, GROUPS, HEADER, Input, Record};
use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::sequence::{End, ReadPlan};
use crate::txn::Entries;
use crate::txn::Store;

/// The most that the fields of one entry may hold together, as in Redis.
const ENTRY_BYTES_MAX: usize = 1 << 30;
/// What a delivery costs beside the entry's bytes, in its reply and in the means to undo it.
const DELIVERY_BYTES: u64 = 432;

/// Why a stream refused a change.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StreamError {
    /// The engine failed, or asks for the transaction to be run again.
    #[error(transparent)]
    Engine(#[from] Error),
    /// A new entry's ID is not above the stream's last ID.
    #[error("the ID is not above the stream's last ID")]
    IdNotAbove,
    /// The stream has used the highest ID.
    #[error("the stream has used the highest ID")]
    IdsExhausted,
    /// An entry's fields hold more than 1 GiB.
    #[error("the entry is larger than 1 GiB")]
    EntryTooLarge,
    /// The last ID would be below that of a deleted entry.
    #[error("the ID is below that of a deleted entry")]
    BelowDeleted,
    /// The last ID would be below that of the last entry.
    #[error("the ID is below that of the last entry")]
    BelowLastEntry,
    /// Fewer entries would count as added than the stream holds.
    #[error("the stream holds more entries than that")]
    AddedBelowLength,
}

/// The size and bounds of a stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamInfo {
    /// How many entries it has.
    pub len: u64,
    /// About how many bytes those hold.
    pub bytes: u64,
    /// The ID of its first entry, or zero if it has none.
    pub first_id: StreamId,
    /// The ID that a new entry must be above.
    pub last_id: StreamId,
    /// The highest ID that was deleted by itself, not by trimming.
    pub max_deleted_id: StreamId,
    /// How many entries were ever added.
    pub entries_added: u64,
    /// How many consumer groups it has.
    pub groups: u64,
}

/// What must be known of the entries that were removed.
#[derive(Debug, Clone, Copy, Default)]
struct Header {
    /// The last ID, unless the last entry's is higher.
    last_id: StreamId,
    max_deleted_id: StreamId,
    /// How many entries were added and are gone.
    entries_removed: u64,
}

/// A stream as one operation sees it. The methods that [`Stream`] also has are documented there.
struct StreamParts<'s, 'e> {
    store: &'s mut Store<'e>,
    handle: Handle,
}

impl StreamParts<'_, '_> {
    #[inline]
    fn len(&self) -> u64 {
        self.count(ENTRIES)
    }

    fn info(&mut self) -> Result<StreamInfo> {
        let header = self.header()?;
        let total = self.store.part(self.handle, ENTRIES).summary();
        Ok(StreamInfo {
            len: total.count,
            bytes: total.bytes,
            first_id: self.outermost_id(End::Left)?.unwrap_or_default(),
            last_id: self.last_id_with(header)?,
            max_deleted_id: header.max_deleted_id,
            entries_added: header.entries_removed + total.count,
            groups: self.count(GROUPS),
        })
    }

    fn last_id(&mut self) -> Result<StreamId> {
        let header = self.header()?;
        self.last_id_with(header)
    }

    fn outermost(&mut self, end: End) -> Result<Option<StreamEntry>> {
        let Some(id) = self.outermost_id(end)? else {
            return Ok(None);
        };
        let position = end.position(0, self.len());
        let content = self.store.entry(self.handle, ENTRIES, position)?.value;
        let fields = Fields(self.store.load(content)?);
        Ok(Some(StreamEntry { id, fields }))
    }

    fn outermost_id(&mut self, end: End) -> Result<Option<StreamId>> {
        let len = self.len();
        (len > 0).then(|| self.id_at(end.position(0, len))).transpose()
    }

    fn add(&mut self, id: NewId, fields: &Fields) -> Result<StreamId, StreamError> {
        let id = id.after(self.last_id()?, self.store.now_ms())?;
        let encoded = &fields.0;
        if encoded.len() > ENTRY_BYTES_MAX {
            return Err(StreamError::EntryTooLarge);
        }
        let tag = id.to_bytes();
        self.store.push(self.handle, ENTRIES, End::Right, &tag, encoded.into())?;
        Ok(id)
    }

    fn range(&mut self, ids: RangeInclusive<StreamId>, from: End, count: u64) -> Result<Entries> {
        let Range { start, end } = self.id_span(ENTRIES, Record::default(), ids)?;
        let count = count.min(end - start);
        let positions = match from {
            End::Left => start..start + count,
            End::Right => end - count..end,
        };
        if from == End::Left {
            self.read_ahead(&positions)?;
        }
        Ok(self.store.range(self.handle, ENTRIES, positions, from, true))
    }

    fn after(&mut self, id: StreamId, count: u64) -> Result<Entries> {
        match id.next() {
            Some(next) if self.has_entries_after(id)? => {
                self.range(next..=StreamId::MAX, End::Left, count)
            }
            _ => Ok(Entries::default()),
        }
    }

    fn set_last_id(
        &mut self,
        last_id: StreamId,
        entries_added: Option<u64>,
        max_deleted_id: Option<StreamId>,
    ) -> Result<(), StreamError> {
        let old = self.header()?;
        if last_id < old.max_deleted_id.max(max_deleted_id.unwrap_or_default()) {
            return Err(StreamError::BelowDeleted);
        }
        if self.has_entries_after(last_id)? {
            return Err(StreamError::BelowLastEntry);
        }
        if entries_added > Some(i64::MAX as u64) {
            return Err(Error::invalid("a stream counts at most 2^63 - 1 entries as added").into());
        }
        let entries_removed =
            entries_added.map_or(Some(old.entries_removed), |n| n.checked_sub(self.len()));
        self.set_header(Header {
            last_id,
            max_deleted_id: max_deleted_id.unwrap_or(old.max_deleted_id),
            entries_removed: entries_removed.ok_or(StreamError::AddedBelowLength)?,
        })?;
        Ok(())
    }

    fn has_entries_after(&mut self, id: StreamId) -> Result<bool> {
        Ok(self.outermost_id(End::Right)? > Some(id))
    }

    fn last_id_with(&mut self, header: Header) -> Result<StreamId> {
        let last = self.outermost_id(End::Right)?;
        Ok(header.last_id.max(last.unwrap_or_default()))
    }

    fn id_at(&mut self, position: u64) -> Result<StreamId> {
        self.read(ENTRIES, position, |mut tag, _| tag.id())
    }

    fn position_of(&mut self, id: StreamId) -> Result<Option<u64>> {
        Ok(self.store.seek(self.handle, ENTRIES, &id.to_bytes())?.ok())
    }

    fn header(&mut self) -> Result<Header> {
        let decode = |mut value: Input| {
            Some(Header {
                last_id: value.id()?,
                max_deleted_id: value.id()?,
                entries_removed: value.number()?,
            })
        };
        Ok(self.only(HEADER, decode)?.unwrap_or_default())
    }

    fn set_header(&mut self, header: Header) -> Result<()> {
        let value = Record::default()
            .id(header.last_id)
            .id(header.max_deleted_id)
            .number(header.entries_removed);
        self.set(HEADER, &[], &value)
    }

    /// Fetches what follows `positions` in large reads, if they cross a multiple of a stride. That
    /// depends only on the position in the stream, so each of any number of readers gets its own
    /// read-ahead, with no state kept for it.
    fn read_ahead(&mut self, positions: &Range<u64>) -> Result<()> {
        if positions.end == self.len() || !self.store.part(self.handle, ENTRIES).reaches_disk() {
            return Ok(());
        }
        let (entries_removed, readers) =
            (self.header()?.entries_removed, self.count(GROUPS).max(2));
        let window_bytes = self.store.window_bytes() / readers;
        let (entries, reader) = self.store.read_part(self.handle, ENTRIES);
        let entry_bytes = entries.summary().bytes / entries.len() + ReadPlan::ENTRY_BYTES;
        let stride = (window_bytes / 4 / entry_bytes).max(1);
        if (entries_removed + positions.start) / stride
            != (entries_removed + positions.end) / stride
        {
            let plan = ReadPlan {
                from: End::Left,
                skip: positions.end,
                count_max: u64::MAX,
                bytes_max: window_bytes,
                values: true,
                needed: false,
            };
            entries.plan_reads(plan, reader);
        }
        Ok(())
    }
}
