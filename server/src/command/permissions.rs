//! What a request needs of its user, and the error and the log entry if the user lacks that.

use smallvec::SmallVec;

use super::arguments::excerpt;
use super::families::client::client_line;
use super::table::Entry;
use super::{Caller, Command, Family, Flags};
use crate::acl::{Access, Categories, Denial, Denied, Need, Scene, User};
use crate::resp::{Args, Failure};
use crate::state::{Activity, Client, Shared, unix_time};

const READ: Access = Access::READ;
const WRITE: Access = Access::WRITE;
const BOTH: Access = Access::all();

/// What a command does with its first key, and with the others. Unless it is listed here, one that
/// writes needs both permissions and one that reads needs to read.
#[rustfmt::skip]
const KEY_ACCESS: &[([Access; 2], &str)] = &[
    ([Access::empty(); 2], "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq \
        object|idletime object|refcount scard sismember strlen touch type watch xlen zcard"),
    ([READ; 2], "pfdebug xreadgroup"),
    ([WRITE; 2], "append del delex expire expireat hdel hmset hset hsetex hsetnx linsert lpush lpushx \
        lrem lset ltrim mset msetex msetnx persist pexpire pexpireat pfadd psetex qack qcancel qextend \
        qnack qpause qpurge qpush qrelease qresume restore restore-asking rpush rpushx sadd setex setnx \
        setrange srem unlink xack xackdel xadd xautoclaim xcfgset xclaim xdel xdelex xgroup|create \
        xgroup|createconsumer xgroup|delconsumer xgroup|destroy xgroup|setid xnack xsetid xtrim zadd \
        zrem zremrangebylex zremrangebyrank zremrangebyscore"),
    ([BOTH, WRITE], "blmove brpoplpush lmove qconfig qredrive rename renamenx rpoplpush smove"),
    ([WRITE, READ], "bitop sdiffstore sinterstore sunionstore zdiffstore zinterstore zrangestore zunionstore"),
    ([READ, WRITE], "copy sort"),
    ([BOTH, READ], "pfmerge"),
];

/// The commands whose categories do not follow from their flags and family: what they gain and lose.
#[rustfmt::skip]
const CATEGORIES: &[(Categories, Categories, &str)] = {
    use Categories as C;
    const SORTABLE: C = C::LIST.union(C::SET).union(C::SORTEDSET);
    &[
        (C::DANGEROUS, C::empty(), "flushall flushdb info keys qlist restore restore-asking swapdb"),
        (C::DANGEROUS.union(SORTABLE), C::KEYSPACE, "sort sort_ro"),
        (C::DANGEROUS.union(C::ADMIN), C::empty(), "lastsave role"),
        (C::CONNECTION, C::KEYSPACE, "command command|count command|docs command|getkeys \
            command|getkeysandflags command|help command|info command|list select wait waitaof"),
        (C::SLOW, C::FAST, "lindex"),
        (C::empty(), C::READ, "eval_ro evalsha_ro fcall_ro"),
        (C::empty(), C::KEYSPACE.union(C::PUBSUB), "backup backups|help backups|list \
            backups|pull backups|remove memory|doctor memory|help memory|stats memory|usage \
            monitor pubsub|help"),
    ]
};

pub(super) fn is_listed(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub(super) fn key_access(command: &Command) -> [Access; 2] {
    let usual = if command.flags.contains(Flags::READONLY) { READ } else { BOTH };
    let listed = KEY_ACCESS.iter().find(|(_, names)| is_listed(names, command.name));
    listed.map_or([usual; 2], |(access, _)| *access)
}

pub(super) fn categories(command: &Command, family: &Family) -> Categories {
    let of_family = match family.group {
        "generic" => Categories::KEYSPACE,
        "sorted-set" => Categories::SORTEDSET,
        "transactions" => Categories::TRANSACTION,
        // They work on lists, so rules about lists bind them.
        "queue" => Categories::QUEUE | Categories::LIST,
        group => Categories::named(group.as_bytes()).unwrap_or(Categories::empty()),
    };
    let of_flags = [
        (Flags::WRITE, Categories::WRITE),
        (Flags::READONLY, Categories::READ),
        (Flags::ADMIN, Categories::ADMIN | Categories::DANGEROUS),
        (Flags::BLOCKING, Categories::BLOCKING),
    ];
    let of_flags = of_flags.into_iter().filter(|(flag, _)| command.flags.contains(*flag));
    let speed =
        if command.flags.contains(Flags::FAST) { Categories::FAST } else { Categories::SLOW };
    let usual = of_flags.fold(of_family | speed, |all, (_, category)| all | category);
    let listed = CATEGORIES.iter().find(|(.., names)| is_listed(names, command.name));
    listed.map_or(usual, |&(gained, lost, _)| (usual | gained) - lost)
}

/// The keys and channels of a request that has the right arity.
pub(super) fn needs<'a>(entry: &Entry, args: Args<'a>) -> SmallVec<[Need<'a>; 4]> {
    let has = |word, start| (start..args.len()).any(|at| args.is(at, word));
    let [first, rest] = match entry.name {
        "publish" | "spublish" => return [Need::Channel(args.at(1))].into_iter().collect(),
        "subscribe" | "ssubscribe" => return args.skip(1).iter().map(Need::Channel).collect(),
        "psubscribe" => return args.skip(1).iter().map(Need::Pattern).collect(),
        "set" if !has("get", 3) => [WRITE; 2],
        "bitfield" if !has("set", 2) && !has("incrby", 2) => [READ; 2],
        _ => entry.key_access,
    };
    let keys = entry.keys.indexes(args).unwrap_or_default().into_iter().enumerate();
    let keys = keys.map(|(rank, at)| Need::Key(args.at(at), if rank == 0 { first } else { rest }));
    let sorts = matches!(entry.name, "sort" | "sort_ro");
    let patterns = (3..if sorts { args.len() } else { 0 })
        .filter(|&at| args[at].contains(&b'*'))
        .filter_map(|at| ["BY", "GET"].into_iter().find(|option| args.is(at - 1, option)));
    keys.chain(patterns.map(Need::AllKeys)).collect()
}

