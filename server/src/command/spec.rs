//! One row of the command table.

use super::{Caller, Context};
use crate::resp::number::parse_integer;
use crate::resp::{Args, Failure, Reply};

/// What a handler returns.
pub type Outcome = Result<Reply, Failure>;

/// The code of a command.
#[derive(Clone, Copy)]
pub enum Handler {
    /// Runs in a transaction, under the engine's lock.
    Engine(fn(&mut Context, Args) -> Outcome),
    /// Needs no engine, so it can run while a script holds the lock.
    Local(fn(&mut Caller, Args) -> Outcome),
}

bitflags::bitflags! {
    /// What a command does and where it may be used.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// May change data.
        const WRITE = 1;
        /// Reads data and changes none.
        const READONLY = 1 << 1;
        /// May be refused when a budget is used up.
        const DENYOOM = 1 << 2;
        /// For operators, and hidden from MONITOR.
        const ADMIN = 1 << 3;
        /// Part of pub/sub.
        const PUBSUB = 1 << 4;
        /// Refused in scripts.
        const NOSCRIPT = 1 << 5;
        /// May wait for a key.
        const BLOCKING = 1 << 6;
        /// Takes constant or logarithmic time.
        const FAST = 1 << 7;
        /// Allowed before authentication.
        const NO_AUTH = 1 << 8;
        /// Refused in a transaction.
        const NO_MULTI = 1 << 9;
        /// Allowed while a script is overdue.
        const ALLOW_BUSY = 1 << 10;
        /// Runs at once inside MULTI instead of being queued.
        const UNQUEUED = 1 << 11;
        /// Allowed on a RESP2 connection that has subscriptions.
        const WHILE_SUBSCRIBED = 1 << 12;
        /// Has effects outside the engine, so a transaction or script that includes it reads the
        /// disk in place rather than run twice.
        const NO_RETRY = 1 << 13;
        /// Is no write, but a pause of writes holds it back.
        const MAY_REPLICATE = 1 << 14;
        /// Only looks at its keys, which leaves their idle times as they are.
        const NO_TOUCH = 1 << 15;
        /// Its reply can change while its key does not, so a client that caches it is told to drop it.
        const NO_CACHE = 1 << 16;
    }
}

impl Flags {
    /// The flags that mean nothing to a Redis client.
    pub const INTERNAL: Flags = Flags::UNQUEUED
        .union(Flags::WHILE_SUBSCRIBED)
        .union(Flags::NO_RETRY)
        .union(Flags::MAY_REPLICATE)
        .union(Flags::NO_TOUCH)
        .union(Flags::NO_CACHE);
}

/// Which arguments are keys. The command's name is argument 0.
#[derive(Debug, Clone, Copy)]
pub enum Keys {
    /// None.
    None,
    /// The first, the last (negative counts from the end) and the step.
    Range(usize, isize, usize),
    /// The argument at this index says how many keys follow it.
    Counted(usize),
    /// A function finds their indexes.
    Found(fn(Args) -> Vec<usize>),
}

impl Keys {
    /// The first argument.
    pub const FIRST: Keys = Keys::Range(1, 1, 1);
    /// The second argument, which is the first after a subcommand's name.
    pub const SECOND: Keys = Keys::Range(2, 2, 1);
    /// The first two arguments.
    pub const FIRST_TWO: Keys = Keys::Range(1, 2, 1);
    /// Every argument.
    pub const ALL: Keys = Keys::Range(1, -1, 1);
    /// Every argument before the timeout of a blocking pop.
    pub const ALL_BUT_LAST: Keys = Keys::Range(1, -2, 1);

