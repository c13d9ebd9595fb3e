//! A stream is a sequence of entries sorted by ID, and further sequences of small records about
//! them. [`layout`] names them.
//!
//! Adding an entry changes one sequence only: the last ID and the number of entries ever added
//! are derived from the entries and a header that only removals rewrite.

mod claim;
mod delete;
mod deliver;
mod entry;
mod group;
mod idempotence;
mod lag;
mod layout;
mod pending;
mod reconcile;
mod records;
mod transfer;

use std::ops::{Range, RangeInclusive};

pub use claim::{AutoClaimed, Release, Takeover};
pub use delete::{Deletion, References, Trim, TrimBound};
pub use deliver::Delivery;
pub use entry::{Fields, NewId, StreamEntry, StreamId};
pub use group::{ConsumerGroup, ConsumerInfo, GroupInfo};
pub use idempotence::{IdempotenceInfo, IdempotenceWindow};
pub use pending::{PendingEntry, PendingQuery};
pub(super) use reconcile::describe;
pub use transfer::StreamPiece;

use self::layout::{ENTRIES, GROUPS, HEADER, Input, Record};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::{End, Survey};
use crate::txn::{Entries, Growth, Txn};

/// The most that the fields of one entry may hold together.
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

/// What the entries cannot tell.
#[derive(Debug, Clone, Copy, Default)]
struct Header {
    /// The last ID, unless the last entry's is higher.
    last_id: StreamId,
    max_deleted_id: StreamId,
    /// How many entries were added and are gone.
    departed: u64,
}

/// A stream, within a transaction.
///
/// ```
/// use forebay_engine::{Db, Engine, Fields, NewId, Options, StreamEntry, StreamError};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let engine = Engine::open(&directory, Options::default())?;
/// let mut session = engine.lock();
/// let mut delivered = session.run(&mut Default::default(), |txn| {
///     let mut stream = txn.stream_or_create(Db::default(), b"jobs")?;
///     stream.create_group(b"crew", Default::default(), None)?;
///     stream.add(NewId::Auto, &Fields::new([&b"task"[..], b"resize"]))?;
///     let mut group = stream.group(b"crew")?.expect("it was just made");
///     Ok::<_, StreamError>(group.read_new(b"worker-1", 10, true)?)
/// })?;
/// let entry = StreamEntry::from(delivered.next().expect("there is one")?);
/// assert_eq!(entry.fields.iter().collect::<Vec<_>>(), ["task", "resize"]);
/// # Ok(())
/// # }
/// ```
pub struct Stream<'t, 'e> {
    txn: &'t mut Txn<'e>,
    handle: Handle,
}

impl<'e> Txn<'e> {
    /// The stream under a key, if there is one. Unlike a list, a stream may be empty.
    #[inline]
    pub fn stream(&mut self, db: Db, key: &[u8]) -> Result<Option<Stream<'_, 'e>>> {
        let handle = self.find_as(db, key, Kind::Stream)?;
        Ok(handle.map(|handle| self.stream_at(handle)))
    }

    /// The stream under a key, made if it is missing.
    #[inline]
    pub fn stream_or_create(&mut self, db: Db, key: &[u8]) -> Result<Stream<'_, 'e>> {
        let handle = match self.find_as(db, key, Kind::Stream)? {
            Some(handle) => handle,
            None => self.find_or_create(db, key, Kind::Stream, Growth::Job, 0)?,
        };
        Ok(self.stream_at(handle))
    }

    /// An open key that is a stream.
    pub(crate) fn stream_at(&mut self, handle: Handle) -> Stream<'_, 'e> {
        Stream { txn: self, handle }
    }
}

