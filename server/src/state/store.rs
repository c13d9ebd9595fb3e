//! The daemon's store, which is its own or its part of a group's.

use forebay_engine::Engine;
use forebay_group::{Group, Status};
use tokio::runtime::Handle;

/// Where the data is.
#[derive(Clone)]
pub enum Store {
    /// A single node has one engine for all its life.
    Single(Engine),
    /// A member gets a new one whenever it stops leading.
    Member(Member),
}

/// This node as a member of its group.
#[derive(Clone)]
pub struct Member {
    /// The node.
    pub group: Group,
    /// Where the group's work runs.
    pub runtime: Handle,
}

impl Store {
    /// The present engine. A member has none before its first snapshot.
    pub fn engine(&self) -> Option<Engine> {
        match self {
            Store::Single(engine) => Some(engine.clone()),
            Store::Member(member) => member.group.replica().engine(),
        }
    }

    /// `None` for a single node.
    pub fn member(&self) -> Option<&Member> {
        match self {
            Store::Single(_) => None,
            Store::Member(member) => Some(member),
        }
    }

    /// The group as this node sees it, if it is in one.
    pub fn status(&self) -> Option<Status> {
        self.member().map(|member| member.group.status())
    }
}

impl Member {
    /// Runs work of the group's to its end, even if the caller stops waiting for it.
    pub async fn run<T, F>(&self, work: impl FnOnce(Group) -> F) -> forebay_group::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = forebay_group::Result<T>> + Send + 'static,
    {
        let outcome = self.runtime.spawn(work(self.group.clone())).await;
        outcome.map_err(|cause| forebay_group::Error::Stopped(cause.to_string()))?
    }
}

/// Where a member's clients reach it, as it tells the other members.
pub struct Contact {
    /// A name or an IP address.
    pub host: String,
    /// The port for commands.
    pub port: u16,
    /// The port for Sentinel's protocol, or 0.
    pub sentinel_port: u16,
}

impl Contact {
    /// Its text for [`forebay_group::Settings::contact`].
    pub fn encode(&self) -> String {
        format!("{} {} {}", self.host, self.port, self.sentinel_port)
    }

    /// What a member has said, if it has. A later release may say more.
    pub fn of(member: &forebay_group::MemberStatus) -> Option<Contact> {
        let mut words = member.contact.as_deref()?.split(' ');
        let (host, port) = (words.next()?.into(), words.next()?.parse().ok()?);
        Some(Contact { host, port, sentinel_port: words.next()?.parse().ok()? })
    }
}
