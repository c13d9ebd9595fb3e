//! Replaces the follower's data with a dump of the source.
//!
//! The source may die before its dump is whole, so the old copy is kept as a backup until then. One of
//! another history may be all that is left of its data, as when the source has restarted without it. So
//! that backup stays, and such a copy is not replaced by an empty dump at all.

use std::cell::{Cell, RefCell};
use std::io::BufRead;

use forebay_engine::{Backups, Db, Engine, Error, Txn};
use forebay_rdb::{Cause, Destination, Event, Loader, libraries};

use super::apply::{Applier, Ending};
use super::backlog::{Receiver, Sign};
use super::position::Position;
use crate::command::replay::{MARKS, Selection, describe_key, unsupported};
use crate::resp::Failure;
use crate::state::{Mark, Server, Source, has_data, unix_time};

/// The name of that backup, or its start.
const OUTDATED_COPY: &str = "before-resync";
/// What an event counts for beside its bytes.
const EVENT_BYTES: u64 = 32;

/// Removes all that came from a source.
pub(super) fn clear(txn: &mut Txn) -> Result<(), Error> {
    txn.act_as_source();
    Db::all().try_for_each(|db| txn.flush(db))?;
    libraries::clear(txn)?;
    txn.remove_properties(MARKS, u64::MAX).and_then(|_| Position::remove(txn))
}

/// Whether a backup has the copy that a dump has replaced, or is replacing. This reads the directory.
pub(super) fn has_outdated_copy(server: &Server) -> Result<bool, Error> {
    let (of_this_history, of_another) =
        (Backups::internal_name(OUTDATED_COPY), format!("{OUTDATED_COPY}-"));
    let backups = server.backups.measure()?.backups;
    Ok(backups.iter().any(|it| it.name == of_this_history || it.name.starts_with(&of_another)))
}

/// Runs a loader's steps as the source's transactions.
struct Steps<'a, 'b> {
    applier: &'a RefCell<&'b mut Applier>,
    /// What has been read since the last step.
    bytes: &'a Cell<u64>,
}

impl Destination for Steps<'_, '_> {
    fn run<T>(&mut self, mut step: impl FnMut(&mut Txn) -> Result<T, Error>) -> Result<T, Error> {
        let mut applier = self.applier.borrow_mut();
        let outcome = applier.transact(self.bytes.take(), |cx| {
            let mark = Mark::new(cx.txn);
            let value = step(cx.txn)?;
            // Loading is no event, and nobody has read these keys since they were flushed.
            mark.discard(cx.txn);
            Ok(value)
        });
        outcome.and_then(|value| applier.sync_if_due().map(|()| value)).map_err(|failure| {
            match failure {
                Failure::Engine(error) => error,
                Failure::Line(line) => Error::Invalid(String::from_utf8_lossy(&line).into()),
            }
        })
    }

    fn import(&mut self) -> Option<&mut forebay_engine::offline::Import> {
        None
    }
}

/// Why a dump was not loaded.
enum Stop {
    Input(forebay_rdb::Error),
    Store(Failure),
}

impl From<forebay_rdb::Error> for Stop {
    fn from(error: forebay_rdb::Error) -> Stop {
        Stop::Input(error)
    }
}

impl Applier {
    /// Loads a dump, and returns the sign after it. If that is not [`Sign::Commands`] it was cut short.
    pub(super) fn load_dump(
        &mut self,
        backlog: &mut Receiver,
        history: String,
        offset: u64,
    ) -> Result<Option<Sign>, Ending> {
        let (mut selection, mut is_cleared) = (Selection::new(0), false);
        let outcome = self.load_keys(backlog, &history, &mut selection, &mut is_cleared);
        let sign = match outcome {
            Err(Stop::Store(failure)) => return Err(failure.into()),
            Err(Stop::Input(error)) => {
                // A dump that ends early is the source's fault only if the link has had all of it.
                if matches!(error.cause, Cause::Truncated | Cause::Foreign(_))
                    && backlog.fill_buf()?.is_empty()
                {
                    let sign = backlog.next_sign()?;
                    if sign != Some(Sign::Commands) {
                        return Ok(sign);
                    }
                }
                return Err(Ending::Stopped(format!("cannot read the source's dump: {error}")));
            }
            Ok(stream_db) => {
                selection.db = stream_db;
                backlog.next_sign()?
            }
        };
        if !is_cleared {
            self.clear_for_dump(&history, true)?;
        }
        backlog.new_history = None;
        self.complete(Position { history, offset, selection, is_final: false })?;
        self.remove_outdated_copy();
        tracing::info!(offset, "the copy of the source is whole");
        Ok(sign)
    }

