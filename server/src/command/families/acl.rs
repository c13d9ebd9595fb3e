//! ACL: users and their permissions.

use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};

use crate::acl::{Categories, DEFAULT, Denied, RuleError, Scene, Selector, User, Users};
use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::command::{permissions, table};
use crate::state::unix_time;

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Users", commands: &[
    Command::engine("acl|setuser", -3, Keys::None, setuser).with(ADMIN)
        .doc("username [rule ...]", "Makes or changes a user. The change is stored and replicated."),
    Command::engine("acl|deluser", -3, Keys::None, deluser).with(ADMIN)
        .doc("username [username ...]", "Removes users, and closes their connections."),
    Command::engine("acl|getuser", 3, Keys::None, getuser).with(ADMIN)
        .doc("username", "Describes a user."),
    Command::engine("acl|list", 2, Keys::None, |cx, _| Ok(Reply::array(current(cx)?.iter().map(|user| user.line())))).with(ADMIN)
        .doc("", "Returns each user's rules."),
    Command::engine("acl|users", 2, Keys::None, |cx, _| Ok(Reply::array(current(cx)?.iter().map(|user| user.name.clone())))).with(ADMIN)
        .doc("", "Lists the users."),
    Command::query("acl|whoami", 2, |caller, _| Ok(caller.user.name.clone().into())).with(Flags::NOSCRIPT)
        .doc("", "Returns the connection's user."),
    Command::engine("acl|dryrun", -4, Keys::None, dryrun).with(ADMIN)
        .doc("username command [argument ...]", "Says whether a user may send a request."),
    Command::query("acl|cat", -2, cat).with(Flags::NOSCRIPT)
        .doc("[category]", "Lists the categories, or the commands of one."),
    Command::query("acl|genpass", -2, genpass).with(Flags::NOSCRIPT)
        .doc("[bits]", "Returns a random password."),
    Command::local("acl|log", -2, log).with(ADMIN)
        .doc("[count|RESET]", "Returns the newest denials, or forgets them."),
    Command::engine("acl|load", 2, Keys::None, load).with(ADMIN)
        .doc("", "Makes the users those of `aclfile`, all or none."),
    Command::engine("acl|save", 2, Keys::None, save).with(ADMIN).with(Flags::NO_MULTI)
        .doc("", "Writes the users to `aclfile`."),
]};

const NO_FILE: Failure = Failure::line(
    "ERR This Redis instance is not configured to use an ACL file. Users that ACL SETUSER makes are \
     kept in the store; set aclfile to keep them in a file too.",
);

/// The users, with what this transaction has changed.
fn current(cx: &mut Context) -> Result<Arc<Users>, Error> {
    let users = cx.caller.server.users();
    Ok(users.refreshed(cx.txn)?.map_or(users, Arc::new))
}

/// Has the users take effect once the transaction is final.
fn adopt(cx: &mut Context, users: Users) {
    let own = cx.caller.client.id;
    cx.caller.effects.then(move |server| server.adopt_users(users, Some(own)));
}

fn setuser(cx: &mut Context, args: Args) -> Outcome {
    let mut users = Arc::unwrap_or_clone(current(cx)?);
    let (name, rows, opens) = (&args[2], users.rows, cx.caller.config.has_all_channels);
    let old =
        users.get(name).map(|user| User::clone(user)).or_else(|| User::new(name, rows, opens));
    let old = old.ok_or(Failure::line("ERR Usernames can't contain spaces or null characters"))?;
    let user =
        old.changed(args.skip(3).iter(), rows, opens).map_err(|(rule, error)| match error {
            RuleError::OpenSelector => {
                Failure::err(format_args!("{error} starting at '{}'.", excerpt(&rule)))
            }
            _ => Failure::err(format_args!(
                "Error in ACL SETUSER modifier '{}': {error}",
                excerpt(&rule)
            )),
        })?;
    users.change(cx.txn, name, Some(user), cx.caller.server.store.member().is_some())?;
    adopt(cx, users);
    Ok(Reply::OK)
}

fn deluser(cx: &mut Context, args: Args) -> Outcome {
    if args.skip(2).iter().any(|name| name == DEFAULT) {
        return Err(Failure::line("ERR The 'default' user cannot be removed"));
    }
    let (mut users, mut removed) = (Arc::unwrap_or_clone(current(cx)?), 0_u64);
    for name in args.skip(2).iter() {
        if users.get(name).is_some() {
            users.change(cx.txn, name, None, cx.caller.server.store.member().is_some())?;
            removed += 1;
        }
    }
    adopt(cx, users);
    Ok(removed.into())
}

