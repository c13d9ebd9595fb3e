//! The script that this thread is running, as the functions that it calls see it.
//!
//! No Lua runs while the host or the state is borrowed, so neither is ever borrowed twice.

use std::cell::RefCell;

use mlua::Lua;
use scoped_tls_hkt::scoped_thread_local;

use super::Host;
use super::fault::{Fault, Report};
use crate::resp::{Failure, Protocol, Reply, Requests};
use crate::tuning;

const NO_ARGUMENTS: &str = "ERR Please specify at least one argument for this redis lib call";

/// What lasts for one run, so that no script can change it for the next.
#[derive(Default)]
pub(super) struct State {
    /// The protocol in which the script sees replies.
    pub protocol: Protocol,
    /// The most memory that the interpreter, a command, a reply or an encoded value may take.
    pub memory_bytes: usize,
    /// The state of `math.random`, once it has been used.
    pub random: Option<u64>,
    /// Why the script must end. Once this is set, nothing catches an error.
    pub stop: Option<Failure>,
    /// The error that nothing caught.
    pub report: Option<Report>,
}

scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn Host + 'a));

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
    static REQUEST: RefCell<Requests> = RefCell::default();
}

/// Runs `script` with this host and a fresh state, and returns what became of the state.
pub(super) fn enter<T>(
    host: &mut dyn Host,
    memory_bytes: usize,
    script: impl FnOnce() -> T,
) -> (T, State) {
    STATE.set(State { memory_bytes, ..State::default() });
    let result = HOST.set(host, script);
    (result, STATE.take())
}

pub(super) fn state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(work)
}

/// How much more memory the interpreter may take.
pub(super) fn room_bytes(lua: &Lua) -> usize {
    state(|state| state.memory_bytes).saturating_sub(lua.used_memory())
}

/// Fails if the script must end.
pub(super) fn poll() -> Result<(), Fault> {
    with_host(|host| host.poll())
}

/// Runs the command whose arguments `fill` gives.
pub(super) fn call(
    protocol: Protocol,
    fill: impl FnOnce(&mut Requests) -> Result<(), Fault>,
) -> Result<Reply, Fault> {
    REQUEST.with_borrow_mut(|request| {
        let reply = fill(request).and_then(|()| {
            request.end_request();
            let args = request.get(0).filter(|args| !args.is_empty());
            let args = args.ok_or_else(|| Fault::reply(NO_ARGUMENTS))?;
            with_host(|host| host.call(args, protocol))
        });
        if request.bytes() > tuning::SCRIPT_REQUEST_KEPT_BYTES_MAX {
            *request = Requests::default();
        }
        request.clear();
        reply
    })
}

/// Asks the host for something, unless the script must end. An error ends it.
pub(super) fn with_host<T>(
    work: impl FnOnce(&mut dyn Host) -> Result<T, Failure>,
) -> Result<T, Fault> {
    if state(|state| state.stop.is_some()) {
        return Err(Fault::Stopped);
    }
    HOST.with(work).map_err(|failure| {
        state(|state| state.stop = Some(failure));
        Fault::Stopped
    })
}

/// Makes Lua values whose size is already bounded, and checks the memory limit once at the end.
/// While a limit is set, mlua wraps every allocation in a protected call, which costs more than
/// the allocation.
pub(super) fn unmetered<T>(lua: &Lua, make: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let limit = lua.set_memory_limit(0)?;
    let made = make();
    lua.set_memory_limit(limit)?;
    if lua.used_memory() > limit {
        return Err(Fault::OutOfMemory);
    }
    made
}
