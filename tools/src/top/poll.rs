//! Samples a server, with bounded work however many keys it has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use redis::{Client, Cmd, Connection, FromRedisValue, Value, cmd};

use crate::remote;

/// How long it may search for each type of queue, in the first sample and in each later one. A
/// search resumes at the cursor where the last one stopped.
const FIRST_SEARCH: Duration = Duration::from_secs(2);
const LATER_SEARCH: Duration = Duration::from_millis(25);
const SCAN_COUNT: usize = 1000;
/// How many queues are kept: those in trouble, and then the deepest. Each sample also
/// measures up to as many new ones.
const QUEUES_MAX: usize = 1000;
/// A queue that workers keep empty rarely exists when it is searched for. So once it is found, it
/// is kept for this many samples after it was last seen.
const IDLE_SAMPLES_MAX: u32 = 60;

pub struct Sample {
    pub address: String,
    pub info: HashMap<String, String>,
    pub command_rate: Option<u64>,
    pub queues: Vec<Queue>,
}

/// A list, a stream or a sorted set. A figure that its type does not have is `None`.
#[derive(Clone, Default)]
pub struct Queue {
    pub name: Vec<u8>,
    pub ready: Option<u64>,
    pub leased: Option<u64>,
    pub delayed: Option<u64>,
    pub parked: Option<u64>,
    /// The jobs that wait for an earlier one of their group.
    pub grouped: Option<u64>,
    pub is_paused: bool,
    pub bytes: Option<u64>,
    pub oldest_ms: Option<u64>,
    pub waiters: Option<u64>,
    pub in_rate: Option<u64>,
    pub out_rate: Option<u64>,
    in_total: Option<u64>,
    out_total: Option<u64>,
    kind: Kind,
    is_pinned: bool,
    idle_samples: u32,
}

#[derive(Clone, Copy, Default)]
enum Kind {
    #[default]
    List,
    Stream,
    SortedSet,
}

impl Kind {
    const ALL: [Self; 3] = [Self::List, Self::Stream, Self::SortedSet];

    /// The command for one step of the search for such queues.
    fn search(self, cursor: u64) -> Cmd {
        let mut search = cmd(if matches!(self, Self::List) { "QLIST" } else { "SCAN" });
        match self {
            Self::List => search.arg(("CURSOR", cursor)),
            Self::Stream => search.arg((cursor, "TYPE", "stream")),
            Self::SortedSet => search.arg((cursor, "TYPE", "zset")),
        };
        search
    }
}

pub struct Poller {
    client: Client,
    connection: Option<Connection>,
    pattern: String,
    /// The cursor of the search for each [`Kind`].
    cursors: [u64; 3],
    queues: BTreeMap<Vec<u8>, Queue>,
    sampled_at: Instant,
    commands: Option<u64>,
}

impl Poller {
    pub fn new(client: Client, pattern: String, pinned: &[String]) -> Self {
        let pinned = pinned.iter().map(|name| {
            let name = name.as_bytes().to_vec();
            (name.clone(), Queue { name, is_pinned: true, ..Queue::default() })
        });
        Self {
            client,
            connection: None,
            pattern,
            cursors: [0; 3],
            queues: pinned.collect(),
            sampled_at: Instant::now(),
            commands: None,
        }
    }

