//! CLIENT and its subcommands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use forebay_engine::batch::Ticket;

use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::command::{ReplyMode, blocking};
use crate::state::{Activity, Answer, Client, Label, Paused, Shared, Signals};

const OWN: Flags = Flags::NOSCRIPT;
const OTHERS: Flags = Flags::NOSCRIPT.union(Flags::ADMIN).union(Flags::NO_RETRY);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "connection", title: "Connections", commands: &[
    Command::query("client|id", 2, |caller, _| Ok(caller.client.id.into())).with(OWN)
        .doc("", "Returns the connection's ID."),
    Command::local("client|setname", 3, setname).with(OWN)
        .doc("name", "Names the connection."),
    Command::query("client|getname", 2, getname).with(OWN)
        .doc("", "Returns the connection's name."),
    Command::local("client|setinfo", 4, setinfo).with(OWN)
        .doc("LIB-NAME|LIB-VER value", "Notes which library the client uses."),
    Command::query("client|info", 2, |caller, _| Ok(Reply::text(describe(caller, &caller.client)))).with(OWN)
        .doc("", "Describes the connection."),
    Command::local("client|reply", 3, reply).with(OWN).with(Flags::NO_MULTI)
        .doc("ON|OFF|SKIP", "Turns replies on or off, or skips the next one."),
    Command::local("client|list", -2, list).with(OTHERS)
        .doc("[TYPE type|ID id [id ...]]", "Describes connections."),
    Command::local("client|kill", -3, kill).with(OTHERS)
        .doc("address|[ID id] [TYPE type] [USER name] [ADDR address] [LADDR address] [SKIPME yes|no] [MAXAGE seconds]",
             "Closes connections."),
    Command::engine("client|unblock", -3, Keys::None, unblock).with(OTHERS)
        .doc("id [TIMEOUT|ERROR]", "Ends another connection's wait."),
    Command::engine("client|pause", -3, Keys::None, pause).with(OTHERS)
        .doc("milliseconds [WRITE|ALL]", "Holds back all clients' commands, or their writes, and expiry and the timers of queues."),
    Command::engine("client|unpause", 2, Keys::None, unpause).with(OTHERS)
        .doc("", "Ends a pause."),
    Command::local("client|no-evict", 3, |caller, args| switch(args).map(|is_on| caller.is_spared = is_on).map(|()| Reply::OK)).with(OTHERS)
        .doc("ON|OFF", "Makes the connection the last to be closed when stalled ones hold too much memory."),
    Command::local("client|no-touch", 3, |caller, args| switch(args).map(|is_on| caller.leaves_keys_idle = is_on).map(|()| Reply::OK)).with(OWN)
        .doc("ON|OFF", "Has the connection's commands, other than TOUCH, leave keys' idle times as they are."),
    Command::query("client|capa", -3, |_, _| Ok(Reply::OK)).with(OWN)
        .doc("capability [capability ...]", "Says what the client can handle. No reply here depends on that."),
]};

/// Labels appear in CLIENT LIST, whose fields are separated by spaces.
fn checked_label(args: Args, index: usize, subject: &str) -> Result<Bytes, Failure> {
    if !args[index].iter().all(u8::is_ascii_graphic) {
        return Err(Failure::err(format_args!(
            "{subject} cannot contain spaces, newlines or special characters."
        )));
    }
    Ok(args.bytes(index))
}

pub(super) fn checked_name(args: Args, index: usize) -> Result<Bytes, Failure> {
    checked_label(args, index, "Client names")
}

fn setname(caller: &mut Caller, args: Args) -> Outcome {
    caller.client.set_label(Label::Name, checked_name(args, 2)?);
    Ok(Reply::OK)
}

fn getname(caller: &mut Caller, _: Args) -> Outcome {
    Ok(Some(caller.client.label(Label::Name)).filter(|name| !name.is_empty()).into())
}

fn setinfo(caller: &mut Caller, args: Args) -> Outcome {
    let attribute = excerpt(&args[2]);
    let label = match &*args.keyword(2) {
        b"lib-name" => Label::Library,
        b"lib-ver" => Label::LibraryVersion,
        _ => {
            return Err(Failure::err(format_args!("Unrecognized option '{attribute}'")));
        }
    };
    caller.client.set_label(label, checked_label(args, 3, &attribute)?);
    Ok(Reply::OK)
}

