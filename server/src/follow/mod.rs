//! Follows a Redis or Valkey as one of its replicas.
//!
//! The *link* is a task that takes all that the source sends as fast as it comes, since the source drops
//! a replica that is slow. What cannot be applied yet waits in the *backlog*, mostly on disk. A thread
//! *applies* it, and stores how far it has got in the same transactions. The link acknowledges only
//! that, once it is durable.

mod apply;
mod backlog;
mod dump;
mod greeting;
mod link;
mod position;
mod stream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};
use forebay_engine::{Engine, Error, Txn};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use self::apply::{Applier, Ending};
use self::position::Position;
use crate::config::Config;
use crate::state::{Order, Server, Source, has_data};
use crate::tuning::LINK_TICK;

/// Finds out at a start whom the store follows. That may add to the settings.
pub fn resume(engine: &Engine, config: &mut Config) -> Result<Option<Source>> {
    let decide = |txn: &mut Txn| {
        let stored = Source::stored(txn, config)?;
        let source = match (stored, config.replica_of.clone()) {
            (None, Some(_)) if Source::has_ended(txn)? => {
                tracing::warn!(
                    "replicaof has no effect, since this store has been promoted; remove it"
                );
                None
            }
            // REPLICAOF may have named another source since the setting was written.
            (Some(stored), _) => Some(stored),
            (None, endpoint) => endpoint.map(Source::new),
        };
        source.iter().try_for_each(|source| source.begin(txn, config)).map(|()| source)
    };
    engine.transact(decide).context("cannot follow the server that replicaof names")
}

/// Has the server follow `source` from its first client on.
pub fn start(server: &Server, source: Source) -> Result<(), Error> {
    let is_partial =
        server.engine.transact(|txn| Ok(Position::stored(txn)?.is_none() && has_data(txn)?))?;
    server.upstream.set_loading(is_partial);
    server.upstream.follow(source);
    Ok(())
}

/// Carries out the orders of REPLICAOF, for as long as the daemon runs.
pub async fn run(server: Arc<Server>) {
    let mut orders = server.upstream.order.subscribe();
    loop {
        let order = orders.borrow_and_update().clone();
        match order {
            Order::Serve => _ = orders.changed().await,
            Order::Follow(source) => follow(&server, source, &mut orders).await,
            Order::Promote => promote(&server).await,
        }
    }
}

/// Returns when there is another order, or when following should be tried anew.
async fn follow(server: &Arc<Server>, source: Source, orders: &mut watch::Receiver<Order>) {
    let skipped = server.config().skips_unsupported;
    let (ending, is_ordered) = match server.engine.transact_async(Position::stored).await {
        Ok(Some(Position { is_final: true, .. })) => (Ending::Cutover, false),
        Ok(position) => session(server, &source, position, orders).await,
        Err(error) => (Ending::Stopped(error.to_string()), false),
    };
    match ending {
        Ending::Drained => {}
        Ending::Cutover => _ = server.upstream.order.send_replace(Order::Promote),
        Ending::Stopped(_) if is_ordered => {}
        Ending::Stopped(cause) => {
            tracing::error!(source = %source.endpoint, "following has stopped: {cause}");
            {
                let mut status = server.upstream.status();
                (status.is_stopped, status.problem) = (true, Some(cause));
            }
            while !orders.has_changed().unwrap_or(true)
                && (skipped || !server.config().skips_unsupported)
            {
                _ = tokio::time::timeout(LINK_TICK, orders.clone().changed()).await;
            }
            server.upstream.status().is_stopped = false;
        }
    }
}

/// Runs a link and its applier, and says how they ended and whether an order had come by then.
async fn session(
    server: &Arc<Server>,
    source: &Source,
    position: Option<Position>,
    orders: &mut watch::Receiver<Order>,
) -> (Ending, bool) {
    let ((sender, receiver), (report, mut ended)) =
        (backlog::channel(server.spooler.clone()), oneshot::channel());
    let (durable, gives_up) = (watch::Sender::new((0, 0)), Arc::new(AtomicBool::new(false)));
    let link = link::run(server, source, position.clone(), sender, durable.subscribe());
    let applier = Applier::new(server, source.clone(), position, durable, Arc::clone(&gives_up));
    let thread = std::thread::Builder::new()
        .name("forebay-follow".into())
        .stack_size(crate::script::STACK_BYTES);
    if let Err(error) = thread.spawn(move || _ = report.send(applier.run(receiver))) {
        return (Ending::Stopped(format!("cannot start a thread: {error}")), false);
    }
    let early = tokio::select! {
        () = link => None,
        ending = &mut ended => Some(ending),
        _ = orders.changed() => None,
    };
    server.upstream.status().is_connected = false;
    // With the link gone, the applier works off the backlog, but no longer waits for room.
    gives_up.store(true, Relaxed);
    let is_ordered = early.is_none();
    let ending = match early {
        Some(ending) => ending,
        None => ended.await,
    };
    (ending.unwrap_or(Ending::Drained), is_ordered)
}

async fn promote(server: &Arc<Server>) {
    let config = server.config();
    let end = |txn: &mut Txn| {
        // A part of a dump is no state that the source ever had.
        if txn.is_following() && Position::stored(txn)?.is_none() {
            // An empty server must not take the place of one whose data is still at hand.
            if dump::has_outdated_copy(server)? {
                return Ok(server.upstream.status().source.clone());
            }
            dump::clear(txn)?;
        }
        Source::end(txn).map(|()| None)
    };
    let apply_settings = |still_followed: Option<Source>| match still_followed {
        None => server.engine.reconfigure(&config.engine_options()).map(|()| None),
        source => Ok(source),
    };
    match server.engine.transact_async(end).await.and_then(apply_settings) {
        Ok(Some(source)) => server.upstream.follow(source),
        Ok(None) => {
            tracing::info!(
                was_whole = !server.upstream.is_loading(),
                "promoted: this server takes writes"
            );
            server.upstream.note_promotion();
        }
        Err(error) => {
            server.upstream.status().problem = Some(format!("cannot be promoted yet: {error}"));
            sleep(LINK_TICK).await;
        }
    }
}
