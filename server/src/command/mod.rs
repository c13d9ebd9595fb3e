//! Commands: their table, the way from a request to a handler, and the handlers by family.
//!
//! A handler parses its arguments, calls the engine and returns a [`Reply`](crate::resp::Reply).
//! When it returns `Err` its changes are rolled back, and if the engine asked for a retry it is run
//! again, which can also follow from its commit. What it does outside the engine therefore goes
//! through its caller's `Effects`, unless it has [`Flags::NO_RETRY`].

pub mod arguments;
pub mod blocking;
mod caller;
mod context;
pub mod dispatch;
mod effects;
mod events;
pub mod families;
mod observe;
mod permissions;
mod piped;
mod queue;
#[cfg(test)]
mod reference;
pub(crate) mod replay;
mod script_host;
mod script_memory;
mod spec;
pub mod table;

pub use caller::{Caller, Deferred, ReplyMode};
pub use context::Context;
pub use spec::{Command, Family, Flags, Handler, Keys, Outcome};

/// What a file of handlers needs.
pub mod prelude {
    pub use forebay_engine::{Db, End, Error, Kind, Payload, Txn};

    pub use super::arguments::{Keyword, Options, TimeUnit};
    pub use super::{Caller, Command, Context, Family, Flags, Keys, Outcome};
    pub use crate::config::EventClasses;
    pub use crate::resp::{Args, Failure, Layout, Protocol, Reply};
    pub use crate::state::{Event, Mark};
}

/// The parts of some commands that need no engine, for a port that has none.
pub(crate) mod node {
    pub use super::families::admin::parse_shutdown;
    pub use super::families::config::{changed_settings, matching_settings, names_password};
    pub use super::families::connection::{Hello, WRONG_PASSWORD, greeting};
    pub use super::families::group::{describe, info_fields};

    use super::{permissions, table};
    use crate::acl::{Scene, User};
    use crate::resp::{Args, Failure};

    /// Checks that a user may send a request, as far as that is one of the table's.
    pub fn check_permission(user: &User, args: Args) -> Result<(), Failure> {
        let checked =
            table::resolve(args).map_or(Ok(()), |entry| permissions::check(user, entry, args));
        checked.map_err(|lack| lack.failure(user, Scene::TopLevel))
    }
}
