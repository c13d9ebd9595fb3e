//! How fast each product takes jobs that survive the loss of a node.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::members::Members;
use super::redis;
use crate::catalog::lists::{Shape, pop};
use crate::commands::scenario::stage::Stage;
use crate::load::{Content, Crew, Expect, Jobs, Payloads, Phase, Session};
use crate::report::Figure;
use crate::servers::Process;
use crate::system::{check_interrupt, cpu_seconds, process_group, written_bytes};

/// Each connection sends `depth` jobs, and the next ones when all are acknowledged.
pub struct Load {
    pub shape: Shape,
    pub payloads: Payloads,
    /// It is run twice, and the first time is not measured.
    pub duration: Duration,
}

/// What one job takes, over all nodes.
pub struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    written_bytes: f64,
}

/// `None` for a peer that is not installed.
pub type Contender = fn(&Stage, &Load) -> Result<Option<Cost>>;

const PEERS: &[(&str, Contender)] = &[
    ("Redis", redis::measure),
    #[cfg(feature = "brokers")]
    ("RabbitMQ", super::brokers::measure_rabbitmq),
    #[cfg(feature = "brokers")]
    ("NATS", super::brokers::measure_nats),
];

pub fn pipelined(stage: &Stage) -> Result<Vec<Figure>> {
    compare(stage, (16, 32), Content::Json, 100)
}

pub fn unpipelined(stage: &Stage) -> Result<Vec<Figure>> {
    compare(stage, (50, 1), Content::Json, 100)
}

pub fn large_jobs(stage: &Stage) -> Result<Vec<Figure>> {
    compare(stage, (16, 4), Content::Random, 16 << 10)
}

fn compare(stage: &Stage, shape: Shape, content: Content, bytes: usize) -> Result<Vec<Figure>> {
    let payloads = Payloads::generate(content, bytes);
    let load = Load { shape, payloads, duration: stage.scale.seconds(2.0) };
    let own = Members::with(stage, "256mb", |members| {
        let leader = members.form()?;
        let mut session = members.session(leader, "b:", load.payloads.clone());
        load.on_list(&mut session, None, &members.nodes)
    })?;
    let (mut figures, mut best) = (Vec::from(own.figures("forebay", bytes)), None::<f64>);
    for (name, measure) in PEERS {
        match measure(stage, &load) {
            Ok(Some(cost)) => {
                figures.extend(cost.figures(name, bytes));
                best = Some(best.map_or(cost.seconds, |best| best.min(cost.seconds)));
            }
            Ok(None) => eprintln!("  leaving out {name}, which is not installed"),
            Err(error) => eprintln!("  leaving out {name}: {error:#}"),
        }
        check_interrupt()?;
    }
    let ratio =
        |best| Figure::new("rate to the best peer's", best / own.seconds, "x").at_least(2.0);
    figures.extend(best.map(ratio));
    Ok(figures)
}

impl Load {
    /// Measures `push`, which runs the load and counts the acknowledged jobs.
    pub fn measure(nodes: &[Process], mut push: impl FnMut() -> Result<u64>) -> Result<Cost> {
        let totals = || -> Result<[f64; 2]> {
            let mut totals = [0.0; 2];
            for node in nodes {
                // A child that ends meanwhile is added to its parent.
                for pid in process_group(node.id())? {
                    totals[0] += cpu_seconds(pid).unwrap_or(0.0);
                    totals[1] += written_bytes(pid).unwrap_or(0) as f64;
                }
            }
            Ok(totals)
        };
        push()?;
        let (before, start) = (totals()?, Instant::now());
        let jobs = push()? as f64;
        let (seconds, after) = (start.elapsed().as_secs_f64() / jobs, totals()?);
        let [cpu_seconds, written_bytes] = [0, 1].map(|it| (after[it] - before[it]) / jobs);
        Ok(Cost { seconds, cpu_seconds, written_bytes })
    }

    /// Runs it on a server that speaks RESP, with `barrier` after each connection's batch.
    pub fn on_list(
        &self,
        session: &mut Session,
        barrier: Option<&str>,
        nodes: &[Process],
    ) -> Result<Cost> {
        let (connections, depth) = self.shape;
        let commands = std::iter::repeat_n("RPUSH @queue {new}", depth).chain(barrier);
        let crew =
            commands.fold(Crew::new(connections, 1), |crew, it| crew.send(it, Expect::Success));
        let phase = Phase::new("RPUSH", crew, Jobs::Count(u64::MAX)).within(self.duration);
        let cost = Self::measure(nodes, || Ok(session.run(&phase)?.jobs))?;
        session.run(&pop((4, 16), Jobs::Outstanding).within(self.duration / 20))?;
        session.check_length("LLEN @queue").map(|()| cost)
    }
}

impl Cost {
    fn figures(&self, name: &str, payload_bytes: usize) -> [Figure; 3] {
        let written = self.written_bytes / 3.0 / payload_bytes as f64;
        [
            Figure::new(format!("{name}: rate"), 1.0 / self.seconds, "jobs/s"),
            Figure::new(format!("{name}: CPU of all nodes"), self.cpu_seconds * 1e6, "µs/job"),
            Figure::new(format!("{name}: written by each node"), written, "x the job"),
        ]
    }
}
