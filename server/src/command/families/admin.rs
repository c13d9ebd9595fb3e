//! Checkpoints, the slow log and stopping.

use crate::command::prelude::*;
use crate::state::{SlowEntry, unix_time};

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::local("save", 1, save).with(ADMIN).with(Flags::NO_MULTI)
        .doc("", "Takes a checkpoint and waits for it. Other clients go on meanwhile."),
    Command::local("bgsave", -1, bgsave).with(ADMIN)
        .doc("[SCHEDULE]", "Starts a checkpoint."),
    Command::local("bgrewriteaof", 1, |caller, _| start_checkpoint(caller, "Background append only file rewriting started")).with(ADMIN)
        .doc("", "Starts a checkpoint."),
    Command::engine("lastsave", 1, Keys::None, |cx, _| Ok((cx.txn.stats().last_checkpoint_ms / 1000).into())).fast()
        .doc("", "Returns the Unix time of the last checkpoint."),
    Command::local("shutdown", -1, shutdown).with(ADMIN).with(Flags::NO_MULTI).with(Flags::ALLOW_BUSY)
        .doc("[NOSAVE|SAVE] [NOW] [FORCE]", "Stops the daemon cleanly. NOSAVE also discards a running script's writes."),
    Command::query("time", 1, time).fast()
        .doc("", "Returns the Unix time in seconds and microseconds."),
    Command::query("slowlog|get", -2, slowlog_get).with(Flags::ADMIN)
        .doc("[count]", "Returns the newest slow commands: 10 by default, all for -1."),
    Command::query("slowlog|len", 2, |caller, _| Ok(caller.server.slowlog.count().into())).with(Flags::ADMIN)
        .doc("", "Counts the slow log's entries."),
    Command::local("slowlog|reset", 2, slowlog_reset).with(Flags::ADMIN)
        .doc("", "Empties the slow log."),
]};

fn save(caller: &mut Caller, _: Args) -> Outcome {
    caller.defer(async |server| {
        server.engine.checkpoint().await?;
        Ok(Reply::OK)
    });
    Ok(Reply::NOTHING)
}

fn bgsave(caller: &mut Caller, args: Args) -> Outcome {
    if args.len() > 1 && !(args.len() == 2 && args.is(1, "schedule")) {
        return Err(Failure::SYNTAX);
    }
    start_checkpoint(caller, "Background saving started")
}

fn start_checkpoint(caller: &mut Caller, status: &'static str) -> Outcome {
    caller.server.engine.request_checkpoint();
    Ok(Reply::status(status))
}

/// Checks the options of SHUTDOWN, and says whether NOSAVE is among them.
pub fn parse_shutdown(args: Args) -> Result<bool, Failure> {
    let [mut save, mut nosave, mut abort] = [false; 3];
    let mut options = args.options(1);
    while let Some(word) = options.keyword() {
        match &*word {
            b"save" => save = true,
            b"nosave" => nosave = true,
            b"abort" => abort = true,
            // In Redis these skip the wait for replicas and ignore a failed snapshot. Neither can
            // hold up a stop here, so they are accepted and do nothing.
            b"now" | b"force" => {}
            _ => return Err(Failure::SYNTAX),
        }
    }
    if (save && nosave) || (abort && args.len() > 2) {
        return Err(Failure::SYNTAX);
    }
    if abort {
        return Err(Failure::line("ERR No shutdown in progress."));
    }
    Ok(nosave)
}

fn shutdown(caller: &mut Caller, args: Args) -> Outcome {
    if parse_shutdown(args)? {
        caller.server.busy.interrupt_for_shutdown();
    } else if caller.server.busy.is_overdue() {
        return Err(caller.server.busy.failure());
    }
    caller.server.shutdown.notify_one();
    caller.is_closing = true;
    Ok(Reply::NOTHING)
}

fn time(_: &mut Caller, _: Args) -> Outcome {
    let now = unix_time();
    Ok(Reply::array([now.as_secs().to_string(), now.subsec_micros().to_string()]))
}

fn slowlog_get(caller: &mut Caller, args: Args) -> Outcome {
    let count = match args.len() {
        2 => 10,
        3 if &args[2] == b"-1" => u64::MAX,
        3 => args.at_least(2, 0, "ERR count should be greater than or equal to -1")?,
        _ => return Err(Failure::arity("slowlog|get")),
    };
    let describe = |entry: SlowEntry| {
        Reply::array([
            entry.id.into(),
            entry.unix_seconds.into(),
            (entry.elapsed.as_micros() as u64).into(),
            Reply::array(entry.arguments),
            entry.peer.into(),
            entry.client_name.into(),
        ])
    };
    Ok(Reply::array(caller.server.slowlog.newest(count as usize).into_iter().map(describe)))
}

fn slowlog_reset(caller: &mut Caller, _: Args) -> Outcome {
    caller.server.slowlog.reset();
    Ok(Reply::OK)
}
