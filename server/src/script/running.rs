//! The script that this thread is running, as the functions that it calls see it.
//!
//! No Lua runs while the host or the state is borrowed, so neither is ever borrowed twice.

use std::cell::RefCell;

use bytes::Bytes;
use forebay_engine::Error;
use mlua::Lua;
use scoped_tls_hkt::scoped_thread_local;

use super::Host;
use super::fault::{Fault, Report};
use super::room::Room;
use crate::resp::{Failure, Protocol, Reply, Requests};
use crate::tuning;

pub(super) const NO_ARGUMENTS: &str =
    "ERR Please specify at least one argument for this redis lib call";

/// What lasts for one run, so that no script can change it for the next.
#[derive(Default)]
pub(super) struct State {
    /// The protocol in which the script sees replies.
    pub protocol: Protocol,
    pub room: Room,
    /// The large ones of ARGV, sorted. A command that is given one shares it instead of copying it.
    pub large_arguments: Vec<Bytes>,
    /// Whether it has run out of memory where another try could have more.
    pub has_outgrown: bool,
    /// The state of `math.random`, once it has been used.
    pub random: Option<u64>,
    /// How much longer a library's own code may run.
    pub polls_left: Option<u32>,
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

/// Runs `script` with this host and state, and returns what became of the state.
pub(super) fn enter<T>(
    host: &mut dyn Host,
    state: State,
    script: impl FnOnce() -> T,
) -> (T, State) {
    STATE.set(state);
    let result = HOST.set(host, script);
    (result, STATE.take())
}

pub(super) fn state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with_borrow_mut(work)
}

pub(super) fn room() -> Room {
    state(|state| state.room)
}

/// Ends a script that has run out of memory, whatever catches the error, if it can be run again
/// with more.
pub(super) fn note_out_of_memory() {
    state(|state| {
        if state.room.may_grow() && state.stop.is_none() {
            (state.stop, state.has_outgrown) = (Some(Error::Retry.into()), true);
        }
    });
}

/// Fails if the script must end, and gives it more memory if it will need that soon.
pub(super) fn poll(lua: &Lua) -> Result<(), Fault> {
    // Lua counts instructions across runs, so its hook can also fire between two scripts.
    if !HOST.is_set() {
        return Ok(());
    }
    let count_down = |left: &mut u32| std::mem::replace(left, left.saturating_sub(1)) == 0;
    let is_overdue = state(|state| state.polls_left.as_mut().is_some_and(count_down));
    with_host(|host| {
        if is_overdue { Err(Failure::line("ERR FUNCTION LOAD timeout")) } else { host.poll() }
    })?;
    grow_if_due(lua)
}

#[inline]
fn grow_if_due(lua: &Lua) -> Result<(), Fault> {
    state(|state| match state.room.should_grow(lua) {
        true => HOST.with(|host| state.room.grow(lua, host)),
        false => Ok(()),
    })
}

/// Runs the command whose arguments `fill` gives.
pub(super) fn call(
    lua: &Lua,
    protocol: Protocol,
    fill: impl FnOnce(&mut Requests) -> Result<(), Fault>,
) -> Result<Reply, Fault> {
    grow_if_due(lua)?;
    REQUEST.with_borrow_mut(|request| {
        let reply = fill(request).and_then(|()| {
            request.end_request();
            let args = request.get(0).filter(|args| !args.is_empty());
            let args = args.ok_or_else(|| Fault::reply(NO_ARGUMENTS))?;
            let reply_bytes = room().for_reply(lua);
            let call = |host: &mut dyn Host| match host.call(args, protocol, reply_bytes) {
                Err(failure) if failure.is_too_large() => Ok(None),
                outcome => outcome.map(Some),
            };
            with_host(call)?.ok_or(Fault::OutOfMemory)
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
