//! The public face of a consumer group. Each method is one operation, so one that fails changes
//! nothing.

use bytes::Bytes;

use super::group::{GroupParts, GroupRecord};
use super::layout::Record;
use super::many_ids::{Acknowledge, AcknowledgeAndDelete, GiveBack, TakeOver};
use super::{
    AutoClaimed, ConsumerInfo, Deletion, Delivery, GroupInfo, PendingEntry, PendingQuery,
    References, Release, Stream, StreamId, Takeover,
};
use crate::error::Result;
use crate::txn::{Entries, JobEvent};

/// A consumer group, within a transaction.
pub struct ConsumerGroup<'t, 'e> {
    stream: Stream<'t, 'e>,
    name: Record,
    /// A copy of what the stream holds, so that an operation need not look it up.
    record: GroupRecord,
}

impl<'t, 'e> ConsumerGroup<'t, 'e> {
    #[inline]
    pub(super) fn new(stream: Stream<'t, 'e>, name: Record, record: GroupRecord) -> Self {
        Self { stream, name, record }
    }

    /// A failed operation is rolled back, so the copy of the record follows only one that succeeds.
    #[inline]
    fn operation<T>(&mut self, operation: impl FnOnce(&mut GroupParts) -> Result<T>) -> Result<T> {
        let (outcome, state) = self.stream.operation(|stream| {
            let mut group = stream.group(&self.name, self.record);
            operation(&mut group).map(|outcome| (outcome, group.state))
        })?;
        self.record.state = state;
        Ok(outcome)
    }

    /// An operation whose outcome says to how many entries `event` has happened.
    #[inline]
    fn counted<T>(
        &mut self,
        event: JobEvent,
        count: impl FnOnce(&T) -> u64,
        operation: impl FnOnce(&mut GroupParts) -> Result<T>,
    ) -> Result<T> {
        self.operation(|group| {
            operation(group).inspect(|it| group.stream.count_jobs(event, count(it)))
        })
    }

    /// Its name.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Its size and position.
    pub fn info(&mut self) -> Result<GroupInfo> {
        self.operation(|group| group.info())
    }

    /// Has it deliver the entries above `last_id` next. Pending entries stay.
    pub fn move_to(&mut self, last_id: StreamId, entries_read: Option<u64>) -> Result<()> {
        self.operation(|group| group.move_to(last_id, entries_read))
    }

    /// Removes it, with its consumers and its pending entries.
    pub fn destroy(mut self) -> Result<()> {
        self.operation(|group| group.destroy())
    }

    /// Its members, in the order of their names.
    pub fn consumers(&mut self) -> Result<Vec<ConsumerInfo>> {
        self.operation(|group| group.consumers())
    }

    /// Adds a member, which reading and claiming also do. False if it is one already.
    pub fn create_consumer(&mut self, name: &[u8]) -> Result<bool> {
        self.operation(|group| group.create_consumer(name))
    }

    /// Removes a member with its pending entries, and says how many those were.
    pub fn delete_consumer(&mut self, name: &[u8]) -> Result<u64> {
        self.operation(|group| group.delete_consumer(name))
    }

    /// Whether there are entries that it has not delivered.
    #[inline]
    pub fn has_new(&mut self) -> Result<bool> {
        self.operation(|group| group.has_new())
    }

    /// Delivers at most `count` entries that the group has not delivered before. With `keep` they
    /// are pending until they are acknowledged. Each item converts to a
    /// [`StreamEntry`](super::StreamEntry).
    #[inline]
    pub fn read_new(&mut self, consumer: &[u8], count: u64, keep: bool) -> Result<Entries> {
        self.counted(JobEvent::Popped, Entries::len, |group| group.read_new(consumer, count, keep))
    }

