//! Two queues and the list for their dead letters: what each command does to them.
//!
//! No two jobs have the same bytes, so the bytes name a job.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;
use std::ops::RangeInclusive;

use bytes::Bytes;
use forebay_engine::{
    Controls, End, Error, ID_WINDOW_MS, Lease, Note, Notes, Policy, Push, Receipt, Result,
};

use super::rate::Claims;
use super::{pop, push};

/// The keys of the queues. Other verbs leave their database alone.
pub const NAMES: [&[u8]; 3] = [b"first", b"second", b"dead"];
/// The index of the list that takes dead letters.
pub const DEAD: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Leased { receipt: Receipt, due_ms: u64 },
    Delayed { due_ms: u64 },
    Parked,
    Stranded,
}

/// What is known of a job wherever it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub attempts: u32,
    pub notes: Notes,
}

/// A job that is not in its list.
#[derive(Debug, Clone, PartialEq)]
pub struct Held {
    pub state: State,
    pub facts: Facts,
    /// The end of the list that it returns to.
    pub end: End,
}

#[derive(Clone, Default, PartialEq)]
pub struct Queue {
    pub policy: Policy,
    pub controls: Controls,
    /// Whether its key holds another type.
    pub is_obstructed: bool,
    pub ready: VecDeque<(Bytes, Facts)>,
    pub held: BTreeMap<Bytes, Held>,
    /// By group. Each job counts as delayed, until 0 if it was pushed without a delay.
    pub waiting: BTreeMap<Vec<u8>, VecDeque<(Bytes, Held)>>,
}

/// All that can be seen of the queues.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Picture {
    pub queues: [Queue; 3],
    /// Counts the commands that can change what is hidden: the IDs, and the claims that were made.
    /// It also makes jobs distinct.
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
    pub claims: [Claims; 3],
    /// Every receipt so far.
    receipts: HashSet<Receipt>,
}

impl Facts {
    pub fn group(&self) -> Option<&[u8]> {
        self.notes.get(Note::Group)
    }

    pub fn with(mut self, note: Note, text: Option<&[u8]>) -> Self {
        self.notes.set(note, text);
        self
    }

    pub fn after_failure(self, reason: Option<&[u8]>) -> Self {
        self.with(Note::Holder, None).with(Note::Reason, reason)
    }

    /// As a dead letter of the queue with this index.
    pub fn buried(&self, origin: usize) -> Self {
        let letter = Self { attempts: 0, ..self.clone() }.with(Note::Group, None);
        letter.with(Note::Origin, Some(NAMES[origin])).with(Note::OriginGroup, self.group())
    }
}

impl Queue {
    pub fn is_spent(&self, attempts: u32) -> bool {
        self.policy.attempts_max > 0 && u64::from(attempts) >= self.policy.attempts_max
    }

