//! A group of three forebay processes.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::commands::scenario::stage::Stage;
use crate::load::{Ledger, Order, Payloads, Session};
use crate::resp::{Client, Endpoint};
use crate::servers::{Fsync, PATIENCE, Process, Settings, free_addresses};
use crate::system::{scratch_folder, wait_for};

pub struct Members<'a> {
    pub nodes: Vec<Process>,
    stage: &'a Stage<'a>,
    settings: Settings,
    clients: [SocketAddr; 3],
    peers: [SocketAddr; 3],
    folder: TempDir,
}

impl<'a> Members<'a> {
    /// Runs `script` before any node is started.
    pub fn with<T>(
        stage: &'a Stage,
        maxmemory: &str,
        script: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (folder, [a, b, c, peers @ ..]) =
            (scratch_folder(&stage.options.dir)?, free_addresses::<6>()?);
        fs::write(folder.path().join("secret"), format!("{:032x}", fastrand::u128(..)))?;
        let settings = Settings::new(Fsync::Always, maxmemory);
        let mut members =
            Self { nodes: Vec::new(), stage, settings, clients: [a, b, c], peers, folder };
        let outcome = script(&mut members);
        outcome.map_err(|error| members.nodes.iter_mut().fold(error, |error, it| it.explain(error)))
    }

    pub fn data(&self, index: usize) -> PathBuf {
        self.folder.path().join(index.to_string())
    }

    /// What starts a node by itself, outside the group.
    pub fn single_command(&self, index: usize) -> Command {
        self.stage.product.command(&self.settings, self.clients[index].port(), &self.data(index))
    }

    /// Starts a node, or starts it again.
    pub fn launch(&mut self, index: usize) -> Result<()> {
        let (mut command, peers) =
            (self.single_command(index), self.peers.map(|it| it.to_string()));
        command.args(["--raft-listen", &peers[index], "--raft-members", &peers.join(",")]);
        command.arg("--raft-secret-file").arg(self.folder.path().join("secret"));
        let process = Process::spawn(&self.stage.product.name, &mut command)?;
        match self.nodes.get_mut(index) {
            Some(node) => *node = process,
            None => self.nodes.push(process),
        }
        Ok(())
    }

    /// Starts all nodes, and returns the leader's index once they are in step.
    pub fn form(&mut self) -> Result<usize> {
        (0..3).try_for_each(|index| self.launch(index))?;
        self.settle()
    }

    /// Waits until all nodes have applied what is committed, and returns the leader's index.
    pub fn settle(&mut self) -> Result<usize> {
        let mut leader = None;
        wait_for(PATIENCE, Duration::from_millis(50), || {
            for node in &mut self.nodes {
                ensure!(!node.has_ended()?, "a node has stopped");
            }
            let info =
                Client::connect(&self.endpoint(0)).and_then(|mut it| it.run("INFO replication"));
            let info = info.unwrap_or_default().concat();
            let leads = |peer: &SocketAddr| info.contains(&format!("raft_leader:{peer}\r"));
            let is_settled = info.matches("state=ok,lag=0,").count() == 3;
            leader = self.peers.iter().position(leads).filter(|_| is_settled);
            Ok(leader.is_some())
        })?;
        leader.context("the group does not settle")
    }

    pub fn endpoint(&self, index: usize) -> Endpoint {
        Endpoint { address: self.clients[index], password: None, pid: None }
    }

    /// A session on one node, whose keys start with `prefix`.
    pub fn session(&self, index: usize, prefix: &str, payloads: Payloads) -> Session {
        Session::new(self.endpoint(index), prefix, payloads, Ledger::new(50, Order::Queue))
    }
}
