//! The public face of a stream. Each method is one operation, so one that fails changes nothing.
//!
//! No operation on a stream removes or moves its key, so a rollback leaves the handle valid.

use std::ops::RangeInclusive;

use super::layout::{ENTRIES, GROUPS, Record};
use super::{
    ConsumerGroup, Deletion, Fields, IdempotenceInfo, IdempotenceWindow, NewId, References,
    StreamEntry, StreamError, StreamId, StreamInfo, StreamParts, StreamPiece, Trim,
};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::End;
use crate::txn::{Entries, JobEvent, Txn};
use crate::types::bulk;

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
        let handle = self.operation(|store| store.find_as(db, key, Kind::Stream))?;
        Ok(handle.map(|handle| Stream { txn: self, handle }))
    }

    /// The stream under a key, made if it is missing.
    #[inline]
    pub fn stream_or_create(&mut self, db: Db, key: &[u8]) -> Result<Stream<'_, 'e>> {
        let handle = self.operation(|store| store.find_or_create(db, key, Kind::Stream))?;
        Ok(Stream { txn: self, handle })
    }
}

impl<'t, 'e> Stream<'t, 'e> {
    #[inline]
    pub(super) fn operation<T, E: From<Error>>(
        &mut self,
        operation: impl FnOnce(&mut StreamParts) -> Result<T, E>,
    ) -> Result<T, E> {
        let handle = self.handle;
        self.txn.operation(|store| operation(&mut StreamParts { store, handle }))
    }

    /// How many records a part has.
    #[inline]
    pub(super) fn count(&self, part: u8) -> u64 {
        self.txn.store().part(self.handle, part).len()
    }

