//! `cutover`: makes a forebay that follows a Redis the one that takes writes.
//!
//! This program can be killed at any point, so it must not be what takes the two steps of stopping
//! the old server and promoting the new one. It sends the old server one transaction, which makes it
//! refuse writes and publishes a token. The token reaches forebay behind the last write, and forebay
//! promotes itself when it gets there. All else here only keeps the time between the two short.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use redis::{Cmd, Connection, FromRedisValue, Value, cmd};

use crate::remote::{self, Certificates};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The writers are paused only once forebay gets this soon to where the old server was.
const CLOSE_LAG: Duration = Duration::from_millis(200);
/// The pause ends by itself, should this program not get to end it.
const PAUSE: Duration = Duration::from_millis(900);
/// With this setting a server lacks replicas for any write. Unlike a replica, it keeps its links.
const FENCE: (&str, &str) = ("min-replicas-to-write", "9999");
/// The fence holds only while this one is not 0.
const FENCE_LAG: (&str, &str) = ("min-replicas-max-lag", "10");

#[derive(Args)]
pub struct Cutover {
    /// The Redis or Valkey: `redis://[USER:PASSWORD@]HOST:PORT`, `rediss://...` or `unix:///PATH`
    old: String,
    /// The forebay that follows it
    new: String,
    /// The old server's password, which is safer in the variable than in the URL
    #[arg(long, env = "FOREBAY_MASTERAUTH", hide_env_values = true)]
    old_password: Option<String>,
    /// The new server's
    #[arg(long, env = "FOREBAY_REQUIREPASS", hide_env_values = true)]
    new_password: Option<String>,
    #[command(flatten)]
    certificates: Certificates,
    /// How long to wait for forebay to catch up
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

struct Server {
    address: String,
    connection: Connection,
}

type Info = HashMap<String, String>;

impl Server {
    fn connect(url: &str, password: Option<&str>, certificates: &Certificates) -> Result<Self> {
        // A bare `host:port` is what REPLICAOF has been given.
        let url = if url.contains("://") { url.into() } else { format!("redis://{url}") };
        // One of the two servers may have no TLS.
        let none = Certificates::default();
        let certificates = if url.starts_with("rediss://") { certificates } else { &none };
        let client = certificates.client(&url, password)?;
        let address = client.get_connection_info().addr().to_string();
        Ok(Self { address, connection: remote::reach(&client, Some(remote::TIMEOUT))? })
    }

    // The client's errors include the text of their causes, so a chain would repeat it.
    fn run<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        command.query(&mut self.connection).map_err(|error| anyhow!("{}: {error}", self.address))
    }

    fn setting(&mut self, name: &str) -> Result<String> {
        self.run::<(String, String)>(cmd("CONFIG").arg("GET").arg(name)).map(|(_, value)| value)
    }

    fn info(&mut self) -> Result<Info> {
        remote::info(&mut self.connection).map_err(|error| anyhow!("{}: {error}", self.address))
    }
}

fn field<'i>(info: &'i Info, name: &str) -> &'i str {
    info.get(name).map_or("", String::as_str)
}

fn offset(info: &Info) -> u64 {
    field(info, "master_repl_offset").parse().unwrap_or(0)
}

/// Redis 6 lets scripts write without replicas, so its users must lose the right to write too.
fn needs_acl_fence(info: &Info) -> bool {
    field(info, "redis_version").starts_with("6.")
}

impl Cutover {
    pub fn run(self) -> Result<()> {
        let unchanged = "nothing was changed";
        let mut old = Server::connect(&self.old, self.old_password.as_deref(), &self.certificates)
            .context(unchanged)?;
        let mut new = Server::connect(&self.new, self.new_password.as_deref(), &self.certificates)
            .context(unchanged)?;
        if is_done(&mut old, &mut new).context(unchanged)? {
            println!("{} already takes the writes", new.address);
            return Ok(());
        }
        let handover = self.prepare(&mut old, &mut new).context(unchanged)?;
        let paused = self.pause_and_catch_up(&mut old, &mut new).context(unchanged)?;
        hand_over(&mut old, handover).context(
            "the old server may or may not have handed over; run this again to find out and finish",
        )?;
        self.await_promotion(&mut new).context(
            "the old server takes no more writes, and forebay takes them as soon as it has caught \
             up; if it cannot, make sure that it is stopped, and then set min-replicas-to-write to \
             0 on the old server",
        )?;
        println!(
            "{} takes the writes; they paused for {} ms",
            new.address,
            paused.elapsed().as_millis()
        );
        retire(&mut old);
        Ok(())
    }

