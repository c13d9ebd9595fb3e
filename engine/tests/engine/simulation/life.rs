//! One engine from its start to its end, with clients and background steps in a random order.

use std::pin::pin;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Context, Poll, Waker};

use forebay_engine::batch::{Attempt, Interest};
use forebay_engine::simulation::{Disk, Job};
use forebay_engine::{Db, End, Engine, Error, Fsync, Kind, Options, Result};

use super::clients::{Blocked, Client, Snapshot};
use super::command::{Args, Step};
use super::history::Record;
use super::reply::Reply;
use super::verbs::{DELETE, FLUSH, MOVE, POP, POP_MANY, queues};
use super::workload::{skewed, tiny_options};
use super::world::World;

const CLIENTS_MAX: usize = 4;
const SNAPSHOTS_MAX: usize = 2;
/// The family of lists.
const LISTS: Option<usize> = Some(0);

type Action<'a> = fn(&mut Life<'a>) -> Result<()>;

pub struct Life<'a> {
    world: &'a mut World,
    engine: Engine,
    clients: Vec<Client>,
    snapshots: Vec<Snapshot>,
    waiters: Sender<Result<Record>>,
    served: Receiver<Result<Record>>,
    /// Whether reads may show what `everysec` has acknowledged and not synced.
    was_relaxed: bool,
}

