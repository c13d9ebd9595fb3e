//! The protocol of `sentinel-port`, apart from its socket: Sentinel's commands, and those that look
//! after this one node. Nothing here is passed to the leader, or needs one.
//!
//! As with a Sentinel's defaults, finding the leader takes no password. The other commands take the
//! one that clients give, of a user who may send them.

mod discovery;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::glob;
use forebay_group::Group;

use self::discovery::{Leader, wait_for_leader};
use crate::command::{Outcome, node};
use crate::resp::{Args, Failure, Output, Protocol, Reply};
use crate::state::Shared;
use crate::tuning;

/// One connection.
pub struct Session {
    shared: Arc<Shared>,
    group: Group,
    id: u64,
    protocol: Protocol,
    /// The user that it has logged in as.
    username: Option<Bytes>,
    /// The channels, and the patterns.
    subscriptions: [BTreeSet<Bytes>; 2],
    /// The leader that its subscriptions have last been told of.
    leader: Option<Leader>,
    /// The replies and messages that have not been sent.
    pub output: Output,
    /// Set to close the connection once those have been.
    pub is_closing: bool,
}

impl Session {
    /// For the client with this ID.
    pub fn new(shared: Arc<Shared>, group: Group, id: u64) -> Session {
        let (protocol, subscriptions, output) = Default::default();
        let leader = Leader::of(&group.status());
        Session {
            shared,
            group,
            id,
            protocol,
            username: None,
            subscriptions,
            leader,
            output,
            is_closing: false,
        }
    }

    /// Runs one request.
    pub async fn run(&mut self, args: Args<'_>) {
        let reply = self.answer(args).await.unwrap_or_else(Reply::from);
        self.output.push(reply, self.protocol);
    }

    async fn answer(&mut self, args: Args<'_>) -> Outcome {
        let (name, config) = (args[0].to_ascii_lowercase(), self.shared.config());
        let is_subscribed = self.protocol == Protocol::Resp2 && self.subscription_count() > 0;
        let users = self.shared.users();
        let user = match &self.username {
            Some(name) => users.get(name),
            None => users.is_open().then(|| users.default_user()),
        };
        let admitted = user
            .ok_or(Failure::line("NOAUTH Authentication required."))
            .and_then(|user| node::check_permission(user, args));
        let is_admitted = admitted.is_ok();
        Ok(match (&name[..], args.len()) {
            (b"ping", 1 | 2) if is_subscribed => {
                Reply::array(["pong".into(), Reply::copied(args.get(1).unwrap_or_default())])
            }
            (b"ping", 1) => Reply::status("PONG"),
            (b"ping" | b"echo", 2) => args.bytes(1).into(),
            (b"quit", _) => self.close(Reply::OK),
            // A web page can make a browser post commands to a local port.
            (b"post" | b"host:", _) => self.close(Reply::NOTHING),
            (b"auth", 2) => self.authenticate(b"default", &args[1])?,
            (b"auth", 3) => self.authenticate(&args[1], &args[2])?,
            (b"hello", _) => self.hello(args)?,
            (b"client", 2) if args.is(1, "id") => self.id.into(),
            (b"client", 3..=4) if args.is(1, "setname") || args.is(1, "setinfo") => Reply::OK,
            (b"subscribe", 2..) => self.subscribe(args, 0, "subscribe")?,
            (b"psubscribe", 2..) => self.subscribe(args, 1, "psubscribe")?,
            (b"unsubscribe", _) => self.unsubscribe(args, 0, "unsubscribe"),
            (b"punsubscribe", _) => self.unsubscribe(args, 1, "punsubscribe"),
            (b"role", 1) => {
                Reply::array(["sentinel".into(), Reply::array([config.sentinel_name.clone()])])
            }
            (b"info", _) => discovery::info(&self.shared, &self.group.status(), is_admitted),
            (b"sentinel", 2..) => discovery::answer(&self.shared, &self.group, args).await?,
            (b"raft" | b"config" | b"shutdown", _) if let Err(failure) = admitted => {
                return Err(failure);
            }
            (b"raft", 2) if args.is(1, "status") => node::describe(&self.group.status()),
            (b"config", 3..) if args.is(1, "get") => node::matching_settings(&config, args),
            (b"config", 4..) if args.is(1, "set") => {
                let changed = node::changed_settings(&config, args)?;
                if changed.notifications != config.notifications {
                    return Err(Failure::line(
                        "ERR notify-keyspace-events is changed through the port for commands",
                    ));
                }
                self.shared.set_member_config(changed).await.map_err(Failure::err)?;
                if node::names_password(args) {
                    self.shared.apply_password();
                }
                Reply::OK
            }
            (b"shutdown", _) => {
                node::parse_shutdown(args)?;
                self.shared.shutdown.notify_one();
                self.close(Reply::NOTHING)
            }
            _ => {
                return Err(Failure::line(
                    "ERR unknown command or wrong number of arguments; this port serves SENTINEL, and \
                     for this node INFO, RAFT STATUS, CONFIG GET, CONFIG SET and SHUTDOWN",
                ));
            }
        })
    }

