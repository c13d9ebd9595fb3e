//! Two queues and the list for their dead letters: what each command does to them.
//!
//! No two jobs have the same bytes, so the bytes name a job.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;

use bytes::Bytes;
use forebay_engine::{End, Error, ID_WINDOW_MS, Policy, Push, Receipt, Result};

use super::{pop, push};

/// The index of the list that takes dead letters.
pub const DEAD: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Leased { receipt: Receipt, due_ms: u64 },
    Delayed { due_ms: u64 },
    Parked,
    Stranded,
}

/// A job that is not in its list.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Held {
    pub state: State,
    pub attempts: u32,
    /// The end of the list that it returns to.
    pub end: End,
}

#[derive(Clone, Default, PartialEq)]
pub struct Queue {
    pub policy: Policy,
    /// Whether its key holds another type.
    pub is_obstructed: bool,
    /// Each job with its attempts.
    pub ready: VecDeque<(Bytes, u32)>,
    pub held: BTreeMap<Bytes, Held>,
}

/// All that can be seen of the queues.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Picture {
    pub queues: [Queue; 3],
    /// Counts pushes and flushes. It makes jobs distinct, and shows changes to the hidden IDs.
    pub serial: u64,
}

#[derive(Clone)]
pub struct PushId {
    pub end_ms: u64,
    /// Whether the timers may have forgotten it, before the clock was turned back.
    pub has_lapsed: bool,
}

#[derive(Clone, Default)]
pub struct Queues {
    pub picture: Picture,
    /// By queue and ID.
    pub ids: BTreeMap<(usize, Vec<u8>), PushId>,
    /// Every receipt so far.
    receipts: HashSet<Receipt>,
}

impl Queue {
    pub fn is_spent(&self, attempts: u32) -> bool {
        self.policy.attempts_max > 0 && u64::from(attempts) >= self.policy.attempts_max
    }

    /// Checks that the list may take these jobs.
    pub fn admit(&self, jobs: &[Bytes]) -> Result<()> {
        let all = || self.ready.iter().map(|(job, _)| job).chain(jobs);
        let Policy { len_max, bytes_max, .. } = self.policy;
        if len_max > 0 && all().count() as u64 > len_max {
            Err(Error::QueueFull { bound: "MAXLEN", limit: len_max })
        } else if bytes_max > 0 && all().map(|job| job.len() as u64).sum::<u64>() > bytes_max {
            Err(Error::QueueFull { bound: "MAXBYTES", limit: bytes_max })
        } else {
            Ok(())
        }
    }

    pub fn check_type(&self) -> Result<()> {
        if self.is_obstructed { Err(Error::WrongType) } else { Ok(()) }
    }

    /// Takes a job out of its lease, if that is still running.
    pub fn end_lease(&mut self, job: &Bytes, now_ms: u64) -> Option<Held> {
        let runs =
            matches!(self.held.get(job)?.state, State::Leased { due_ms, .. } if due_ms > now_ms);
        self.held.remove(runs.then_some(job)?)
    }
}

impl Picture {
    pub fn can_bury(&self, index: usize, job: &Bytes) -> bool {
        self.queues[index].policy.dead_letter.is_some()
            && self.queues[DEAD].admit(std::slice::from_ref(job)).is_ok()
    }

    /// Puts a job where it belongs after an attempt that failed.
    pub fn fail(&mut self, index: usize, job: Bytes, held: Held, now_ms: u64, delay_ms: u64) {
        let (can_bury, queue) = (self.can_bury(index, &job), &mut self.queues[index]);
        let state = match queue.is_spent(held.attempts) {
            true if can_bury => return self.queues[DEAD].ready.push_back((job, 0)),
            true => State::Parked,
            false if delay_ms > 0 => State::Delayed { due_ms: now_ms + delay_ms },
            false if queue.is_obstructed => State::Stranded,
            false => return push(&mut queue.ready, held.end, (job, held.attempts)),
        };
        queue.held.insert(job, Held { state, ..held });
    }
}

impl Queues {
    /// False if the ID was seen before. `seems_new` decides that for an ID that has lapsed.
    pub fn push(
        &mut self,
        index: usize,
        terms: Push,
        jobs: Vec<Bytes>,
        now_ms: u64,
        seems_new: bool,
    ) -> Result<bool> {
        let name = terms.id.map(|id| (index, id.to_vec()));
        let known = name.as_ref().and_then(|name| self.ids.get(name));
        if known.is_some_and(|id| id.end_ms > now_ms && !(id.has_lapsed && seems_new)) {
            return Ok(false);
        }
        let queue = &mut self.picture.queues[index];
        queue.check_type()?;
        if terms.delay_ms == 0 {
            queue.admit(&jobs)?;
            jobs.into_iter().for_each(|job| push(&mut queue.ready, terms.end, (job, 0)));
        } else {
            let state = State::Delayed { due_ms: now_ms + terms.delay_ms };
            let held = Held { state, attempts: 0, end: terms.end };
            queue.held.extend(jobs.into_iter().map(|job| (job, held)));
        }
        let id = PushId { end_ms: now_ms + ID_WINDOW_MS, has_lapsed: false };
        self.ids.extend(name.map(|name| (name, id)));
        Ok(true)
    }

    /// Leases the job at an end under the receipt that `seen` has for it, which must be new.
    pub fn claim(
        &mut self,
        index: usize,
        end: End,
        due_ms: u64,
        seen: &Picture,
    ) -> Option<(Bytes, Held)> {
        let queue = &mut self.picture.queues[index];
        let (job, attempts) = pop(&mut queue.ready, end)?;
        let receipt = match seen.queues[index].held.get(&job).map(|held| held.state) {
            Some(State::Leased { receipt, .. }) if self.receipts.insert(receipt) => receipt,
            _ => Receipt::default(),
        };
        let held = Held { state: State::Leased { receipt, due_ms }, attempts: attempts + 1, end };
        queue.held.insert(job.clone(), held);
        Some((job, held))
    }
}

/// Cuts what is long.
impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ready, {} held", self.ready.len(), self.held.len())
    }
}
