//! Transactions.

use crate::acl::Scene;
use crate::command::dispatch::refusal_of_follower;
use crate::command::permissions;
use crate::command::prelude::*;
use crate::command::queue::Queue;
use crate::resp::Output;
use crate::state::Direction;
use crate::tuning::UNREAD_DIVISOR;

const CONTROL: Flags = Flags::NOSCRIPT.union(Flags::UNQUEUED);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "transactions", title: "Transactions", commands: &[
    Command::local("multi", 1, multi).with(CONTROL).with(Flags::ALLOW_BUSY).fast()
        .doc("", "Starts queueing commands."),
    Command::engine("exec", 1, Keys::None, exec).with(CONTROL)
        .doc("", "Runs the queued commands as one unit, which a crash never splits."),
    Command::local("discard", 1, discard).with(CONTROL).with(Flags::ALLOW_BUSY).fast()
        .doc("", "Drops the queued commands."),
    Command::engine("watch", -2, Keys::ALL, watch).with(CONTROL).with(Flags::NO_TOUCH).fast()
        .doc("key [key ...]", "Makes the next EXEC fail if one of the keys changes."),
    Command::query("unwatch", 1, unwatch).with(Flags::NOSCRIPT).with(Flags::ALLOW_BUSY).fast()
        .doc("", "Forgets the watched keys."),
]};

fn multi(caller: &mut Caller, _: Args) -> Outcome {
    if caller.queue.is_some() {
        return Err(Failure::line("ERR MULTI calls can not be nested"));
    }
    caller.queue = Some(Box::default());
    Ok(Reply::OK)
}

fn discard(caller: &mut Caller, _: Args) -> Outcome {
    caller.queue.as_ref().ok_or(Failure::line("ERR DISCARD without MULTI"))?;
    caller.discard();
    Ok(Reply::OK)
}

fn unwatch(caller: &mut Caller, _: Args) -> Outcome {
    // Within EXEC the watch stays for another try, and ends with the transaction anyway.
    if caller.queue.is_none() {
        caller.discard();
    }
    Ok(Reply::OK)
}

fn watch(cx: &mut Context, args: Args) -> Outcome {
    if cx.caller.queue.is_some() {
        return Err(Failure::line("ERR WATCH inside MULTI is not allowed"));
    }
    cx.txn.admit_interests(cx.db, args.skip(1).iter())?;
    for key in args.skip(1).iter() {
        cx.txn.watch(cx.db, key, &cx.caller.watch);
        cx.caller.watched += 1;
    }
    Ok(Reply::OK)
}

/// Leaves the queue and the watch in place, since the commit may yet ask for another try.
fn exec(cx: &mut Context, _: Args) -> Outcome {
    let queue = cx.caller.queue.as_mut().ok_or(Failure::line("ERR EXEC without MULTI"))?;
    let queue = std::mem::take(&mut **queue);
    let outcome = run_queue(cx, &queue);
    **cx.caller.queue.get_or_insert_default() = queue;
    outcome
}

fn run_queue(cx: &mut Context, queue: &Queue) -> Outcome {
    if queue.is_aborted() {
        return Err(Failure::line("EXECABORT Transaction discarded because of previous errors."));
    }
    if cx.caller.watched > 0 && !cx.txn.is_intact(&cx.caller.watch) {
        return Ok(Reply::NilArray);
    }
    // The server may have begun to follow since the commands were queued.
    if cx.caller.server.upstream.is_following() {
        let refuse = |cx: &mut Context, entry, _: Args| {
            refusal_of_follower(cx.caller, entry).map_or(Ok(()), Err)
        };
        queue.for_each(cx, refuse).map_err(discarded)?;
    }
    if queue.has_lasting_effects() {
        prefetch(cx, queue)?;
        cx.txn.never_retry();
    }
    cx.gather(|cx| run_commands(cx, queue))
}