    /// How long a job may wait after that many attempts.
    pub fn backoff_ms(&self, attempts: u32) -> RangeInclusive<u64> {
        let (first_ms, most_ms) = (self.policy.backoff_ms, self.controls.backoff_max_ms);
        let longest_ms = (1..attempts).fold(first_ms.min(most_ms), |ms, _| most_ms.min(2 * ms));
        if most_ms == 0 { first_ms..=first_ms } else { longest_ms - longest_ms / 2..=longest_ms }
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

    /// The group of each ready or held job that has one.
    pub fn heads(&self) -> impl Iterator<Item = &[u8]> {
        let ready = self.ready.iter().map(|(_, facts)| facts);
        ready.chain(self.held.values().map(|held| &held.facts)).filter_map(Facts::group)
    }

    pub fn waiting_len(&self) -> usize {
        self.waiting.values().map(VecDeque::len).sum()
    }

    /// Adds new jobs, which are due then, if the bounds allow all of them.
    pub fn add(
        &mut self,
        jobs: &[Bytes],
        group: Option<&[u8]>,
        end: End,
        due_ms: u64,
        now_ms: u64,
    ) -> Result<()> {
        self.check_type()?;
        let is_busy =
            |group| self.waiting.contains_key(group) || self.heads().any(|it| it == group);
        let started = group.map_or(jobs.len(), |group| usize::from(!is_busy(group)));
        let ready = if due_ms > now_ms { 0 } else { started };
        if ready > 0 {
            self.admit(&jobs[..ready])?;
        }
        let delayed = self.held.values().filter(|it| matches!(it.state, State::Delayed { .. }));
        let (held, limit) = (delayed.count() + self.waiting_len(), self.controls.held_max);
        if limit > 0 && ready < jobs.len() && (held + jobs.len() - ready) as u64 > limit {
            return Err(Error::QueueFull { bound: "MAXHELD", limit });
        }
        let facts = Facts::default().with(Note::Group, group);
        let held = Held { state: State::Delayed { due_ms }, facts, end };
        jobs[..started].iter().for_each(|job| self.place(job.clone(), held.clone(), now_ms));
        for job in &jobs[started..] {
            let line = self.waiting.entry(group.unwrap().into()).or_default();
            line.push_back((job.clone(), held.clone()));
        }
        Ok(())
    }

    /// Makes a job ready, unless it is delayed until later or its key holds another type.
    pub fn place(&mut self, job: Bytes, held: Held, now_ms: u64) {
        match held.state {
            State::Delayed { due_ms } if due_ms > now_ms => _ = self.held.insert(job, held),
            _ if self.is_obstructed => {
                _ = self.held.insert(job, Held { state: State::Stranded, ..held })
            }
            _ => push(&mut self.ready, held.end, (job, held.facts)),
        }
    }

    /// Removes a job that waits in a group, by default the first.
    pub fn take_waiting(&mut self, group: &[u8], job: Option<&Bytes>) -> Option<(Bytes, Held)> {
        let line = self.waiting.get_mut(group)?;
        let taken = line.remove(line.iter().position(|it| job.is_none_or(|job| it.0 == job))?);
        self.waiting.retain(|_, line| !line.is_empty());
        taken
    }

    /// Starts the job behind one that has gone for good.
    pub fn end_turn(&mut self, gone: &Facts, now_ms: u64) {
        if let Some((job, held)) = gone.group().and_then(|group| self.take_waiting(group, None)) {
            self.place(job, held, now_ms);
        }
    }

    /// Makes a job ready that was held.
    pub fn release(&mut self, job: Bytes, Held { state, mut facts, end }: Held) {
        facts.attempts = match state {
            State::Leased { .. } => facts.attempts - 1,
            State::Parked => 0,
            _ => facts.attempts,
        };
        push(&mut self.ready, end, (job, facts.with(Note::Holder, None)));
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
        if !queue.is_spent(held.facts.attempts) {
            queue.place(
                job,
                Held { state: State::Delayed { due_ms: now_ms + delay_ms }, ..held },
                now_ms,
            );
        } else if can_bury {
            queue.end_turn(&held.facts, now_ms);
            self.queues[DEAD].ready.push_back((job, held.facts.buried(index)));
        } else {
            queue.held.insert(job, Held { state: State::Parked, ..held });
        }
    }
}

impl Queues {
    /// False if the ID was seen before. `seems_new` decides that for an ID that has lapsed.
    pub fn push(
        &mut self,
        index: usize,
        (terms, group): (Push, Option<&[u8]>),
        jobs: &[Bytes],
        now_ms: u64,
        seems_new: bool,
    ) -> Result<bool> {
        let name = terms.id.map(|id| (index, id.to_vec()));
        let known = name.as_ref().and_then(|name| self.ids.get(name));
        if known.is_some_and(|id| id.end_ms > now_ms && !(id.has_lapsed && seems_new)) {
            return Ok(false);
        }
        let queue = &mut self.picture.queues[index];
        let due_ms = if terms.delay_ms > 0 { now_ms + terms.delay_ms } else { 0 };
        queue.add(jobs, group, terms.end, due_ms, now_ms)?;
        let window_ms = Some(queue.controls.dedupe_ms).filter(|&ms| ms > 0).unwrap_or(ID_WINDOW_MS);
        let id = PushId { end_ms: now_ms + window_ms, has_lapsed: false };
        self.ids.extend(name.map(|name| (name, id)));
        Ok(true)
    }

    /// How many jobs a claim of `count` gets. Where the rate leaves that open, it is `seen`.
    pub fn claimable(&self, index: usize, count: u64, now_ms: u64, seen: u64) -> u64 {
        let Queue { controls, held, ready, .. } = &self.picture.queues[index];
        let leases = held.values().filter(|it| matches!(it.state, State::Leased { .. })).count();
        let by_leases = match controls.leases_max {
            _ if controls.is_paused => 0,
            0 => u64::MAX,
            most => most.saturating_sub(leases as u64),
        };
        let by_rate = self.claims[index].left(controls.rate, now_ms);
        seen.clamp(*by_rate.start(), *by_rate.end())
            .min(by_leases)
            .min(count)
            .min(ready.len() as u64)
    }

    /// Leases the job at an end under the receipt that `seen` has for it, which must be new.
    pub fn claim(
        &mut self,
        index: usize,
        lease: Lease,
        now_ms: u64,
        seen: &Picture,
    ) -> (Bytes, Held) {
        let queue = &mut self.picture.queues[index];
        let (job, facts) = pop(&mut queue.ready, lease.end).unwrap();
        let receipt = match seen.queues[index].held.get(&job).map(|held| held.state) {
            Some(State::Leased { receipt, .. }) if self.receipts.insert(receipt) => receipt,
            _ => Receipt::default(),
        };
        let facts =
            Facts { attempts: facts.attempts + 1, ..facts }.with(Note::Holder, lease.holder);
        let state = State::Leased { receipt, due_ms: now_ms + lease.lease_ms };
        let held = Held { state, facts, end: lease.end };
        queue.held.insert(job.clone(), held.clone());
        self.claims[index].add(queue.controls.rate, now_ms);
        (job, held)
    }
}

/// Cuts what is long.
impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ready, {} held, {} waiting",
            self.ready.len(),
            self.held.len(),
            self.waiting_len()
        )
    }
}
