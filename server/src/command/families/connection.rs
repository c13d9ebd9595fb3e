//! Greeting, authenticating and leaving.

use bytes::Bytes;

use super::client::checked_name;
use crate::acl::Scene;
use crate::command::prelude::*;
use crate::command::{ReplyMode, permissions};
use crate::state::Label;

const OPEN: Flags = Flags::NO_AUTH.union(Flags::NOSCRIPT).union(Flags::FAST);
const ENTRY: Flags = OPEN.union(Flags::ALLOW_BUSY);
const EXIT: Flags = OPEN.union(Flags::UNQUEUED).union(Flags::WHILE_SUBSCRIBED);

/// The error for any login that fails.
pub const WRONG_PASSWORD: Failure =
    Failure::line("WRONGPASS invalid username-password pair or user is disabled.");

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "connection", title: "Connections", commands: &[
    Command::query("ping", -1, ping).with(Flags::WHILE_SUBSCRIBED).fast()
        .doc("[message]", "Answers PONG, or the message."),
    Command::query("echo", 2, |_, args| Ok(args.bytes(1).into())).fast()
        .doc("message", "Answers the message."),
    Command::local("hello", -1, hello).with(ENTRY)
        .doc("[2|3 [AUTH username password] [SETNAME name]]", "Chooses the protocol and describes the daemon."),
    Command::local("auth", -2, auth).with(ENTRY)
        .doc("[username] password", "Logs in, as `default` if no user is named."),
    Command::engine("reset", 1, Keys::None, reset).with(EXIT)
        .doc("", "Makes the connection as good as new."),
    Command::local("quit", -1, quit).with(EXIT).with(Flags::ALLOW_BUSY)
        .doc("", "Closes the connection."),
]};

fn ping(caller: &mut Caller, args: Args) -> Outcome {
    Ok(match (args.len(), caller.is_in_subscribed_mode()) {
        (3.., _) => return Err(Failure::arity("ping")),
        (_, true) => Reply::array(["pong".into(), Reply::copied(args.get(1).unwrap_or_default())]),
        (2, false) => args.bytes(1).into(),
        (_, false) => Reply::status("PONG"),
    })
}

/// The arguments of HELLO.
pub struct Hello<'a> {
    pub protocol: Protocol,
    pub credentials: Option<(&'a [u8], &'a [u8])>,
    name: Option<Bytes>,
}

impl<'a> Hello<'a> {
    pub fn parse(args: Args<'a>, current: Protocol) -> Result<Hello<'a>, Failure> {
        let protocol = match (args.len() > 1).then(|| args.integer(1)) {
            None => current,
            Some(Ok(2)) => Protocol::Resp2,
            Some(Ok(3)) => Protocol::Resp3,
            Some(Ok(_)) => return Err(Failure::line("NOPROTO unsupported protocol version")),
            Some(Err(_)) => {
                return Err(Failure::line(
                    "ERR Protocol version is not an integer or out of range",
                ));
            }
        };
        let (mut credentials, mut name) = (None, None);
        let mut options = args.options(2);
        while let Some(word) = options.keyword() {
            match (&*word, options.rest().len()) {
                (b"auth", 2..) => {
                    credentials = Some((args.at(options.value()?), args.at(options.value()?)))
                }
                (b"setname", 1..) => name = Some(checked_name(args, options.value()?)?),
                _ => {
                    return Err(Failure::err(format_args!(
                        "Syntax error in HELLO option '{}'",
                        options.last()
                    )));
                }
            }
        }
        Ok(Hello { protocol, credentials, name })
    }
}

fn hello(caller: &mut Caller, args: Args) -> Outcome {
    let Hello { protocol, credentials, name } = Hello::parse(args, caller.protocol)?;
    if let Some((username, password)) = credentials {
        authenticate(caller, username, password)?;
    }
    if !caller.is_authenticated() {
        return Err(Failure::line(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        caller.client.set_label(Label::Name, name);
    }
    caller.protocol = protocol;
    let role = if caller.server.upstream.is_following() { "replica" } else { "master" };
    Ok(greeting(protocol, caller.client.id, "standalone", role))
}

/// The reply to HELLO.
pub fn greeting(
    protocol: Protocol,
    client_id: u64,
    mode: &'static str,
    role: &'static str,
) -> Reply {
    Reply::map([
        ("server", Reply::from("redis")),
        ("version", crate::REDIS_VERSION.into()),
        ("proto", Reply::Integer(protocol as i64)),
        ("id", client_id.into()),
        ("mode", mode.into()),
        ("role", role.into()),
        ("modules", Reply::Array(Vec::new())),
    ])
}

fn auth(caller: &mut Caller, args: Args) -> Outcome {
    match args.len() {
        2 if caller.server.users().default_user().needs_no_password() => Err(Failure::line(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        2 => authenticate(caller, b"default", &args[1]),
        3 => authenticate(caller, &args[1], &args[2]),
        _ => Err(Failure::SYNTAX),
    }
}

fn authenticate(caller: &mut Caller, username: &[u8], password: &[u8]) -> Outcome {
    let Some(user) = caller.server.users().authenticate(username, password) else {
        caller.server.stats.auth_failures.add(1);
        let scene = if caller.queue.is_some() { Scene::Multi } else { Scene::TopLevel };
        let source = (&*caller.client, caller.activity());
        permissions::log(&caller.server, source, "auth", scene, b"AUTH", username);
        return Err(WRONG_PASSWORD);
    };
    caller.log_in(user);
    Ok(Reply::OK)
}

fn reset(cx: &mut Context, _: Args) -> Outcome {
    cx.db = Db::default();
    let caller = &mut *cx.caller;
    caller.end_session();
    caller.client.set_label(Label::Name, Bytes::new());
    caller.release_stale_watch(cx.txn);
    caller.protocol = Protocol::default();
    caller.reply_mode = ReplyMode::On;
    (caller.is_spared, caller.leaves_keys_idle) = (false, false);
    caller.log_out();
    Ok(Reply::status("RESET"))
}

fn quit(caller: &mut Caller, _: Args) -> Outcome {
    caller.is_closing = true;
    Ok(Reply::OK)
}
