//! Runs the commands that a source sends to its replicas, through the handlers that serve clients.
//!
//! A command that cannot be run leaves its keys different from the source's. That stops the follower,
//! unless such keys are to be skipped. They are then removed and marked, and so is every key that a
//! later command makes from a marked one, until the source deletes them.

use std::sync::Arc;

use forebay_engine::batch::{Attempt, Ticket};
use forebay_engine::{Db, Error};

use super::arguments::excerpt;
pub(crate) use super::queue::Queue;
use super::table::{self, Entry};
use super::{Caller, Context, Flags, Keys, Outcome, permissions};
use crate::acl::{Access, Need, User};
use crate::resp::{Args, Failure, Reply};
use crate::state::Server;

/// A mark is a property whose name is this, the generation of the key's database, and the key.
pub const MARKS: &[u8] = b"follower:skipped:";

/// In the place of a command's name, for one that was too large to read. Its first words follow.
pub const TOO_LARGE: &[u8] = b"(too large)";

/// What a follower must remember from one command to the next.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selection {
    /// The source's database, which may be one that there is not here.
    pub db: u64,
    /// Marks name a database by this number, which follows it through a swap and changes with a flush.
    pub generations: [u64; Db::COUNT],
    /// How many keys have been left out.
    pub skipped_keys: u64,
}

/// The source as a caller.
pub struct Replayer {
    caller: Caller,
    attempt: Attempt,
}

impl Replayer {
    pub fn new(server: &Arc<Server>, peer: String) -> Replayer {
        let mut caller = Caller::new(Arc::clone(server), server.clients.detached(peer));
        caller.leaves_keys_idle = true;
        Replayer { caller, attempt: Attempt::default() }
    }

    /// Runs a transaction of the source's to its end, and blocks for what it lacks meanwhile.
    pub fn transact<T>(
        &mut self,
        mut work: impl FnMut(&mut Context) -> Result<T, Failure>,
    ) -> Result<(T, Ticket), Failure> {
        let Replayer { caller, attempt } = self;
        let server = &Arc::clone(&caller.server);
        loop {
            caller.refresh_config();
            if !caller.user.is_unrestricted() {
                caller.user = Arc::new(User::unrestricted(crate::acl::DEFAULT, table::acl_rows()));
            }
            let mut session = server.engine.lock();
            let outcome = session.run(attempt, |txn| {
                txn.act_as_source();
                work(&mut Context::new(txn, caller))
            });
            match outcome {
                Ok(value) => {
                    caller.effects.release(server, &caller.config, session.ticket());
                    return Ok((value, session.finish()));
                }
                Err(failure) if failure.is_retry() => caller.effects.forget_try(),
                Err(failure) => {
                    caller.effects = Default::default();
                    return Err(failure);
                }
            }
            drop(session);
            server.engine.block_on(attempt.ready(&server.engine));
        }
    }
}

impl Selection {
    /// For a store without marks.
    pub fn new(db: u64) -> Selection {
        Selection { db, generations: std::array::from_fn(|index| index as u64), skipped_keys: 0 }
    }

    /// Runs commands whose misses are fetched together.
    pub fn apply(&mut self, cx: &mut Context, units: &[Queue]) -> Result<(), Failure> {
        cx.gather(|cx| {
            units.iter().try_for_each(|unit| {
                unit.for_each_request(cx, |cx, args| match self.apply_one(cx, args) {
                    _ if cx.txn.has_missed() => Ok(()),
                    outcome => outcome,
                })
            })
        })
    }

    fn apply_one(&mut self, cx: &mut Context, args: Args) -> Result<(), Failure> {
        if args.len() == 2 && args.is(0, "select") {
            return args.clamped(1).map(|db| self.db = db);
        }
        let is_too_large = &args[0] == TOO_LARGE;
        let args = args.skip(is_too_large.into());
        let entry = if is_too_large { table::find(&args[0]) } else { table::resolve(args).ok() };
        let entry = entry.filter(|entry| is_replicated(entry));
        let is_anywhere =
            entry.is_some_and(|it| matches!(it.keys, Keys::None) && it.name != "flushdb");
        let db = Db::new(self.db as usize).or(is_anywhere.then(Db::default));
        let cause = match (db, entry) {
            (None, _) => format!("there is no database {} here", self.db),
            (_, None) => "forebay lacks that command".into(),
            _ if is_too_large => "it is larger than a request may be; raise maxmemory".into(),
            (Some(db), Some(entry)) => {
                cx.db = db;
                if self.skipped_keys > 0 && self.involves_marked(cx, entry, args)? {
                    return self.skip_written(cx, entry, args);
                }
                match run(cx, entry, args) {
                    Ok(Reply::Error(line)) if !entry.name.starts_with("eval") => {
                        excerpt(&line).into()
                    }
                    Ok(_) => return self.follow_databases(entry, args),
                    Err(failure) if is_about_command(&failure) => {
                        excerpt(&failure.into_line()).into()
                    }
                    Err(failure) => return Err(failure),
                }
            }
        };
        // Of a command that was cut short or is unknown, only the first key can be told.
        let first = entry
            .filter(|_| !is_too_large)
            .and_then(|it| it.keys.indexes(args)?.into_iter().next());
        let key = args.get(first.unwrap_or(1)).unwrap_or_default();
        let has_other_keys =
            is_too_large && entry.is_some_and(|it| !matches!(it.keys, Keys::Range(1, 1, _)));
        let what = format!(
            "cannot apply {} to {}: {cause}",
            excerpt(&args[0]).to_uppercase(),
            describe_key(self.db, key)
        );
        match (entry.filter(|_| !is_too_large), db) {
            // A message changes no data.
            _ if is_too_large && entry.is_some_and(|it| it.is(Flags::PUBSUB)) => {
                cx.caller.effects.then(move |_| tracing::warn!("{what}"));
                Ok(())
            }
            _ if has_other_keys || is_anywhere => Err(Failure::Line(what.into())),
            _ if !cx.caller.config.skips_unsupported => Err(unsupported(&what)),
            (_, None) => Ok(()),
            (Some(entry), _) => self.skip_written(cx, entry, args),
            (None, Some(db)) => Ok(self.skip(cx, db, key)?),
        }
    }

