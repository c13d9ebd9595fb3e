//! The transactions that a crash could still take back.
//!
//! The model lags behind the engine: it runs a transaction, and so checks its reply, only once
//! that is certain to stay. After a crash it goes on until it holds what was recovered.

use std::collections::VecDeque;

use super::command::Step;
use super::model::Model;
use super::reply::Reply;

/// Numbers the transactions of one life of the engine, from 1.
pub type Serial = u64;

pub struct Record {
    pub serial: Serial,
    pub step: Step,
    pub now_ms: u64,
    pub reply: Reply,
    pub has_written: bool,
}

#[derive(Default)]
pub struct History {
    model: Model,
    /// Each with whether its acknowledgement promises that it survives a power cut.
    pending: VecDeque<(Record, bool)>,
    /// Those up to here have been acknowledged, and so survive the death of the process.
    acknowledged: Serial,
}

impl History {
    pub fn push(&mut self, record: Record, is_strict: bool) {
        self.pending.push_back((record, is_strict));
    }

    /// Takes note that a reply is out. That promises all that came before it too.
    pub fn acknowledge(&mut self, serial: Serial) {
        self.acknowledged = self.acknowledged.max(serial);
        let strict = self.pending.iter().rfind(|(it, is_strict)| *is_strict && it.serial <= serial);
        self.settle(strict.map_or(0, |(record, _)| record.serial));
    }

    /// Takes note that the transactions up to `last` have been synced, and checks their replies.
    pub fn settle(&mut self, last: Serial) {
        while let Some((record, _)) = self.pending.pop_front_if(|(it, _)| it.serial <= last) {
            let Record { step, now_ms, reply, .. } = record;
            let expected = self.model.run(now_ms, &step, &reply);
            assert!(reply == expected, "{step:?} answered {}", reply.difference(&expected));
        }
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
            self.settle(self.pending[0].0.serial);
        }
        self.pending.clear();
        self.acknowledged = 0;
    }
}
