//! Lua scripts, and what they may ask of the daemon.

use std::time::Duration;

use crate::command::prelude::*;
use crate::command::table::{self, Mismatch};
use crate::script::{Access, Host, Invocation, Source};
use crate::state::Interrupt;
use crate::tuning;

const SCRIPT: Flags = Flags::NOSCRIPT.union(Flags::NO_RETRY);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "scripting", title: "Scripts", commands: &[
    Command::engine("eval", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Text(&args[1]), true)).with(SCRIPT)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script as one unit, which a crash never splits."),
    Command::engine("evalsha", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Digest(&args[1]), true)).with(SCRIPT)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a cached script."),
    Command::read("eval_ro", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Text(&args[1]), false)).with(SCRIPT)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script that may not write."),
    Command::read("evalsha_ro", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Digest(&args[1]), false)).with(SCRIPT)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a cached script that may not write."),
    Command::engine("script|load", 3, Keys::None, load).with(SCRIPT)
        .doc("script", "Caches a script and returns its SHA-1."),
    Command::engine("script|exists", -3, Keys::None, exists).with(SCRIPT)
        .doc("sha1 [sha1 ...]", "Says which of the scripts are cached."),
    Command::engine("script|flush", -2, Keys::None, flush).with(SCRIPT)
        .doc("[ASYNC|SYNC]", "Empties the script cache."),
    Command::local("script|kill", 2, |caller, _| caller.server.busy.kill().map(|()| Reply::OK)).with(SCRIPT).with(Flags::ALLOW_BUSY)
        .doc("", "Ends the running script, unless it has written."),
]};

fn eval(cx: &mut Context, args: Args, source: Source, may_write: bool) -> Outcome {
    let key_count = usize::try_from(args.integer(2)?)
        .map_err(|_| Failure::line("ERR Number of keys can't be negative"))?;
    if key_count > args.len() - 3 {
        return Err(Failure::line("ERR Number of keys can't be greater than number of args"));
    }
    let (server, config) = (cx.caller.server.clone(), &cx.caller.config);
    let invocation = Invocation {
        source,
        keys: args.slice(3..3 + key_count),
        arguments: args.skip(3 + key_count),
        memory_bytes: config.script_memory_bytes(),
    };
    server.busy.begin(match config.busy_ms {
        0 => Duration::MAX,
        millis => Duration::from_millis(millis),
    });
    cx.txn.never_retry();
    cx.txn.never_refuse_midway();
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
        written_bytes: 0,
    };
    let outcome = server.scripts.run(&invocation, &mut host);
    server.busy.end();
    outcome
}

struct ScriptHost<'a, 'e> {
    cx: Context<'a, 'e>,
    may_write: bool,
    calls: u64,
    /// The size of the commands that it has called to write.
    written_bytes: usize,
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

    fn call(&mut self, args: Args, protocol: Protocol) -> Outcome {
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
            self.note_write(args)?;
        }
        self.calls += 1;
        if self.calls.is_multiple_of(tuning::SCRIPT_POLL_CALLS) {
            self.poll()?;
        }
        self.cx.protocol = protocol;
        let outcome = self.cx.call(entry, args);
        let outcome =
            outcome.and_then(|mut reply| complete(&mut reply, self.cx.txn).map(|()| reply));
        Ok(outcome.unwrap_or_else(Reply::from))
    }

    fn poll(&mut self) -> Result<(), Failure> {
        let verdict = self.cx.caller.server.busy.check();
        verdict.map_err(|interrupt| match interrupt {
            Interrupt::Killed => Failure::line("ERR Script killed by user with SCRIPT KILL..."),
            Interrupt::Shutdown => {
                Failure::line("ERR Script discarded because the server is stopping.")
            }
        })
    }
}

impl ScriptHost<'_, '_> {
    /// A script's writes stay in memory until it ends, so they have the limit of a transaction.
    fn note_write(&mut self, args: Args) -> Result<(), Failure> {
        if self.written_bytes == 0 {
            self.cx.caller.server.busy.note_write();
            // A SCRIPT KILL that was accepted until now must still take effect.
            self.poll()?;
        }
        self.written_bytes += args.iter().map(<[u8]>::len).sum::<usize>();
        let limits = self.cx.caller.config.limits(true);
        if self.written_bytes > limits.request_bytes {
            return Err(Failure::err(format_args!(
                "script writes more than {} bytes and has changed nothing; raise {} to accept it.",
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
        Reply::Array(items) | Reply::Set(items) => {
            items.iter_mut().try_for_each(|item| complete(item, txn))
        }
        Reply::Map(pairs) | Reply::Pairs(pairs) => {
            (pairs.iter_mut()).try_for_each(|(_, value)| complete(value, txn))
        }
        _ => Ok(()),
    }
}

fn load(cx: &mut Context, args: Args) -> Outcome {
    let memory_bytes = cx.caller.config.script_memory_bytes();
    let digest = cx.caller.server.scripts.load(&args[2], memory_bytes)?;
    Ok(digest.to_string().into())
}

fn exists(cx: &mut Context, args: Args) -> Outcome {
    let scripts = &cx.caller.server.scripts;
    Ok(Reply::array(args.skip(2).iter().map(|hex| scripts.contains(hex))))
}

fn flush(cx: &mut Context, args: Args) -> Outcome {
    let has_mode = args.len() == 3 && (args.is(2, "sync") || args.is(2, "async"));
    if args.len() > 2 && !has_mode {
        return Err(Failure::line("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    cx.caller.server.scripts.flush();
    Ok(Reply::OK)
}