    /// Checks all that the handover needs, and returns the commands of its transaction.
    fn prepare(&self, old: &mut Server, new: &mut Server) -> Result<Vec<Cmd>> {
        let (source, copy) = (old.info()?, new.info()?);
        ensure!(field(&source, "role") == "master", "{} is itself a replica", old.address);
        // A transaction goes on after a command that fails, so each is tried beforehand, to no effect.
        old.run::<()>(&cmd("MULTI")).and_then(|()| old.run::<()>(&cmd("EXEC")))?;
        let (channel, token): (String, String) = new.run(&cmd("CUTOVER"))?;
        old.run::<()>(&Cmd::publish(&channel, ""))?;
        let mut handover = vec![Cmd::publish(channel, token)];
        for (name, fence) in [FENCE_LAG, FENCE] {
            let value = old.setting(name)?;
            old.run::<()>(cmd("CONFIG").arg("SET").arg(name).arg(value))?;
            handover.push(cmd("CONFIG").arg("SET").arg(name).arg(fence).clone());
        }
        if needs_acl_fence(&source) {
            for user in old.run::<Vec<Vec<u8>>>(cmd("ACL").arg("USERS"))? {
                old.run::<()>(cmd("ACL").arg("SETUSER").arg(&user))?;
                handover.push(cmd("ACL").arg("SETUSER").arg(user).arg("-@write").clone());
            }
        }
        if !matches!(field(&source, "connected_slaves"), "0" | "1") {
            eprintln!(
                "warning: the old server has other replicas; stop them and their Sentinels before you stop it, \
                 or one of them may take writes"
            );
        }
        let count = field(&copy, "slave_skipped_keys");
        if count != "0" {
            eprintln!("warning: {count} keys were left out; the log of {} names them", new.address);
        }
        Ok(handover)
    }

    /// Returns when the pause began.
    fn pause_and_catch_up(&self, old: &mut Server, new: &mut Server) -> Result<Instant> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let started = Instant::now();
            catch_up(old, new, deadline)?;
            if started.elapsed() <= CLOSE_LAG {
                let paused = Instant::now();
                // Redis 6.0 can only pause everyone. The handover is as safe without a pause.
                _ = old.run::<()>(
                    cmd("CLIENT").arg("PAUSE").arg(PAUSE.as_millis() as u64).arg("WRITE"),
                );
                if catch_up(old, new, paused + PAUSE / 2).is_ok() {
                    return Ok(paused);
                }
                _ = old.run::<()>(cmd("CLIENT").arg("UNPAUSE"));
            }
            ensure!(Instant::now() < deadline, "{} does not keep up with the writes", new.address);
        }
    }

    fn await_promotion(&self, new: &mut Server) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        while field(&new.info()?, "role") != "master" {
            ensure!(Instant::now() < deadline, "{} has not taken over in time", new.address);
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

/// Whether an earlier run has got as far as the promotion.
fn is_done(old: &mut Server, new: &mut Server) -> Result<bool> {
    let info = new.info()?;
    ensure!(
        info.contains_key("forebay_version"),
        "{} is not forebay; name the old server first",
        new.address
    );
    if field(&info, "role") != "master" {
        return Ok(false);
    }
    let (name, fence) = FENCE;
    let value = old.setting(name)?;
    ensure!(value == fence, "{} follows no server; send it REPLICAOF first", new.address);
    retire(old);
    Ok(true)
}

/// Waits until forebay has stored all that the old server has now.
fn catch_up(old: &mut Server, new: &mut Server, deadline: Instant) -> Result<()> {
    let source = old.info()?;
    loop {
        let copy = new.info()?;
        let is_linked = field(&copy, "master_link_status") == "up";
        // The old server draws a new ID when its first replica comes.
        let is_its_copy = field(&copy, "master_replid") == field(&old.info()?, "master_replid");
        if is_linked && is_its_copy && offset(&copy) >= offset(&source) {
            return Ok(());
        }
        let (follower, problem) = (&new.address, field(&copy, "master_link_error"));
        if is_linked && !is_its_copy {
            bail!("{follower} follows another server than {}", old.address);
        } else if field(&copy, "master_link_stopped") == "1" {
            bail!("{follower} has stopped following: {problem}");
        } else if Instant::now() >= deadline {
            bail!("{follower} has not caught up in time. {problem}");
        }
        sleep(POLL_INTERVAL);
    }
}

/// A pause holds back this transaction too. Both go in one write, so few writers get in between,
/// and those that do are ahead of the token. The paused ones are hung up on before they can be
/// refused, since every client gets over that, but not every one over an unknown error.
fn hand_over(old: &mut Server, handover: Vec<Cmd>) -> Result<()> {
    let mut requests = redis::pipe();
    requests.cmd("CLIENT").arg("UNPAUSE").cmd("MULTI");
    for command in handover {
        requests.add_command(command);
    }
    requests.cmd("EXEC").cmd("CLIENT").arg("KILL").arg("TYPE").arg("normal");
    let replies: Vec<Value> = (requests.ignore_errors().query(&mut old.connection))
        .map_err(|error| anyhow!("{}: {error}", old.address))?;
    let outcome = replies.into_iter().nth_back(1).map(Value::extract_error).transpose();
    outcome.map(drop).map_err(|error| anyhow!("{}: {error}", old.address))
}

/// Has the old server refuse writes after a restart too, and sends its clients away. Blocked ones
/// would otherwise wait there for ever.
fn retire(old: &mut Server) {
    // This fails unless it keeps its users in a file of their own.
    if old.info().is_ok_and(|info| needs_acl_fence(&info)) {
        _ = old.run::<()>(cmd("ACL").arg("SAVE"));
    }
    if let Err(error) = old.run::<()>(cmd("CONFIG").arg("REWRITE")) {
        eprintln!("warning: the old server takes writes again if it is restarted, since {error}");
    }
    for kind in ["normal", "pubsub"] {
        if let Err(error) = old.run::<()>(cmd("CLIENT").arg("KILL").arg("TYPE").arg(kind)) {
            return eprintln!("warning: the old server keeps its clients, since {error}");
        }
    }
}
