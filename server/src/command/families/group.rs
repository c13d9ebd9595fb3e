//! The group that this node is in, and what clients ask about replicas.

use std::time::Duration;

use forebay_engine::Fsync;
use forebay_engine::batch::Interest;
use forebay_group::{Group, MemberStatus, Role, Status};
use tokio::time::{Instant, timeout_at};

use crate::command::prelude::*;
use crate::config::Endpoint;
use crate::resp::Block;
use crate::state::{Client, Contact, Server, Signals};
use crate::tuning;

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);
const CHANGE: Flags = ADMIN.union(Flags::NO_MULTI);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Groups", commands: &[
    Command::query("raft|status", 2, |caller, _| Ok(describe(&caller.server.store.status().ok_or(ALONE)?))).with(ADMIN)
        .doc("", "Describes the group: its leader and term, and each member's role, lag and room."),
    Command::local("raft|add", 3, add).with(CHANGE)
        .doc("host:port", "Adds a running node that has no data. It gets its vote once it has caught up."),
    Command::local("raft|remove", 3, remove).with(CHANGE)
        .doc("host:port", "Removes a member other than the leader."),
    Command::local("raft|transfer", -2, transfer).with(CHANGE)
        .doc("[host:port]", "Has another member lead. All connections are closed once they have their replies."),
    Command::engine("role", 1, Keys::None, role).with(Flags::NOSCRIPT).fast()
        .doc("", "Answers that this is the master, with the other members of its group as replicas, or whom it follows."),
    Command::engine("wait", 3, Keys::None, |cx, args| wait(cx, args, None)).with(Flags::BLOCKING)
        .doc("numreplicas milliseconds", "Waits until that many other members have synced all writes so far, and counts them."),
    Command::engine("waitaof", 4, Keys::None, waitaof).with(Flags::BLOCKING)
        .doc("numlocal numreplicas milliseconds", "WAIT, which also says whether this node has synced them. Under `everysec`, a `numlocal` of 1 takes a checkpoint."),
]};

const ALONE: Failure = Failure::line("ERR this node is in no group; see raft-listen");

