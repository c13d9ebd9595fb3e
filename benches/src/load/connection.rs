//! One connection: sends a batch of jobs stage by stage and checks each reply.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::ledger::Seen;
use super::measurement::Latencies;
use super::outbox::Outbox;
use super::template::{Blank, Piece, Step, uuid};
use super::{Expect, Ledger, Payloads};
use crate::resp::{Leaf, Parser, Reply, write_bulk};

/// The input buffer grows to this so that a batch takes one read, and further only for one reply.
const READ_BYTES_MAX: usize = 1 << 20;

/// What the connections of a phase share.
pub struct Tracking<'a> {
    pub payloads: &'a Payloads,
    pub ledger: &'a mut Ledger,
    pub latencies: Latencies,
}

struct Job {
    number: u64,
    arrival: Instant,
    receipt: Vec<u8>,
}

pub struct Connection<'a> {
    socket: TcpStream,
    producer: usize,
    seen: Seen,
    stages: &'a [Vec<Step>],
    outbox: Outbox<'a>,
    input: Vec<u8>,
    input_bytes: usize,
    parser: Parser,
    /// Kept between batches for their memory; the first `batch` are in flight.
    jobs: Vec<Job>,
    batch: usize,
    /// Followers repeat their job for as long as the phase lasts.
    repeats: bool,
    awaited: Position,
}

/// The reply that comes next.
#[derive(Default)]
struct Position {
    stage: usize,
    job: usize,
    step: usize,
}

impl<'a> Connection<'a> {
    pub fn new(
        socket: TcpStream,
        producer: usize,
        seen: Seen,
        stages: &'a [Vec<Step>],
        repeats: bool,
    ) -> Self {
        Self {
            socket,
            producer,
            seen,
            stages,
            outbox: Outbox::default(),
            input: vec![0; 8 << 10],
            input_bytes: 0,
            parser: Parser::default(),
            jobs: Vec::new(),
            batch: 0,
            repeats,
            awaited: Position::default(),
        }
    }

    /// Starts a batch of jobs, each given by its number and its time of arrival.
    pub fn start(
        &mut self,
        jobs: impl Iterator<Item = (u64, Instant)>,
        tracking: &mut Tracking<'a>,
    ) -> Result<()> {
        for (number, arrival) in jobs {
            match self.jobs.get_mut(self.batch) {
                Some(job) => (job.number, job.arrival) = (number, arrival),
                None => self.jobs.push(Job { number, arrival, receipt: Vec::new() }),
            }
            self.batch += 1;
        }
        self.send_stage(0, tracking)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.outbox.flush(&self.socket).context("cannot send")
    }