    /// As [`ConsumerGroup::read_new`], but first takes over the entries that have been pending for
    /// `idle_ms`: released ones first, and then those that have waited longest.
    pub fn read_idle_and_new(
        &mut self,
        consumer: &[u8],
        idle_ms: u64,
        count: u64,
        keep: bool,
    ) -> Result<Vec<Delivery>> {
        self.operation(|group| {
            group
                .read_idle_and_new(consumer, idle_ms, count, keep)
                .and_then(|it| group.announce(it))
        })
    }

    /// When [`ConsumerGroup::read_idle_and_new`] can next take over an entry, in Unix milliseconds.
    /// That may be now, or never.
    pub fn next_idle_ms(&mut self, idle_ms: u64) -> Result<Option<u64>> {
        self.operation(|group| group.next_idle_ms(idle_ms))
    }

    /// Delivers again at most `count` of the entries above `id` that the consumer holds.
    pub fn read_own(&mut self, consumer: &[u8], id: StreamId, count: u64) -> Result<Vec<Delivery>> {
        self.operation(|group| {
            group.read_own(consumer, id, count).and_then(|it| group.announce(it))
        })
    }

    /// Removes entries from the pending ones, and says how many of them were there.
    #[inline]
    pub fn acknowledge(&mut self, ids: impl IntoIterator<Item = StreamId>) -> Result<u64> {
        let ids = ids.into_iter();
        self.counted(
            JobEvent::Acknowledged,
            |&count| count,
            |group| match group.are_many(&ids) {
                true => Ok(count_true(&group.in_steps(Acknowledge, ids)?)),
                false => group.acknowledge(ids),
            },
        )
    }

    /// The lowest and the highest pending ID.
    pub fn pending_bounds(&mut self) -> Result<Option<(StreamId, StreamId)>> {
        self.operation(|group| group.pending_bounds())
    }

    /// Lists pending entries. It fails if they would take more memory than a reply may.
    pub fn pending(&mut self, query: PendingQuery) -> Result<Vec<PendingEntry>> {
        self.operation(|group| group.pending(query).and_then(|it| group.announce(it)))
    }

    /// Takes over those of `ids` that the terms allow. Deleted ones cease to be pending. It fails
    /// if the entries would take more memory than a reply may.
    pub fn claim(
        &mut self,
        consumer: &[u8],
        ids: impl IntoIterator<Item = StreamId>,
        terms: Takeover,
    ) -> Result<Vec<Delivery>> {
        let ids = ids.into_iter();
        let count = |claimed: &Vec<Delivery>| claimed.len() as u64;
        self.counted(JobEvent::Retried, count, |group| {
            if !group.are_many(&ids) {
                return group.claim(consumer, ids, terms).and_then(|it| group.announce(it));
            }
            let verb = TakeOver { consumer: Bytes::copy_from_slice(consumer), terms };
            let claimed = group.in_steps(verb, ids)?.iter().flatten().cloned().collect();
            group.announce(claimed)
        })
    }

    /// Goes through the pending entries from `start` on and takes over those that the terms allow,
    /// until `count` are claimed or found deleted, or ten times as many are looked at.
    pub fn auto_claim(
        &mut self,
        consumer: &[u8],
        start: StreamId,
        count: u64,
        terms: Takeover,
    ) -> Result<AutoClaimed> {
        let claimed = |outcome: &AutoClaimed| outcome.claimed.len() as u64;
        self.counted(JobEvent::Retried, claimed, |group| {
            let outcome = group.auto_claim(consumer, start, count, terms)?;
            Ok(AutoClaimed { claimed: group.announce(outcome.claimed)?, ..outcome })
        })
    }

    /// Gives pending entries back, so that any consumer can claim them at once, and says how many.
    /// With `force` that includes entries of the stream that were not pending.
    pub fn release(
        &mut self,
        ids: impl IntoIterator<Item = StreamId>,
        release: Release,
        force: bool,
    ) -> Result<u64> {
        let ids = ids.into_iter();
        self.operation(|group| match group.are_many(&ids) {
            true => Ok(count_true(&group.in_steps(GiveBack { release, force }, ids)?)),
            false => group.release(ids, release, force),
        })
    }