fn describe(selector: &Selector) -> [(&'static str, Reply); 3] {
    let line = |rules: Vec<Vec<u8>>| rules.join(&b' ').into();
    [
        ("commands", line(selector.command_rules())),
        ("keys", line(selector.key_rules())),
        ("channels", line(selector.channel_rules())),
    ]
}

fn getuser(cx: &mut Context, args: Args) -> Outcome {
    let users = current(cx)?;
    let Some((user, [root, others @ ..])) = users.get(&args[2]).map(|it| (it, it.selectors()))
    else {
        return Ok(Reply::Nil);
    };
    let own = [
        ("flags", Reply::Set(user.flags().map(Reply::from).collect())),
        ("passwords", Reply::array(user.password_hashes().map(Reply::copied))),
    ];
    let others = Reply::array(others.iter().map(|selector| Reply::map(describe(selector))));
    Ok(Reply::map(own.into_iter().chain(describe(root)).chain([("selectors", others)])))
}

fn dryrun(cx: &mut Context, args: Args) -> Outcome {
    let (users, request) = (current(cx)?, args.skip(3));
    let missing = |what, name| Failure::err(format_args!("{what} '{}' not found", excerpt(name)));
    let user = users.get(&args[2]).ok_or_else(|| missing("User", &args[2]))?;
    let entry = table::resolve(request).map_err(|mismatch| match mismatch {
        table::Mismatch::Arity(_) => mismatch.failure(request),
        _ => missing("Command", &args[3]),
    })?;
    Ok(permissions::check(user, entry, request)
        .map_or_else(|lack| lack.describe(user).into(), |()| Reply::OK))
}

fn cat(_: &mut Caller, args: Args) -> Outcome {
    let name = match args.len() {
        2 => return Ok(Reply::array(Categories::all().names())),
        3 => &args[2],
        _ => return Err(args.subcommand_syntax()),
    };
    let unknown = || Failure::err(format_args!("Unknown category '{}'", excerpt(name)));
    let category = Categories::named(name).ok_or_else(unknown)?;
    Ok(Reply::array(
        table::rows().filter(|it| it.categories.intersects(category)).map(|it| it.name),
    ))
}

fn genpass(_: &mut Caller, args: Args) -> Outcome {
    let bits = match args.len() {
        2 => 256,
        3 => args.integer(2)?,
        _ => return Err(args.subcommand_syntax()),
    };
    if !(1..=4096).contains(&bits) {
        return Err(Failure::line(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a positive \
             number up to 4096",
        ));
    }
    let mut digits = vec![0; (bits as usize).div_ceil(4)];
    SystemRandom::new().fill(&mut digits).map_err(Failure::err)?;
    Ok(digits.into_iter().map(|byte| format!("{:x}", byte & 0xf)).collect::<String>().into())
}

fn log(caller: &mut Caller, args: Args) -> Outcome {
    let count = match args.len() {
        2 => 10,
        3 if args.is(2, "reset") => {
            caller.server.denials.reset();
            return Ok(Reply::OK);
        }
        3 => args.clamped(2)?,
        _ => return Err(args.subcommand_syntax()),
    };
    let now_ms = unix_time().as_millis() as u64;
    let describe = |denied: Denied| {
        let context = match denied.scene {
            Scene::TopLevel => "toplevel",
            Scene::Multi => "multi",
            Scene::Lua => "lua",
        };
        Reply::map([
            ("count", Reply::from(denied.count)),
            ("reason", denied.reason.into()),
            ("context", context.into()),
            ("object", denied.object.into()),
            ("username", denied.username.into()),
            ("age-seconds", (now_ms.saturating_sub(denied.times_ms.1) as f64 / 1e3).into()),
            ("client-info", denied.client.into()),
            ("entry-id", denied.id.into()),
            ("timestamp-created", denied.times_ms.0.into()),
            ("timestamp-last-updated", denied.times_ms.1.into()),
        ])
    };
    Ok(Reply::array(caller.server.denials.newest(count as usize).into_iter().map(describe)))
}

fn load(cx: &mut Context, _: Args) -> Outcome {
    cx.caller.config.acl_file.as_ref().ok_or(NO_FILE)?;
    let mut users = Users::configured(&cx.caller.config, table::acl_rows())
        .map_err(|error| Failure::err(format_args!("{error:#}. No user was changed")))?;
    users.drop_changes(cx.txn)?;
    adopt(cx, users);
    Ok(Reply::OK)
}

/// It holds the lock while it writes, so that no change gets between the users and their file.
fn save(cx: &mut Context, _: Args) -> Outcome {
    let mut users = Arc::unwrap_or_clone(current(cx)?);
    let path = cx.caller.config.acl_file.as_ref().ok_or(NO_FILE)?;
    users
        .save(path)
        .map_err(|error| Failure::err(format_args!("cannot write {}: {error}", path.display())))?;
    if cx.caller.server.store.member().is_none() {
        users.drop_changes(cx.txn)?;
    }
    adopt(cx, users);
    Ok(Reply::OK)
}
