//! Work that stays open while other things happen: retries, blocked pops and snapshots.

use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use forebay_engine::batch::{Attempt, Served, Ticket, Waiter};
use forebay_engine::{Engine, Entries, Error, Result, Txn};

use super::command::Step;
use super::history::Record;

/// A transaction that has not ended yet.
pub struct Client {
    pub step: Step,
    /// As a script does.
    pub reads_in_place: bool,
    pub attempt: Attempt,
    waiting: Option<Pin<Box<dyn Future<Output = Attempt>>>>,
}

impl Client {
    pub fn new(step: Step, reads_in_place: bool) -> Self {
        Self { step, reads_in_place, attempt: Attempt::default(), waiting: None }
    }

    /// Follows [`Error::Retry`].
    pub fn start_waiting(&mut self, engine: &Engine) {
        let (mut attempt, engine) = (std::mem::take(&mut self.attempt), engine.clone());
        self.waiting = Some(Box::pin(async move {
            attempt.ready(&engine).await;
            attempt
        }));
    }

    /// Lets the wait go on, and says whether there was one.
    pub fn wait(&mut self) -> bool {
        let Some(waiting) = &mut self.waiting else {
            return false;
        };
        if let Poll::Ready(attempt) = waiting.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            (self.attempt, self.waiting) = (attempt, None);
        }
        true
    }
}

/// A blocked pop, move or claim, which reports what it did with the ticket that it was given.
pub struct Blocked {
    step: Step,
    served: Sender<Result<Record>>,
    outcome: Option<Result<Record>>,
}

impl Blocked {
    pub fn new(step: Step, served: Sender<Result<Record>>) -> Box<Self> {
        Box::new(Self { step, served, outcome: None })
    }
}

impl Waiter for Blocked {
    fn is_gone(&self) -> bool {
        false
    }

    fn serve(&mut self, txn: &mut Txn, _: &[u8]) -> Served {
        let outcome = self.outcome.insert(Record::run(&self.step, txn));
        if outcome.is_ok() { Served::Done } else { Served::Failed }
    }

    fn finish(self: Box<Self>, ticket: Ticket) {
        self.served.send(self.outcome.unwrap().map(|record| Record { ticket, ..record })).unwrap();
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
