//! Loads events into a store.
//!
//! Elements are gathered into batches, so that a small key takes one transaction. A hash is written
//! only once it ends or fills a batch, so an import can still skip one that turns out to be
//! unsupported.
//!
//! An import of many keys puts the small ones aside, and adds them in the order of the store's
//! index when it is finished, or before a queue that may refer to them.

use forebay_engine::offline::{Bulk, Import, KeySorter};
use forebay_engine::{Controls, Db, JobRecord, Kind, Policy, Result, StreamPiece, Txn};

use crate::batch::{Batch, invalid};
use crate::{Event, HeldItem, Key, libraries};

const BATCH_BYTES: usize = 16 << 10;
/// This many keys fit in an import's memory, so their order does not matter.
const UNSORTED_KEYS_MAX: u64 = 20_000;

/// Where keys go: into one transaction, or into an import.
pub trait Destination {
    /// Runs one step, as often as it takes. Only its last run may have an effect.
    fn run<T>(&mut self, step: impl FnMut(&mut Txn) -> Result<T>) -> Result<T>;
    /// The import, if this is one.
    fn import(&mut self) -> Option<&mut Import>;
}

impl Destination for Txn<'_> {
    fn run<T>(&mut self, mut step: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        // An event comes only once, so the transaction cannot be run again.
        self.never_retry();
        step(self)
    }

    fn import(&mut self) -> Option<&mut Import> {
        None
    }
}

impl Destination for Import {
    fn run<T>(&mut self, step: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        Import::run(self, step)
    }

    fn import(&mut self) -> Option<&mut Import> {
        Some(self)
    }
}

/// What a [`Loader`] has done.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// The keys that it made.
    pub keys: u64,
    /// Those of them that took the place of another.
    pub replaced: u64,
    /// The keys that it left out because their deadline had passed.
    pub expired: u64,
    /// The keys that it left out because they had no elements.
    pub empty: u64,
    /// The function libraries that it stored.
    pub libraries: u64,
}

impl Tally {
    fn replace(&mut self, is_allowed: bool) -> Result<()> {
        self.replaced += 1;
        is_allowed
            .then_some(())
            .ok_or_else(|| invalid("the key exists, and replacing it was not asked for"))
    }
}

/// Builds keys from events. An event that does not fit its key is an
/// [`Error::Invalid`](forebay_engine::Error::Invalid).
pub struct Loader<'d, D> {
    destination: &'d mut D,
    replaces: bool,
    /// What it has done so far.
    pub tally: Tally,
    /// The key that events now add to, or `None` if it is being skipped.
    key: Option<OpenKey>,
    db: u64,
    name: Vec<u8>,
    batch: Batch,
    /// The keys that were put aside, and with no contents the names of those since added directly.
    deferred: Option<KeySorter>,
    encoding: Vec<u8>,
}

struct OpenKey {
    db: Db,
    kind: Kind,
    deadline_ms: Option<u64>,
    /// Whether the key has been written to. The first write removes any older key of its name.
    is_started: bool,
    bulk: Option<Bulk>,
    /// The current group's pending entries that are neither owned nor released yet.
    unassigned: i64,
}

impl<'d, D: Destination> Loader<'d, D> {
    /// If `replaces` is false, loading a key that already exists is an error.
    pub fn new(destination: &'d mut D, replaces: bool) -> Self {
        let (tally, db, name, batch, encoding) = Default::default();
        Self { destination, replaces, tally, key: None, db, name, batch, deferred: None, encoding }
    }

    /// The database and name of the key that it worked on last, which an error is about.
    pub fn last_key(&self) -> (u64, &[u8]) {
        (self.db, &self.name)
    }

    /// Adds the keys that were put aside. An import must call this after its last event.
    pub fn finish(&mut self) -> Result<()> {
        let Some(mut keys) = self.deferred.take().map(KeySorter::finish).transpose()? else {
            return Ok(());
        };
        while let Some(key) = keys.take()? {
            // A key that was added directly has no contents here.
            let Some((kind, deadline_ms)) = self.batch.decode(key.contents) else { continue };
            self.open(key.db, key.name, kind, deadline_ms);
            if key.is_repeated {
                self.tally.keys += 1;
                self.tally.replace(self.replaces)?;
                continue;
            }
            self.write(|txn, db, name, batch| {
                batch.add(txn, db, name, kind)?;
                deadline_ms.map_or(Ok(()), |_| txn.set_deadline(db, name, deadline_ms).map(drop))
            })?;
        }
        self.key = None;
        Ok(())
    }

