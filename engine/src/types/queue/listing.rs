//! Shows the jobs of a queue, a page at a time.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use super::held::{BY_RECEIPT, job_in};
use super::id::parse_hex;
use super::notes::check_group;
use super::record::{SORT_KEY_BYTES, split_group};
use super::{
    FAR, JobId, JobRecord, LEASES, NEAR, Note, PARKED, Queue, STRANDED, TIME_BYTES, WAITING,
    decode_time,
};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle};
use crate::txn::{Form, OwnedEntry, Store, Txn};
use crate::types::batch;
use crate::types::dictionary::PAGE_BYTES;
use crate::types::list::{ELEMENTS, List};

/// How many jobs one page looks at in search of a group, unless its count is higher.
const SEARCHED_JOBS: u64 = 1000;
/// What a job on a page costs beside its tag and its element.
const JOB_BYTES: u64 = 256;

/// Where a job is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// In the list.
    Ready,
    /// With a worker.
    Leased,
    /// Held until a time.
    Delayed,
    /// Held until a key can take it.
    Parked,
    /// Behind an earlier job of its group.
    Waiting,
}

impl JobState {
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::Ready, Self::Leased, Self::Delayed, Self::Parked, Self::Waiting];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Leased => "leased",
            Self::Delayed => "delayed",
            Self::Parked => "parked",
            Self::Waiting => "waiting",
        }
    }

    /// The parts of the queue that hold such jobs, or for ready ones the part of the list.
    pub(super) fn parts(self) -> &'static [u8] {
        match self {
            Self::Ready => &[ELEMENTS],
            Self::Leased => &[LEASES],
            Self::Delayed => &[NEAR, FAR],
            Self::Parked => &[PARKED, STRANDED],
            Self::Waiting => &[WAITING],
        }
    }

    /// The start of a tag by which its part is sorted. A list is not sorted at all.
    pub(super) fn key_of(self, tag: &[u8]) -> &[u8] {
        let len = match self {
            Self::Ready => 0,
            Self::Parked if decode_time(tag) < BY_RECEIPT => TIME_BYTES,
            Self::Waiting => 1 + split_group(tag).0.len() + SORT_KEY_BYTES,
            _ => SORT_KEY_BYTES,
        };
        tag.get(..len).unwrap_or(tag)
    }
}

/// Where a page starts. The default is the first page, and follows the last.
///
/// It names a place in the order of the held jobs, so one that stays held is on some page whatever
/// becomes of the others. For ready jobs it is an index of the list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobCursor {
    /// What the next job is sorted by, and its part.
    key: Bytes,
    part: u8,
    /// How many jobs with that key come before it there.
    skip: u64,
}

impl JobCursor {
    /// Reads the form that `Display` writes.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.splitn(3, '-');
        let mut cursor = Self { skip: fields.next()?.parse().ok()?, ..Self::default() };
        if let Some(part) = fields.next() {
            (cursor.part, cursor.key) = (part.parse().ok()?, parse_hex(fields.next()?)?.into());
        }
        Some(cursor)
    }
}

impl fmt::Display for JobCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.skip)?;
        if self.key.is_empty() { Ok(()) } else { write!(f, "-{}-{:x}", self.part, self.key) }
    }
}

/// Which jobs [`Txn::queue_jobs`] shows.
#[derive(Debug, Clone, Copy)]
pub struct JobQuery<'a> {
    /// Where they are.
    pub state: JobState,
    /// Where to start.
    pub cursor: &'a JobCursor,
    /// The most jobs. A page also ends at about a megabyte.
    pub count: u64,
    /// Only those that have or, as dead letters, had this group. A page may then be empty and still
    /// not be the last.
    pub group: Option<&'a [u8]>,
    /// Whether the elements are wanted.
    pub has_elements: bool,
}

/// A job on a page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedJob<F = Bytes> {
    /// `None` for a ready job.
    pub id: Option<JobId>,
    /// What is known of it.
    pub record: JobRecord,
    /// Its bytes, if they were asked for.
    pub element: Option<F>,
}

impl Txn<'_> {
    /// A page of jobs, and the cursor of the next. Ready jobs are in the order of the list, leased
    /// and parked ones as they came, waiting ones by group, and delayed ones about as they are due.
    pub fn queue_jobs<F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        query: JobQuery,
    ) -> Result<(JobCursor, Vec<ListedJob<F>>)> {
        self.operation(|store| {
            query.group.map_or(Ok(()), check_group)?;
            let Some(mut walk) = Walk::start(store, db, key, &query)? else {
                return Ok(Default::default());
            };
            let count = query.count.clamp(1, PAGE_BYTES / JOB_BYTES);
            let searched = if query.group.is_some() { count.max(SEARCHED_JOBS) } else { count };
            let page = walk.fill_page(store, &query, count, searched);
            if let Err(Error::Retry) = page {
                walk.expect(store, searched + 1);
            }
            let (cursor, found) = page?;
            let jobs = batch::map_each(store, found, |store, (record, entry)| {
                let id = match query.state {
                    JobState::Ready => None,
                    JobState::Leased => Some(record.held.receipt.into()),
                    _ => Some(JobId::of(&record)),
                };
                let element = query.has_elements.then(|| store.output(entry.value)).transpose()?;
                Ok(ListedJob { id, record, element })
            })?;
            Ok((cursor, jobs))
        })
    }
}

