//! The settings of a group, taken together.

use anyhow::{Context, Result, ensure};
use forebay_engine::Fsync;

use super::Config;
use super::syntax::Endpoint;

impl Config {
    /// Where the other members reach this node, if it is in a group.
    pub fn raft_address(&self) -> Option<&Endpoint> {
        self.raft_announce.as_ref().or(self.raft_listen.as_ref())
    }

    /// The port that clients are sent to.
    pub fn client_port(&self) -> u16 {
        if self.port == 0 { self.tls_port } else { self.port }
    }

    /// Checks that they are all there, or none.
    pub(super) fn check_group(&self) -> Result<()> {
        let given = [
            ("raft-members", !self.raft_members.is_empty()),
            ("raft-secret-file", self.raft_secret_file.is_some()),
            ("raft-announce", self.raft_announce.is_some()),
            ("sentinel-port", self.sentinel_port != 0),
        ];
        if self.raft_listen.is_none() {
            let stray = given.iter().find(|(_, is_given)| *is_given);
            return stray.map_or(Ok(()), |(name, _)| anyhow::bail!("{name} needs raft-listen"));
        }
        ensure!(
            self.replica_of.is_none(),
            "a member of a group cannot have replicaof; promote it first"
        );
        for (name, is_given) in &given[..2] {
            ensure!(is_given, "raft-listen needs {name}");
        }
        let own = self.raft_address().context("raft-listen is set")?;
        ensure!(
            self.raft_members.contains(own),
            "raft-members must include this node, {own}; if the others know it by another address, \
             set raft-announce to that"
        );
        ensure!(
            self.fsync == Fsync::Always,
            "appendfsync must be always in a group, since a node that forgets a write can make the \
             others lose it"
        );
        ensure!(
            self.sentinel_port == 0 || self.client_port() != 0,
            "sentinel-port needs port or tls-port"
        );
        Ok(())
    }
}
