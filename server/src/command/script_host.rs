//! Runs a script in its caller's transaction, and answers what the script asks of the daemon.
//!
//! A short script that meets cold data is ended, undone and run again like any command. One that
//! has done too much work to repeat it reads in place from then on.

use std::time::Duration;

use forebay_engine::Txn;

use super::table::{self, Mismatch};
use super::{Context, Flags, Outcome};
use crate::resp::{Args, Failure, Protocol, Reply};
use crate::script::{Access, Host, Invocation, LogLine};
use crate::state::Interrupt;
use crate::tuning;

const KILLED: Failure = Failure::line("ERR Script killed by user with SCRIPT KILL...");

/// Runs one try of a script.
pub(super) fn run(cx: &mut Context, invocation: &Invocation, may_write: bool) -> Outcome {
    if std::mem::take(&mut cx.caller.effects.nested().is_killed) {
        return Err(KILLED);
    }
    cx.caller.effects.nested().memory.begin(cx.txn);
    let server = cx.caller.server.clone();
    server.busy.begin(match cx.caller.config.busy_ms {
        0 => Duration::MAX,
        millis => Duration::from_millis(millis),
    });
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
        may_write,
        calls: 0,
        steps: 0,
        has_written: false,
        published_bytes: 0,
    };
    let outcome = server.scripts.run(invocation, &mut host);
    let is_killed = server.busy.end();
    cx.txn.limit_replies(None);
    if outcome.as_ref().is_err_and(Failure::is_retry) {
        cx.caller.effects.nested().is_killed = is_killed;
    }
    outcome
}

struct ScriptHost<'a, 'e> {
    cx: Context<'a, 'e>,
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
        self.cx.caller.server.busy.check().map_err(|interrupt| match interrupt {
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