    /// Loads the next event. Unsupported keys are skipped.
    pub fn load(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Begin(key) => return self.begin(key),
            Event::Library(code) => return self.add_library(code),
            _ => {}
        }
        let Some(key) = &mut self.key else {
            return Ok(());
        };
        let parts = &mut self.batch.parts;
        match (key.kind, event) {
            // A large value is not copied into the batch first.
            (Kind::List, Event::Element(element)) if element.len() >= BATCH_BYTES => {
                self.flush(false)?;
                self.write(|txn, db, name, _| txn.list_restore(db, name, 0, [element]))?;
            }
            (Kind::Hash, Event::Field(field, value))
                if value.len() >= BATCH_BYTES && self.destination.import().is_none() =>
            {
                self.flush(false)?;
                self.write(|txn, db, name, _| txn.hash_set(db, name, [(field, value)]).map(drop))?;
            }
            (Kind::List, Event::Element(element)) => self.add_element(element, 0)?,
            (Kind::List, Event::Retried { element, attempts }) => {
                self.add_element(element, attempts)?
            }
            (Kind::List, Event::Noted { element, attempts, notes }) => {
                self.flush(false)?;
                self.write(|txn, db, name, _| {
                    txn.list_restore_noted(db, name, attempts, notes, [element])
                })?;
            }
            (Kind::String, Event::Element(_)) if key.is_started || parts.bytes() > 0 => {
                return Err(invalid("a string has only one value"));
            }
            (Kind::String, Event::Element(value)) if value.len() < BATCH_BYTES / 2 => {
                parts.push(value)
            }
            (Kind::String, Event::Element(value)) => {
                self.write(|txn, db, name, _| txn.string_set(db, name, value.into(), None))?;
            }
            (Kind::Set, Event::Element(member)) => parts.push(member),
            (Kind::Hash, Event::Field(field, value)) => {
                parts.push(field);
                parts.push(value);
            }
            (Kind::SortedSet, Event::Scored(member, score)) => {
                parts.push(member);
                self.batch.scores.push(score);
            }
            (Kind::Stream, Event::Stream(piece)) => {
                key.check(piece)?;
                self.write(|txn, db, name, _| txn.stream_or_create(db, name)?.restore(piece))?;
            }
            (Kind::Queue, Event::Policy(policy)) => {
                self.write(|txn, db, name, _| txn.queue_configure(db, name, policy))?;
            }
            (Kind::Queue, Event::Controls(controls)) => {
                self.write(|txn, db, name, _| txn.queue_control(db, name, controls))?;
            }
            (Kind::Queue, _) if let Some(held) = event.held_item() => {
                self.write(|txn, db, name, _| restore_job(txn, db, name, held))?;
            }
            (_, Event::End) => self.end()?,
            (_, Event::Unsupported { .. }) => self.key = None,
            (kind, _) => return Err(invalid(&format!("a {} cannot hold this", kind.name()))),
        }
        if self.batch.parts.bytes() >= BATCH_BYTES { self.flush(false) } else { Ok(()) }
    }

    fn add_library(&mut self, code: &[u8]) -> Result<()> {
        let name =
            libraries::name_in(code).ok_or_else(|| invalid("a function library has no name"))?;
        self.tally.libraries += 1;
        self.destination.run(|txn| match libraries::code(txn, name)? {
            Some(old) if old != code && !self.replaces => Err(invalid(&format!(
                "another function library is named {}, and replacing it was not asked for",
                name.escape_ascii()
            ))),
            _ => libraries::store(txn, name, code),
        })
    }

    fn begin(&mut self, Key { db, name, kind, deadline_ms, .. }: Key<'_>) -> Result<()> {
        let last = Db::COUNT - 1;
        self.db = db;
        name.clone_into(&mut self.name);
        let db = Db::new(db as usize)
            .ok_or_else(|| invalid(&format!("there is no database {db}, only 0 to {last}")))?;
        if kind == Kind::Queue {
            self.finish()?;
        }
        self.batch.clear();
        self.open(db, name, kind, deadline_ms);
        if let Some(deadline_ms) = deadline_ms {
            if kind == Kind::Queue {
                return Err(invalid("a queue's policy and held jobs cannot expire"));
            } else if self.destination.run(|txn| Ok(txn.has_passed(deadline_ms)))? {
                self.tally.expired += 1;
                self.key = None;
            }
        }
        Ok(())
    }

    fn open(&mut self, db: Db, name: &[u8], kind: Kind, deadline_ms: Option<u64>) {
        self.db = db.index() as u64;
        name.clone_into(&mut self.name);
        self.key =
            Some(OpenKey { db, kind, deadline_ms, is_started: false, bulk: None, unassigned: 0 });
    }

    /// Puts the current key aside if it is whole in the batch of a large import, and says so.
    fn defer(&mut self) -> Result<bool> {
        let is_whole = |key: &&OpenKey| !key.is_started && key.bulk.is_none();
        let is_due = self.tally.keys >= UNSORTED_KEYS_MAX && self.batch.parts.bytes() > 0;
        let (Some(key), Some(import), true) =
            (self.key.as_ref().filter(is_whole), self.destination.import(), is_due)
        else {
            return Ok(false);
        };
        self.encoding.clear();
        self.batch.encode(key.kind, key.deadline_ms, &mut self.encoding);
        let deferred = self.deferred.get_or_insert_with(|| import.key_sorter());
        deferred.add(key.db, &self.name, &self.encoding).map(|()| true)
    }

    fn add_element(&mut self, element: &[u8], attempts: u32) -> Result<()> {
        if attempts != self.batch.attempts {
            self.flush(false)?;
            self.batch.attempts = attempts;
        }
        self.batch.parts.push(element);
        Ok(())
    }

    /// Runs a step on the current key. Before the first step, any older key of that name is
    /// removed.
    fn write(
        &mut self,
        mut step: impl FnMut(&mut Txn, Db, &[u8], &Batch) -> Result<()>,
    ) -> Result<()> {
        let Some(key) = &mut self.key else {
            return Ok(());
        };
        if let Some(deferred) = self.deferred.as_mut().filter(|_| !key.is_started) {
            // An earlier key of this name that was put aside must not replace this one.
            deferred.add(key.db, &self.name, &[])?;
        }
        let is_first = !std::mem::replace(&mut key.is_started, true);
        let before = self.tally;
        self.destination.run(|txn| {
            self.tally = Tally { keys: before.keys + u64::from(is_first), ..before };
            if is_first && key.remove_old(txn, &self.name)? {
                self.tally.replace(self.replaces)?;
            }
            step(txn, key.db, &self.name, &self.batch)
        })
    }

    fn flush(&mut self, is_last: bool) -> Result<()> {
        let Some(key) = self.key.as_mut().filter(|_| self.batch.parts.bytes() > 0) else {
            return Ok(());
        };
        let kind = key.kind;
        if kind != Kind::List && !is_last && key.bulk.is_none() {
            key.bulk = self.destination.import().map(|import| import.bulk(kind));
        }
        match &mut key.bulk {
            Some(bulk) => self.batch.gather(kind, bulk)?,
            None => self.write(|txn, db, name, batch| batch.add(txn, db, name, kind))?,
        }
        self.batch.clear();
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        if self.defer()? {
            self.key = None;
            self.batch.clear();
            return Ok(());
        }
        self.flush(true)?;
        if let Some((db, bulk)) = self.key.as_mut().and_then(|key| Some((key.db, key.bulk.take()?)))
        {
            self.write(|_, _, _, _| Ok(()))?;
            self.destination
                .import()
                .map_or(Ok(()), |import| import.add_bulk(db, &self.name, bulk))?;
        }
        let Some(key) = self.key.take() else {
            return Ok(());
        };
        key.check_assigned()?;
        if !key.is_started {
            self.tally.empty += 1;
        } else if key.deadline_ms.is_some() {
            self.destination.run(|txn| txn.set_deadline(key.db, &self.name, key.deadline_ms))?;
        }
        Ok(())
    }
}

