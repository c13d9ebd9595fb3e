//! Takes a connection's request through its checks and the engine's lock to its handler.

use std::time::{Duration, Instant};

use forebay_engine::Txn;
use forebay_engine::batch::{Attempt, Session, Ticket};

use super::blocking::{Waiting, register_waiter};
use super::table::{self, Entry, Mismatch};
use super::{Caller, Context, Flags, Handler, Outcome, observe, permissions};
use crate::acl::Scene;
use crate::resp::{Args, Failure, Reply};
use crate::script::{Access, Source};
use crate::state::{Direction, Paused, Server, Signals};
use crate::tuning::{
    EXPECTED_KEYS_MAX, PREFETCHED_REQUEST_BYTES_MAX, PREFETCHED_REQUESTS_MAX, SPOOLED_BYTES_MIN,
};

/// What came of a request.
pub enum Step {
    /// It is done.
    Replied(Reply),
    /// It waits for a key, and its client will be given an answer.
    Blocked(&'static Entry, Waiting),
    /// It needs cold data. End the batch, await the attempt, and run it again.
    NeedsData,
    /// Its reply would keep a snapshot, and too many do. End the batch, wait for room, and run it again.
    NeedsRoom,
    /// Another thread holds the engine. End the batch, await [`Server::session_unless_busy`], and
    /// run it again.
    NeedsLock,
    /// CLIENT PAUSE holds it back. Run it again when that has ended.
    Paused,
    /// Messages were published before it. Put them in the output, and run it again.
    AfterMessages,
}

/// Consecutive requests of one connection, under one hold of the engine's lock.
///
/// The lock is taken by the first request that needs it and released by [`Batch::finish`].
pub struct Batch<'s> {
    server: &'s Server,
    session: Option<Session<'s>>,
    started: Instant,
    /// When the last command ended. The next one starts then, which halves the clock reads.
    mark: Instant,
    /// How many more requests have had their keys announced to the engine.
    expected: usize,
}