    /// The indexes of the keys of a request with the right arity, or `None` if it is malformed.
    pub fn indexes(self, args: Args) -> Option<Vec<usize>> {
        match self {
            Keys::None => Some(Vec::new()),
            Keys::Range(first, last, step) => {
                let last = usize::try_from(last).ok().or(args.len().checked_add_signed(last))?;
                (last < args.len()).then(|| (first..=last).step_by(step).collect())
            }
            Keys::Counted(at) => {
                let count = usize::try_from(parse_integer(args.get(at)?)?).ok()?;
                (count < args.len() - at).then(|| (at + 1..=at + count).collect())
            }
            Keys::Found(find) => Some(find(args)),
        }
    }
}

/// A command, or with a name such as `client|id` a subcommand.
#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case.
    pub name: &'static str,
    /// The number of arguments with the name, or the negative of their least number.
    pub arity: i32,
    /// What it does and where it may be used.
    pub flags: Flags,
    /// Which arguments are keys.
    pub keys: Keys,
    /// Its arguments, as the manual shows them.
    pub syntax: &'static str,
    /// What it does, in a sentence.
    pub summary: &'static str,
    /// Its code.
    pub handler: Handler,
}

impl Command {
    const fn new(name: &'static str, arity: i32, keys: Keys, handler: Handler) -> Command {
        Command { name, arity, flags: Flags::empty(), keys, syntax: "", summary: "", handler }
    }

    /// A command that reads data.
    pub const fn read(
        name: &'static str,
        arity: i32,
        keys: Keys,
        run: fn(&mut Context, Args) -> Outcome,
    ) -> Command {
        Command::engine(name, arity, keys, run).with(Flags::READONLY)
    }

    /// A command that removes or changes data.
    pub const fn write(
        name: &'static str,
        arity: i32,
        keys: Keys,
        run: fn(&mut Context, Args) -> Outcome,
    ) -> Command {
        Command::engine(name, arity, keys, run).with(Flags::WRITE)
    }

    /// A command that adds data.
    pub const fn grow(
        name: &'static str,
        arity: i32,
        keys: Keys,
        run: fn(&mut Context, Args) -> Outcome,
    ) -> Command {
        Command::write(name, arity, keys, run).with(Flags::DENYOOM)
    }

    /// Any other command that needs the engine.
    pub const fn engine(
        name: &'static str,
        arity: i32,
        keys: Keys,
        run: fn(&mut Context, Args) -> Outcome,
    ) -> Command {
        Command::new(name, arity, keys, Handler::Engine(run))
    }

    /// A command that needs no engine, and can be repeated without anyone noticing.
    pub const fn query(
        name: &'static str,
        arity: i32,
        run: fn(&mut Caller, Args) -> Outcome,
    ) -> Command {
        Command::new(name, arity, Keys::None, Handler::Local(run))
    }

    /// Any other command that needs no engine.
    pub const fn local(
        name: &'static str,
        arity: i32,
        run: fn(&mut Caller, Args) -> Outcome,
    ) -> Command {
        Command::query(name, arity, run).with(Flags::NO_RETRY)
    }

    /// Adds flags.
    pub const fn with(mut self, flags: Flags) -> Command {
        self.flags = self.flags.union(flags);
        self
    }

    /// Adds [`Flags::FAST`].
    pub const fn fast(self) -> Command {
        self.with(Flags::FAST)
    }

    /// Sets what the manual and COMMAND DOCS say.
    pub const fn doc(mut self, syntax: &'static str, summary: &'static str) -> Command {
        self.syntax = syntax;
        self.summary = summary;
        self
    }

    /// Whether a request of this many arguments, the name included, has the right arity.
    pub fn accepts(&self, count: usize) -> bool {
        let least = self.arity.unsigned_abs() as usize;
        count == least || (self.arity < 0 && count > least)
    }

    /// The name and syntax as a user types them.
    pub fn usage(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_uppercase(), self.syntax).trim_end().into()
    }
}

/// The commands of one file. Families with the same title share a section of the manual.
pub struct Family {
    /// Redis's name for the group, such as `sorted-set`.
    pub group: &'static str,
    /// The heading in the manual.
    pub title: &'static str,
    /// Its rows.
    pub commands: &'static [Command],
}