    fn follow_databases(&mut self, entry: &Entry, args: Args) -> Result<(), Failure> {
        let unused = self.generations.iter().max().map_or(0, |last| last + 1);
        match entry.name {
            "swapdb" => self.generations.swap(args.db(1)?.index(), args.db(2)?.index()),
            "flushdb" => self.generations[self.db as usize] = unused,
            "flushall" => self.generations = std::array::from_fn(|index| unused + index as u64),
            _ => {}
        }
        Ok(())
    }

    fn mark_of(&self, db: Db, key: &[u8]) -> Vec<u8> {
        [MARKS, &self.generations[db.index()].to_be_bytes(), key].concat()
    }

    /// Whether a command names a marked key. One that deletes or replaces it takes the mark along instead.
    fn involves_marked(&self, cx: &mut Context, entry: &Entry, args: Args) -> Result<bool, Error> {
        let needs_old =
            |at| ["xx", "keepttl", "ifeq", "ifdeq"].iter().any(|word| args.is(at, word));
        let replaces = permissions::is_listed("del unlink mset setex psetex restore", entry.name)
            || entry.name == "set" && !(3..args.len()).any(needs_old);
        for index in entry.keys.indexes(args).unwrap_or_default() {
            let mark = self.mark_of(cx.db, &args[index]);
            if replaces {
                cx.txn.remove_property(&mark)?;
            } else if cx.txn.property(&mark)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn skip_written(&mut self, cx: &mut Context, entry: &Entry, args: Args) -> Result<(), Failure> {
        for need in permissions::needs(entry, args) {
            if let Need::Key(key, access) = need
                && access.contains(Access::WRITE)
            {
                self.skip(cx, cx.db, key)?;
            }
        }
        Ok(())
    }

    /// Removes a key and marks it.
    pub fn skip(&mut self, cx: &mut Context, db: Db, key: &[u8]) -> Result<(), Error> {
        let mark = self.mark_of(db, key);
        if cx.txn.property(&mark)?.is_none() {
            cx.txn.delete(db, key)?;
            cx.txn.set_property(&mark, b"".into())?;
            self.skipped_keys += 1;
            let key = describe_key(db.index() as u64, key);
            cx.caller.effects.then(move |_| tracing::warn!("leaving out {key} of the source"));
        }
        Ok(())
    }
}

/// A key, for an operator to read.
pub fn describe_key(db: u64, key: &[u8]) -> String {
    format!("key \"{}\" of database {db}", key[..key.len().min(256)].escape_ascii())
}

/// The failure that stops a follower at a key which could be left out.
pub fn unsupported(what: &str) -> Failure {
    Failure::Line(format!("{what}; replica-skip-unsupported leaves such keys out").into())
}

/// A source has no business with this server's settings, users or clients.
fn is_replicated(entry: &Entry) -> bool {
    const OTHERS: &str = "eval evalsha pfcount publish script|flush script|load spublish";
    entry.is(Flags::WRITE) || permissions::is_listed(OTHERS, entry.name)
}

/// Whether a failure would come again whatever the state of the disk and of the engine.
fn is_about_command(failure: &Failure) -> bool {
    use Error::{IndexOutOfRange, Invalid, NoSuchKey, ReplyTooLarge, ResultTooLarge, WrongType};
    matches!(
        failure,
        Failure::Line(_)
            | Failure::Engine(
                WrongType
                    | NoSuchKey
                    | IndexOutOfRange
                    | Invalid(_)
                    | ReplyTooLarge { .. }
                    | ResultTooLarge { .. }
            )
    )
}

fn run(cx: &mut Context, entry: &'static Entry, args: Args) -> Outcome {
    match cx.call(entry, args) {
        // Nobody reads the reply, so a pop of any size can be a trim.
        Err(Failure::Engine(Error::ReplyTooLarge { .. }))
            if matches!(entry.name, "lpop" | "rpop") =>
        {
            let count = args.integer(2)?;
            let (start, stop) = if entry.name == "lpop" { (count, -1) } else { (0, -count - 1) };
            Ok(cx.txn.list_trim(cx.db, &args[1], start, stop).map(|()| Reply::OK)?)
        }
        outcome => outcome,
    }
}