    /// Returns the database that the commands after the dump start in.
    fn load_keys(
        &mut self,
        backlog: &mut Receiver,
        history: &str,
        selection: &mut Selection,
        is_cleared: &mut bool,
    ) -> Result<u64, Stop> {
        let (server, bytes, mut stream_db) = (self.server.clone(), Cell::new(0), 0);
        let bytes_max = server.config().limits(true, u64::MAX).request_bytes as u64;
        let applier = RefCell::new(self);
        let mut steps = Steps { applier: &applier, bytes: &bytes };
        let (mut loader, mut is_elsewhere) = (Loader::new(&mut steps, true), false);
        let mut take = |event: Event<'_>| -> Result<(), Failure> {
            bytes.set(bytes.get() + event.request_bytes() + EVENT_BYTES);
            match event {
                Event::StreamDb(db) => {
                    stream_db = db;
                    return Ok(());
                }
                Event::Ignored(what) => {
                    tracing::warn!("leaving out {what} of the source");
                    return Ok(());
                }
                _ if !std::mem::replace(is_cleared, true) => {
                    applier.borrow_mut().clear_for_dump(history, false)?
                }
                _ => {}
            }
            let (db, key, what, is_too_large) = match event {
                Event::Begin(key) if Db::new(key.db as usize).is_none() => {
                    (key.db, key.name, "in a database that there is not here", false)
                }
                Event::Unsupported { db, name, what, is_too_large } => {
                    (db, name, what, is_too_large)
                }
                _ => {
                    is_elsewhere &= !matches!(event, Event::Begin(_) | Event::Library(_));
                    let loaded = if is_elsewhere { Ok(()) } else { loader.load(event) };
                    let (db, key) = loader.last_key();
                    return loaded.map_err(|error| {
                        Failure::Line(
                            format!("cannot store {}: {error}", describe_key(db, key)).into(),
                        )
                    });
                }
            };
            if !server.config().skips_unsupported {
                return Err(unsupported(&format!(
                    "{} is {what}, which cannot be stored{}",
                    describe_key(db, key),
                    if is_too_large { " unless maxmemory is raised" } else { "" }
                )));
            }
            let Some(db) = Db::new(db as usize) else {
                is_elsewhere = true;
                selection.skipped_keys += u64::from(matches!(event, Event::Begin(_)));
                return Ok(());
            };
            loader.load(event)?;
            *selection = applier.borrow_mut().transact(EVENT_BYTES, |cx| {
                let mut marked = selection.clone();
                Ok(marked.skip(cx, db, key).map(|()| marked)?)
            })?;
            Ok(())
        };
        forebay_rdb::read_file_within(backlog, bytes_max, |event| {
            take(event).map_err(Stop::Store)
        })?;
        Ok(stream_db)
    }

    /// A copy that cannot be removed, as while somebody has it open, is no reason to stop following.
    fn remove_outdated_copy(&self) {
        if let Err(error) = self.server.backups.remove(&Backups::internal_name(OUTDATED_COPY)) {
            tracing::warn!(%error, "the earlier copy of the source stays");
        }
    }

    /// Empties the store for a dump of `history`.
    fn clear_for_dump(&mut self, history: &str, is_dump_empty: bool) -> Result<(), Failure> {
        let is_other = self.position.as_ref().map(|position| position.history != history);
        if is_other.is_some() && self.transact(0, |cx| Ok(has_data(cx.txn)?))? {
            let engine = &self.server.engine;
            let backup = match is_other {
                Some(true) if is_dump_empty => {
                    return Err(Failure::line(
                        "the source is empty and has another history, as after a restart without its \
                         data, so the copy here is kept; REPLICAOF NO ONE serves it, and FLUSHALL \
                         then gives it up",
                    ));
                }
                Some(true) => {
                    engine.backup(&format!("{OUTDATED_COPY}-{}", unix_time().as_millis()))?
                }
                _ => {
                    self.server.backups.remove(&Backups::internal_name(OUTDATED_COPY))?;
                    engine.internal_backup(OUTDATED_COPY)?
                }
            };
            // Whoever starts a server on the backup wants its data, and not the source's.
            let copy = Engine::open(&backup, self.server.make_room_for_second_engine())?;
            copy.transact(Source::end).and_then(|()| copy.close())?;
            tracing::warn!(
                ?backup,
                "the source sends a new dump; the earlier copy is kept as a backup"
            );
        }
        self.server.upstream.set_loading(true);
        self.transact(0, |cx| Ok(clear(cx.txn)?))?;
        self.position = None;
        Ok(())
    }
}
