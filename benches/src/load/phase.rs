//! The declarative description of a load.

use std::time::Duration;

/// What a command's reply must be. Positions count the values of a reply without its nesting.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    /// Anything but an error.
    Success,
    Integer(i64),
    /// The job's number.
    Number,
    /// The payloads of the job's number and those after it, `count` in all, from position `first`.
    Values {
        first: usize,
        count: usize,
    },
    /// Nothing but whole payloads, at least one.
    Payloads,
    /// One value, which becomes the job's receipt.
    Receipt,
    /// The fields of a hash, whose `data` is taken as by [`Expect::Take`].
    Record {
        receipt: Option<usize>,
    },
    /// `count` pushed jobs that nobody took before, from position `first`. The job's number
    /// becomes the last one's ID, and its receipt the value at position `receipt`.
    Take {
        first: usize,
        count: usize,
        receipt: Option<usize>,
    },
}

impl Expect {
    /// The payload of the job's number.
    pub const VALUE: Self = Self::Values { first: 0, count: 1 };
    /// One pushed job.
    pub const JOB: Self = Self::job_at(0);

    pub const fn job_at(first: usize) -> Self {
        Self::Take { first, count: 1, receipt: None }
    }
}

/// Connections that all do the same job.
///
/// A job is a series of stages. Each connection sends one stage of `depth` jobs at once, and the
/// next when all their replies are in. For the syntax of a command, see [`super::template`].
#[derive(Clone, Debug)]
pub struct Crew {
    pub connections: usize,
    pub depth: usize,
    /// Run once by each connection before the clock starts.
    pub greeting: Option<&'static str>,
    pub stages: Vec<Vec<(String, Expect)>>,
}

impl Crew {
    pub fn new(connections: usize, depth: usize) -> Self {
        Self { connections, depth, greeting: None, stages: vec![Vec::new()] }
    }

    /// Adds a command to the last stage. An empty one sends nothing and awaits a message.
    pub fn send(mut self, command: impl Into<String>, expect: Expect) -> Self {
        if let Some(stage) = self.stages.last_mut() {
            stage.push((command.into(), expect));
        }
        self
    }

    /// Adds a command that waits for the replies so far.
    pub fn then(mut self, command: impl Into<String>, expect: Expect) -> Self {
        self.stages.push(Vec::new());
        self.send(command, expect)
    }

    /// How many payloads one job pushes.
    pub fn pushes(&self) -> u64 {
        let steps = self.stages.iter().flatten();
        steps.map(|(command, _)| command.matches("{new}").count() as u64).sum()
    }

    /// How many payloads one job takes.
    pub fn takes(&self) -> u64 {
        let counts = self.stages.iter().flatten().map(|(_, expect)| match expect {
            Expect::Take { count, .. } => *count as u64,
            Expect::Record { .. } => 1,
            _ => 0,
        });
        counts.sum()
    }
}

/// How many jobs a phase does, unless its time runs out first.
#[derive(Clone, Copy, Debug)]
pub enum Jobs {
    Count(u64),
    /// As many as take all that was pushed.
    Outstanding,
    /// As many as the session's first phase did.
    Again,
}

/// How a job gets its number.
#[derive(Clone, Copy, Debug)]
pub enum Pick {
    /// 0, 1, 2 and so on.
    InTurn,
    /// The same numbers in a random order.
    Shuffled,
    /// Any number below this one.
    Below(u64),
}

#[derive(Clone, Debug)]
pub struct Phase {
    pub name: String,
    pub crew: Crew,
    pub jobs: Jobs,
    pub pick: Pick,
    /// No job starts after this.
    pub time_limit: Option<Duration>,
    /// Jobs arrive at this rate per second, and latency counts from their arrival.
    /// Without it, a connection starts its next batch when the last one is done.
    pub rate: Option<f64>,
    /// Consumers that wait for what the crew pushes. Latency is then from push to delivery.
    pub followers: Option<Crew>,
}

impl Phase {
    pub fn new(name: impl Into<String>, crew: Crew, jobs: Jobs) -> Self {
        let name = name.into();
        Self { name, crew, jobs, pick: Pick::InTurn, time_limit: None, rate: None, followers: None }
    }

    pub fn picking(self, pick: Pick) -> Self {
        Self { pick, ..self }
    }

    pub fn within(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    pub fn at_rate(self, rate: f64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    pub fn followed_by(self, followers: Crew) -> Self {
        Self { followers: Some(followers), ..self }
    }
}

impl Pick {
    /// The number of job `index` out of `total`. Each `seed` gives another random order.
    pub(super) fn number(self, index: u64, total: u64, seed: u64) -> u64 {
        match self {
            Self::InTurn => index,
            Self::Below(bound) => scramble(index, 64, seed) % bound,
            Self::Shuffled => {
                // Walking a permutation of the next power of two until it lands below
                // `total` permutes that range, with no table.
                let bits = total.max(4).next_power_of_two().ilog2();
                let mut number = scramble(index, bits, seed);
                while number >= total {
                    number = scramble(number, bits, seed);
                }
                number
            }
        }
    }
}

/// A permutation of the numbers of `bits` bits.
fn scramble(mut number: u64, bits: u32, seed: u64) -> u64 {
    for _ in 0..3 {
        number = number.wrapping_add(seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        number &= u64::MAX >> (64 - bits);
        number ^= number >> (bits / 2);
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_gives_every_number_once() {
        for total in [1, 2, 5, 64, 1000] {
            let mut numbers: Vec<_> =
                (0..total).map(|index| Pick::Shuffled.number(index, total, 7)).collect();
            assert!(total < 64 || !numbers.is_sorted());
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..total));
        }
    }
}
