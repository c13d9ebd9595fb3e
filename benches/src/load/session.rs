//! A series of phases against one server, with one ledger.

use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};

use super::connection::Tracking;
use super::driver::{Schedule, Team, drive};
use super::measurement::Latencies;
use super::template::Step;
use super::{Crew, Jobs, Ledger, Measurement, Payloads, Phase};
use crate::resp::{Client, Endpoint};

pub struct Session {
    /// To be replaced when the server restarts.
    pub endpoint: Endpoint,
    pub payloads: Payloads,
    pub ledger: Ledger,
    prefix: String,
    script_sha: String,
    first_phase_jobs: Option<u64>,
    phases_run: u64,
}

impl Session {
    /// Every key of the session starts with `prefix`, which holds no space or glob character.
    pub fn new(endpoint: Endpoint, prefix: &str, payloads: Payloads, ledger: Ledger) -> Self {
        Self {
            endpoint,
            payloads,
            ledger,
            prefix: prefix.to_owned(),
            script_sha: String::new(),
            first_phase_jobs: None,
            phases_run: 0,
        }
    }

    /// Loads the script that `{script}` stands for in commands.
    pub fn load_script(&mut self, source: &str) -> Result<()> {
        let reply = Client::connect(&self.endpoint)?.call(&["SCRIPT", "LOAD", source]);
        self.script_sha = String::from_utf8(reply.context("SCRIPT LOAD")?.concat())?;
        Ok(())
    }

    /// Runs one command outside any measurement.
    pub fn call(&self, command: &str) -> Result<Vec<String>> {
        Client::connect(&self.endpoint)?.run(&self.expand(command))
    }

    pub fn run(&mut self, phase: &Phase) -> Result<Measurement> {
        self.run_until(phase, &AtomicBool::new(false))
    }

    /// Runs `phase`, starting no job after `stop` is set.
    pub fn run_until(&mut self, phase: &Phase, stop: &AtomicBool) -> Result<Measurement> {
        let total = match phase.jobs {
            Jobs::Count(count) => count,
            Jobs::Outstanding => self.ledger.outstanding() / phase.crew.takes().max(1),
            Jobs::Again => self.first_phase_jobs.unwrap_or(0),
        };
        self.phases_run += 1;
        let followers = phase.followers.as_ref().map(|crew| self.connect(crew)).transpose()?;
        let teams = [self.connect(&phase.crew)?, followers.unwrap_or_default()];
        let tracking = Tracking {
            payloads: &self.payloads,
            ledger: &mut self.ledger,
            latencies: Latencies::new(phase.followers.is_some())?,
        };
        let schedule = Schedule::new(phase, total, self.phases_run);
        let mut measurement =
            drive(teams, phase.crew.depth, schedule, tracking, self.endpoint.pid, stop)
                .with_context(|| format!("in phase {:?}", phase.name))?;
        self.first_phase_jobs.get_or_insert(measurement.jobs);
        measurement.jobs *= phase.crew.pushes().max(phase.crew.takes()).max(1);
        Ok(measurement)
    }

    /// Fails unless `command` counts exactly the jobs that were pushed and not taken.
    pub fn check_length(&self, command: &str) -> Result<()> {
        let held = Client::connect(&self.endpoint)?.count(&self.expand(command))?;
        let expected = self.ledger.outstanding();
        ensure!(held == expected, "jobs were lost or added: {command} is {held}, not {expected}");
        Ok(())
    }

    /// Deletes the session's keys and no others.
    pub fn delete_keys(&self) -> Result<()> {
        let mut client = Client::connect(&self.endpoint)?;
        let mut cursor = "0".to_owned();
        loop {
            let mut words =
                client.run(&format!("SCAN {cursor} MATCH {}* COUNT 1000", self.prefix))?;
            cursor = std::mem::replace(
                words.first_mut().context("SCAN gave no cursor")?,
                "UNLINK".into(),
            );
            if words.len() > 1 {
                client.call(&words)?;
            }
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    /// Fills in the blanks of `command` that are the same for every job.
    pub fn expand(&self, command: &str) -> String {
        command.replace('@', &self.prefix).replace("{script}", &self.script_sha)
    }

    fn connect(&self, crew: &Crew) -> Result<Team> {
        let mut team = Team::default();
        for stage in &crew.stages {
            let steps =
                stage.iter().map(|(command, expect)| Step::compile(&self.expand(command), *expect));
            team.stages.push(steps.collect::<Result<_>>()?);
        }
        for _ in 0..crew.connections {
            let mut client = Client::connect(&self.endpoint)?;
            if let Some(greeting) = crew.greeting {
                client.run(&self.expand(greeting))?;
            }
            team.sockets.push(client.into_socket());
        }
        Ok(team)
    }
}
