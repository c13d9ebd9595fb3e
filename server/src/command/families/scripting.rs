//! Lua scripts.

use crate::command::prelude::*;
use crate::command::script_host;
use crate::script::{Invocation, Source};

const CACHE: Flags = Flags::NOSCRIPT.union(Flags::NO_RETRY);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "scripting", title: "Scripts", commands: &[
    Command::engine("eval", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Text(&args[1]), true)).with(Flags::NOSCRIPT)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script as one unit, which a crash never splits."),
    Command::engine("evalsha", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Digest(&args[1]), true)).with(Flags::NOSCRIPT)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a cached script."),
    Command::read("eval_ro", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Text(&args[1]), false)).with(Flags::NOSCRIPT)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script that may not write."),
    Command::read("evalsha_ro", -3, Keys::Counted(2), |cx, args| eval(cx, args, Source::Digest(&args[1]), false)).with(Flags::NOSCRIPT)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a cached script that may not write."),
    Command::engine("script|load", 3, Keys::None, load).with(CACHE)
        .doc("script", "Caches a script and returns its SHA-1."),
    Command::engine("script|exists", -3, Keys::None, exists).with(CACHE)
        .doc("sha1 [sha1 ...]", "Says which of the scripts are cached."),
    Command::engine("script|flush", -2, Keys::None, flush).with(CACHE)
        .doc("[ASYNC|SYNC]", "Empties the script cache."),
    Command::local("script|kill", 2, |caller, _| caller.server.busy.kill(false).map(|()| Reply::OK)).with(Flags::NOSCRIPT).with(Flags::ALLOW_BUSY)
        .doc("", "Ends the running script, unless it has written."),
]};

/// Runs what a request of the form `command what numkeys [key ...] [arg ...]` asks for.
pub(super) fn eval(cx: &mut Context, args: Args, source: Source, may_write: bool) -> Outcome {
    let key_count = usize::try_from(args.integer(2)?)
        .map_err(|_| Failure::line("ERR Number of keys can't be negative"))?;
    if key_count > args.len() - 3 {
        return Err(Failure::line("ERR Number of keys can't be greater than number of args"));
    }
    let invocation = Invocation {
        source,
        keys: args.slice(3..3 + key_count),
        arguments: args.skip(3 + key_count),
        memory_bytes: cx.caller.config.script_memory_bytes(),
    };
    script_host::run(cx, args, may_write, |scripts, host| scripts.run(&invocation, host))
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