fn reply(caller: &mut Caller, args: Args) -> Outcome {
    caller.reply_mode = match &*args.keyword(2) {
        b"on" => ReplyMode::On,
        b"skip" if caller.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
        b"off" | b"skip" => ReplyMode::Off,
        _ => return Err(Failure::SYNTAX),
    };
    Ok(Reply::OK)
}

fn describe(caller: &Caller, client: &Client) -> String {
    let now_ms = caller.server.clients.now_ms();
    let activity = match client.id == caller.client.id {
        true => Activity { progress_ms: now_ms, ..caller.activity() },
        false => client.activity(),
    };
    client_line(&caller.server, client, activity)
}

/// A connection's line in CLIENT LIST. Clients' parsers insist on the fields that are constant here.
pub(in crate::command) fn client_line(
    shared: &Shared,
    client: &Client,
    activity: Activity,
) -> String {
    let now_ms = shared.clients.now_ms();
    let letters = [
        (activity.is_monitor, 'O'),
        (activity.is_subscribed(), 'P'),
        (activity.queued.is_some(), 'x'),
        (client.waiter().is_some() || activity.is_paused, 'b'),
        (activity.tracking.is_some(), 't'),
        (client.endpoints.is_unix, 'U'),
        (activity.is_spared, 'e'),
        (activity.leaves_keys_idle, 'T'),
    ];
    let flags: String =
        letters.into_iter().filter_map(|(is_set, letter)| is_set.then_some(letter)).collect();
    let label = |label| String::from_utf8_lossy(&client.label(label)).into_owned();
    let [channels, patterns, shards] = activity.subscriptions;
    format!(
        "id={} addr={} laddr={} fd={} name={} age={} idle={} flags={} db={} sub={channels} \
         psub={patterns} ssub={shards} multi={} watch={} qbuf={} qbuf-free=0 argv-mem=0 \
         multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={} tot-mem={} events=r cmd={} user={} redir={} \
         resp={} lib-name={} lib-ver={}\n",
        client.id,
        client.endpoints.peer,
        client.endpoints.local,
        client.descriptor(),
        label(Label::Name),
        now_ms.saturating_sub(client.created_ms) / 1000,
        now_ms.saturating_sub(activity.progress_ms) / 1000,
        if flags.is_empty() { "N" } else { &flags },
        activity.db,
        activity.queued.map_or(-1, |queued| queued as i64),
        activity.watched,
        activity.input_bytes,
        activity.output_bytes,
        activity.input_bytes + activity.output_bytes,
        activity.command.unwrap_or("NULL"),
        String::from_utf8_lossy(&client.username()),
        activity.tracking.map_or(-1, |redirect| redirect.unwrap_or(0) as i64),
        activity.protocol as u8,
        label(Label::Library),
        label(Label::LibraryVersion),
    )
}

/// Keeps the clients of the type that an argument names.
fn retain_type(clients: &mut Vec<Arc<Client>>, args: Args, index: usize) -> Result<(), Failure> {
    match &*args.keyword(index) {
        b"normal" => clients.retain(|client| !client.activity().is_subscribed()),
        b"pubsub" => clients.retain(|client| client.activity().is_subscribed()),
        b"master" | b"replica" | b"slave" => clients.clear(),
        _ => {
            return Err(Failure::err(format_args!(
                "Unknown client type '{}'",
                excerpt(&args[index])
            )));
        }
    }
    Ok(())
}

fn list(caller: &mut Caller, args: Args) -> Outcome {
    let registry = &caller.server.clients;
    let mut clients = registry.all();
    match args.len() {
        2 => {}
        4 if args.is(2, "type") => retain_type(&mut clients, args, 3)?,
        4.. if args.is(2, "id") => {
            clients.clear();
            for index in 3..args.len() {
                let id = args.integer(index).or(Err(Failure::line("ERR Invalid client ID")))?;
                clients.extend(registry.get(id as u64));
            }
        }
        _ => return Err(Failure::SYNTAX),
    }
    Ok(Reply::text(clients.iter().map(|client| describe(caller, client)).collect()))
}

