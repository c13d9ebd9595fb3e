//! What an application connects to, and how that fails.

use std::process::Command;

use forebay_tests::{Client, Group, Server};

pub enum Deployment {
    /// One server, which is killed and started again.
    Single(Server),
    /// Three members that are found through Sentinel. The leader is killed for good.
    Sentinel { group: Group, first_term: u64 },
}

impl Deployment {
    pub fn single() -> Self {
        Self::Single(Server::start())
    }

    pub fn sentinel(flags: &str) -> Self {
        let group = Group::start(flags);
        Self::Sentinel { first_term: term(&group), group }
    }

    /// Tells an application where to connect.
    pub fn announce(&self, command: &mut Command) {
        match self {
            Self::Single(server) => command.env("REDIS_PORT", server.port().to_string()),
            Self::Sentinel { group, .. } => {
                // The leader comes first, so that the client loses the Sentinel that it uses too.
                let leader = group.leader();
                let ports = [0, 1, 2].map(|it| group.sentinel_port((leader + it) % 3).to_string());
                command.env("SENTINEL_PORTS", ports.join(","))
            }
        };
    }

    /// Kills the server, and waits until it is back or another has taken over.
    pub fn crash(&mut self) {
        match self {
            Self::Single(server) => server.crash_and_restart(),
            Self::Sentinel { group, .. } => {
                let leader = group.leader();
                group[leader].kill();
                group.leader();
            }
        }
    }

    /// How often, at most, clients have lost their connections, once `crash` has been called. On a
    /// busy machine a group may also hold elections of its own accord.
    pub fn outages(&self) -> usize {
        match self {
            Self::Single(_) => 1,
            Self::Sentinel { group, first_term } => (term(group) - first_term) as usize,
        }
    }

    pub fn client(&self) -> Client {
        match self {
            Self::Single(server) => server.client(),
            Self::Sentinel { group, .. } => group[group.leader()].client(),
        }
    }
}

fn term(group: &Group) -> u64 {
    group.node_client(group.leader()).info_number("raft_term")
}