    /// Connects anew after a failure.
    pub fn sample(&mut self) -> Result<Sample> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => remote::reach(&self.client, Some(remote::TIMEOUT))?,
        };
        let address = self.client.get_connection_info().addr().to_string();
        // The client's errors include the text of their causes, so a chain would repeat it.
        self.try_sample(connection, address.clone())
            .map_err(|error| anyhow!("cannot sample {address}: {error}"))
    }

    fn try_sample(&mut self, mut connection: Connection, address: String) -> Result<Sample> {
        let info = remote::info(&mut connection)?;
        anyhow::ensure!(info.contains_key("forebay_version"), "the server is not forebay");

        self.discover(&mut connection)?;
        let now = Instant::now();
        let elapsed = now - self.sampled_at;
        self.measure(&mut connection, elapsed)?;
        self.forget_least_interesting();

        let commands = info.get("total_commands_processed").and_then(|total| total.parse().ok());
        let command_rate = rate(self.commands, commands, elapsed);
        (self.connection, self.sampled_at, self.commands) = (Some(connection), now, commands);
        Ok(Sample { address, info, command_rate, queues: self.queues.values().cloned().collect() })
    }

    fn discover(&mut self, connection: &mut Connection) -> Result<()> {
        for (kind, cursor) in Kind::ALL.into_iter().zip(&mut self.cursors) {
            let limit = self.queues.len() + QUEUES_MAX;
            let until =
                Instant::now() + if self.commands.is_none() { FIRST_SEARCH } else { LATER_SEARCH };
            while Instant::now() < until {
                let mut scan = kind.search(*cursor);
                scan.arg(("MATCH", &self.pattern, "COUNT", SCAN_COUNT));
                let (next, names): (u64, Vec<Vec<u8>>) = scan.query(connection)?;
                for name in names {
                    let new = || Queue { name: name.clone(), ..Queue::default() };
                    self.queues.entry(name.clone()).or_insert_with(new).kind = kind;
                }
                *cursor = next;
                if next == 0 || self.queues.len() >= limit {
                    break;
                }
            }
        }
        Ok(())
    }

    fn measure(&mut self, connection: &mut Connection, elapsed: Duration) -> Result<()> {
        let mut pipeline = redis::pipe();
        for queue in self.queues.values() {
            let name = &queue.name;
            match queue.kind {
                Kind::List => pipeline.cmd("QINFO").arg((name, "FULL")),
                Kind::Stream => {
                    pipeline.cmd("XINFO").arg(("STREAM", name)).cmd("XINFO").arg(("GROUPS", name))
                }
                Kind::SortedSet => pipeline.cmd("ZCARD").arg(name),
            };
        }
        if pipeline.is_empty() {
            return Ok(());
        }
        // A key may have gone, or changed its type, since it was found.
        let replies: Vec<Value> = pipeline.ignore_errors().query(connection)?;
        let mut replies = replies.into_iter();
        for queue in self.queues.values_mut() {
            let (in_before, out_before) = (queue.in_total, queue.out_total);
            let first = replies.next();
            match queue.kind {
                Kind::List => queue.set_list(&parse(first)),
                Kind::Stream => {
                    queue.set_stream(&parse(first), &parse::<Vec<Fields>>(replies.next()))
                }
                Kind::SortedSet => queue.ready = parse(first),
            }
            queue.in_rate = rate(in_before, queue.in_total, elapsed);
            queue.out_rate = rate(out_before, queue.out_total, elapsed);
            let is_idle = queue.depth() == 0
                && !queue.is_paused
                && [queue.in_rate, queue.waiters].iter().flatten().all(|n| *n == 0);
            queue.idle_samples = if is_idle { queue.idle_samples + 1 } else { 0 };
        }
        Ok(())
    }

    fn forget_least_interesting(&mut self) {
        let mut queues: Vec<_> = std::mem::take(&mut self.queues).into_iter().collect();
        queues.retain(|(_, queue)| queue.is_pinned || queue.idle_samples <= IDLE_SAMPLES_MAX);
        queues.sort_by_key(|(_, queue)| {
            Reverse((queue.is_pinned, queue.is_paused || queue.is_stuck(), queue.depth()))
        });
        self.queues = queues.into_iter().take(QUEUES_MAX).collect();
    }
}

type Fields = HashMap<String, Value>;

fn parse<T: FromRedisValue + Default>(reply: Option<Value>) -> T {
    reply.and_then(|reply| T::from_redis_value(reply).ok()).unwrap_or_default()
}

fn number(fields: &Fields, name: &str) -> Option<u64> {
    match fields.get(name)? {
        Value::Int(number) => u64::try_from(*number).ok(),
        _ => None,
    }
}

/// The rate at which a counter grew. A counter that fell was reset, and gives no rate.
fn rate(before: Option<u64>, now: Option<u64>, elapsed: Duration) -> Option<u64> {
    Some((now?.checked_sub(before?)? as f64 / elapsed.as_secs_f64()).round() as u64)
}

impl Queue {
    pub fn is_stuck(&self) -> bool {
        self.parked.is_some_and(|parked| parked > 0)
    }

    fn depth(&self) -> u64 {
        [self.ready, self.leased, self.delayed, self.parked, self.grouped].iter().flatten().sum()
    }

    fn set_list(&mut self, info: &Fields) {
        self.ready = number(info, "ready");
        self.leased = number(info, "leased");
        self.delayed = number(info, "delayed");
        self.parked = number(info, "parked");
        self.grouped = number(info, "waiting");
        self.is_paused = number(info, "paused") == Some(1);
        self.bytes = number(info, "bytes");
        self.oldest_ms = number(info, "oldest-age-ms");
        self.waiters = number(info, "waiters");
        self.in_total = number(info, "pushed");
        self.out_total = number(info, "popped");
    }

    /// What is ready in a stream is what its slowest group has yet to read.
    fn set_stream(&mut self, info: &Fields, groups: &[Fields]) {
        let of_groups = |name| groups.iter().map(move |group| number(group, name));
        let length = number(info, "length");
        self.ready = of_groups("lag").map(|lag| lag.or(length)).max().unwrap_or(length);
        self.leased = of_groups("pending").sum();
        self.in_total = number(info, "entries-added");
        self.out_total = of_groups("entries-read").flatten().reduce(u64::saturating_add);
    }
}
