//! Runs a script in its caller's transaction, and answers what the script asks of the daemon.
//!
//! A short script that meets cold data is ended, undone and run again like any command. One that
//! has done too much work to repeat it reads in place from then on.
//!
//! No `pcall` sees a retry, and every try gets the same numbers from `math.random`. Only the last
//! try counts for published messages, MONITOR, `redis.log`, the statistics and the slow log.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::Txn;
use forebay_rdb::libraries;

use super::arguments::excerpt;
use super::dispatch::refusal_of_follower;
use super::table::{self, Mismatch};
use super::{Context, Flags, Outcome, permissions};
use crate::acl::Scene;
use crate::resp::{Args, Failure, Protocol, Reply};
use crate::script::{Access, Host, LogLine, Scripts};
use crate::state::Interrupt;
use crate::tuning;

/// How much of a request FUNCTION STATS shows.
const DESCRIBED_ARGUMENTS_MAX: usize = 32;
const KILLED: Failure = Failure::line("ERR Script killed by user with SCRIPT KILL...");

/// Has `work` run one try of the script or the function that `request` asks for.
pub(super) fn run<T>(
    cx: &mut Context,
    request: Args,
    may_write: bool,
    work: impl FnOnce(&Scripts, &mut dyn Host) -> Result<T, Failure>,
) -> Result<T, Failure> {
    if std::mem::take(&mut cx.caller.effects.nested().is_killed) {
        return Err(KILLED);
    }
    cx.caller.effects.nested().memory.begin(cx.txn);
    let server = cx.caller.server.clone();
    let overdue_after = match cx.caller.config.busy_ms {
        0 => Duration::MAX,
        millis => Duration::from_millis(millis),
    };
    server.busy.begin(overdue_after, !request.keyword(0).starts_with(b"eval"));
    let mut host = ScriptHost {
        // The script has a database and a protocol of its own.
        cx: Context {
            txn: cx.txn,
            db: cx.db,
            protocol: Protocol::Resp2,
            caller: cx.caller,
            is_nested: true,
            in_script: true,
        },
        request,
        may_write,
        calls: 0,
        steps: 0,
        has_written: false,
        published_bytes: 0,
    };
    let outcome = work(&server.scripts, &mut host);
    let is_killed = server.busy.end();
    cx.txn.limit_replies(None);
    if outcome.as_ref().is_err_and(Failure::is_retry) {
        cx.caller.effects.nested().is_killed = is_killed;
    }
    outcome
}

struct ScriptHost<'a, 'e> {
    cx: Context<'a, 'e>,
    request: Args<'a>,
    may_write: bool,
    calls: u64,
    /// The work that another try would repeat; see [`tuning::SHORT_SCRIPT_STEPS`].
    steps: u64,
    has_written: bool,
    published_bytes: usize,
}

impl Host for ScriptHost<'_, '_> {
    fn admit(&mut self, access: Access) -> Result<(), Failure> {
        if access == Access::Writes && !self.may_write {
            return Err(Failure::line(
                "ERR Can not execute a script with write flag using *_ro command.",
            ));
        }
        if access == Access::Writes && self.cx.txn.is_following() && !self.cx.txn.is_source() {
            return Err(Failure::line(
                "READONLY Can not run script with write flag on readonly replica",
            ));
        }
        self.may_write &= access != Access::Reads;
        Ok(())
    }

    fn call(&mut self, args: Args, protocol: Protocol, reply_bytes: usize) -> Outcome {
        let refusal = |line| Ok(Failure::line(line).into());
        let entry = match table::resolve(args) {
            Ok(entry) if entry.is(Flags::NOSCRIPT) => {
                return refusal("ERR This Redis command is not allowed from script");
            }
            Ok(entry) => entry,
            Err(Mismatch::Arity(_)) => {
                return refusal("ERR Wrong number of args calling Redis command from script");
            }
            Err(_) => return refusal("ERR Unknown Redis command called from script"),
        };
        if let Err(lack) = permissions::check(&self.cx.caller.user, entry, args) {
            return Ok(lack
                .log(self.cx.caller, Scene::Lua)
                .failure(&self.cx.caller.user, Scene::Lua)
                .into());
        }
        if let Some(failure) =
            refusal_of_follower(self.cx.caller, entry).filter(|_| !self.cx.txn.is_source())
        {
            return Ok(failure.into());
        }
        let publishes = matches!(entry.name, "publish" | "spublish");
        if entry.is(Flags::WRITE) || publishes {
            if !self.may_write {
                return refusal("ERR Write commands are not allowed from read-only scripts.");
            }
            self.note_write()?;
        }
        self.calls += 1;
        if self.calls.is_multiple_of(tuning::SCRIPT_POLL_CALLS) {
            self.check()?;
        }
        self.note_work(1 + args.len() as u64 / tuning::SCRIPT_STEP_ARGUMENTS);
        if entry.is(Flags::NO_RETRY) {
            self.cx.txn.never_retry();
        }
        self.cx.protocol = protocol;
        self.cx.txn.limit_replies(Some(reply_bytes as u64));
        let outcome = self.cx.call(entry, args);
        if let (true, Ok(Reply::Integer(receivers))) = (publishes, &outcome) {
            self.note_published(args, *receivers as usize)?;
        }
        match outcome.and_then(|mut reply| complete(&mut reply, self.cx.txn).map(|()| reply)) {
            // The script must not see these as errors of the command, or `pcall` could act on them.
            Err(failure)
                if failure.is_retry() || failure.is_too_large() || failure.is_disk_full() =>
            {
                Err(failure)
            }
            outcome => Ok(outcome.unwrap_or_else(Reply::from)),
        }
    }

