//! Several processes that make one group.

use std::fs;
use std::ops::{Index, IndexMut};

use tempfile::TempDir;

use crate::{Client, Port, Process, Reply, Server, wait_for, wait_until};

/// The members of a group on loopback. Each has a port for Sentinel's protocol.
pub struct Group {
    /// The processes, some of which may be stopped or outside the group.
    pub nodes: Vec<Server>,
    /// For each, its `raft-listen` and its `sentinel-port`.
    ports: Vec<(Port, Port)>,
    flags: String,
    files: TempDir,
}

impl Index<usize> for Group {
    type Output = Server;

    fn index(&self, index: usize) -> &Server {
        &self.nodes[index]
    }
}

impl IndexMut<usize> for Group {
    fn index_mut(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }
}

impl Group {
    /// Starts three members with flags separated by spaces, and waits until all are in order.
    pub fn start(flags: &str) -> Self {
        let mut group = Self::stopped(3, flags);
        (0..3).for_each(|index| group.launch(index));
        group.settle(3);
        group
    }

    /// Prepares the members without starting them.
    pub fn stopped(size: usize, flags: &str) -> Self {
        let files = TempDir::new().expect("a temporary folder");
        fs::write(files.path().join("secret"), "what only the members know\n").expect("a file");
        let ports = (0..size).map(|_| (Port::reserve(), Port::reserve())).collect();
        let mut group = Self { nodes: Vec::new(), ports, flags: flags.into(), files };
        group.nodes = (0..size).map(|index| group.prepare(index)).collect();
        group
    }

    /// Prepares one more node, and returns its index.
    pub fn grow(&mut self) -> usize {
        self.ports.push((Port::reserve(), Port::reserve()));
        self.nodes.push(self.prepare(self.nodes.len()));
        self.nodes.len() - 1
    }

    fn prepare(&self, index: usize) -> Server {
        let members = Vec::from_iter((0..self.ports.len()).map(|index| self.address(index)));
        Server::stopped(&format!(
            "--raft-listen {} --raft-members {} --raft-secret-file {} --sentinel-port {} {}",
            self.address(index),
            members.join(","),
            self.files.path().join("secret").display(),
            self.sentinel_port(index),
            self.flags,
        ))
    }

    /// A node's address in the group.
    pub fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.ports[index].0.number())
    }

    /// A node's `sentinel-port`.
    pub fn sentinel_port(&self, index: usize) -> u16 {
        self.ports[index].1.number()
    }

    /// Starts a node, and waits until it answers for itself, with or without a leader.
    pub fn launch(&mut self, index: usize) {
        let port = self.sentinel_port(index);
        let process = Process::spawn(&mut self[index].command());
        self[index].await_answer(process, port);
    }

    /// A connection to one node itself, which has given the group's password if that has one.
    #[track_caller]
    pub fn node_client(&self, index: usize) -> Client {
        self.try_node_client(index).expect("the node accepts connections")
    }

    fn try_node_client(&self, index: usize) -> Option<Client> {
        let mut client = Client::connect(self.sentinel_port(index)).ok()?;
        let mut words = self.flags.split(' ').skip_while(|word| *word != "--requirepass");
        if let Some(password) = words.nth(1) {
            client.try_call(&["AUTH", password]).ok()?;
        }
        Some(client)
    }

    /// What a node says under INFO, or nothing if it is not running.
    fn info(&self, index: usize) -> String {
        let reply = self.try_node_client(index).and_then(|mut it| it.try_call(&["INFO"]).ok());
        reply.as_ref().map(Reply::text).unwrap_or_default().into()
    }

    /// Waits until a node leads, and returns its index.
    pub fn leader(&self) -> usize {
        let leads = |&index: &usize| self.info(index).contains("raft_role:leader");
        wait_for("a leader", || (0..self.nodes.len()).find(leads))
    }

    /// Waits until the group has `size` members, all of which vote and have applied all that is
    /// committed. Returns the leader's index.
    pub fn settle(&self, size: usize) -> usize {
        wait_until("the members to be in order", || {
            let leader = self.leader();
            let info = self.info(leader);
            let members = info.lines().filter(|line| line.contains(":address="));
            let is_sound =
                |line: &&str| line.contains("state=ok,lag=0,") && !line.contains("learner");
            let led = format!("raft_leader:{}", self.address(leader));
            members.clone().count() == size
                && members.filter(is_sound).count() == size
                && (0..self.nodes.len()).filter(|&it| self.info(it).contains(&led)).count() >= size
        });
        self.leader()
    }

    /// Kills a node and empties its directory.
    pub fn wipe(&mut self, index: usize) {
        self[index].kill();
        fs::remove_dir_all(&self[index].dir).expect("the directory is there");
    }
}
