//! The thread that turns the backlog into transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use forebay_engine::batch::Ticket;
use tokio::sync::watch;

use super::backlog::{Receiver, Sign};
use super::link::Durable;
use super::position::Position;
use crate::command::Context;
use crate::command::replay::Replayer;
use crate::resp::Failure;
use crate::state::{Server, Source};
use crate::tuning::{LINK_TICK, UNSYNCED_BYTES_MAX};

/// Why the applier has ended.
pub(super) enum Ending {
    /// The link has ended, and all that it received is applied.
    Drained,
    /// The source has handed over.
    Cutover,
    /// It cannot go on, for this reason.
    Stopped(String),
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Ending {
        Ending::Stopped(String::from_utf8_lossy(&failure.into_line()).into())
    }
}

impl From<std::io::Error> for Ending {
    fn from(error: std::io::Error) -> Ending {
        Ending::Stopped(format!("cannot read what the source has sent: {error}"))
    }
}

pub(super) struct Applier {
    pub server: Arc<Server>,
    pub source: Source,
    /// As the store has it.
    pub position: Option<Position>,
    replayer: Replayer,
    /// How many dumps it has begun, and had begun when the position came about.
    dumps: u32,
    dumps_in_position: u32,
    durable: watch::Sender<Durable>,
    /// Set once it is to wait for room no more.
    gives_up: Arc<AtomicBool>,
    ticket: Ticket,
    unsynced_bytes: u64,
}

impl Applier {
    pub fn new(
        server: &Arc<Server>,
        source: Source,
        position: Option<Position>,
        durable: watch::Sender<Durable>,
        gives_up: Arc<AtomicBool>,
    ) -> Applier {
        let (server, replayer) =
            (Arc::clone(server), Replayer::new(server, source.endpoint.to_string()));
        let ticket = Ticket::default();
        let applier = Applier {
            server,
            source,
            position,
            replayer,
            dumps: 0,
            dumps_in_position: 0,
            durable,
            gives_up,
            ticket,
            unsynced_bytes: 0,
        };
        let mut status = applier.server.upstream.status();
        (status.dumps_offered, status.dumps_stored) = (0, 0);
        status.received_offset = applier.position.as_ref().map_or(0, |position| position.offset);
        drop(status);
        applier.publish();
        applier
    }

    pub fn run(mut self, mut backlog: Receiver) -> Ending {
        let Err(ending) = self.apply_all(&mut backlog);
        self.sync().map_or_else(Ending::from, |()| ending)
    }

    fn apply_all(&mut self, backlog: &mut Receiver) -> Result<std::convert::Infallible, Ending> {
        loop {
            if self.position.is_some() {
                self.apply_commands(backlog)?;
            }
            // The link may have lost the end of a dump, and then asks for another.
            let mut sign = backlog.next_sign()?;
            while let Some(Sign::Dump { history, offset }) = sign {
                self.dumps += 1;
                sign = self.load_dump(backlog, history, offset)?;
            }
            sign.ok_or(Ending::Drained)?;
        }
    }

    /// Runs a transaction for `bytes` of the source's. On a full disk it stalls, since nothing may be
    /// left out.
    pub fn transact<T>(
        &mut self,
        bytes: u64,
        mut work: impl FnMut(&mut Context) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut has_stalled = false;
        let (value, ticket) = loop {
            match self.replayer.transact(&mut work) {
                Err(failure) if failure.is_disk_full() && !self.gives_up.load(Relaxed) => {
                    if !std::mem::replace(&mut has_stalled, true) {
                        tracing::warn!("following waits for room on the disk");
                        self.sync()?;
                    }
                    self.server.upstream.status().problem =
                        Some("waiting for room on the disk".into());
                    std::thread::sleep(LINK_TICK);
                }
                outcome => break outcome?,
            }
        };
        if has_stalled {
            self.server.upstream.status().problem = None;
        }
        (self.ticket, self.unsynced_bytes) = (ticket, self.unsynced_bytes + bytes);
        Ok(value)
    }

    /// Keeps what waits for the journal within bounds.
    pub fn sync_if_due(&mut self) -> Result<(), Failure> {
        if self.unsynced_bytes >= UNSYNCED_BYTES_MAX { self.sync() } else { Ok(()) }
    }

    /// Waits until the position is durable, and has it acknowledged.
    pub fn sync(&mut self) -> Result<(), Failure> {
        self.server.engine.block_on(self.server.engine.durable(self.ticket))?;
        self.unsynced_bytes = 0;
        self.publish();
        Ok(())
    }

    /// Ends the last dump with its position.
    pub fn complete(&mut self, position: Position) -> Result<(), Failure> {
        self.transact(0, |cx| Ok(position.store(cx.txn)?))?;
        (self.position, self.dumps_in_position) = (Some(position), self.dumps);
        self.sync()?;
        self.server.upstream.set_loading(false);
        self.server.upstream.status().dumps_stored = self.dumps;
        Ok(())
    }

    fn publish(&self) {
        let Some(Position { history, offset, selection, .. }) = &self.position else { return };
        let mut status = self.server.upstream.status();
        status.history.clone_from(history);
        (status.durable_offset, status.skipped_keys) = (*offset, selection.skipped_keys);
        self.durable.send_replace((self.dumps_in_position, *offset));
    }
}