fn restore_job(txn: &mut Txn, db: Db, name: &[u8], item: HeldItem) -> Result<()> {
    let (job, value) =
        (JobRecord { held: item.job, notes: item.notes.clone() }, item.element.into());
    match item.holding {
        Some(holding) => txn.queue_restore_held(db, name, holding, &job, value),
        None => txn.queue_restore_waiting(db, name, &job, value),
    }
}

impl OpenKey {
    /// Removes the key or queue of this name, and says whether there was one.
    fn remove_old(&self, txn: &mut Txn, name: &[u8]) -> Result<bool> {
        if self.kind != Kind::Queue {
            return txn.delete(self.db, name);
        }
        let had_policy = txn.queue_policy(self.db, name)? != Policy::default();
        let had_controls = txn.queue_controls(self.db, name)? != Controls::default();
        let had_jobs = txn.queue_purge(self.db, name)? > 0;
        txn.queue_configure(self.db, name, &Policy::default())?;
        txn.queue_control(self.db, name, &Controls::default())?;
        Ok(had_policy || had_controls || had_jobs)
    }

    /// Checks that each pending entry is owned or released by the end of its group. The stream
    /// cannot check that, since it sees one piece at a time.
    fn check(&mut self, piece: StreamPiece<'_>) -> Result<()> {
        match piece {
            StreamPiece::Group { .. } => self.check_assigned()?,
            StreamPiece::Pending { .. } => self.unassigned += 1,
            StreamPiece::Owned { .. } | StreamPiece::Released { .. } => self.unassigned -= 1,
            _ => {}
        }
        Ok(())
    }

    fn check_assigned(&self) -> Result<()> {
        match self.unassigned {
            0 => Ok(()),
            _ => Err(invalid("each pending entry of a group must be either owned or released")),
        }
    }
}