impl<'s> Batch<'s> {
    /// Starts a batch, with the lock if the connection has just waited for it.
    pub fn new(server: &'s Server, session: Option<Session<'s>>) -> Batch<'s> {
        let started = Instant::now();
        Batch { server, session, started, mark: started, expected: 0 }
    }

    /// How long it has run.
    pub fn elapsed(&self) -> Duration {
        self.mark - self.started
    }

    /// Releases the lock. Returns what must be durable before the replies may leave.
    pub fn finish(self) -> Ticket {
        self.session.map(Session::finish).unwrap_or_default()
    }

    /// Tells the engine the likely keys of the next requests. Call it between any two.
    #[inline]
    pub fn expect_keys<'a>(&mut self, caller: &Caller, upcoming: impl Iterator<Item = Args<'a>>) {
        if let (Some(session), 0) = (&mut self.session, self.expected) {
            let keys = upcoming.take(EXPECTED_KEYS_MAX).filter_map(|args| args.get(1));
            session.expect_keys(caller.db, keys);
            self.expected = EXPECTED_KEYS_MAX;
        }
        self.expected = self.expected.saturating_sub(1);
    }

    /// After [`Step::NeedsData`] for the first of `upcoming`, finds out what those behind it will
    /// need, so that a pipeline waits for the disk once instead of once for each request.
    pub fn prefetch<'a>(
        &mut self,
        caller: &mut Caller,
        attempt: &mut Attempt,
        mut upcoming: impl Iterator<Item = Args<'a>>,
    ) {
        let (Some(session), Some(first)) = (&mut self.session, upcoming.next()) else { return };
        // Copies of the first request are skipped: the list's own read-ahead serves repeated pops.
        for args in
            upcoming.take(PREFETCHED_REQUESTS_MAX).filter(|args| args.iter().ne(first.iter()))
        {
            let Ok(entry) = table::resolve(args) else { continue };
            let Handler::Engine(run) = entry.handler else { continue };
            let trial = |txn: &mut Txn| {
                txn.count_as_use(false);
                if is_worth_prefetching(entry, args) {
                    _ = run(&mut Context::new(txn, caller), args);
                    return;
                }
                // Of any other request, at least the keys are looked up.
                let keys = entry.keys.indexes(args).unwrap_or_default().into_iter();
                txn.look_up_keys(caller.db, keys.take(EXPECTED_KEYS_MAX).map(|at| args.at(at)));
            };
            if !session.prefetch_for(attempt, trial) {
                return;
            }
        }
    }

    /// Runs one request.
    pub fn run(&mut self, caller: &mut Caller, attempt: &mut Attempt, args: Args) -> Step {
        caller.refresh_config();
        let entry = match admit(caller, args) {
            Ok(entry) => entry,
            Err(reply) => {
                // A request can be refused on a retry. Release what its earlier tries have pinned.
                attempt.abandon();
                caller.effects = Default::default();
                return Step::Replied(reply);
            }
        };
        let is_queued = caller.queue.is_some() && !entry.is(Flags::UNQUEUED);
        if matches!(entry.handler, Handler::Engine(_)) && self.session.is_none() && !is_queued {
            self.session = self.server.try_session();
            if self.session.is_none() {
                return Step::NeedsLock;
            }
            self.mark = Instant::now();
            // Users change under the lock, so one may have lost a permission during the wait for it.
            if caller.config_version != self.server.config_version() {
                return self.run(caller, attempt, args);
            }
        }
        // A pause begins under the lock, so no write that has got this far comes after it.
        if is_paused(caller, entry, args) {
            attempt.abandon();
            return Step::Paused;
        }
        if is_queued {
            return Step::Replied(enqueue(caller, entry, args));
        }
        if caller.client.signals().contains(Signals::MESSAGES) {
            return Step::AfterMessages;
        }

        // Monitors see EXEC after its commands, and a script before its commands.
        let is_exec = entry.is(Flags::UNQUEUED) && entry.name == "exec";
        if !is_exec {
            observe::announce(caller, caller.db, false, entry, args);
        }
        let mut waiting = None;
        let outcome = match (entry.handler, &mut self.session) {
            (Handler::Local(run), _) => run(caller, args),
            (Handler::Engine(run), Some(session)) => {
                transact(session, caller, attempt, (entry, &mut waiting), run, args)
            }
            (Handler::Engine(_), None) => return Step::NeedsLock,
        };
        match &outcome {
            Err(failure) if failure.is_retry() => {
                caller.effects.forget_try();
                return Step::NeedsData;
            }
            // Clients send a command again after a disconnect, but not after an error.
            Err(failure) if failure.is_deposed() => {
                (caller.effects, caller.is_closing) = (Default::default(), true);
                return Step::Replied(Reply::NOTHING);
            }
            Err(_) => caller.effects.fail(),
            Ok(reply)
                if reply.is_snapshot()
                    && entry.is(Flags::READONLY)
                    && !self.server.clients.buffers().has_room_for_snapshot() =>
            {
                caller.effects.forget_try();
                return Step::NeedsRoom;
            }
            Ok(_) => {}
        }
        if is_exec {
            observe::announce(caller, caller.db, false, entry, args);
            self.end_transaction(caller);
        }
        if !caller.effects.is_empty() {
            let ticket = self.session.as_ref().map(Session::ticket).unwrap_or_default();
            caller.effects.release(self.server, &caller.config, ticket);
            caller.refresh_config();
        }
        caller.has_caching_hint &= caller.queue.is_some() || entry.name == "client|caching";
        let started = std::mem::replace(&mut self.mark, Instant::now());
        observe::record(caller, entry, args, self.mark - started, &outcome);
        match waiting {
            Some(waiting) => Step::Blocked(entry, waiting),
            None => Step::Replied(outcome.unwrap_or_else(Reply::from)),
        }
    }

    /// Drops the queue and the watch of an EXEC that will not run again.
    fn end_transaction(&mut self, caller: &mut Caller) {
        if caller.queue.is_some() {
            caller.discard();
        }
        if let (Some(session), true) = (&mut self.session, caller.has_stale_watch()) {
            // This reads nothing, so it fails only once the engine has stopped.
            _ = session.run(&mut Attempt::default(), |txn| {
                caller.release_stale_watch(txn);
                Ok::<_, Failure>(())
            });
        }
    }
}