    /// How many entries it has.
    pub fn len(&self) -> u64 {
        self.count(ENTRIES)
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The group of this name, if there is one.
    #[inline]
    pub fn group(&mut self, name: &[u8]) -> Result<Option<ConsumerGroup<'_, 'e>>> {
        Stream { txn: self.txn, handle: self.handle }.into_group(name)
    }

    /// As [`Stream::group`], for when the stream is of no further use.
    #[inline]
    pub fn into_group(mut self, name: &[u8]) -> Result<Option<ConsumerGroup<'t, 'e>>> {
        let record = self.operation(|stream| stream.find_group(name))?;
        Ok(record.map(|record| ConsumerGroup::new(self, Record::default().bytes(name), record)))
    }

    /// Calls `visit` with each group, in the order of their names. If it fails, what it did to
    /// any of the groups is undone.
    pub fn each_group<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut ConsumerGroup) -> Result<(), E>,
    ) -> Result<(), E> {
        let (handle, groups) = (self.handle, self.count(GROUPS));
        // `visit` runs operations of its own, so it needs a transaction and not a store.
        self.txn.nested(|txn| {
            (0..groups).try_for_each(|position| {
                let mut stream = Stream { txn, handle };
                let (name, record) = stream.operation(|stream| stream.group_at(position))?;
                visit(&mut ConsumerGroup::new(stream, name, record))
            })
        })
    }

    /// Its size and bounds.
    pub fn info(&mut self) -> Result<StreamInfo> {
        self.operation(|stream| stream.info())
    }

    /// The ID that a new entry must be above.
    #[inline]
    pub fn last_id(&mut self) -> Result<StreamId> {
        self.operation(|stream| stream.last_id())
    }

    /// The first or the last entry.
    pub fn outermost(&mut self, end: End) -> Result<Option<StreamEntry>> {
        self.operation(|stream| stream.outermost(end))
    }

    /// Appends an entry and returns its ID.
    #[inline]
    pub fn add(&mut self, id: NewId, fields: &Fields) -> Result<StreamId, StreamError> {
        self.operation(|stream| {
            stream.add(id, fields).inspect(|_| stream.count_jobs(JobEvent::Pushed, 1))
        })
    }

    /// At most `count` of the entries in `ids`, starting from one end of them. Each item converts
    /// to a [`StreamEntry`].
    #[inline]
    pub fn range(
        &mut self,
        ids: RangeInclusive<StreamId>,
        from: End,
        count: u64,
    ) -> Result<Entries> {
        self.operation(|stream| stream.range(ids, from, count))
    }

    /// At most `count` of the entries above `id`, as [`Stream::range`] gives them.
    #[inline]
    pub fn after(&mut self, id: StreamId, count: u64) -> Result<Entries> {
        self.operation(|stream| stream.after(id, count))
    }

    /// Sets the last ID, and what else is given.
    pub fn set_last_id(
        &mut self,
        last_id: StreamId,
        entries_added: Option<u64>,
        max_deleted_id: Option<StreamId>,
    ) -> Result<(), StreamError> {
        self.operation(|stream| stream.set_last_id(last_id, entries_added, max_deleted_id))
    }

    /// Makes a group that will deliver the entries above `last_id`. False if the name is taken.
    pub fn create_group(
        &mut self,
        name: &[u8],
        last_id: StreamId,
        entries_read: Option<u64>,
    ) -> Result<bool> {
        self.operation(|stream| stream.create_group(name, last_id, entries_read))
    }

    /// Deletes an entry. Its content is not read.
    pub fn delete(&mut self, id: StreamId, references: References) -> Result<Deletion> {
        self.operation(|stream| stream.delete(id, references))
    }

    /// [`Stream::delete`] for each of any number of IDs.
    pub fn delete_all(
        &mut self,
        ids: impl IntoIterator<Item = StreamId>,
        references: References,
    ) -> Result<Vec<Deletion>> {
        self.operation(|stream| bulk::map_each(stream.store, stream.handle, references, ids))
    }

    /// Removes the oldest entries and says how many. With [`References::Keep`] it takes O(log n).
    pub fn trim(&mut self, trim: Trim) -> Result<u64> {
        self.operation(|stream| stream.trim(trim))
    }

    /// Appends an entry with an automatic ID, unless the producer has lately made an add of this
    /// name. Returns the ID that the add got, and whether it is new.
    pub fn add_once(
        &mut self,
        producer: &[u8],
        name: &[u8],
        fields: &Fields,
    ) -> Result<(StreamId, bool), StreamError> {
        self.add_once_with(producer, name, NewId::Auto, fields)
    }

    /// Repeats an [`Stream::add_once`] that gave a new entry this ID elsewhere.
    pub fn add_once_as(
        &mut self,
        producer: &[u8],
        name: &[u8],
        id: StreamId,
        fields: &Fields,
    ) -> Result<(), StreamError> {
        self.add_once_with(producer, name, NewId::Exactly(id), fields).map(drop)
    }

    fn add_once_with(
        &mut self,
        producer: &[u8],
        name: &[u8],
        id: NewId,
        fields: &Fields,
    ) -> Result<(StreamId, bool), StreamError> {
        self.operation(|stream| {
            let (id, is_new) = stream.add_once(producer, name, id, fields)?;
            stream.count_jobs(JobEvent::Pushed, is_new.into());
            Ok((id, is_new))
        })
    }

    /// Its settings and totals for idempotent adds.
    pub fn idempotence(&mut self) -> Result<IdempotenceInfo> {
        self.operation(|stream| stream.idempotence())
    }

    /// Changes what is remembered. If that is a change, all earlier adds are forgotten.
    pub fn set_idempotence_window(&mut self, window: IdempotenceWindow) -> Result<()> {
        self.operation(|stream| stream.set_idempotence_window(window))
    }

    /// How many producers have adds that are remembered, and how many those adds are.
    pub fn remembered(&mut self) -> Result<(u64, u64)> {
        self.operation(|stream| stream.remembered())
    }

    /// Gives `emit` the whole stream, in bounded memory. From here on the transaction reads the
    /// disk in place, as after [`Txn::never_retry`](crate::Txn::never_retry).
    pub fn export<E: From<Error>>(
        &mut self,
        emit: impl FnMut(StreamPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        self.operation(|stream| stream.export(emit))
    }

    /// Gives `emit` the pieces that follow the entries. Unlike [`Stream::export`] it may ask for a
    /// retry, after which they come again.
    pub fn export_state<E: From<Error>>(
        &mut self,
        emit: impl FnMut(StreamPiece) -> Result<(), E>,
    ) -> Result<(), E> {
        self.operation(|stream| stream.export_state(emit))
    }

    /// Adds the next piece to a stream that started empty. One that contradicts the earlier
    /// pieces is [`Error::Invalid`].
    pub fn restore(&mut self, piece: StreamPiece) -> Result<()> {
        self.operation(|stream| stream.restore(piece))
    }
}

impl StreamParts<'_, '_> {
    /// Only for code that never runs as a step of a task.
    #[inline]
    pub(super) fn count_jobs(&mut self, event: JobEvent, count: u64) {
        self.store.count_entries(self.handle, event, count);
    }
}
