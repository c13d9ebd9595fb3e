//! A row of a comparison.

use anyhow::Result;

use crate::load::{Content, Ledger, Measurement, Order, Phase, Session};
use crate::options::Label;
use crate::resp::Client;

/// What a workload's target applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum Judged {
    /// The rate at which jobs get through all the phases.
    Together,
    /// Each phase's rate.
    Apart,
}

pub struct Workload {
    pub label: Label,
    pub content: Content,
    pub payload_bytes: usize,
    pub order: Order,
    /// What `{script}` stands for.
    pub script: Option<&'static str>,
    /// A command that runs first.
    pub setup: Option<&'static str>,
    /// Run once, unmeasured; all rounds then share the server. Without it each has a new one.
    pub backlog: Option<Phase>,
    /// Whether the backlog is put out of every cache before it is used.
    pub cold: bool,
    /// Whether the servers keep their data on a disk that takes a millisecond.
    pub has_slow_disk: bool,
    pub phases: Vec<Phase>,
    /// What peers run instead, for commands that they lack.
    pub on_peers: Option<Vec<Phase>>,
    /// Run unmeasured after the phases, to verify what they only wrote.
    pub read_back: Option<Phase>,
    /// A command that must count the jobs that were pushed and not taken.
    pub length: Option<&'static str>,
    /// The ratio to the best peer's rate that forebay aims for.
    pub target: f64,
    pub judged: Judged,
}

impl Workload {
    /// A workload of JSON-like payloads on the list `@queue`, aiming to match the best peer.
    pub fn new(label: Label, payload_bytes: usize, phases: impl Into<Vec<Phase>>) -> Self {
        Self {
            label,
            content: Content::Json,
            payload_bytes,
            order: Order::Queue,
            script: None,
            setup: None,
            backlog: None,
            cold: false,
            has_slow_disk: false,
            phases: phases.into(),
            on_peers: None,
            read_back: None,
            length: Some("LLEN @queue"),
            target: 1.0,
            judged: Judged::Apart,
        }
    }

    pub fn new_ledger(&self) -> Ledger {
        let crews = self.phases.iter().chain(&self.backlog).map(|phase| &phase.crew);
        let producers = crews.filter(|crew| crew.pushes() > 0).map(|crew| crew.connections);
        Ledger::new(producers.max().unwrap_or(1), self.order)
    }

    /// Does what comes before the first round.
    pub fn prepare(&self, session: &mut Session) -> Result<()> {
        self.script.map(|source| session.load_script(source)).transpose()?;
        self.setup.map(|command| session.call(command)).transpose()?;
        self.backlog.as_ref().map(|phase| session.run(phase)).transpose()?;
        Ok(())
    }

    /// Runs one round. Gives a measurement for each of [`Self::line_names`].
    pub fn measure(&self, session: &mut Session, on_forebay: bool) -> Result<Vec<Measurement>> {
        let phases = self.on_peers.as_ref().filter(|_| !on_forebay).unwrap_or(&self.phases);
        let mut lines = phases
            .iter()
            .map(|phase| run_noting_lock(session, phase))
            .collect::<Result<Vec<_>>>()?;
        self.read_back.as_ref().map(|phase| session.run(phase)).transpose()?;
        self.length.map(|command| session.check_length(command)).transpose()?;
        if self.has_total() {
            let mut total = lines[0].clone();
            lines[1..].iter().try_for_each(|next| total.chain(next))?;
            lines.insert(0, total);
        }
        Ok(lines)
    }

    /// The names of the workload's lines in a table.
    pub fn line_names(&self) -> Vec<String> {
        let name = &self.label.name;
        if self.phases.len() == 1 {
            return vec![name.clone()];
        }
        let phases = self.phases.iter().map(|phase| format!("{name} {}", phase.name));
        self.has_total().then(|| name.clone()).into_iter().chain(phases).collect()
    }

    fn has_total(&self) -> bool {
        self.judged == Judged::Together && self.phases.len() > 1
    }
}

fn run_noting_lock(session: &mut Session, phase: &Phase) -> Result<Measurement> {
    let mut client = Client::connect(&session.endpoint)?;
    let mut held_seconds = || -> Result<Option<f64>> {
        let micros = client.info("lock_held_microseconds_total")?;
        Ok(micros.map(|micros| micros.parse::<f64>()).transpose()?.map(|micros| micros / 1e6))
    };
    let (before, measurement) = (held_seconds()?, session.run(phase)?);
    let lock_seconds = held_seconds()?.zip(before).map(|(after, before)| after - before);
    Ok(Measurement { lock_seconds, ..measurement })
}