    fn close(&mut self, reply: Reply) -> Reply {
        self.is_closing = true;
        reply
    }

    fn authenticate(&mut self, username: &[u8], password: &[u8]) -> Outcome {
        let Some(user) = self.shared.users().authenticate(username, password) else {
            self.shared.stats.auth_failures.add(1);
            return Err(node::WRONG_PASSWORD);
        };
        self.username = Some(user.name.clone());
        Ok(Reply::OK)
    }

    fn hello(&mut self, args: Args) -> Outcome {
        let hello = node::Hello::parse(args, self.protocol)?;
        if let Some((username, password)) = hello.credentials {
            self.authenticate(username, password)?;
        }
        self.protocol = hello.protocol;
        Ok(node::greeting(self.protocol, self.id, "sentinel", "sentinel"))
    }

    fn subscription_count(&self) -> usize {
        self.subscriptions.iter().map(BTreeSet::len).sum()
    }

    fn confirmation(&self, kind: &'static str, name: Option<Bytes>) -> Reply {
        Reply::Push(vec![kind.into(), name.into(), self.subscription_count().into()])
    }

    fn subscribe(&mut self, args: Args, scope: usize, kind: &'static str) -> Outcome {
        let held_bytes: usize =
            self.subscriptions.iter().flatten().map(|name| name.len() + 1).sum();
        if held_bytes + args.iter().map(<[u8]>::len).sum::<usize>()
            > tuning::SENTINEL_SUBSCRIPTION_BYTES
        {
            return Err(Failure::line("ERR too many subscriptions"));
        }
        let confirmations = args.skip(1).iter().map(Bytes::copy_from_slice).map(|name| {
            self.subscriptions[scope].insert(name.clone());
            self.confirmation(kind, Some(name))
        });
        Ok(Reply::Several(confirmations.collect()))
    }

    fn unsubscribe(&mut self, args: Args, scope: usize, kind: &'static str) -> Reply {
        let mut names =
            Vec::from_iter(args.skip(1).iter().map(|name| Some(Bytes::copy_from_slice(name))));
        if names.is_empty() {
            names.extend(self.subscriptions[scope].iter().cloned().map(Some));
        }
        names.resize(names.len().max(1), None);
        let confirmations = names.into_iter().map(|name| {
            name.as_ref().map(|name| self.subscriptions[scope].remove(name));
            self.confirmation(kind, name)
        });
        Reply::Several(confirmations.collect())
    }

    /// Waits until clients should turn to another node, and tells the subscriptions. It can be dropped
    /// at any point.
    pub async fn announce_change(&mut self) {
        let new = wait_for_leader(&self.group, |leader| Some(leader) != self.leader.as_ref()).await;
        let old = self.leader.replace(new.clone()).unwrap_or_else(|| new.clone());
        let name = &self.shared.config().sentinel_name;
        let (old, new) =
            (format!("{} {}", old.host, old.port), format!("{} {}", new.host, new.port));
        // Some clients listen only for the second, and one only for the first.
        for (channel, text) in [
            ("+sdown", format!("master {name} {old}")),
            ("+switch-master", format!("{name} {old} {new}")),
        ] {
            let ([channels, patterns], parts) =
                (&self.subscriptions, [Bytes::from(channel), text.into()]);
            if channels.contains(channel.as_bytes()) {
                self.output.push_message("message", &parts, self.protocol);
            }
            for pattern in
                patterns.iter().filter(|pattern| glob::matches(pattern, channel.as_bytes()))
            {
                let parts = [pattern.clone(), parts[0].clone(), parts[1].clone()];
                self.output.push_message("pmessage", &parts, self.protocol);
            }
        }
    }
}
