//! The transactions that a crash could still take back.
//!
//! The oracle lags behind the engine: it runs a transaction, and so checks its reply, only once
//! that is certain to stay. After a crash it goes on until it holds what was recovered.

use std::collections::VecDeque;

use forebay_engine::Engine;
use forebay_engine::batch::Ticket;

use super::command::Step;
use super::oracle::Oracle;
use super::reply::Reply;

pub struct Record {
    pub step: Step,
    pub now_ms: u64,
    pub reply: Reply,
    pub ticket: Ticket,
    /// Whether its acknowledgement promises that it survives a power cut.
    pub strict: bool,
}

pub struct History {
    oracle: Oracle,
    pending: VecDeque<Record>,
    /// How many of them have been acknowledged, and so survive the death of the process.
    acknowledged: usize,
}

impl History {
    pub fn new(oracle: Oracle) -> Self {
        Self { oracle, pending: VecDeque::new(), acknowledged: 0 }
    }

    pub fn push(&mut self, record: Record) {
        self.pending.push_back(record);
    }

    pub fn last_ticket(&self) -> Ticket {
        self.pending.back().map(|record| record.ticket).unwrap_or_default()
    }

    /// Takes note of the replies that the engine lets out.
    pub fn observe(&mut self, engine: &Engine) {
        while let Some(record) = self.pending.get(self.acknowledged)
            && engine.is_durable(record.ticket)
        {
            self.acknowledged += 1;
            if record.strict {
                self.settle(self.acknowledged);
            }
        }
    }

    /// Takes note that everything so far has been synced.
    pub fn settle_all(&mut self) {
        self.settle(self.pending.len());
    }

    fn settle(&mut self, count: usize) {
        for record in self.pending.drain(..count) {
            let expected = self.oracle.run(record.now_ms, &record.step);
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
                let expected = self.oracle.run(now_ms, read);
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
