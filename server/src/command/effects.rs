//! What a request does outside the engine, held back until its transaction is final.
//!
//! A try can be undone at any point up to its commit, and then runs again. So nothing that others
//! can see happens during a try: it is collected here, and then released or dropped.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::Ticket;

use super::script_memory::ScriptMemory;
use crate::config::Config;
use crate::script::LogLine;
use crate::state::{Message, Outbox, Server, Signals, SlowEntry, Tally};
use crate::tuning;

/// The effects of the request that a connection is running.
#[derive(Default)]
pub(super) struct Effects {
    /// Published messages and lines for monitors.
    pub outbox: Outbox,
    /// Few requests but EXEC and scripts have these, so other connections pay one word for them.
    nested: Option<Box<Nested>>,
}

type Action = Box<dyn FnOnce(&Server) + Send + Sync>;

/// What the commands and scripts inside a request leave.
#[derive(Default)]
pub(super) struct Nested {
    tally: Tally,
    /// What the request changes in the daemon.
    actions: Vec<Action>,
    slow: Vec<SlowEntry>,
    /// What the lines for monitors take, or would if all had been kept.
    monitored_bytes: usize,
    log: Vec<LogLine>,
    /// How many lines this try has logged.
    lines_logged: usize,
    /// How many lines were written before the end, by any try. A later one does not repeat them.
    lines_written: usize,
    /// What `math.random` starts from. Every try draws the same numbers, or a script that picks a
    /// key at random would favour those in memory.
    seed: Option<u64>,
    seeds_drawn: u64,
    /// Whether SCRIPT KILL was accepted during a try that was then undone.
    pub is_killed: bool,
    pub memory: ScriptMemory,
}

impl Effects {
    pub fn nested(&mut self) -> &mut Nested {
        self.nested.get_or_insert_default()
    }

    /// Leaves a change to the daemon for when the transaction is final, with the lock still held.
    pub fn then(&mut self, action: impl FnOnce(&Server) + Send + Sync + 'static) {
        self.nested().actions.push(Box::new(action));
    }

    /// Drops what must not happen for a request that has failed.
    pub fn fail(&mut self) {
        self.retract_published(0);
        self.nested.iter_mut().for_each(|nested| nested.actions.clear());
    }

    /// Queues a line for each monitor. A long script's lines are kept only up to the backlog at
    /// which a monitor is closed.
    pub fn monitor(&mut self, line: Bytes, server: &Server, config: &Config) {
        let monitors = server.pubsub.monitors();
        if let Some(nested) = &mut self.nested {
            let is_over = nested.monitored_bytes > server.backlog_limit(config);
            nested.monitored_bytes += line.len() + tuning::MESSAGE_OVERHEAD_BYTES;
            if is_over {
                return monitors.iter().for_each(|monitor| monitor.signal(Signals::KILL));
            }
        }
        let lines = monitors.into_iter().map(|monitor| (monitor, Message::Monitored(line.clone())));
        self.outbox.extend(lines);
    }

    /// Takes back what was published since the outbox had `len` messages. Monitors still see the
    /// commands that failed.
    pub fn retract_published(&mut self, len: usize) {
        self.outbox
            .extract_if(len.., |(_, message)| matches!(message, Message::Published(..)))
            .for_each(drop);
    }

    /// Drops the effects of a try that will be repeated.
    pub fn forget_try(&mut self) {
        self.outbox.clear();
        if let Some(nested) = &mut self.nested {
            let Nested { lines_written, seed, is_killed, memory, .. } =
                std::mem::take(&mut **nested);
            **nested = Nested { lines_written, seed, is_killed, memory, ..Nested::default() };
        }
    }

    /// Whether [`Effects::release`] has work to do.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty() && self.nested.is_none()
    }

    /// Lets the effects happen. Messages are sent on once `ticket` is durable.
    pub fn release(&mut self, server: &Server, config: &Config, ticket: Ticket) {
        if let Some(mut nested) = self.nested.take() {
            nested.write_log();
            nested.actions.into_iter().for_each(|action| action(server));
            server.stats.add(nested.tally);
            for entry in nested.slow {
                server.slowlog.record(entry, config.slowlog_len);
            }
        }
        if !self.outbox.is_empty() {
            server.deliver(&mut self.outbox, config, ticket);
        }
    }
}

impl Nested {
    /// Counts a call of the command with this index in the table, and its error line if it failed.
    #[inline]
    pub fn count(&mut self, command: usize, elapsed: Duration, error: Option<&[u8]>) {
        self.tally.count(command, elapsed, error);
    }

    /// Notes a slow command. Only the newest `len_max` can end up in the slow log.
    pub fn note_slow(&mut self, entry: SlowEntry, len_max: usize) {
        self.slow.push(entry);
        if self.slow.len() > len_max.saturating_mul(2) {
            self.slow.drain(..self.slow.len() - len_max);
        }
    }

    /// Notes a line of `redis.log`.
    pub fn log(&mut self, line: LogLine) {
        self.lines_logged += 1;
        if self.lines_logged > self.lines_written {
            self.log.push(line);
        }
        if self.log.len() > tuning::SCRIPT_LOG_LINES_MAX {
            self.write_log();
        }
    }

    /// Writes the lines so far, for a script that may not end soon.
    pub fn write_log(&mut self) {
        self.lines_written += self.log.len();
        self.log.drain(..).for_each(|line| line.write());
    }

    /// A seed for one script's random numbers.
    pub fn draw_seed(&mut self) -> u64 {
        self.seeds_drawn += 1;
        let seed = *self.seed.get_or_insert_with(|| fastrand::u64(..));
        fastrand::Rng::with_seed(seed.wrapping_add(self.seeds_drawn)).u64(..)
    }
}
