//! The event loop of one phase.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::connection::{Connection, Tracking};
use super::template::Step;
use super::{Measurement, Phase, Pick};
use crate::system::{Stopwatch, check_interrupt};

const TIMER_TOKEN: u64 = u64::MAX;
/// The timer ticks at least this often, which spares every wait a timeout of its own.
const TICK: Duration = Duration::from_millis(100);
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// A crew that is connected and compiled.
#[derive(Default)]
pub struct Team {
    pub sockets: Vec<TcpStream>,
    pub stages: Vec<Vec<Step>>,
}

/// Which jobs are due.
pub struct Schedule {
    total: u64,
    /// Drops to `started` when the phase is cut short.
    limit: u64,
    started: u64,
    pick: Pick,
    seed: u64,
    rate: Option<f64>,
    time_limit: Option<Duration>,
    origin: Instant,
}

impl Schedule {
    pub fn new(phase: &Phase, total: u64, seed: u64) -> Self {
        let Phase { pick, rate, time_limit, .. } = *phase;
        Self {
            total,
            limit: total,
            started: 0,
            pick,
            seed,
            rate,
            time_limit,
            origin: Instant::now(),
        }
    }

    fn is_over(&self) -> bool {
        self.started == self.limit
    }

    /// When job `index` arrives, if jobs arrive at a fixed rate.
    fn arrival(&self, index: u64) -> Option<Instant> {
        Some(self.origin + Duration::from_secs_f64(index as f64 / self.rate?))
    }

    /// Takes up to `depth` due jobs. One that had to wait for a connection keeps its time of
    /// arrival, so a stall counts against every job that it delays.
    fn take(
        &mut self,
        depth: usize,
        now: Instant,
    ) -> impl ExactSizeIterator<Item = (u64, Instant)> {
        let first = self.started;
        // At a fixed rate, the jobs that arrived in time are all done, however late.
        let next = self.arrival(first).unwrap_or(now);
        if first > 0 && self.time_limit.is_some_and(|limit| next - self.origin >= limit) {
            self.limit = first;
        }
        let due = (first..self.limit).take(depth);
        let count = due.take_while(|&index| self.arrival(index).is_none_or(|at| at <= now)).count();
        self.started += count as u64;
        let schedule = &*self;
        (0..count).map(move |offset| {
            let index = first + offset as u64;
            let number = schedule.pick.number(index, schedule.total, schedule.seed);
            (number, schedule.arrival(index).unwrap_or(now))
        })
    }
}

/// Runs the schedule, or as much of it as starts before `stop` is set.
pub fn drive(
    [crew, followers]: [Team; 2],
    depth: usize,
    mut schedule: Schedule,
    tracking: Tracking,
    server_pid: Option<u32>,
    stop: &AtomicBool,
) -> Result<Measurement> {
    // Rebinding shortens its lifetime to that of the teams.
    let mut tracking = tracking;
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    epoll::add(&epoll, &timer, EventData::new_u64(TIMER_TOKEN), EventFlags::IN | EventFlags::ET)?;

    let (crew_size, has_followers) = (crew.sockets.len(), !followers.sockets.is_empty());
    let mut connections = Vec::new();
    for (index, socket) in crew.sockets.into_iter().chain(followers.sockets).enumerate() {
        socket.set_nonblocking(true)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        epoll::add(&epoll, &socket, EventData::new_u64(index as u64), interest)?;
        let follows = index >= crew_size;
        let stages = if follows { &followers.stages } else { &crew.stages };
        connections.push(Connection::new(
            socket,
            index,
            tracking.ledger.new_consumer(),
            stages,
            follows,
        ));
    }
    if has_followers {
        for follower in &mut connections[crew_size..] {
            follower.start([(0, Instant::now())].into_iter(), &mut tracking)?;
        }
        // Nothing acknowledges a command that blocks, so give the server time to read them.
        std::thread::sleep(TICK);
    }

    let mut idle: VecDeque<_> = (0..crew_size).collect();
    let mut events = Vec::with_capacity(connections.len() + 1);
    let stopwatch = Stopwatch::start(server_pid)?;
    schedule.origin = Instant::now();
    let (mut alarm, mut last_heard) = (None, schedule.origin);
    loop {
        if stop.load(Ordering::Relaxed) {
            schedule.limit = schedule.started;
        }
        // Each reply is answered before the next is read, so that the server has work meanwhile.
        let mut ready = events.drain(..);
        loop {
            while let Some(&index) = idle.front() {
                let jobs = schedule.take(depth, Instant::now());
                if jobs.len() == 0 {
                    break;
                }
                idle.pop_front();
                connections[index].start(jobs, &mut tracking)?;
            }
            let Some(epoll::Event { flags, data, .. }) = ready.next() else {
                break;
            };
            if data.u64() == TIMER_TOKEN {
                alarm = None;
                continue;
            }
            let index = data.u64() as usize;
            if flags.contains(EventFlags::OUT) {
                connections[index].flush()?;
            }
            let hung_up = flags.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
            if hung_up || flags.contains(EventFlags::IN) {
                last_heard = Instant::now();
                if connections[index].receive(hung_up, &mut tracking)? {
                    idle.push_back(index);
                }
            }
        }
        drop(ready);

        let undelivered = if has_followers { tracking.ledger.outstanding() } else { 0 };
        if schedule.is_over() && idle.len() == crew_size && undelivered == 0 {
            break;
        }
        let can_start = !schedule.is_over() && !idle.is_empty();
        let arrival = schedule.arrival(schedule.started).filter(|_| can_start);
        if alarm.is_none_or(|alarm| arrival.is_some_and(|arrival| arrival < alarm)) {
            check_interrupt()?;
            let now = Instant::now();
            ensure!(
                can_start || now - last_heard < SILENCE_MAX,
                "no reply for {SILENCE_MAX:?}, with {} jobs pushed and not taken",
                tracking.ledger.outstanding()
            );
            let next = arrival.map_or(now + TICK, |arrival| arrival.min(now + TICK));
            set_timer(&timer, next - now)?;
            alarm = Some(next);
        }
        match epoll::wait(&epoll, spare_capacity(&mut events), None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let usage = stopwatch.stop()?;
    Ok(Measurement {
        jobs: schedule.started,
        usage,
        lock_seconds: None,
        latency_ns: tracking.latencies.nanoseconds,
    })
}

fn set_timer(timer: &OwnedFd, delay: Duration) -> Result<()> {
    // A delay of zero would disarm it.
    let it_value = Timespec::try_from(delay.max(Duration::from_nanos(1)))?;
    let once = Itimerspec { it_interval: Timespec::default(), it_value };
    time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &once)?;
    Ok(())
}