/// Whether a request is cheap to run twice, and leaves no trace when it is undone.
fn is_worth_prefetching(entry: &Entry, args: Args) -> bool {
    let is_cheap = match entry.name {
        "lpop" | "rpop" => args.len() == 2,
        "hset" | "hmset" | "hsetnx" | "hincrby" | "hdel" | "sadd" | "srem" | "zadd" | "zincrby"
        | "zrem" | "xack" | "xackdel" | "xdel" | "qack" | "qnack" | "qextend" | "qpush" => {
            args.len() <= 8
        }
        _ => entry.flags.contains(Flags::FAST | Flags::READONLY) && args.len() <= 4,
    };
    is_cheap && args.iter().map(<[u8]>::len).sum::<usize>() <= PREFETCHED_REQUEST_BYTES_MAX
}

/// Runs a handler in a transaction of its own. If it blocks, that goes to `waiting`.
fn transact(
    session: &mut Session,
    caller: &mut Caller,
    attempt: &mut Attempt,
    (entry, waiting): (&'static Entry, &mut Option<Waiting>),
    handler: fn(&mut Context, Args) -> Outcome,
    args: Args,
) -> Outcome {
    let db = caller.db;
    let mut selected = db;
    let outcome = session.run(attempt, |txn| {
        caller.release_stale_watch(txn);
        let mut cx = Context::new(txn, caller);
        let reply = cx.run(entry, handler, args)?;
        selected = cx.db;
        let Reply::Block(block) = reply else {
            return Ok(reply);
        };
        cx.txn.admit_interests(db, block.keys.iter().map(|key| &key[..]))?;
        *waiting = Some(register_waiter(&mut cx, entry, args, *block));
        Ok(Reply::NOTHING)
    });
    // The handler may have succeeded in a transaction that was then undone.
    match outcome {
        Ok(_) => caller.db = selected,
        Err(_) => *waiting = None,
    }
    outcome
}

/// Finds a request's command and checks that this connection may send it now.
#[inline]
fn admit(caller: &mut Caller, args: Args) -> Result<&'static Entry, Reply> {
    let entry = table::resolve(args).map_err(|mismatch| match mismatch {
        // A web page can make a browser post commands to a local port, so a connection that
        // speaks HTTP is closed before the body can run.
        Mismatch::Command if args.is(0, "post") || args.is(0, "host:") => refuse_http(caller),
        Mismatch::Arity(entry) => reject(caller, Some(entry), mismatch.failure(args)),
        _ => reject(caller, None, mismatch.failure(args)),
    })?;
    caller.last_command = Some(entry.name);
    let failure = if !caller.is_authenticated() && !entry.is(Flags::NO_AUTH) {
        Failure::line("NOAUTH Authentication required.")
    } else if caller.queue.is_some() && entry.is(Flags::NO_MULTI) {
        Failure::line("ERR Command not allowed inside a transaction")
    } else if let Err(lack) = permissions::check(&caller.user, entry, args) {
        let scene = if caller.queue.is_some() { Scene::Multi } else { Scene::TopLevel };
        lack.log(caller, scene).failure(&caller.user, scene)
    } else if let Some(failure) = refusal_of_follower(caller, entry) {
        failure
    } else if caller.is_in_subscribed_mode() && !entry.is(Flags::WHILE_SUBSCRIBED) {
        Failure::err(format_args!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
             allowed in this context",
            entry.name
        ))
    } else if caller.server.busy.is_overdue() && !entry.is(Flags::ALLOW_BUSY) {
        caller.server.busy.failure()
    } else if caller.is_monitor && entry.is(Flags::READONLY | Flags::WRITE) {
        Failure::line("ERR Replica can't interact with the keyspace")
    } else {
        return Ok(entry);
    };
    Err(reject(caller, Some(entry), failure))
}

