//! Proves that each pushed job is taken exactly once, and in its producer's order.

use anyhow::{Result, ensure};

/// The order in which one consumer must see one producer's jobs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Queue,
    Stack,
    /// The jobs pass through several keys, so none is promised.
    Any,
}

/// A job's ID is `sequence * producers + producer`, which keeps the set of taken IDs dense.
pub struct Ledger {
    order: Order,
    issued: Vec<u64>,
    taken: Vec<u64>,
    outstanding: u64,
}

/// The last sequence number that one consumer saw from each producer.
pub struct Seen(Vec<Option<u64>>);

impl Ledger {
    /// A ledger for at most `producers` connections that push at once.
    pub fn new(producers: usize, order: Order) -> Self {
        Self { order, issued: vec![0; producers.max(1)], taken: Vec::new(), outstanding: 0 }
    }

    pub fn new_consumer(&self) -> Seen {
        Seen(vec![None; self.issued.len()])
    }

    /// How many jobs were pushed and not yet taken.
    pub fn outstanding(&self) -> u64 {
        self.outstanding
    }

    /// The ID of `producer`'s next job.
    pub fn issue(&mut self, producer: usize) -> u64 {
        let id = self.issued[producer] * self.issued.len() as u64 + producer as u64;
        self.issued[producer] += 1;
        self.outstanding += 1;
        id
    }

    /// Forgets `producer`'s last `count` jobs, which the server refused.
    pub fn withdraw(&mut self, producer: usize, count: u64) {
        self.issued[producer] -= count;
        self.outstanding -= count;
    }

    pub fn take(&mut self, id: u64, seen: &mut Seen) -> Result<()> {
        let producers = self.issued.len() as u64;
        let (sequence, producer) = (id / producers, (id % producers) as usize);
        ensure!(sequence < self.issued[producer], "job {id} was never pushed");

        let (word, bit) = ((id / 64) as usize, 1 << (id % 64));
        if word >= self.taken.len() {
            self.taken.resize(word + 4096, 0);
        }
        ensure!(self.taken[word] & bit == 0, "job {id} was delivered twice");
        self.taken[word] |= bit;
        self.outstanding -= 1;

        let in_order = seen.0[producer].replace(sequence).is_none_or(|last| match self.order {
            Order::Queue => sequence > last,
            Order::Stack => sequence < last,
            Order::Any => true,
        });
        ensure!(in_order, "job {id} was delivered out of order");
        Ok(())
    }
}