fn describe_member(member: &MemberStatus) -> [(&'static str, Reply); 8] {
    let number = |number: Option<u64>| number.map_or(Reply::Nil, Reply::from);
    [
        ("address", member.address.clone().into()),
        ("id", member.node.map_or(Reply::Nil, |id| format!("{id:016x}").into())),
        ("role", member.role.name().into()),
        ("state", member.problem.clone().unwrap_or("ok".into()).into()),
        ("synced", number(member.synced)),
        ("synced-term", number(member.synced_term)),
        ("lag", number(member.lag)),
        ("room", number(member.room.map(|room| room.free_bytes))),
    ]
}

/// The reply to RAFT STATUS.
pub fn describe(status: &Status) -> Reply {
    Reply::map([
        ("group", status.group.map_or(Reply::Nil, |id| format!("{id:016x}").into())),
        ("role", status.role.name().into()),
        ("term", status.term.into()),
        ("leader", status.leader.clone().map_or(Reply::Nil, Reply::from)),
        ("committed", status.committed.into()),
        ("members", Reply::array(status.members.iter().map(|it| Reply::map(describe_member(it))))),
    ])
}

/// The fields that a group adds to INFO's section on replication.
pub fn info_fields(status: &Status) -> Vec<(String, String)> {
    let own = [
        ("raft_role", status.role.name().into()),
        ("raft_term", status.term.to_string()),
        ("raft_leader", status.leader.clone().unwrap_or_default()),
        ("raft_committed", status.committed.to_string()),
        ("raft_members", status.members.len().to_string()),
    ];
    let members = status.members.iter().enumerate().map(|(rank, member)| {
        let MemberStatus { address, role, lag, room, .. } = member;
        let (role, state) = (role.name(), if member.problem.is_none() { "ok" } else { "down" });
        let figures =
            lag.zip(*room).map(|(lag, room)| format!(",lag={lag},room={}", room.free_bytes));
        let text =
            format!("address={address},role={role},state={state}{}", figures.unwrap_or_default());
        (format!("raft_member{rank}"), text)
    });
    own.into_iter().map(|(name, value)| (name.into(), value)).chain(members).collect()
}

/// The members that follow this leader now.
pub(super) fn replicas(status: &Status) -> impl Iterator<Item = &MemberStatus> {
    status.members.iter().filter(|it| it.problem.is_none() && it.node != Some(status.node))
}

fn address(args: Args) -> Result<String, Failure> {
    let parsed = String::from_utf8_lossy(&args[2]).parse::<Endpoint>();
    parsed.map(|address| address.to_string()).map_err(Failure::err)
}

fn change<F>(caller: &mut Caller, work: impl FnOnce(Group) -> F + Send + 'static) -> Outcome
where
    F: Future<Output = forebay_group::Result<()>> + Send + 'static,
{
    let member = caller.server.store.member().ok_or(ALONE)?.clone();
    caller.defer(async move |_| member.run(work).await.map(|()| Reply::OK).map_err(Failure::err));
    Ok(Reply::NOTHING)
}

fn add(caller: &mut Caller, args: Args) -> Outcome {
    let address = address(args)?;
    change(caller, async move |group| group.add(&address).await)
}

fn remove(caller: &mut Caller, args: Args) -> Outcome {
    let address = address(args)?;
    change(caller, async move |group| group.remove(&address).await)
}

fn transfer(caller: &mut Caller, args: Args) -> Outcome {
    let address = match args.len() {
        2 => None,
        3 => Some(address(args)?),
        _ => return Err(Failure::arity("raft|transfer")),
    };
    change(caller, async move |group| group.hand_over(address.as_deref()).await)
}

/// It runs as a transaction, so that its reply leaves only once a majority has confirmed the leader.
fn role(cx: &mut Context, _: Args) -> Outcome {
    if let Some(role) = super::following::role(&cx.caller.server) {
        return Ok(role);
    }
    let status = cx.caller.server.store.status();
    let replicas = status.iter().flat_map(replicas).filter_map(|member| {
        let Contact { host, port, .. } = Contact::of(member)?;
        Some(Reply::array([host, port.to_string(), member.synced?.to_string()]))
    });
    let offset = status.as_ref().map_or(0, |status| status.committed);
    Ok(Reply::array(["master".into(), offset.into(), Reply::array(replicas)]))
}

fn waitaof(cx: &mut Context, args: Args) -> Outcome {
    let wants_local = match args.integer(1)? {
        wanted @ (0 | 1) => wanted == 1,
        _ => return Err(Failure::line("ERR value is out of range, value must between 0 and 1")),
    };
    if args.integer(2)? < 0 {
        return Err(Failure::line("ERR value is out of range, must be positive"));
    }
    wait(cx, args.skip(1), Some(wants_local))
}

/// `local` is given for WAITAOF, and says whether the writes must be synced here.
fn wait(cx: &mut Context, args: Args, local: Option<bool>) -> Outcome {
    let (wanted, timeout) = (args.integer(1)?, args.timeout_millis(2, cx.txn.now_ms())?);
    // Like any reply, this one leaves only once a majority has synced all writes before it.
    let status = cx.caller.server.store.status();
    let voters = status.iter().flat_map(|it| &it.members).filter(|it| it.role != Role::Learner);
    let (certain, is_synced) = (voters.count() / 2, cx.caller.config.fsync == Fsync::Always);
    let answer = move |is_synced: bool, replicas: usize| match local {
        Some(_) => Reply::array([usize::from(is_synced), replicas]),
        None => replicas.into(),
    };
    let (lacks_sync, lacks_replicas) = (local == Some(true) && !is_synced, wanted > certain as i64);
    if cx.is_nested || !lacks_sync && !lacks_replicas {
        return Ok(answer(is_synced, certain));
    }
    if status.is_none() && !lacks_sync {
        let (keys, interest, on_timeout) = (Vec::new(), Interest::AnyChange, answer(is_synced, 0));
        let serve = Box::new(|_: &mut Txn, _: &[u8]| Ok(None));
        return Ok(Reply::Block(Box::new(Block { keys, interest, timeout, on_timeout, serve })));
    }
    let client = cx.caller.client.clone();
    cx.caller.defer(async move |server| {
        if lacks_sync {
            server.engine.checkpoint().await?;
        }
        Ok(answer(true, count_replicas(&server, &client, wanted.max(0) as usize, timeout).await?))
    });
    Ok(Reply::NOTHING)
}

/// Returns once `wanted` other members have all writes so far, or the time is up, or nobody listens.
async fn count_replicas(
    server: &Server,
    client: &Client,
    wanted: usize,
    timeout: Option<Duration>,
) -> Result<usize, Failure> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let ticket = server.engine.lock_async().await.finish();
    server.engine.durable(ticket).await?;
    let group = server.store.member().map(|member| &member.group);
    let index = group.map_or(0, |group| group.status().committed);
    loop {
        let count = group.map_or(0, |group| group.count_synced(index));
        let is_over = deadline.is_some_and(|deadline| deadline <= Instant::now());
        if count >= wanted
            || is_over
            || client.is_gone()
            || client.signals().contains(Signals::DRAIN)
        {
            return Ok(count);
        }
        let next_look = Instant::now() + tuning::WAIT_INTERVAL;
        _ = timeout_at(deadline.map_or(next_look, |it| it.min(next_look)), async {
            match group {
                Some(group) => group.wait_for_synced(index, wanted).await,
                None => std::future::pending().await,
            }
        })
        .await;
    }
}