/// What a user lacks for a request.
#[derive(Clone, Copy)]
pub(super) enum Lack<'a> {
    Command(&'static str),
    Key(&'a [u8]),
    Channel(&'a [u8]),
    /// To read all keys, for this option of SORT.
    AllKeys(&'static str),
}

#[inline]
pub(super) fn check<'a>(user: &User, entry: &Entry, args: Args<'a>) -> Result<(), Lack<'a>> {
    if user.is_unrestricted() || entry.is(Flags::NO_AUTH) {
        return Ok(());
    }
    check_needs(user, entry, args.get(1).unwrap_or_default(), &needs(entry, args))
}

pub(super) fn check_needs<'a>(
    user: &User,
    entry: &Entry,
    first_argument: &[u8],
    needs: &[Need<'a>],
) -> Result<(), Lack<'a>> {
    user.check(entry.index, first_argument, needs).map_err(|denial| match denial {
        Denial::Command => Lack::Command(entry.name),
        Denial::Need(at) => match needs[at] {
            Need::Key(key, _) => Lack::Key(key),
            Need::AllKeys(option) => Lack::AllKeys(option),
            Need::Channel(name) | Need::Pattern(name) => Lack::Channel(name),
        },
    })
}

impl Lack<'_> {
    /// Says what is lacking, for one who may learn the names of keys and channels.
    pub fn describe(self, user: &User) -> String {
        let (verb, object, noun) = match self {
            Lack::Command(name) => ("run", name.into(), "command"),
            Lack::Key(key) => ("access", excerpt(key), "key"),
            Lack::Channel(name) => ("access", excerpt(name), "channel"),
            Lack::AllKeys(option) => ("read all keys for", option.into(), "option"),
        };
        format!("User {} has no permissions to {verb} the '{object}' {noun}", excerpt(&user.name))
    }

    /// The error for the client.
    pub fn failure(self, user: &User, scene: Scene) -> Failure {
        let text = match self {
            Lack::Command(_) => self.describe(user),
            Lack::Key(_) => "No permissions to access a key".into(),
            Lack::Channel(_) => "No permissions to access a channel".into(),
            Lack::AllKeys(option) => {
                return Failure::err(format_args!(
                    "{option} option of SORT denied due to insufficient ACL permissions."
                ));
            }
        };
        let lead = if scene == Scene::Lua { "ERR ACL failure in script:" } else { "NOPERM" };
        Failure::Line(format!("{lead} {text}").into())
    }

    /// The error for a command that was allowed when it was queued.
    pub fn failure_since_queued(self) -> Failure {
        let reason = match self {
            Lack::Command(_) => "execute the command or subcommand",
            Lack::Key(_) | Lack::AllKeys(_) => "touch the specified keys",
            Lack::Channel(_) => "access one of the channels used as arguments",
        };
        Failure::Line(
            format!(
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and \
                 the execution of this command. This command is no longer allowed for the following \
                 reason: no permission to {reason}"
            )
            .into(),
        )
    }

    /// Counts the denial, and adds it to `ACL LOG`.
    #[cold]
    pub fn log(self, caller: &Caller, scene: Scene) -> Self {
        self.log_for(&caller.server, &caller.client, caller.activity(), scene)
    }

    /// The same from another thread than the client's.
    pub fn log_for(
        self,
        shared: &Shared,
        client: &Client,
        activity: Activity,
        scene: Scene,
    ) -> Self {
        let stats = &shared.stats;
        let (counter, reason, object) = match self {
            Lack::Command(name) => (&stats.denied_commands, "command", name.as_bytes()),
            Lack::Key(key) => (&stats.denied_keys, "key", key),
            Lack::AllKeys(_) => (&stats.denied_keys, "key", &b"*"[..]),
            Lack::Channel(name) => (&stats.denied_channels, "channel", name),
        };
        counter.add(1);
        log(shared, (client, activity), reason, scene, object, &client.username());
        self
    }
}

pub(super) fn log(
    shared: &Shared,
    (client, activity): (&Client, Activity),
    reason: &'static str,
    scene: Scene,
    object: &[u8],
    username: &[u8],
) {
    let now_ms = unix_time().as_millis() as u64;
    let activity = Activity { progress_ms: shared.clients.now_ms(), ..activity };
    let denied = Denied {
        reason,
        scene,
        object: excerpt(object).into(),
        username: excerpt(username).into(),
        client: client_line(shared, client, activity).trim_end().chars().take(1024).collect(),
        count: 1,
        id: 0,
        times_ms: (now_ms, now_ms),
    };
    shared.denials.record(denied, shared.config().acl_log_len);
}