    fn allows(&mut self, args: Args) -> Result<bool, &'static str> {
        match table::resolve(args) {
            Ok(entry) => Ok(permissions::check(&self.cx.caller.user, entry, args).is_ok()),
            Err(Mismatch::Arity(_)) => Err("ERR Wrong number of args for redis.acl_check_cmd()"),
            Err(_) => Err("ERR Invalid command passed to redis.acl_check_cmd()"),
        }
    }

    fn library_code(&mut self, name: &[u8]) -> Result<Bytes, Failure> {
        libraries::code(self.cx.txn, name)?.ok_or(Failure::line("ERR Library not found"))
    }

    fn poll(&mut self) -> Result<(), Failure> {
        self.note_work(tuning::SCRIPT_POLL_STEPS);
        self.check()
    }

    fn log(&mut self, line: LogLine) {
        self.cx.caller.effects.nested().log(line);
        self.note_work(1);
    }

    fn seed(&mut self) -> u64 {
        self.cx.caller.effects.nested().draw_seed()
    }

    fn granted_bytes(&mut self) -> usize {
        self.cx.caller.effects.nested().memory.granted_bytes()
    }

    fn try_grow(&mut self, bytes_max: usize) -> bool {
        self.cx.caller.effects.nested().memory.try_grow(self.cx.txn, bytes_max)
    }

    fn outgrow(&mut self, bytes_max: usize) -> Failure {
        self.cx.caller.effects.nested().memory.outgrow(self.cx.txn, bytes_max).into()
    }
}

impl ScriptHost<'_, '_> {
    /// Fails if the script must end.
    fn check(&self) -> Result<(), Failure> {
        let busy = &self.cx.caller.server.busy;
        if busy.is_long() {
            let shortened = |it: &[u8]| Bytes::from(excerpt(it).into_owned());
            busy.note_request(|| {
                self.request.iter().take(DESCRIBED_ARGUMENTS_MAX).map(shortened).collect()
            });
        }
        busy.check().map_err(|interrupt| match interrupt {
            Interrupt::Killed => KILLED,
            Interrupt::Shutdown => {
                Failure::line("ERR Script discarded because the server is stopping.")
            }
        })
    }

    fn note_work(&mut self, steps: u64) {
        self.steps += steps;
        if self.steps > tuning::SHORT_SCRIPT_STEPS {
            self.cx.txn.read_in_place();
            self.cx.caller.effects.nested().write_log();
        }
    }

    fn note_write(&mut self) -> Result<(), Failure> {
        if std::mem::replace(&mut self.has_written, true) {
            return Ok(());
        }
        self.cx.caller.server.busy.note_write();
        // A SCRIPT KILL that was accepted until now must still take effect.
        self.check()
    }

    /// Messages wait in memory until the script ends, so they have the limit of a transaction.
    fn note_published(&mut self, args: Args, receivers: usize) -> Result<(), Failure> {
        if receivers > 0 {
            self.published_bytes += args.iter().map(<[u8]>::len).sum::<usize>()
                + receivers * (tuning::MESSAGE_OVERHEAD_BYTES + args[1].len());
        }
        let limits = self.cx.caller.limits();
        if self.published_bytes > limits.request_bytes {
            return Err(Failure::err(format_args!(
                "script publishes more than {} bytes and has changed nothing; raise {} to accept it.",
                limits.request_bytes, limits.request_setting
            )));
        }
        Ok(())
    }
}

/// Reads the streamed parts of a reply, since a script needs all of it at once.
fn complete(reply: &mut Reply, txn: &mut Txn) -> Result<(), Failure> {
    match reply {
        Reply::Streamed(_) => {
            if let Reply::Streamed(streamed) = std::mem::replace(reply, Reply::Nil) {
                *reply = streamed.collect(txn)?;
            }
            Ok(())
        }
        Reply::Lazy(items) => {
            *reply = Reply::array(items);
            complete(reply, txn)
        }
        Reply::Array(items) | Reply::Set(items) => {
            items.iter_mut().try_for_each(|item| complete(item, txn))
        }
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            (pairs.iter_mut()).try_for_each(|(_, value)| complete(value, txn))
        }
        _ => Ok(()),
    }
}