/// Goes through the parts of one state together, by key and then by part.
struct Walk<'k> {
    state: JobState,
    handle: Handle,
    /// `None` for a list.
    queue: Option<Queue<'k>>,
    /// What is left of each part.
    rest: Vec<(u8, Range<u64>)>,
}

impl<'k> Walk<'k> {
    fn start(store: &mut Store, db: Db, key: &'k [u8], query: &JobQuery) -> Result<Option<Self>> {
        let JobQuery { state, cursor, .. } = *query;
        if state == JobState::Ready {
            return Ok(List::find(store, db, key)?.map(|list| {
                let rest = vec![(ELEMENTS, cursor.skip..list.len(store))];
                Self { state, handle: list.handle(), queue: None, rest }
            }));
        }
        let Some(queue) = Queue::find(store, db, key)? else {
            return Ok(None);
        };
        let rest = batch::map_each(store, state.parts(), |store, &part| {
            let all = match query.group.filter(|_| part == WAITING) {
                Some(group) => queue.waiting_in(store, group)?,
                None => 0..queue.count(store, &[part]),
            };
            let equal = store.starting_with(queue.handle, part, &cursor.key)?;
            let start = match part.cmp(&cursor.part) {
                std::cmp::Ordering::Less => equal.end,
                std::cmp::Ordering::Equal => equal.end.min(equal.start.saturating_add(cursor.skip)),
                std::cmp::Ordering::Greater => equal.start,
            };
            Ok((part, start.max(all.start)..all.end))
        })?;
        Ok(Some(Self { state, handle: queue.handle, queue: Some(queue), rest }))
    }

    fn fill_page(
        &mut self,
        store: &mut Store,
        query: &JobQuery,
        count: u64,
        mut searched: u64,
    ) -> Result<(JobCursor, Vec<(JobRecord, OwnedEntry)>)> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        while let Some((part, position, entry)) = self.next(store)? {
            if found.len() as u64 == count || searched == 0 || bytes >= PAGE_BYTES {
                return Ok((self.cursor_at(store, part, position, &entry.tag)?, found));
            }
            searched -= 1;
            let job = match self.state {
                JobState::Ready => JobRecord::from_element(&entry.tag),
                _ => job_in(part, &entry.tag),
            };
            let group = job.group().or(job.notes.get(Note::OriginGroup));
            if query.group.is_none_or(|wanted| Some(wanted) == group) {
                let element_bytes =
                    if query.has_elements { entry.value.as_value().len() } else { 0 };
                bytes += JOB_BYTES + entry.tag.len() as u64 + element_bytes;
                found.push((job, entry));
            }
        }
        Ok((JobCursor::default(), found))
    }

    /// The next entry, with its part and its position.
    fn next(&mut self, store: &mut Store) -> Result<Option<(u8, u64, OwnedEntry)>> {
        let mut first: Option<(usize, OwnedEntry)> = None;
        for (index, (part, rest)) in self.rest.iter().enumerate().filter(|it| !it.1.1.is_empty()) {
            let entry = store.entry(self.handle, *part, rest.start)?;
            let key = self.state.key_of(&entry.tag);
            if first.as_ref().is_none_or(|(_, first)| key < self.state.key_of(&first.tag)) {
                first = Some((index, entry));
            }
        }
        Ok(first.and_then(|(index, entry)| {
            let (part, rest) = &mut self.rest[index];
            Some((*part, rest.next()?, entry))
        }))
    }

    fn cursor_at(
        &self,
        store: &mut Store,
        part: u8,
        position: u64,
        tag: &[u8],
    ) -> Result<JobCursor> {
        let key = self.state.key_of(tag);
        let start = self.queue.map_or(Ok(0), |queue| store.lower_bound(queue.handle, part, key))?;
        Ok(JobCursor {
            key: Bytes::copy_from_slice(key),
            part,
            skip: position.saturating_sub(start),
        })
    }

    /// Has the next `count` entries of each part fetched together.
    fn expect(&self, store: &mut Store, count: u64) {
        for (part, rest) in self.rest.iter().filter(|(_, rest)| !rest.is_empty()) {
            let positions = rest.start..rest.end.min(rest.start + count);
            store.expect_within(self.handle, *part, positions, false, 4 * PAGE_BYTES);
        }
    }
}