/// Why a server that follows a source does not run a command now.
#[inline]
pub(super) fn refusal_of_follower(caller: &Caller, entry: &Entry) -> Option<Failure> {
    let upstream = &caller.server.upstream;
    if !upstream.is_following() {
        None
    } else if entry.is(Flags::WRITE) {
        Some(Failure::READ_ONLY)
    } else if !entry.is(Flags::READONLY) {
        None
    } else if upstream.is_loading() {
        Some(Failure::line("LOADING the copy of the source is not whole yet"))
    } else {
        (!caller.config.serves_stale_data && !upstream.status().is_up()).then_some(Failure::line(
            "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
        ))
    }
}

#[inline]
fn is_paused(caller: &Caller, entry: &Entry, args: Args) -> bool {
    caller.server.pause.current().is_some_and(|(paused, _)| {
        paused == Paused::All
            || may_replicate(caller, entry, args)
            || entry.name == "exec" && caller.queue.as_ref().is_some_and(|it| it.may_replicate())
    })
}

/// Whether a request may change or publish anything.
fn may_replicate(caller: &Caller, entry: &Entry, args: Args) -> bool {
    let scripts = &caller.server.scripts;
    match entry.name {
        "eval" => !scripts.only_reads(Source::Text(&args[1])),
        "evalsha" => !scripts.only_reads(Source::Digest(&args[1])),
        "fcall" => {
            scripts.catalog().function(&args[1]).is_none_or(|(_, it)| it.access != Access::Reads)
        }
        _ => entry.is(Flags::WRITE | Flags::MAY_REPLICATE),
    }
}

fn enqueue(caller: &mut Caller, entry: &'static Entry, args: Args) -> Reply {
    let may_replicate = may_replicate(caller, entry, args);
    let (server, config) = (&caller.server, &caller.config);
    let (limits, queue) = (caller.limits(), caller.queue.get_or_insert_default());
    queue.push(args, entry.is(Flags::NO_RETRY), may_replicate);
    let is_long = queue.latest_bytes() >= SPOOLED_BYTES_MIN
        && (queue.bytes() > queue.latest_bytes()
            || server.clients.buffers().is_short_for(Direction::Input, queue.latest_bytes()));
    let kept_bytes = queue.memory_bytes() - if is_long { queue.latest_bytes() } else { 0 };
    let too_large = |limit, remedy| format!("transaction is larger than {limit} bytes; {remedy}");
    let cause = if queue.bytes() as u64 > config.request_bytes {
        too_large(config.request_bytes, "raise client-query-buffer-limit to accept it")
    } else if kept_bytes > limits.request_bytes {
        too_large(limits.request_bytes as u64, "free disk space or raise maxmemory to accept it")
    } else {
        if is_long {
            let spooled = queue.spool(&server.spooler);
            caller.defer(|_| async {
                spooled.await;
                Ok(Reply::NOTHING)
            });
        }
        return Reply::status("QUEUED");
    };
    reject(caller, Some(entry), Failure::err(cause))
}

/// Refuses a request without running it, which makes the EXEC of an open transaction fail.
#[cold]
fn reject(caller: &mut Caller, entry: Option<&Entry>, failure: Failure) -> Reply {
    let mut line = failure.into_line();
    if entry.is_some_and(|entry| entry.name == "exec") {
        caller.discard();
        let reason = line.strip_prefix(b"ERR ").unwrap_or(&line);
        line = [b"EXECABORT Transaction discarded because of: ", reason].concat().into();
    } else if let Some(queue) = &mut caller.queue {
        queue.abort();
    }
    if let Some(entry) = entry {
        caller.server.stats.commands[entry.index].rejected.add(1);
    }
    caller.server.stats.record_error(&line);
    Reply::Error(line)
}

#[cold]
fn refuse_http(caller: &mut Caller) -> Reply {
    static WARNED: crate::log::Throttle = crate::log::Throttle::new();
    if WARNED.allows() {
        let peer = &caller.client.endpoints.peer;
        tracing::warn!(
            peer,
            "closing a connection that sent an HTTP request; a web page may be attacking this port"
        );
    }
    caller.is_closing = true;
    Reply::NOTHING
}