    /// Acknowledges an entry and deletes it. [`Deletion::Missing`] means that it was not pending.
    pub fn acknowledge_and_delete(
        &mut self,
        id: StreamId,
        references: References,
    ) -> Result<Deletion> {
        let count = |&outcome: &Deletion| count_pending(&[outcome]);
        self.counted(JobEvent::Acknowledged, count, |group| {
            group.acknowledge_and_delete(id, references)
        })
    }

    /// [`ConsumerGroup::acknowledge_and_delete`] for each of any number of IDs.
    pub fn acknowledge_and_delete_all(
        &mut self,
        ids: impl IntoIterator<Item = StreamId>,
        references: References,
    ) -> Result<Vec<Deletion>> {
        let ids = ids.into_iter();
        let count = |outcomes: &Vec<Deletion>| count_pending(outcomes);
        self.counted(JobEvent::Acknowledged, count, |group| match group.are_many(&ids) {
            true => Ok(group.in_steps(AcknowledgeAndDelete(references), ids)?.to_vec()),
            false => ids.map(|id| group.acknowledge_and_delete(id, references)).collect(),
        })
    }
}

fn count_pending(outcomes: &[Deletion]) -> u64 {
    outcomes.iter().filter(|&&outcome| outcome != Deletion::Missing).count() as u64
}

fn count_true(outcomes: &[bool]) -> u64 {
    outcomes.iter().filter(|&&yes| yes).count() as u64
}

#[cfg(test)]
mod tests {
    use crate::{
        Db, Engine, Error, Fields, NewId, Options, Stream, StreamError, StreamId, Takeover,
    };

    /// Runs `test` on a stream with three entries of 1 kB, and a group `crew` that has read none.
    fn with_stream(test: impl Fn(&mut Stream) -> Result<(), Error>) {
        let directory = tempfile::tempdir().unwrap();
        let options = Options { reply_bytes: 2048, ..Options::default() };
        let engine = Engine::open(&directory, options).unwrap();
        let outcome = engine.lock().run(&mut Default::default(), |txn| {
            let mut stream = txn.stream_or_create(Db::default(), b"jobs")?;
            for seq in 1..=3 {
                stream.add(NewId::Exactly(id(seq)), &Fields::new([&b"f"[..], &[0; 1000]]))?;
            }
            stream.create_group(b"crew", StreamId::ZERO, None)?;
            Ok::<_, StreamError>(test(&mut stream)?)
        });
        outcome.unwrap();
    }

    fn id(seq: u64) -> StreamId {
        StreamId { ms: 1, seq }
    }

    #[test]
    fn a_group_is_unchanged_and_usable_after_an_operation_fails() {
        with_stream(|stream| {
            let mut group = stream.group(b"crew")?.unwrap();
            let before = group.info()?;
            // This moves the group, adds a consumer and takes an entry before it is refused.
            let terms = Takeover { force: true, last_id: id(3), ..Takeover::default() };
            assert!(group.claim(b"worker", (1..=3).map(id), terms).is_err());
            assert_eq!(group.info()?, before);
            assert_eq!(group.read_new(b"worker", 2, true)?.count(), 2);
            assert_eq!(stream.group(b"crew")?.unwrap().info()?.last_id, id(2));
            Ok(())
        });
    }

    #[test]
    fn a_visit_of_the_groups_that_fails_changes_nothing() {
        with_stream(|stream| {
            let outcome = stream.each_group(|group| {
                group.move_to(id(2), None)?;
                Err(Error::NoSuchKey)
            });
            assert!(matches!(outcome, Err(Error::NoSuchKey)));
            assert_eq!(stream.group(b"crew")?.unwrap().info()?.last_id, StreamId::ZERO);
            Ok(())
        });
    }
}
