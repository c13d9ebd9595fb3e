//! Runs a command that goes through very many jobs as short transactions, with other clients between
//! them. Each is durable before the next begins, which also bounds the memory that they take.

use std::time::Duration;

use crate::command::prelude::*;
use crate::command::table;
use crate::state::Signals;

/// Up to this many jobs are done in the command's own transaction.
const QUICK_JOBS_MAX: u64 = 1000;
/// How often a command looks whether CLIENT PAUSE has ended.
const PAUSE_POLL: Duration = Duration::from_millis(10);

/// Whether so many jobs are to be done in steps. EXEC and scripts must stay one transaction.
pub(super) fn are_needed(cx: &Context, jobs: u64) -> bool {
    jobs > QUICK_JOBS_MAX && !cx.is_nested
}

/// Repeats `step` on the command's key from `start` on, until it says that nothing is left. The reply
/// is the sum of its counts.
pub(super) fn defer<P: Send + Sync + 'static>(
    cx: &mut Context,
    args: Args,
    start: P,
    step: impl Fn(&mut Txn, Db, &[u8], &P) -> Result<(u64, Option<P>), Error> + Send + Sync + 'static,
) -> Outcome {
    let (db, key, client) = (cx.db, args.bytes(1), cx.caller.client.clone());
    let event = table::resolve(args).ok().and_then(|entry| entry.event);
    cx.caller.defer(async move |server| {
        let (mut place, mut total) = (start, 0);
        loop {
            let run = |txn: &mut Txn| {
                // A pause begins under the lock, so this is where to look for one.
                if server.pause.current().is_some() {
                    return Ok(None);
                }
                let mark = Mark::for_client(txn, client.id);
                let outcome = step(txn, db, &key, &place)?;
                mark.name_rest(txn, event);
                Ok(Some(outcome))
            };
            match server.engine.transact_async(run).await {
                Ok(None) => tokio::time::sleep(PAUSE_POLL).await,
                Ok(Some((count, None))) => return Ok((total + count).into()),
                Ok(Some((count, Some(next)))) => (place, total) = (next, total + count),
                // An error would say that nothing has changed.
                Err(Error::WrongType | Error::DiskFull(_)) if total > 0 => return Ok(total.into()),
                Err(error) => {
                    let failure = Failure::from(error);
                    if !failure.is_deposed() {
                        return Err(failure);
                    }
                    // Clients send a command again after a disconnect, but not after an error.
                    client.signal(Signals::KILL);
                    return Ok(Reply::NOTHING);
                }
            }
            tokio::task::yield_now().await;
        }
    });
    Ok(Reply::NOTHING)
}