fn kill(caller: &mut Caller, args: Args) -> Outcome {
    let mut clients = caller.server.clients.all();
    let is_by_address = args.len() == 3;
    if is_by_address {
        clients.retain(|client| client.endpoints.peer.as_bytes() == &args[2]);
    } else {
        retain_filtered(&mut clients, caller, args)?;
    }
    for client in &clients {
        if client.id == caller.client.id {
            caller.is_closing = true;
        } else {
            client.signal(Signals::KILL);
        }
    }
    match is_by_address {
        true if clients.is_empty() => Err(Failure::line("ERR No such client")),
        true => Ok(Reply::OK),
        false => Ok(clients.len().into()),
    }
}

fn retain_filtered(
    clients: &mut Vec<Arc<Client>>,
    caller: &Caller,
    args: Args,
) -> Result<(), Failure> {
    let mut spares_caller = true;
    let mut options = args.options(2);
    while let Some(word) = options.keyword() {
        let at = options.value()?;
        match &*word {
            b"id" => {
                let id = args.at_least(at, 1, "ERR client-id should be greater than 0")?;
                clients.retain(|client| client.id == id);
            }
            b"maxage" => {
                args.integer(at)
                    .or(Err(Failure::line("ERR maxage is not an integer or out of range")))?;
                let seconds = args.at_least(at, 1, "ERR maxage should be greater than 0")?;
                let now_ms = caller.server.clients.now_ms();
                clients.retain(|client| now_ms.saturating_sub(client.created_ms) / 1000 >= seconds);
            }
            b"type" => retain_type(clients, args, at)?,
            b"addr" => clients.retain(|client| client.endpoints.peer.as_bytes() == &args[at]),
            b"laddr" => clients.retain(|client| client.endpoints.local.as_bytes() == &args[at]),
            b"user" if caller.server.users().get(&args[at]).is_some() => {
                clients.retain(|client| client.username() == args[at])
            }
            b"user" => {
                return Err(Failure::err(format_args!("No such user '{}'", options.last())));
            }
            b"skipme" if args.is(at, "yes") || args.is(at, "no") => {
                spares_caller = args.is(at, "yes")
            }
            _ => return Err(Failure::SYNTAX),
        }
    }
    clients.retain(|client| !(spares_caller && client.id == caller.client.id));
    Ok(())
}

fn unblock(cx: &mut Context, args: Args) -> Outcome {
    let answer = match args.len() {
        3 => Answer::Timeout,
        4 if args.is(3, "timeout") => Answer::Timeout,
        4 if args.is(3, "error") => Answer::Reply(
            Failure::line("UNBLOCKED client unblocked via CLIENT UNBLOCK").into(),
            Ticket::default(),
        ),
        4 => {
            return Err(Failure::line("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"));
        }
        _ => return Err(Failure::arity("client|unblock")),
    };
    let client = cx.caller.server.clients.get(args.integer(2)? as u64);
    Ok(client.is_some_and(|client| blocking::unblock(cx.txn, &client, answer)).into())
}

/// Reads the ON or OFF after a subcommand.
pub(super) fn switch(args: Args) -> Result<bool, Failure> {
    match &*args.keyword(2) {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(Failure::SYNTAX),
    }
}

fn pause(cx: &mut Context, args: Args) -> Outcome {
    /// Longer than any run, and short enough for any clock.
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);
    let paused = match args.len() {
        3 => Paused::All,
        4 if args.is(3, "all") => Paused::All,
        4 if args.is(3, "write") => Paused::Writes,
        4 => return Err(Failure::line("ERR CLIENT PAUSE mode must be WRITE or ALL")),
        _ => return Err(args.subcommand_syntax()),
    };
    let (now, length) = (Instant::now(), args.timeout_millis(2, cx.txn.now_ms())?);
    let end = cx.caller.server.pause.begin(paused, now + length.unwrap_or_default().min(LONGEST));
    cx.txn.freeze_until(cx.txn.now_ms() + (end - now).as_millis() as u64);
    Ok(Reply::OK)
}

fn unpause(cx: &mut Context, _: Args) -> Outcome {
    cx.caller.server.pause.end();
    cx.txn.freeze_until(0);
    cx.caller.server.clients.all().iter().for_each(|client| client.signal(Signals::RESUME));
    Ok(Reply::OK)
}