/// A transaction that cannot be run twice reads in place. So that it need not, those of its
/// commands that can are first run and undone, until they lack nothing.
fn prefetch(cx: &mut Context, queue: &Queue) -> Result<(), Failure> {
    let undone = cx.nested(|cx| {
        cx.gather(|cx| {
            queue.for_each(cx, |cx, entry, args| {
                if !entry.is(Flags::NO_RETRY | Flags::NOSCRIPT) {
                    _ = cx.call(entry, args);
                }
                Ok(())
            })?;
            Err::<(), _>(Failure::line(""))
        })
    });
    cx.caller.effects.forget_try();
    undone.or_else(|failure| if failure.is_retry() { Err(failure) } else { Ok(()) })
}

/// Each reply is encoded at once, so that it can go to the spooler.
fn run_commands(cx: &mut Context, queue: &Queue) -> Outcome {
    let (mut replies, limit) = (Output::default(), cx.caller.limits().request_bytes);
    replies.begin_array(queue.len());
    queue.for_each(cx, |cx, entry, args| {
        let allowed = permissions::check(&cx.caller.user, entry, args)
            .map_err(|lack| lack.log(cx.caller, Scene::Multi).failure_since_queued());
        let reply = match allowed.and_then(|()| cx.call(entry, args)) {
            // This try will be undone. It goes on so that one fetch serves all of the commands.
            _ if cx.txn.has_missed() => return Ok(()),
            Err(failure) if failure.is_retry() => return Err(failure),
            // SHUTDOWN NOSAVE has discarded a script, and the unit that it is part of goes with it.
            Err(failure) if cx.caller.server.busy.is_shutting_down() => return Err(failure),
            // Half a transaction must not commit just because space ran out in the middle of it.
            Err(failure) if failure.is_disk_full() => return Err(abort(failure)),
            outcome => outcome.unwrap_or_else(Reply::from),
        };
        let crowds_others = replies.has_many_snapshots()
            && cx.caller.server.clients.buffers().is_exceeded(Direction::Output);
        if replies.unread_bytes() < limit / UNREAD_DIVISOR && !crowds_others {
            return grow(cx, &mut replies, |cx, replies| {
                cx.caller.encode(reply, replies);
                Ok(())
            });
        }
        // Snapshots and references cannot be spooled, so those that follow are read at once.
        let mut own = Output::default();
        own.push(reply, cx.caller.protocol);
        while !own.is_empty() {
            grow(cx, &mut replies, |cx, replies| {
                let overflow = |bytes| cx.caller.spooler_for(bytes);
                Ok(cx.txn.wait_in_place(replies.absorb(&mut own, &overflow))?)
            })?;
        }
        Ok(())
    })?;
    cx.txn.check_room().map_err(|error| abort(error.into()))?;
    Ok(Reply::Encoded(Box::new(replies)))
}

/// Accounts for what `add` appends to the replies.
#[inline]
fn grow(
    cx: &mut Context,
    replies: &mut Output,
    add: impl FnOnce(&mut Context, &mut Output) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (before, limit) = (replies.memory_bytes(), cx.caller.limits().request_bytes);
    add(cx, replies)?;
    if replies.memory_bytes() > limit {
        return Err(Failure::Line(
            format!(
                "EXECABORT Transaction discarded because its replies need more than {limit} \
                 bytes of memory; free disk space or raise maxmemory"
            )
            .into(),
        ));
    }
    Ok(cx.txn.announce_memory(replies.memory_bytes().saturating_sub(before))?)
}

/// Has a refusal for lack of space say that none of the commands took effect.
fn abort(failure: Failure) -> Failure {
    if failure.is_disk_full() { discarded(failure) } else { failure }
}

fn discarded(failure: Failure) -> Failure {
    if failure.is_retry() {
        return failure;
    }
    let line = [b"EXECABORT Transaction discarded because of: ", &failure.into_line()[..]].concat();
    Failure::Line(line.into())
}