impl Stream<'_, '_> {
    /// How many entries it has.
    pub fn len(&self) -> u64 {
        self.count(ENTRIES)
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its size and bounds.
    pub fn info(&mut self) -> Result<StreamInfo> {
        let header = self.header()?;
        let total = self.txn.part(self.handle, ENTRIES).summary();
        Ok(StreamInfo {
            len: total.count,
            bytes: total.bytes,
            first_id: self.outermost_id(End::Left)?.unwrap_or_default(),
            last_id: self.last_id_with(header)?,
            max_deleted_id: header.max_deleted_id,
            entries_added: header.departed + total.count,
            groups: self.count(GROUPS),
        })
    }

    /// The ID that a new entry must be above.
    pub fn last_id(&mut self) -> Result<StreamId> {
        let header = self.header()?;
        self.last_id_with(header)
    }

    /// The first or the last entry.
    pub fn outermost(&mut self, end: End) -> Result<Option<StreamEntry>> {
        let Some(id) = self.outermost_id(end)? else {
            return Ok(None);
        };
        let position = end.position(0, self.len());
        let content = self.txn.entry(self.handle, ENTRIES, position)?.value;
        let fields = Fields(self.txn.load(content)?);
        Ok(Some(StreamEntry { id, fields }))
    }

    fn outermost_id(&mut self, end: End) -> Result<Option<StreamId>> {
        let len = self.len();
        (len > 0).then(|| self.id_at(end.position(0, len))).transpose()
    }

    /// Appends an entry and returns its ID.
    pub fn add(&mut self, id: NewId, fields: &Fields) -> Result<StreamId, StreamError> {
        let id = id.after(self.last_id()?, self.txn.now_ms())?;
        let encoded = &fields.0;
        if encoded.len() > ENTRY_BYTES_MAX {
            return Err(StreamError::EntryTooLarge);
        }
        self.txn.admit(Growth::Job, encoded.len() as u64)?;
        let tag = id.to_bytes();
        self.txn.push(self.handle, ENTRIES, End::Right, &tag, encoded.into())?;
        Ok(id)
    }

    /// At most `count` of the entries in `ids`, starting from one end of them. Each item converts
    /// to a [`StreamEntry`].
    pub fn range(
        &mut self,
        ids: RangeInclusive<StreamId>,
        from: End,
        count: u64,
    ) -> Result<Entries> {
        let Range { start, end } = self.id_span(ENTRIES, Record::default(), ids)?;
        let count = count.min(end - start);
        let positions = match from {
            End::Left => start..start + count,
            End::Right => end - count..end,
        };
        if from == End::Left {
            self.read_ahead(&positions)?;
        }
        Ok(self.txn.range(self.handle, ENTRIES, positions, from, true))
    }

    /// At most `count` of the entries above `id`, as [`Stream::range`] gives them.
    pub fn after(&mut self, id: StreamId, count: u64) -> Result<Entries> {
        match id.next() {
            Some(next) if self.has_entries_after(id)? => {
                self.range(next..=StreamId::MAX, End::Left, count)
            }
            _ => Ok(Entries::default()),
        }
    }

    /// Sets the last ID, and what else is given.
    pub fn set_last_id(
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
        let departed = entries_added.map_or(Some(old.departed), |n| n.checked_sub(self.len()));
        self.set_header(Header {
            last_id,
            max_deleted_id: max_deleted_id.unwrap_or(old.max_deleted_id),
            departed: departed.ok_or(StreamError::AddedBelowLength)?,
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
        Ok(self.txn.seek(self.handle, ENTRIES, &id.to_bytes())?.ok())
    }

    fn header(&mut self) -> Result<Header> {
        let decode = |mut value: Input| {
            Some(Header {
                last_id: value.id()?,
                max_deleted_id: value.id()?,
                departed: value.number()?,
            })
        };
        Ok(self.only(HEADER, decode)?.unwrap_or_default())
    }

    fn set_header(&mut self, header: Header) -> Result<()> {
        let value =
            Record::default().id(header.last_id).id(header.max_deleted_id).number(header.departed);
        self.set(HEADER, &[], &value)
    }

    /// Fetches what follows `positions` in large reads, if they cross a mark. The marks are fixed
    /// in the stream, so any number of readers are paced each by itself with nothing remembered.
    fn read_ahead(&mut self, positions: &Range<u64>) -> Result<()> {
        if positions.end == self.len() || !self.txn.part(self.handle, ENTRIES).reaches_disk() {
            return Ok(());
        }
        let (departed, readers) = (self.header()?.departed, self.count(GROUPS).max(2));
        let (entries, reader) = self.txn.read_part(self.handle, ENTRIES);
        let window_bytes = reader.fetcher.cache.lock().window_bytes() as u64 / readers;
        let entry_bytes = entries.summary().bytes / entries.len() + Survey::ENTRY_BYTES;
        let stride = (window_bytes / 4 / entry_bytes).max(1);
        if (departed + positions.start) / stride != (departed + positions.end) / stride {
            let survey = Survey {
                from: End::Left,
                skip: positions.end,
                count_max: u64::MAX,
                bytes_max: window_bytes,
                values: true,
                needed: false,
            };
            entries.survey(survey, reader);
        }
        Ok(())
    }
}