    /// Handles what has arrived, and says whether that ended the batch.
    ///
    /// A read that leaves room in the buffer has emptied the socket, and epoll reports the next
    /// bytes. Only after a hang-up is there no further report, so the end has to be read.
    pub fn receive(&mut self, hung_up: bool, tracking: &mut Tracking<'a>) -> Result<bool> {
        let was_busy = self.batch > 0;
        loop {
            match self.socket.read(&mut self.input[self.input_bytes..]) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(count) => self.input_bytes += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot receive"),
            }
            let filled = self.input_bytes == self.input.len();
            self.consume_replies(tracking)?;
            if filled && self.input.len() < READ_BYTES_MAX.max(2 * self.input_bytes) {
                self.input.resize(2 * self.input.len(), 0);
            }
            if !filled && !hung_up {
                break;
            }
        }
        Ok(was_busy && self.batch == 0)
    }

    fn send_stage(&mut self, stage: usize, tracking: &mut Tracking<'a>) -> Result<()> {
        self.awaited = Position { stage, job: 0, step: 0 };
        let outbox = &mut self.outbox;
        for job in &self.jobs[..self.batch] {
            for piece in self.stages[stage].iter().flat_map(|step| &step.pieces) {
                match piece {
                    Piece::Encoded(bytes) => outbox.encoded.extend_from_slice(bytes),
                    Piece::New => {
                        let id = tracking.ledger.issue(self.producer);
                        tracking.latencies.pushed(id, job.arrival);
                        let (stamp, body) = tracking.payloads.parts(id);
                        outbox.push_payload(&stamp, body);
                    }
                    Piece::Value => {
                        let (stamp, body) = tracking.payloads.parts(job.number);
                        outbox.push_payload(&stamp, body);
                    }
                    Piece::Word { before, blank, after } => {
                        let mut write = |text: &[u8]| {
                            write_bulk(
                                &mut outbox.encoded,
                                &[before.as_bytes(), text, after.as_bytes()],
                            );
                        };
                        match blank {
                            Blank::Receipt => write(&job.receipt),
                            Blank::Uuid => write(&uuid(job.number)),
                            Blank::Number(formula) => {
                                write(
                                    itoa::Buffer::new()
                                        .format(formula.apply(job.number))
                                        .as_bytes(),
                                );
                            }
                        }
                    }
                }
            }
        }
        self.flush()
    }

    fn consume_replies(&mut self, tracking: &mut Tracking<'a>) -> Result<()> {
        let now = Instant::now();
        let mut consumed = 0;
        while let Some(reply) = self.parser.parse(&self.input[consumed..self.input_bytes])? {
            ensure!(self.batch > 0, "a reply that nothing asked for: {reply}");
            consumed += reply.wire_bytes();
            let at = &mut self.awaited;
            let (steps, job) = (&self.stages[at.stage], &mut self.jobs[at.job]);
            let step = &steps[at.step];
            reply.check().with_context(|| step.name.clone())?;
            verify(&reply, step.expect, job, &mut self.seen, tracking, now)
                .with_context(|| format!("{} answered \"{reply}\"", step.name))?;

            at.step += 1;
            if at.step < steps.len() {
                continue;
            }
            let next_stage = (at.stage + 1) % self.stages.len();
            if next_stage == 0 {
                tracking.latencies.finished(job.arrival, now);
            }
            (at.job, at.step) = (at.job + 1, 0);
            if at.job < self.batch {
                continue;
            }
            if next_stage > 0 || self.repeats {
                self.send_stage(next_stage, tracking)?;
            } else {
                self.batch = 0;
            }
        }
        if consumed > 0 {
            self.input.copy_within(consumed..self.input_bytes, 0);
            self.input_bytes -= consumed;
        }
        Ok(())
    }
}

fn verify(
    reply: &Reply,
    expect: Expect,
    job: &mut Job,
    seen: &mut Seen,
    tracking: &mut Tracking,
    now: Instant,
) -> Result<()> {
    match expect {
        Expect::Success => {}
        Expect::Integer(value) => ensure!(reply.integer(0)? == value, "expected {value}"),
        Expect::Number => {
            ensure!(reply.integer(0)? == job.number as i64, "expected {}", job.number)
        }
        Expect::Values { first, count } => {
            for (position, expected) in (first..first + count).zip(job.number..) {
                let id = tracking.payloads.verify(reply.data(position)?)?;
                ensure!(id == expected, "got job {id} in place of job {expected}");
            }
        }
        Expect::Payloads => {
            for position in 0..reply.leaves().len().max(1) {
                tracking.payloads.verify(reply.data(position)?)?;
            }
        }
        Expect::Receipt => {
            job.receipt.clear();
            job.receipt.extend_from_slice(reply.data(0)?);
        }
        Expect::Record { receipt } => {
            let field = reply.leaves().position(|leaf| leaf == Leaf::Data(b"data"));
            let first = field.context("a job was lost: its record has no data")? + 1;
            verify(reply, Expect::Take { first, count: 1, receipt }, job, seen, tracking, now)?;
        }
        Expect::Take { first, count, receipt } => {
            let is_empty = reply.leaves().all(|leaf| leaf == Leaf::Nil);
            ensure!(!is_empty, "jobs were lost: the queue is empty too early");
            for position in first..first + count {
                job.number = tracking.payloads.verify(reply.data(position)?)?;
                tracking.ledger.take(job.number, seen)?;
                tracking.latencies.taken(job.number, now);
            }
            if let Some(position) = receipt {
                job.receipt.clear();
                job.receipt.extend_from_slice(reply.data(position)?);
            }
        }
    }
    Ok(())
}
