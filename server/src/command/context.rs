//! What a handler works with, and how one command runs inside another.

use std::time::Instant;

use forebay_engine::batch::Ticket;
use forebay_engine::{Db, Lookups, Txn};

use super::table::Entry;
use super::{Caller, Flags, Handler, Keys, Outcome, observe};
use crate::acl::Categories;
use crate::resp::{Args, Failure, Protocol, Reply};
use crate::state::{Mark, Outbox};

/// A command's transaction and its caller.
pub struct Context<'a, 'e> {
    /// The open transaction.
    pub txn: &'a mut Txn<'e>,
    /// The selected database. A change reaches the connection when the command succeeds.
    pub db: Db,
    /// The protocol to shape replies for. A script sets its own while it runs.
    pub protocol: Protocol,
    /// The connection.
    pub caller: &'a mut Caller,
    /// Whether this is part of EXEC or a script, where nothing waits.
    pub is_nested: bool,
    /// Whether a script is the caller. A script sets it while it runs.
    pub in_script: bool,
}

impl<'a, 'e> Context<'a, 'e> {
    /// For a command that the connection itself has sent.
    pub(super) fn new(txn: &'a mut Txn<'e>, caller: &'a mut Caller) -> Self {
        let (db, protocol) = (caller.db, caller.protocol);
        Context { txn, db, protocol, caller, is_nested: false, in_script: false }
    }

    /// Runs one command of a transaction or script. If it fails, only its own changes are rolled
    /// back; a failure that [`Failure::is_retry`] must be passed up. It never blocks.
    ///
    /// The caller has found `entry` by [`resolve`](super::table::resolve) and checked its flags.
    pub fn call(&mut self, entry: &'static Entry, args: Args) -> Outcome {
        observe::announce(self.caller, self.db, self.in_script, entry, args);
        let started = Instant::now();
        self.txn.load_payloads(self.in_script);
        let outcome = match entry.handler {
            Handler::Engine(run) => self.nested(|cx| cx.run(entry, run, args)),
            Handler::Local(run) => run(self.caller, args),
        };
        observe::record_nested(self.caller, entry, args, started.elapsed(), &outcome);
        match outcome {
            Ok(Reply::Block(block)) => Ok(block.on_timeout),
            outcome => outcome,
        }
    }

    /// Runs a command's handler. One that misses may stop there, so all its keys are then looked up,
    /// and come with the same fetch.
    #[inline]
    pub fn run(
        &mut self,
        entry: &Entry,
        run: fn(&mut Context, Args) -> Outcome,
        args: Args,
    ) -> Outcome {
        let (db, mark) = (self.db, Mark::for_client(self.txn, self.caller.client.id));
        let is_use =
            !self.caller.leaves_keys_idle && !entry.is(Flags::NO_TOUCH) || entry.name == "touch";
        let (counted, before) = (self.txn.count_as_use(is_use), self.txn.lookups());
        let outcome = run(self, args);
        self.txn.count_as_use(counted);
        let is_read = entry.categories.contains(Categories::READ);
        match &outcome {
            Err(failure) if failure.is_retry() && self.txn.has_missed() => {
                let keys = entry.keys.indexes(args).unwrap_or_default();
                self.txn.look_up_keys(db, keys.into_iter().map(|index| args.at(index)));
            }
            Err(failure) if failure.is_retry() => {}
            // A client may cache an error too.
            Err(_) if is_read => self.note_read(entry, args, before),
            Err(_) => {}
            Ok(_) => {
                mark.name_rest(self.txn, entry.event);
                if is_read {
                    self.note_read(entry, args, before);
                }
            }
        }
        outcome
    }

    /// Counts the keys that a command has looked up since `before`, and remembers them if its client
    /// caches. Many commands look their one key up more than once.
    fn note_read(&mut self, entry: &Entry, args: Args, before: Lookups) {
        let (stats, after) = (&self.caller.server.stats, self.txn.lookups());
        let count_max = if matches!(entry.keys, Keys::Range(1, 1, _)) { 1 } else { u64::MAX };
        for (counter, count) in [
            (&stats.keyspace_hits, after.hits - before.hits),
            (&stats.keyspace_misses, after.misses - before.misses),
        ] {
            if count > 0 {
                counter.add(count.min(count_max));
            }
        }
        if self.caller.caches_reads() {
            self.remember_keys(entry, args);
        }
    }

    #[cold]
    fn remember_keys(&mut self, entry: &Entry, args: Args) {
        let Caller { server, client, config, .. } = &*self.caller;
        for index in entry.keys.indexes(args).unwrap_or_default() {
            if entry.flags.contains(Flags::NO_CACHE) {
                let mut outbox = Outbox::new();
                server.tracking.invalidate_for(
                    &args[index],
                    client.id,
                    &server.clients,
                    &mut outbox,
                );
                server.deliver(&mut outbox, config, Ticket::default());
            } else {
                server.tracking.remember(&args[index], client.id);
                server.trim_tracking(config);
            }
        }
    }

    /// Runs many commands whose misses are to be fetched together; see [`Txn::gather`].
    pub fn gather<T>(
        &mut self,
        work: impl FnOnce(&mut Context) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Context { db, protocol, is_nested, in_script, .. } = *self;
        self.txn.gather(|txn| {
            let mut inner =
                Context { txn, db, protocol, caller: self.caller, is_nested, in_script };
            work(&mut inner).inspect(|_| self.db = inner.db)
        })
    }

    /// Runs `work` behind a savepoint: on `Err` its changes and its published messages are undone.
    pub fn nested<T>(
        &mut self,
        work: impl FnOnce(&mut Context) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Context { db, protocol, in_script, .. } = *self;
        let published = self.caller.effects.outbox.len();
        let result = self.txn.nested(|txn| {
            let mut inner =
                Context { txn, db, protocol, caller: self.caller, is_nested: true, in_script };
            work(&mut inner).inspect(|_| self.db = inner.db)
        });
        result.inspect_err(|_| self.caller.effects.retract_published(published))
    }
}
