//! Those who use the engine: connections, callers of the library, blocked pops and slow readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use forebay_engine::batch::{Attempt, Served, Ticket, Waiter};
use forebay_engine::{Engine, Entries, Error, Result, Txn};

use super::command::Step;
use super::history::{Record, Serial};
use super::task::yield_now;

/// What a client has done or been told.
pub enum Event {
    Ran(Record),
    Retried,
    Failed(Error),
    /// An operation failed, and its transaction went on.
    Ignored(Error),
    /// A transaction's reply may be shown once this ticket is durable.
    Ticketed(Serial, Ticket),
    Acknowledged(Serial),
    /// A checkpoint holds all transactions up to this one.
    Checkpointed(Serial),
}

/// Where clients report. Transactions do so under the engine's lock, and so in their true order.
#[derive(Clone)]
pub struct Log {
    events: Sender<Event>,
    last: Arc<AtomicU64>,
}

impl Log {
    pub fn new() -> (Self, Receiver<Event>) {
        let (events, receiver) = mpsc::channel();
        (Self { events, last: Arc::default() }, receiver)
    }

    pub fn last(&self) -> Serial {
        self.last.load(Ordering::SeqCst)
    }

    fn report(&self, event: Event) {
        self.events.send(event).unwrap();
    }

    /// Runs a step as a whole transaction. With `in_place` it reads as a script does.
    ///
    /// A step that succeeds without a miss is recorded, so the engine must not run it again.
    pub fn run(&self, txn: &mut Txn, step: &Step, in_place: bool) -> Result<Serial> {
        if in_place {
            txn.never_retry();
        }
        let mut ignored = Vec::new();
        let reply = step.run(txn, &mut ignored);
        if reply.as_ref().err().into_iter().chain(&ignored).any(|it| matches!(it, Error::Retry)) {
            // Even if the step went past the miss and succeeded, the engine must not keep it.
            self.report(Event::Retried);
            return reply.map(|_| Serial::MAX);
        }
        let reply = reply.and_then(|reply| txn.check_room().map(|()| reply))?;
        assert!(!txn.has_missed(), "{step:?} will be run again, but met no miss");
        let serial = self.last.fetch_add(1, Ordering::SeqCst) + 1;
        let (step, now_ms, has_written) = (step.clone(), txn.now_ms(), txn.has_written());
        self.report(Event::Ran(Record { serial, step, now_ms, reply, has_written }));
        ignored.into_iter().for_each(|error| self.report(Event::Ignored(error)));
        Ok(serial)
    }

    fn acknowledge(&self, serial: Serial) {
        assert_ne!(serial, Serial::MAX, "a transaction that ignored a miss was not run again");
        self.report(Event::Acknowledged(serial));
    }

    /// Runs a step at once, and does not wait for it to be durable.
    pub fn run_now(&self, engine: &Engine, step: &Step) -> Result<()> {
        let mut session = engine.lock();
        let serial = session.run(&mut Attempt::default(), |txn| self.run(txn, step, true))?;
        self.report(Event::Ticketed(serial, session.ticket()));
        Ok(())
    }
}

/// Runs a pipeline as the server does: as much as it can in each turn with the lock.
pub async fn connection(engine: Engine, log: Log, steps: Vec<Step>, in_place: bool) -> Result<()> {
    let (mut attempt, mut steps) = (Attempt::default(), steps.iter().peekable());
    let mut last = 0;
    let ticket = loop {
        let mut session = engine.lock();
        while let Some(step) = steps.peek() {
            let recorded = log.last();
            let outcome = session.run(&mut attempt, |txn| log.run(txn, step, in_place));
            assert!(outcome.is_ok() || log.last() == recorded, "recorded, and then {outcome:?}");
            match outcome {
                Err(Error::Retry) => break,
                Err(error) => log.report(Event::Failed(error)),
                Ok(serial) => {
                    log.report(Event::Ticketed(serial, session.ticket()));
                    last = last.max(serial);
                }
            }
            steps.next();
        }
        if steps.peek().is_none() {
            break session.ticket();
        }
        drop(session);
        attempt.ready(&engine).await;
        yield_now().await;
    };
    engine
        .durable_together(ticket, yield_now, |write| write())
        .await
        .map(|()| log.acknowledge(last))
}

/// Runs a transaction as a program that embeds the engine does.
pub async fn caller(engine: Engine, log: Log, step: Step) -> Result<()> {
    let serial = engine.transact_async(|txn| log.run(txn, &step, false)).await?;
    log.acknowledge(serial);
    Ok(())
}

pub async fn checkpoint(engine: Engine, log: Log) -> Result<()> {
    let last = log.last();
    engine.checkpoint().await.map(|()| log.report(Event::Checkpointed(last)))
}

/// A blocked pop, move or claim. Its reply is out as soon as the ticket that it gets is durable.
pub struct Blocked {
    step: Step,
    log: Log,
    served: Option<Serial>,
    /// Shows that it is still waiting.
    pub alive: Arc<()>,
}

impl Blocked {
    pub fn new(step: Step, log: Log) -> Box<Self> {
        Box::new(Self { step, log, served: None, alive: Arc::default() })
    }
}

impl Waiter for Blocked {
    fn is_gone(&self) -> bool {
        false
    }

    fn serve(&mut self, txn: &mut Txn, _: &[u8]) -> Served {
        let blocking_reads = |txn: &Txn| txn.stats().figure("blocking_reads_total");
        let before = blocking_reads(txn);
        let outcome = self.log.run(txn, &self.step, false);
        assert_eq!(blocking_reads(txn), before, "a waiter has read the disk");
        if matches!(outcome, Err(Error::Retry) | Ok(Serial::MAX)) {
            // The engine must keep it waiting, whatever it says.
            return Served::Done;
        }
        self.served = outcome.map_err(|error| self.log.report(Event::Failed(error))).ok();
        if self.served.is_some() { Served::Done } else { Served::Failed }
    }

    fn finish(self: Box<Self>, ticket: Ticket) {
        if let Some(serial) = self.served {
            self.log.report(Event::Ticketed(serial, ticket));
        }
    }
}

/// A range that is read slowly, beside the same range as it was read at once.
pub struct Snapshot {
    pub entries: Entries,
    pub expected: std::vec::IntoIter<Bytes>,
}

impl Snapshot {
    /// Checks up to `count` more elements, and gives the errors that stood for some of them.
    pub fn read(&mut self, count: usize) -> Vec<Error> {
        let mut errors = Vec::new();
        for expected in self.expected.by_ref().take(count) {
            match self.entries.next().expect("a snapshot ended early") {
                Ok(item) => assert!(item.value == expected, "a snapshot has changed"),
                Err(error) => errors.push(error),
            }
        }
        assert_eq!(self.entries.is_done(), self.expected.len() == 0);
        errors
    }
}
