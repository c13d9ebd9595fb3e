//! Visits the chosen keys of a store that nothing else changes, and writes them as an RDB file.

use std::io::{self, Write};

use forebay_engine::batch::Attempt;
use forebay_engine::{Db, Engine, Error, Holding, Kind, Txn};

use crate::{Concessions, Event, Key, Target, Writer, libraries, unload, unload_queue};

/// The first chunks of this many keys are prefetched together.
const KEYS_PER_BATCH: usize = 128;
/// A longer string is written in slices of this size.
const STRING_SLICE_BYTES: u64 = 1 << 20;

/// A part of a store, for one whose errors are of the type `E`.
pub struct Source<'a, E> {
    /// The store.
    pub engine: &'a Engine,
    /// The chosen databases.
    pub databases: Vec<Db>,
    /// Whether a key of those is chosen.
    pub is_chosen: &'a dyn Fn(Db, &[u8]) -> bool,
    /// Whether the function libraries are.
    pub has_libraries: bool,
    /// Adds to an error which key it is about.
    pub locate: fn(E, Db, &[u8]) -> E,
}

/// Which of a database's chosen names a visit is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Names {
    /// The keys.
    Keys,
    /// Those of them that are streams.
    Streams,
    /// The names that have a queue, whether or not they have a list.
    Queues,
}

impl<E: From<Error> + From<io::Error>> Source<'_, E> {
    /// Visits names of a database, each once: `visit` reads the disk in place and is never run again.
    pub fn each_name(
        &self,
        db: Db,
        names: Names,
        mut visit: impl FnMut(&mut Txn, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut cursor, mut current) = (Some(0), Vec::<Vec<u8>>::new());
        while cursor.is_some() || !current.is_empty() {
            let (after, next) = self.engine.transact(|txn| {
                let mut next = Vec::new();
                let mut note =
                    |name: &[u8]| next.extend((self.is_chosen)(db, name).then(|| name.to_vec()));
                let after = match cursor {
                    None => 0,
                    Some(cursor) if names == Names::Queues => {
                        txn.queue_scan(db, cursor, KEYS_PER_BATCH, note)?
                    }
                    Some(cursor) => txn.scan(db, cursor, KEYS_PER_BATCH, |name, kind| {
                        if names == Names::Keys || kind == Kind::Stream {
                            note(name)
                        }
                    })?,
                };
                current.iter().chain(&next).for_each(|name| txn.prefetch(db, name));
                Ok((after, next))
            })?;
            cursor = Some(after).filter(|&after| after != 0);
            for name in std::mem::replace(&mut current, next) {
                let visited = self.engine.lock().run(&mut Attempt::default(), |txn| {
                    txn.never_retry();
                    visit(txn, &name)
                });
                visited.map_err(|error| (self.locate)(error, db, &name))?;
            }
        }
        Ok(())
    }

    /// Emits the function libraries, if they are chosen.
    pub fn each_library(&self, mut emit: impl FnMut(Event<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut all = self.engine.transact(libraries::all)?.filter(|_| self.has_libraries);
        all.try_for_each(|library| emit(Event::Library(&library?.value)))
    }

    /// Fails now, if held jobs have no list that they could be appended to.
    pub fn check_held_jobs(&self) -> Result<(), E> {
        self.databases.iter().try_for_each(|&db| {
            self.each_name(db, Names::Queues, |txn, name| {
                // Only a key of another type is in the way, which is rare and quick to see.
                match ready_jobs(txn, db, name) {
                    Err(error) if held_jobs(txn, db, name)? > 0 => Err(error.into()),
                    _ => Ok(()),
                }
            })
        })
    }

    /// The oldest release whose format holds every stream exactly. Only the streams are read for it.
    pub fn exact_target(&self) -> Result<Target, E> {
        let mut writer = Writer::file(io::sink(), Target::Redis7_2);
        for &db in &self.databases {
            self.each_name(db, Names::Streams, |txn, name| {
                if writer.concessions() == Concessions::default() {
                    write_key::<_, E>(txn, db, name, &mut writer)?;
                }
                Ok(())
            })?;
        }
        Ok(if writer.concessions() == Concessions::default() {
            Target::Redis7_2
        } else {
            Target::Redis8_8
        })
    }

    /// Writes all that is chosen, and counts the keys. RDB has no held jobs: with `readies_held` they
    /// are appended to their lists, and otherwise left out.
    pub fn write<W: Write>(&self, writer: &mut Writer<W>, readies_held: bool) -> Result<u64, E> {
        let mut keys = 0;
        self.each_library(|event| Ok(writer.write(event)?))?;
        for &db in &self.databases {
            for names in [Names::Keys, Names::Queues] {
                self.each_name(db, names, |txn, name| {
                    let held = if readies_held { held_jobs(txn, db, name)? } else { 0 };
                    let is_written = match (held, names) {
                        (0, Names::Keys) => write_key::<_, E>(txn, db, name, writer)?,
                        (1.., Names::Queues) => {
                            write_with_held_jobs::<_, E>(txn, db, name, held, writer)?
                        }
                        _ => false,
                    };
                    keys += u64::from(is_written);
                    Ok(())
                })?;
            }
        }
        Ok(keys)
    }
}

