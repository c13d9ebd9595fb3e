//! One engine from its start to its end, with everything that can happen in a random order.

mod ending;
mod schedule;
mod surroundings;
mod withholding;
mod work;

use std::pin::pin;
use std::sync::Weak;
use std::sync::mpsc::Receiver;
use std::task::{Context, Poll, Waker};

use forebay_engine::batch::Ticket;
use forebay_engine::{Engine, Fsync, Result};

use super::clients::{Event, Log, Snapshot};
use super::command::Key;
use super::history::Serial;
use super::task::Task;
use super::world::World;

type Action<'a> = fn(&mut Life<'a>) -> Result<()>;

pub struct Life<'a> {
    world: &'a mut World,
    engine: Engine,
    tasks: Vec<Task>,
    snapshots: Vec<Snapshot>,
    /// The keys of the waiters that found their lists empty.
    blocked: Vec<(Key, Weak<()>)>,
    log: Log,
    events: Receiver<Event>,
    /// The replies that wait for their tickets.
    tickets: Vec<(Serial, Ticket)>,
    /// Whether reads may show what `everysec` has acknowledged and not synced.
    was_relaxed: bool,
    is_withholding: bool,
    /// The first transaction that has written since commits are withheld.
    uncommitted: Option<Serial>,
}

impl<'a> Life<'a> {
    /// Each with its usual weight.
    const ACTIONS: [(usize, Action<'a>); 19] = [
        (100, Self::start_client),
        (80, Self::poll_task),
        (40, Self::complete_reads),
        (70, Self::step_job),
        (25, Self::step_commit),
        (4, Self::finish_tasks),
        (1, Self::hang_up),
        (6, Self::block),
        (6, Self::check_waiters),
        (2, Self::take_snapshot),
        (6, Self::read_snapshot),
        (4, Self::start_checkpoint),
        (10, Self::pass_time),
        (2, Self::pass_a_second),
        (1, Self::turn_clock_forward),
        (1, Self::turn_clock_back),
        (1, Self::reconfigure),
        (1, Self::share_disk),
        (1, Self::withhold_commits),
    ];

    pub fn new(world: &'a mut World, engine: Engine) -> Self {
        let (log, events) = Log::new();
        let was_relaxed = world.options.fsync != Fsync::Always;
        let (tasks, snapshots, tickets) = Default::default();
        Self {
            world,
            engine,
            tasks,
            snapshots,
            blocked: Vec::new(),
            log,
            events,
            tickets,
            was_relaxed,
            is_withholding: false,
            uncommitted: None,
        }
    }

    /// Takes from `actions` until the engine fails or is closed.
    pub fn run(mut self, actions: &mut u32) -> Result<()> {
        let choices = self.weigh(&Self::ACTIONS);
        let restarts = self.world.scenario.lifetime;
        while *actions > 0 && self.check_alive().is_ok() {
            *actions -= 1;
            if restarts.is_some_and(|lifetime| self.world.rng.u64(..8 * lifetime) == 0) {
                break;
            }
            self.act(&choices);
        }
        self.end().inspect_err(|error| self.world.excuse(error))
    }

    /// Repeats each action as often as it is to be drawn, which varies around its weight.
    fn weigh(&mut self, actions: &[(usize, Action<'a>)]) -> Vec<Action<'a>> {
        let repeat = |&(weight, action)| vec![action; weight * self.world.rng.usize(1..4)];
        actions.iter().flat_map(repeat).collect()
    }

    fn act(&mut self, choices: &[Action<'a>]) {
        if let Err(error) = choices[self.world.rng.usize(..choices.len())](self) {
            self.world.excuse(&error);
        }
        // The other program also takes what is freed.
        if self.world.is_squeezed && self.world.rng.u8(..20) == 0 {
            self.world.squeeze_disk();
        }
        self.observe();
    }

    fn check_alive(&self) -> Result<()> {
        match pin!(self.engine.failed()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(error) => Err(error),
            Poll::Pending => Ok(()),
        }
    }

    /// Tells the history what the clients have done, and which replies the engine has let out.
    fn observe(&mut self) {
        let world = &mut *self.world;
        let committed = |serial, uncommitted: Option<Serial>| {
            assert!(uncommitted.is_none_or(|first| serial < first), "{serial} is not committed");
            serial
        };
        for event in self.events.try_iter() {
            match event {
                Event::Ran(record) => {
                    trace!("{}: {:?} => {:?}", record.serial, record.step, record.reply);
                    let is_always = world.options.fsync == Fsync::Always;
                    let is_strict = is_always && (!self.was_relaxed || record.has_written);
                    if self.is_withholding && record.has_written {
                        self.uncommitted.get_or_insert(record.serial);
                    }
                    world.tally.transactions += 1;
                    world.history.push(record, is_strict);
                }
                Event::Retried => world.tally.retries += 1,
                Event::Failed(error) => world.excuse(&error),
                Event::Ignored(error) => {
                    world.tally.ignored_errors += 1;
                    world.excuse(&error);
                }
                Event::Ticketed(serial, ticket) => self.tickets.push((serial, ticket)),
                Event::Acknowledged(serial) => {
                    world.history.acknowledge(committed(serial, self.uncommitted))
                }
                Event::Checkpointed(serial) => {
                    world.history.settle(committed(serial, self.uncommitted))
                }
            }
        }
        for (serial, _) in self.tickets.extract_if(.., |(_, it)| self.engine.is_durable(*it)) {
            world.history.acknowledge(committed(serial, self.uncommitted));
        }
    }

    /// Takes note that all transactions so far have been synced.
    fn settle_all(&mut self) {
        self.observe();
        self.world.history.settle(self.log.last());
    }

    fn now_ms(&self) -> u64 {
        self.world.time.now_ms()
    }

    fn figure(&self, name: &str) -> u64 {
        self.engine.lock().stats().figure(name).unwrap()
    }
}
