//! Keeps a connection to the source, puts all that comes into the backlog, and acknowledges.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::io::AsyncBufReadExt;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::backlog::{Sender, Sign};
use super::greeting::{Framing, Offer, Wire};
use super::position::Position;
use crate::state::{Server, Source};
use crate::tuning::{LINK_RETRY_PAUSE, LINK_SILENCE_MAX, LINK_TICK, READ_BACKOFF};

/// The number of the last dump that the applier has stored, and the offset that is durable since.
pub(super) type Durable = (u32, u64);

struct Link<'a> {
    server: &'a Server,
    backlog: Sender,
    durable: watch::Receiver<Durable>,
    /// How many dumps have been put in the backlog.
    dumps: u32,
    /// The history and the offset that the backlog ends at, unless it ends within a dump.
    received: Option<(String, u64)>,
}

/// It connects again after any failure, and so never ends.
pub(super) async fn run(
    server: &Server,
    source: &Source,
    position: Option<Position>,
    backlog: Sender,
    durable: watch::Receiver<Durable>,
) {
    let received = position.map(|position| (position.history, position.offset));
    let (mut link, mut reported) =
        (Link { server, backlog, durable, dumps: 0, received }, String::new());
    loop {
        let Err(error) = link.serve(source).await;
        let cause = format!("{error:#}");
        let was_connected = {
            let mut status = server.upstream.status();
            status.problem = Some(cause.clone());
            std::mem::take(&mut status.is_connected)
        };
        if was_connected || cause != reported {
            let source = &source.endpoint;
            tracing::warn!(%source, cause, "the link to the source is down; trying again");
        }
        reported = cause;
        link.backlog.flush_unless_behind();
        sleep(LINK_RETRY_PAUSE).await;
    }
}

impl Link<'_> {
    async fn serve(&mut self, source: &Source) -> Result<Infallible> {
        let config = self.server.config();
        let mut wire = Wire::connect(&source.endpoint, &config).await?;
        let offer = wire.greet(&config, self.received.as_ref()).await?;
        let is_whole = matches!(offer, Offer::Whole(..));
        tracing::info!(source = %source.endpoint, from_the_start = is_whole, "following");
        {
            let mut status = self.server.upstream.status();
            (status.is_connected, status.problem, status.heard) =
                (true, None, Some(Instant::now()));
            status.dumps_offered = self.dumps + u32::from(is_whole);
        }
        match offer {
            Offer::Rest(None) => {}
            Offer::Rest(Some(history)) => {
                self.received.iter_mut().for_each(|(old, _)| old.clone_from(&history));
                self.backlog.rename(history);
            }
            Offer::Whole(history, offset) => {
                let framing = wire.framing().await?;
                (self.received, self.dumps) = (None, self.dumps + 1);
                self.backlog.put_sign(Sign::Dump { history: history.clone(), offset });
                self.receive(&mut wire, Some(framing)).await?;
                self.backlog.put_sign(Sign::Commands);
                self.received = Some((history, offset));
                self.note_received(0, Instant::now());
            }
        }
        loop {
            self.receive(&mut wire, None).await?;
        }
    }

    /// Receives a dump up to its end, or without `framing` commands until the connection fails.
    async fn receive(&mut self, wire: &mut Wire, mut framing: Option<Framing>) -> Result<()> {
        let (mut ticks, mut heard) = (interval(LINK_TICK), Instant::now());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_room = self.backlog.has_room();
            tokio::select! {
                bytes = wire.0.fill_buf(), if has_room => {
                    let bytes = bytes?;
                    ensure!(!bytes.is_empty(), "the source has closed the connection");
                    let (len, is_last) =
                        framing.as_mut().map_or((bytes.len(), false), |it| it.take(bytes));
                    heard = Instant::now();
                    self.note_received(len, heard);
                    self.backlog.write(&bytes[..len]).await?;
                    wire.0.consume(len);
                    if is_last {
                        return Ok(());
                    }
                    continue;
                }
                () = sleep(READ_BACKOFF), if !has_room => {
                    heard = Instant::now();
                    continue;
                }
                Ok(()) = self.durable.changed() => {}
                _ = ticks.tick() => {
                    ensure!(heard.elapsed() < LINK_SILENCE_MAX, "the source is silent");
                }
            }
            self.backlog.flush_unless_behind();
            if framing.is_none() {
                self.acknowledge(wire).await?;
            }
        }
    }

    fn note_received(&mut self, len: usize, now: Instant) {
        let mut status = self.server.upstream.status();
        status.heard = Some(now);
        if let Some((_, offset)) = &mut self.received {
            *offset += len as u64;
            status.received_offset = *offset;
        }
    }

    /// The source holds the commands back until the first acknowledgement. While the dump is still
    /// being stored that is of nothing, so its `WAIT` does not count this follower.
    async fn acknowledge(&mut self, wire: &mut Wire) -> Result<()> {
        let (dumps, offset) = *self.durable.borrow_and_update();
        let offset = &if dumps == self.dumps { offset } else { 0 }.to_string();
        Ok(wire.send(&["REPLCONF", "ACK", offset, "FACK", offset]).await?)
    }
}