/// How many jobs a queue holds outside its list.
pub fn held_jobs(txn: &mut Txn, db: Db, name: &[u8]) -> Result<u64, Error> {
    let mut count = txn.queue_waiting_len(db, name)?;
    for holding in Holding::ALL {
        count += txn.queue_held(db, name, holding)?.iter().map(|jobs| jobs.len()).sum::<u64>();
    }
    Ok(count)
}

fn write_key<W: Write, E: From<Error> + From<io::Error>>(
    txn: &mut Txn,
    db: Db,
    name: &[u8],
    writer: &mut Writer<W>,
) -> Result<bool, E> {
    let Ok(Some(len @ STRING_SLICE_BYTES..)) = txn.string_len(db, name) else {
        return unload(txn, db, name, |event| Ok(writer.write(event)?));
    };
    let (index, deadline_ms) = (db.index() as u64, txn.deadline(db, name)?.flatten());
    let key = Key { db: index, name, kind: Kind::String, deadline_ms, len: 1, bytes: 0 };
    writer.write(Event::Begin(key))?;
    writer.begin_value(None, len as usize);
    for start in (0..len).step_by(STRING_SLICE_BYTES as usize) {
        writer.append(&txn.string_get_range(db, name, start..start + STRING_SLICE_BYTES)?);
        writer.flush_if_full()?;
    }
    Ok(writer.write(Event::End).map(|()| true)?)
}

fn ready_jobs(txn: &mut Txn, db: Db, name: &[u8]) -> Result<u64, Error> {
    txn.list_len(db, name).map_err(|error| match error {
        Error::WrongType => Error::Invalid("its held jobs have no list to go to".into()),
        error => error,
    })
}

/// Writes a list with its held jobs appended. The list gets no deadline, since those jobs would not
/// have expired.
fn write_with_held_jobs<W: Write, E: From<Error> + From<io::Error>>(
    txn: &mut Txn,
    db: Db,
    name: &[u8],
    held: u64,
    writer: &mut Writer<W>,
) -> Result<bool, E> {
    let (index, len) = (db.index() as u64, ready_jobs(txn, db, name)? + held);
    let key = Key { db: index, name, kind: Kind::List, deadline_ms: None, len, bytes: 0 };
    writer.write(Event::Begin(key))?;
    let mut emit_jobs = |event: Event<'_>| match event.held_item() {
        Some(held) => writer.write(Event::Element(held.element)).map_err(E::from),
        None if event.is_item() => writer.write(event).map_err(E::from),
        None => Ok(()),
    };
    unload(txn, db, name, &mut emit_jobs)?;
    unload_queue(txn, db, name, &mut emit_jobs)?;
    Ok(writer.write(Event::End).map(|()| true)?)
}
