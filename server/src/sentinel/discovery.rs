//! What Sentinel's clients ask in order to find the master. Each member passes for a Sentinel, and
//! none for a replica, since only the leader answers reads.

use std::fmt::Write;

use forebay_group::{Group, MemberStatus, Role, Status};
use tokio::time::timeout;

use crate::command::{Outcome, node};
use crate::resp::{Args, Failure, Reply};
use crate::state::{Contact, Shared};
use crate::tuning;

/// Where clients reach the leader.
#[derive(Clone, PartialEq)]
pub(super) struct Leader {
    pub host: String,
    pub port: u16,
    node: Option<u64>,
}

impl Leader {
    pub fn of(status: &Status) -> Option<Leader> {
        let member = status.members.iter().find(|member| member.role == Role::Leader)?;
        Contact::of(member).map(|Contact { host, port, .. }| Leader {
            host,
            port,
            node: member.node,
        })
    }
}

pub(super) async fn wait_for_leader(group: &Group, is_wanted: impl Fn(&Leader) -> bool) -> Leader {
    let mut leadership = group.leadership();
    loop {
        match Leader::of(&group.status()) {
            Some(leader) if is_wanted(&leader) => return leader,
            Some(_) => _ = leadership.changed().await,
            // A node that has just started may know the leader before it knows that one's port.
            None => _ = timeout(tuning::LEADER_RETRY_PAUSE, leadership.changed()).await,
        }
    }
}

/// As long as one of Redis's.
fn run_id(node: Option<u64>) -> String {
    format!("{:040x}", node.unwrap_or(0))
}

fn other_sentinels(status: &Status) -> impl Iterator<Item = (&MemberStatus, Contact)> {
    let others = status.members.iter().filter(|member| member.node != Some(status.node));
    others.filter_map(|member| {
        Some((member, Contact::of(member).filter(|it| it.sentinel_port != 0)?))
    })
}

fn quorum(status: &Status) -> usize {
    status.members.iter().filter(|member| member.role != Role::Learner).count() / 2 + 1
}

fn describe_master(name: &str, status: &Status, leader: &Leader) -> Reply {
    Reply::map([
        ("name", name.to_owned()),
        ("ip", leader.host.clone()),
        ("port", leader.port.to_string()),
        ("runid", run_id(leader.node)),
        ("flags", "master".into()),
        ("role-reported", "master".into()),
        ("config-epoch", status.term.to_string()),
        ("num-slaves", "0".into()),
        ("num-other-sentinels", other_sentinels(status).count().to_string()),
        ("quorum", quorum(status).to_string()),
    ])
}

fn describe_sentinel((member, contact): (&MemberStatus, Contact)) -> Reply {
    Reply::map([
        ("name", run_id(member.node)),
        ("ip", contact.host),
        ("port", contact.sentinel_port.to_string()),
        ("runid", run_id(member.node)),
        ("flags", if member.problem.is_none() { "sentinel" } else { "s_down,sentinel" }.into()),
    ])
}

/// SENTINEL. Most clients give up if no Sentinel names a master, so during an election the answer waits.
pub(super) async fn answer(shared: &Shared, group: &Group, args: Args<'_>) -> Outcome {
    let (name, subcommand) = (&shared.config().sentinel_name, args[1].to_ascii_lowercase());
    let is_named = args.get(2) == Some(name.as_bytes());
    let leader = async || {
        let found = timeout(tuning::LEADER_WAIT, wait_for_leader(group, |_| true)).await;
        found.map_err(|_| Failure::line("LOADING the group has no leader"))
    };
    Ok(match (&subcommand[..], args.len()) {
        (b"myid", 2) => run_id(Some(group.status().node)).into(),
        (b"masters", 2) => {
            let leader = leader().await?;
            Reply::array([describe_master(name, &group.status(), &leader)])
        }
        (b"get-master-addr-by-name", 3) if !is_named => Reply::NilArray,
        (b"master" | b"sentinels" | b"replicas" | b"slaves" | b"ckquorum", 3) if !is_named => {
            return Err(Failure::line("ERR No such master with that name"));
        }
        (b"get-master-addr-by-name", 3) => {
            let Leader { host, port, .. } = leader().await?;
            Reply::array([host, port.to_string()])
        }
        (b"master", 3) => {
            let leader = leader().await?;
            describe_master(name, &group.status(), &leader)
        }
        (b"sentinels", 3) => Reply::array(other_sentinels(&group.status()).map(describe_sentinel)),
        (b"replicas" | b"slaves", 3) => Reply::Array(Vec::new()),
        (b"ckquorum", 3) => match Leader::of(&group.status()) {
            Some(_) => Reply::status("OK the group has a majority"),
            None => return Err(Failure::line("NOQUORUM the group has no leader")),
        },
        (b"failover", 3) => {
            return Err(Failure::line("ERR send RAFT TRANSFER to the clients' port"));
        }
        _ => {
            return Err(Failure::line(
                "ERR unknown subcommand or wrong number of arguments; there are MASTERS, MASTER, \
                 GET-MASTER-ADDR-BY-NAME, SENTINELS, REPLICAS, SLAVES, CKQUORUM and MYID",
            ));
        }
    })
}

/// INFO. Only with the password does it describe the members.
pub(super) fn info(shared: &Shared, status: &Status, is_admitted: bool) -> Reply {
    let mut text = format!(
        "# Server\r\nredis_version:{}\r\nforebay_version:{}\r\nredis_mode:sentinel\r\nrun_id:{}\r\n\r\n\
         # Sentinel\r\nsentinel_masters:1\r\nsentinel_tilt:0\r\n",
        crate::REDIS_VERSION,
        env!("CARGO_PKG_VERSION"),
        run_id(Some(status.node)),
    );
    if let Some(Leader { host, port, .. }) = Leader::of(status) {
        let (name, sentinels) =
            (&shared.config().sentinel_name, other_sentinels(status).count() + 1);
        _ = write!(
            text,
            "master0:name={name},status=ok,address={host}:{port},slaves=0,sentinels={sentinels}\r\n"
        );
    }
    if is_admitted {
        text += "\r\n# Replication\r\n";
        node::info_fields(status)
            .iter()
            .for_each(|(name, value)| _ = write!(text, "{name}:{value}\r\n"));
    }
    Reply::text(text)
}