impl<'a> Life<'a> {
    /// Each with its usual weight.
    const ACTIONS: [(usize, Action<'a>); 14] = [
        (100, Self::start_client),
        (100, Self::resume_client),
        (30, Self::acknowledge),
        (70, Self::step_background),
        (4, Self::block),
        (2, Self::take_snapshot),
        (6, Self::read_snapshot),
        (10, Self::pass_time),
        (2, Self::pass_a_second),
        (1, Self::turn_clock_back),
        (3, Self::request_checkpoint),
        (1, Self::checkpoint),
        (1, Self::reconfigure),
        (1, Self::share_disk),
    ];

    pub fn new(world: &'a mut World, engine: Engine) -> Self {
        let (waiters, served) = mpsc::channel();
        let was_relaxed = world.options.fsync != Fsync::Always;
        Self {
            world,
            engine,
            clients: Vec::new(),
            snapshots: Vec::new(),
            waiters,
            served,
            was_relaxed,
        }
    }

    /// Takes from `actions` until the engine fails or is closed.
    pub fn run(mut self, actions: &mut u32) -> Result<()> {
        let mut choices = Vec::new();
        for (weight, action) in Self::ACTIONS {
            choices.extend(vec![action; weight * self.world.rng.usize(1..4)]);
        }
        let restarts = self.world.scenario.lifetime;
        let mut outcome = Ok(());
        while *actions > 0 && outcome.is_ok() {
            *actions -= 1;
            if restarts.is_some_and(|lifetime| self.world.rng.u64(..8 * lifetime) == 0) {
                break;
            }
            if let Err(error) = choices[self.world.rng.usize(..choices.len())](&mut self) {
                self.world.excuse(&error);
            }
            // The other program also takes what is freed.
            if self.world.is_squeezed && self.world.rng.u8(..20) == 0 {
                self.world.squeeze_disk();
            }
            self.record_waiters();
            self.world.history.observe(&self.engine);
            outcome = self.check_alive();
        }
        let stats = self.engine.lock().stats();
        self.world.tally.checkpoints += stats.figure("checkpoints_total").unwrap();
        self.world.tally.compactions += stats.figure("compactions_total").unwrap();
        let closes = self.world.rng.bool();
        outcome = outcome.and_then(|()| if closes { self.close() } else { Ok(()) });
        outcome.inspect_err(|error| self.world.excuse(error))
    }

    fn check_alive(&self) -> Result<()> {
        match pin!(self.engine.failed()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(error) => Err(error),
            Poll::Pending => Ok(()),
        }
    }

    fn close(&mut self) -> Result<()> {
        trace!("close");
        self.clients.clear();
        self.engine.close().map(|()| self.world.history.settle_all())
    }

    fn now_ms(&self) -> u64 {
        self.world.time.now_ms()
    }

    fn start_client(&mut self) -> Result<()> {
        if self.clients.len() == CLIENTS_MAX {
            return self.resume_client();
        }
        let step = match self.world.scenario.small_disk && self.world.rng.u8(..6) == 0 {
            true => self.world.workload.flood(self.now_ms()),
            false => self.world.workload.transaction(self.now_ms()),
        };
        let client = Client::new(step, self.world.rng.u8(..10) == 0);
        self.try_once(client)
    }

    fn resume_client(&mut self) -> Result<()> {
        let Some(index) = self.world.rng.choice(0..self.clients.len()) else {
            return Ok(());
        };
        let mut client = self.clients.swap_remove(index);
        if self.world.rng.u8(..100) == 0 {
            trace!("hang up on {:?}", client.step);
        } else if client.wait() {
            self.clients.push(client);
        } else {
            return self.try_once(client);
        }
        Ok(())
    }

    fn try_once(&mut self, mut client: Client) -> Result<()> {
        let outcome = self.execute(&client.step, &mut client.attempt, client.reads_in_place);
        if let Err(Error::Retry) = outcome {
            self.world.tally.retries += 1;
            client.start_waiting(&self.engine);
            self.clients.push(client);
            return Ok(());
        }
        outcome.map(drop)
    }

    /// Runs a transaction, and records it and the waiters that it served.
    fn execute(&mut self, step: &Step, attempt: &mut Attempt, in_place: bool) -> Result<Reply> {
        self.record_waiters();
        let mut session = self.engine.lock();
        let outcome = session.run(attempt, |txn| {
            if in_place {
                txn.never_retry();
            }
            Record::run(step, txn)
        });
        let ticket = session.ticket();
        drop(session);
        let reply = outcome.map(|record| {
            let reply = record.reply.clone();
            self.record(Record { ticket, ..record });
            reply
        });
        self.record_waiters();
        reply
    }

    fn record(&mut self, record: Record) {
        trace!("{:?} => {:?}", record.step, record.reply);
        record.ignored.iter().for_each(|error| self.world.excuse(error));
        let is_always = self.world.options.fsync == Fsync::Always;
        let strict = is_always && (!self.was_relaxed || record.has_written);
        self.world.tally.transactions += 1;
        self.world.history.push(Record { strict, ..record });
    }

    fn record_waiters(&mut self) {
        while let Ok(outcome) = self.served.try_recv() {
            match outcome {
                Ok(record) => self.record(record),
                Err(error) => self.world.excuse(&error),
            }
        }
    }

    fn execute_now(&mut self, step: &Step) -> Result<Reply> {
        self.execute(step, &mut Attempt::default(), true)
    }

    fn block(&mut self) -> Result<()> {
        let args = self.world.workload.args(LISTS, self.now_ms());
        let (key, verb) = match self.world.scenario.every_type && self.world.rng.bool() {
            true => (queues::key(&args), &queues::CLAIM),
            false => (args.key.clone(), if args.flag { &MOVE } else { &POP }),
        };
        let step = Step::call(verb, args);
        trace!("block on {step:?}");
        let waiter = Blocked::new(step, self.waiters.clone());
        self.engine.lock().run(&mut Attempt::default(), |txn| {
            // With threads, the timers could serve it behind the history's back.
            if !self.world.scenario.threads {
                txn.wait(key.db, &[&key.name], Interest::Kind(Kind::List), waiter);
            }
            Ok(())
        })
    }

    /// Waits as a connection does. On a full disk that must end once the background has run.
    fn acknowledge(&mut self) -> Result<()> {
        trace!("acknowledge");
        let ticket = self.world.history.last_ticket();
        while self.engine.step(Job::Journal)?
            | (!self.engine.is_durable(ticket)
                && self.engine.step(Job::Cold)? | self.engine.step(Job::Storage)?)
        {}
        if !self.engine.is_durable(ticket) {
            if self.world.is_squeezed {
                self.world.relieve_disk();
            }
            self.rest()?;
            assert!(self.engine.is_durable(ticket), "stuck: {:?}", self.world.disk.list());
        }
        Ok(())
    }

    fn step_background(&mut self) -> Result<()> {
        let jobs = [
            Job::Storage,
            Job::Storage,
            Job::Storage,
            Job::Cold,
            Job::Cold,
            Job::Timers,
            Job::Space,
            Job::Journal,
        ];
        let job = jobs[self.world.rng.usize(..jobs.len())];
        trace!("step {job:?}");
        self.engine.step(job).map(drop)
    }

    /// Lets time pass and the background finish.
    fn rest(&mut self) -> Result<()> {
        for _ in 0..4 {
            self.world.time.set(self.now_ms() + 3000);
            for rounds in 0.. {
                let step = |busy, job| Ok::<_, Error>(self.engine.step(job)? | busy);
                if !Job::ALL.into_iter().try_fold(false, step)? {
                    break;
                }
                assert!(rounds < 100_000, "the background never comes to rest");
            }
        }
        Ok(())
    }

    fn take_snapshot(&mut self) -> Result<()> {
        let key = self.world.workload.args(LISTS, self.now_ms()).key;
        trace!("snapshot of {key:?}");
        let snapshot = self.engine.lock().run(&mut Attempt::default(), |txn| {
            let entries = txn.list_range(key.db, &key.name, 0, -1)?;
            let again = txn.list_range(key.db, &key.name, 0, -1)?;
            let expected = Vec::from_iter(txn.collect(again)?.into_iter().map(|item| item.value));
            Ok(Snapshot { entries, expected: expected.into_iter() })
        });
        self.snapshots.truncate(SNAPSHOTS_MAX - 1);
        match snapshot {
            Err(Error::WrongType) => Ok(()),
            snapshot => snapshot.map(|snapshot| self.snapshots.push(snapshot)),
        }
    }

    fn read_snapshot(&mut self) -> Result<()> {
        for snapshot in &mut self.snapshots {
            for error in snapshot.read(skewed(&mut self.world.rng, 10) as usize) {
                self.world.excuse(&error);
            }
        }
        self.snapshots.retain(|snapshot| !snapshot.entries.is_done());
        Ok(())
    }

    fn pass_time(&mut self) -> Result<()> {
        let bits = if self.world.rng.u8(..50) == 0 { 32 } else { 11 };
        let now_ms = self.now_ms() + skewed(&mut self.world.rng, bits);
        trace!("the time is {now_ms}");
        self.world.time.set(now_ms);
        Ok(())
    }

    /// After a second, `everysec` has synced too.
    fn pass_a_second(&mut self) -> Result<()> {
        trace!("a second passes");
        self.world.time.set(self.now_ms() + 1000);
        self.engine.step(Job::Space)?;
        if !self.world.scenario.threads && !self.world.scenario.small_disk {
            self.world.history.settle_all();
        }
        Ok(())
    }

    /// Whether a key that has expired comes back depends on whether the engine had noticed, so
    /// it is made to notice first.
    fn turn_clock_back(&mut self) -> Result<()> {
        for listing in self.world.listings() {
            self.execute_now(&listing)?;
        }
        self.checkpoint()?;
        let now_ms = self.now_ms() - skewed(&mut self.world.rng, 24);
        trace!("the time goes back to {now_ms}");
        self.world.time.set(now_ms);
        // The next second is counted from here.
        self.engine.step(Job::Space)?;
        self.world.time.set(now_ms + 2000);
        self.engine.step(Job::Space).map(drop)
    }

    fn request_checkpoint(&mut self) -> Result<()> {
        self.engine.request_checkpoint();
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        trace!("checkpoint");
        self.engine.block_on(self.engine.checkpoint()).map(|()| self.world.history.settle_all())
    }

    fn reconfigure(&mut self) -> Result<()> {
        self.acknowledge()?;
        self.world.history.observe(&self.engine);
        let Options { disk_bytes, segment_bytes, .. } = self.world.options;
        self.world.options = Options {
            disk_bytes,
            segment_bytes,
            ..tiny_options(&mut self.world.rng, self.world.scenario.large)
        };
        trace!("reconfigure to {:?}", self.world.options);
        self.was_relaxed |= self.world.options.fsync != Fsync::Always;
        self.engine.reconfigure(&self.world.options)
    }

    fn share_disk(&mut self) -> Result<()> {
        // With threads, `acknowledge` would wait for good.
        match self.world.scenario.small_disk
            && !self.world.scenario.threads
            && self.world.rng.u8(..3) == 0
        {
            true => self.world.squeeze_disk(),
            false => self.world.relieve_disk(),
        }
        Ok(())
    }

    /// Pops or deletes everything, however full the disk is, and checks that the space returns.
    pub fn empty_the_store(mut self) {
        if self.world.scenario.every_type {
            // This is past any time that the clock has been turned back from.
            self.world.time.set(self.now_ms() + (1 << 32));
            self.rest().unwrap();
            self.execute_now(&Step::call(&queues::AT_REST, Args::for_db(Db::default()))).unwrap();
        }
        for key in Vec::from_iter(self.world.workload.keys().cloned()) {
            let args = Args { count: 50, end: End::Left, ..Args::for_key(&key) };
            let pop = Step::call(&POP_MANY, args.clone());
            while self.world.rng.u8(..20) > 0
                && matches!(self.execute_now(&pop).unwrap(), Reply::Array(_))
            {
                self.acknowledge().unwrap();
            }
            self.execute_now(&Step::call(&DELETE, args)).unwrap();
        }
        for db in Db::all() {
            self.execute_now(&Step::call(&FLUSH, Args::for_db(db))).unwrap();
        }
        self.acknowledge().unwrap();
        self.world.history.settle_all();
        self.rest().unwrap();
        let stats = self.engine.lock().stats();
        for name in ["offloaded_bytes", "spilled_bytes", "release_backlog_keys", "disk_full"] {
            assert_eq!(stats.figure(name), Some(0), "{name}");
        }
        // The ballast, the journal's segment, the next one and the checkpoint.
        let limit = 6 * stats.figure("segment_bytes").unwrap() + (256 << 10);
        let disk = &self.world.disk;
        assert!(disk.used_bytes() <= limit, "space has leaked: {:?}", disk.list());
    }
}
