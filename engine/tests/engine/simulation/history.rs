//! The transactions that a crash could still take back.
//!
//! The model lags behind the engine: it runs a transaction, and so checks its reply, only once
//! that is certain to stay. After a crash it goes on until it holds what was recovered.

use std::collections::VecDeque;

use forebay_engine::batch::Ticket;
use forebay_engine::{Engine, Error, Result, Txn};

use super::command::Step;
use super::model::Model;
use super::reply::Reply;

pub struct Record {
    pub step: Step,
    pub now_ms: u64,
    pub reply: Reply,
    /// The errors that careless steps went past.
    pub ignored: Vec<Error>,
    pub has_written: bool,
    pub ticket: Ticket,
    /// Whether its acknowledgement promises that it survives a power cut.
    pub strict: bool,
}

impl Record {
    /// Runs a step. What is known only after its transaction is left for the caller to fill in.
    pub fn run(step: &Step, txn: &mut Txn) -> Result<Self> {
        let mut ignored = Vec::new();
        let reply = step.run(txn, &mut ignored)?;
        Ok(Self {
            step: step.clone(),
            now_ms: txn.now_ms(),
            reply,
            ignored,
            has_written: txn.has_written(),
            ticket: Ticket::default(),
            strict: false,
        })
    }
}

#[derive(Default)]
pub struct History {
    model: Model,
    pending: VecDeque<Record>,
    /// How many of them have been acknowledged, and so survive the death of the process.
    acknowledged: usize,
}

impl History {
    pub fn push(&mut self, record: Record) {
        self.pending.push_back(record);
    }

    pub fn last_ticket(&self) -> Ticket {
        self.pending.back().map(|record| record.ticket).unwrap_or_default()
    }

    /// Takes note of the replies that the engine lets out. Each goes by its own ticket, and
    /// promises all that came before it.
    pub fn observe(&mut self, engine: &Engine) {
        let is_out = |record: &Record| engine.is_durable(record.ticket);
        let count = |last: Option<usize>| last.map_or(0, |last| last + 1);
        self.acknowledged = self.acknowledged.max(count(self.pending.iter().rposition(is_out)));
        self.settle(count(self.pending.iter().rposition(|record| record.strict && is_out(record))));
    }

    /// Takes note that everything so far has been synced.
    pub fn settle_all(&mut self) {
        self.settle(self.pending.len());
    }

    fn settle(&mut self, count: usize) {
        for record in self.pending.drain(..count) {
            let expected = self.model.run(record.now_ms, &record.step, &record.reply);
            let (step, reply) = (&record.step, &record.reply);
            assert!(*reply == expected, "{step:?} answered {}", reply.difference(&expected));
        }
        self.acknowledged = self.acknowledged.saturating_sub(count);
    }

    /// Checks that `found`, some reads with their replies, shows a prefix that holds all that
    /// was promised. The rest of the history is forgotten.
    pub fn recover(&mut self, now_ms: u64, found: &[(Step, Reply)], cache_survived: bool) {
        if cache_survived {
            self.settle(self.acknowledged);
        }
        let (mut suspect, mut differences) = (0, Vec::new());
        loop {
            // What differed for one prefix is the quickest to rule out the next.
            let mut order = (suspect..found.len()).chain(0..suspect);
            let difference = order.find_map(|index| {
                let (read, reply) = &found[index];
                let expected = self.model.run(now_ms, read, reply);
                suspect = index;
                (*reply != expected).then(|| format!("{read:?}: {}", reply.difference(&expected)))
            });
            let Some(difference) = difference else { break };
            differences.push(difference);
            differences.dedup();
            assert!(!self.pending.is_empty(), "no allowed prefix was recovered: {differences:#?}");
            self.settle(1);
        }
        self.pending.clear();
        self.acknowledged = 0;
    }
}
