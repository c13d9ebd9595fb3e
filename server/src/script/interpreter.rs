//! A Lua state, and the only way for text to become a function in it.

use std::fmt::Display;

use bytes::Bytes;
use mlua::chunk::ChunkMode;
use mlua::{
    Function, HookTriggers, Lua, LuaOptions, LuaString, RegistryKey, StdLib, Table, Value, VmState,
};

use super::cache::{Cache, Origin};
use super::convert::{self, Outgoing};
use super::fault::{self, Fault, NO_MEMORY, Report, SANDBOX};
use super::library::{self, json};
use super::room::Room;
use super::running::{self, State};
use super::{Access, Digest, Host, Invocation, Library, functions};
use crate::resp::{Args, Failure, Protocol, Reply, Requests};
use crate::tuning;

/// Far below the gigabyte at which Lua's lexer overflows on a long bracket (CVE-2025-46819).
const SOURCE_BYTES_MAX: usize = 64 << 20;

/// What a string in a table takes beside its bytes.
const STRING_OVERHEAD_BYTES: usize = 48;

pub(super) struct Interpreter {
    lua: Lua,
    /// The read-only globals.
    environment: Table,
    /// The sandbox's functions that run a script, a library's function, and a library's own code.
    run: Function,
    invoke: Function,
    register: Function,
    /// The sandbox's function that lets go of the last script's KEYS and ARGV.
    forget: Function,
    /// Kept in the registry, since mlua has room for only 8000 handles.
    functions: Cache<RegistryKey>,
    /// For each function library, a table of its functions by name.
    libraries: Cache<RegistryKey>,
    json: json::Shared,
    memory_bytes: usize,
    threads: usize,
    /// The memory in use after the last full collection.
    live_bytes: usize,
}

impl Interpreter {
    /// One of `threads` interpreters.
    pub fn new(threads: usize) -> mlua::Result<Interpreter> {
        let standard = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS;
        let lua = Lua::new_with(standard, LuaOptions::default())?;
        let json = json::Shared::default();
        let arguments = (library::all(&lua, &json)?, sandbox_support(&lua)?);
        let sandbox = include_bytes!("sandbox.lua");
        // For each error from Rust, mlua searches Lua's own globals for every function on the stack.
        // A script that meets data on disk ends by such an error, so those are left empty.
        let standard: Vec<(Value, Value)> = lua.globals().pairs().collect::<mlua::Result<_>>()?;
        lua.globals().clear()?;
        let standard = lua.create_table_from(standard)?;
        let sandbox = compile(&lua, sandbox, &format!("={SANDBOX}"), standard)?;
        let (environment, run, invoke, register, forget) = sandbox.call(arguments)?;
        let triggers = HookTriggers::new().every_nth_instruction(tuning::SCRIPT_POLL_INSTRUCTIONS);
        lua.set_global_hook(triggers, |lua, _| {
            running::poll(lua).map_err(|fault| fault.raise(lua))?;
            Ok(VmState::Continue)
        })?;
        Ok(Interpreter {
            live_bytes: lua.used_memory(),
            memory_bytes: 0,
            threads,
            functions: Cache::default(),
            libraries: Cache::default(),
            invoke,
            register,
            lua,
            environment,
            run,
            forget,
            json,
        })
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_bytes
    }

    pub fn set_memory_limit(&mut self, bytes: usize) -> Result<(), Failure> {
        self.memory_bytes = bytes;
        self.lua.set_memory_limit(bytes).map(drop).map_err(Failure::err)
    }

    /// A script's function, which is compiled unless it is at hand.
    pub fn function(
        &mut self,
        digest: Digest,
        body: &[u8],
        origin: Origin,
    ) -> Result<Function, Failure> {
        let function = match self.functions.get(&digest) {
            Some((key, _)) => self.lua.registry_value(key),
            None => self.compile_and_keep(digest, body, origin),
        };
        function.map_err(|error| match error {
            mlua::Error::SyntaxError { message, .. } => {
                Failure::err(format_args!("Error compiling script (new function): {message}"))
            }
            error => self.failure(error.into()),
        })
    }

    fn compile_and_keep(
        &mut self,
        digest: Digest,
        body: &[u8],
        origin: Origin,
    ) -> mlua::Result<Function> {
        let before = self.lua.used_memory();
        let function = compile(&self.lua, body, "@user_script", self.environment.clone())?;
        // Lua's memory does not grow for strings that it already had, so count at least the text.
        let bytes = self.lua.used_memory().saturating_sub(before).max(body.len());
        let key = self.lua.create_registry_value(&function)?;
        self.functions.insert(digest, key, bytes, origin, self.share_bytes());
        self.lua.expire_registry_values();
        Ok(function)
    }

    /// What this thread's compiled code may take.
    fn share_bytes(&self) -> usize {
        (self.memory_bytes / self.threads)
            .max(tuning::SCRIPT_THREAD_SHARE_MIN)
            .min(self.memory_bytes)
    }

    /// Runs the code of a library, and keeps the functions that it registers.
    pub fn load_library(
        &mut self,
        code: &[u8],
        host: &mut dyn Host,
    ) -> Result<(Library, Table), Failure> {
        let ((name, body), before) = (functions::split(code)?, self.lua.used_memory());
        let chunk = compile(&self.lua, body, "@user_function", self.environment.clone());
        let chunk = chunk.map_err(|error| match error {
            mlua::Error::SyntaxError { message, .. } => {
                Failure::err(format_args!("Error compiling function: {message}"))
            }
            error => self.failure(error.into()),
        })?;
        let (no_request, mut registered) = (Requests::default(), None);
        let request = (no_request.nothing(), no_request.nothing());
        let state = State { polls_left: Some(tuning::LIBRARY_POLLS_MAX), ..State::default() };
        let locate =
            |_: &Report, line: &[u8]| [b"ERR Error registering functions: ", line].concat().into();
        let keep = |value: &Value, _, _| {
            registered = value.as_table().cloned();
            Ok(Reply::Nil)
        };
        let reply = self.enter((&self.register, chunk), request, state, host, locate, keep)?;
        if let Reply::Error(line) = reply {
            return Err(Failure::Line(line));
        }
        let registered = registered.ok_or(Failure::line("ERR No functions registered"))?;
        let (digest, functions) =
            (Digest::of(code), describe(&registered).map_err(|error| self.failure(error.into()))?);
        let key = self
            .lua
            .create_registry_value(&registered)
            .map_err(|error| self.failure(error.into()))?;
        if !self.libraries.contains(&digest) {
            let bytes = self.lua.used_memory().saturating_sub(before).max(code.len());
            self.libraries.insert(digest, key, bytes, Origin::Load, self.share_bytes());
        }
        self.lua.expire_registry_values();
        Ok((Library { name: Bytes::copy_from_slice(name), digest, functions }, registered))
    }

    /// Runs a function, after its library's code unless this thread has run that.
    pub fn run_function(
        &mut self,
        library: &Library,
        function: &super::Function,
        invocation: &Invocation,
        host: &mut dyn Host,
    ) -> Result<Reply, Failure> {
        let registered = match self.libraries.get(&library.digest) {
            Some((key, _)) => self.lua.registry_value(key),
            None => Ok(self.load_library(&host.library_code(&library.name)?, host)?.1),
        };
        let callback =
            registered.and_then(|all: Table| all.raw_get(convert::string(&function.name)));
        let callback = callback.map_err(|error| self.failure(error.into()))?;
        self.run_named((&self.invoke, callback), &function.name.escape_ascii(), invocation, host)
    }

    /// See [`Scripts::run`](super::Scripts::run).
    pub fn run_script(
        &self,
        script: Function,
        digest: Digest,
        invocation: &Invocation,
        host: &mut dyn Host,
    ) -> Result<Reply, Failure> {
        self.run_named((&self.run, script), &digest, invocation, host)
    }

    fn run_named(
        &self,
        code: (&Function, Function),
        name: &dyn Display,
        invocation: &Invocation,
        host: &mut dyn Host,
    ) -> Result<Reply, Failure> {
        let request = (invocation.keys, invocation.arguments);
        let locate = |report: &Report, line: &[u8]| report.locate(line, name);
        let reply = |value: &Value, protocol, room| self.reply(value, protocol, room);
        self.enter(code, request, State::default(), host, locate, reply)
    }

    /// Has a function of the sandbox run some code. `locate` words an error, and `finish` makes the
    /// reply of a result.
    fn enter(
        &self,
        code: (&Function, Function),
        (keys, arguments): (Args, Args),
        state: State,
        host: &mut dyn Host,
        locate: impl Fn(&Report, &[u8]) -> Bytes,
        finish: impl FnOnce(&Value, Protocol, Room) -> Result<Reply, Fault>,
    ) -> Result<Reply, Failure> {
        self.json.reset();
        let request_bytes = keys.iter().chain(arguments.iter()).map(<[u8]>::len).sum();
        let mut room = Room::new(&self.lua, self.memory_bytes, request_bytes);
        room.follow(&self.lua, host).map_err(|fault| self.failure(fault))?;
        let is_large = |&index: &usize| arguments[index].len() >= tuning::OWN_ARGUMENT_BYTES_MIN;
        let large_arguments = (0..arguments.len()).filter(is_large).map(|at| arguments.bytes(at));
        let mut state = State { room, large_arguments: large_arguments.collect(), ..state };
        state.large_arguments.sort_unstable();
        let call = || self.call(code, (keys, arguments), request_bytes);
        let (result, state) = running::enter(host, state, call);

        let State { stop, report, room, protocol, has_outgrown, .. } = state;
        let reply = match (stop, report, result) {
            _ if has_outgrown => Err(Fault::OutOfMemory),
            (Some(stop @ Failure::Engine(_)), ..) | (Some(stop), None, _) => return Err(stop),
            (Some(stop), Some(report), _) => {
                return Err(Failure::Line(locate(&report, &stop.into_line())));
            }
            (None, _, Ok((true, value))) => finish(&value, protocol, room),
            (None, Some(report), Ok(_)) => match &report.line {
                Some(line) => Ok(Reply::Error(locate(&report, line))),
                None => Err(Fault::OutOfMemory),
            },
            // Lua reports neither a refused allocation nor an error while it reports one.
            (None, None, Ok((false, error))) => Err(match error.as_string() {
                Some(text) if *text != NO_MEMORY => Fault::Plain(text.to_string_lossy()),
                _ => Fault::OutOfMemory,
            }),
            (None, _, Err(fault)) => Err(fault),
        };
        reply.map_err(|fault| match fault {
            Fault::OutOfMemory if room.may_grow() => host.outgrow(self.memory_bytes),
            fault => self.failure(fault),
        })
    }

    fn reply(&self, value: &Value, protocol: Protocol, room: Room) -> Result<Reply, Fault> {
        let lua = &self.lua;
        let convert = || Outgoing { protocol, room_bytes: room.beside_heap(lua) }.reply(value, 0);
        running::unmetered(lua, || match convert() {
            // The room may only be taken by garbage.
            Err(Fault::OutOfMemory) => {
                lua.gc_collect().map_err(Fault::from).and_then(|()| convert())
            }
            reply => reply,
        })
    }

    /// Collects what a large script left, which Lua would keep until more is allocated. Returns
    /// the memory in use.
    pub fn tidy(&mut self) -> usize {
        let garbage_max =
            (self.live_bytes + tuning::SCRIPT_GARBAGE_BYTES_MAX).min(self.memory_bytes / 4);
        let used_bytes = self.lua.used_memory();
        if used_bytes <= self.live_bytes + garbage_max {
            return used_bytes;
        }
        // The collector itself allocates when it shrinks its tables.
        _ = running::unmetered(&self.lua, || {
            self.forget.call::<()>(())?;
            Ok(self.lua.gc_collect()?)
        });
        self.live_bytes = self.lua.used_memory();
        self.live_bytes
    }

    /// Whether the script came to its end, and its result or error.
    fn call(
        &self,
        (entry, code): (&Function, Function),
        (keys, arguments): (Args, Args),
        request_bytes: usize,
    ) -> Result<(bool, Value), Fault> {
        let count = keys.len() + arguments.len();
        if request_bytes + count * STRING_OVERHEAD_BYTES > running::room().in_heap(&self.lua) {
            return Err(Fault::OutOfMemory);
        }
        let strings = |args: Args| self.lua.create_sequence_from(args.iter().map(convert::string));
        let (keys, arguments) =
            running::unmetered(&self.lua, || Ok((strings(keys)?, strings(arguments)?)))?;
        Ok(entry.call((code, keys, arguments))?)
    }

    fn failure(&self, fault: Fault) -> Failure {
        match fault {
            Fault::OutOfMemory => Failure::err(format_args!(
                "script needs more than {} bytes of memory and has changed nothing; raise \
                 max-script-memory, or maxmemory, half of which limits it too",
                self.memory_bytes
            )),
            fault => Failure::err(fault),
        }
    }
}

/// The functions that the sandbox has listed for a library.
fn describe(registered: &Table) -> mlua::Result<Vec<super::Function>> {
    let bytes = |text: LuaString| Bytes::copy_from_slice(&text.as_bytes());
    let describe = |listed: Table| {
        let flags =
            Vec::from_iter(listed.raw_get::<Vec<LuaString>>("flags")?.into_iter().map(bytes));
        Ok(super::Function {
            name: bytes(listed.raw_get("name")?),
            description: listed.raw_get::<Option<LuaString>>("description")?.map(bytes),
            access: if flags.iter().any(|flag| flag == "no-writes") {
                Access::Reads
            } else {
                Access::Writes
            },
            flags,
        })
    };
    registered.sequence_values().map(|listed| describe(listed?)).collect()
}

/// Compiles text, and never bytecode, which Lua does not verify.
///
/// The collector is stopped meanwhile, because Lua's parser does not anchor the chunk's name and
/// would use it after it was freed (CVE-2025-49844). No Lua runs that could start it again.
fn compile(lua: &Lua, text: &[u8], name: &str, environment: Table) -> mlua::Result<Function> {
    if text.len() > SOURCE_BYTES_MAX {
        return Err(mlua::Error::SyntaxError {
            message: format!("the text is longer than {SOURCE_BYTES_MAX} bytes"),
            incomplete_input: false,
        });
    }
    let chunk = lua.load(text).set_name(name).set_mode(ChunkMode::Text);
    lua.gc_stop();
    let function = chunk.set_environment(environment).into_function();
    lua.gc_restart();
    function
}

/// The functions that `sandbox.lua` is built on.
fn sandbox_support(lua: &Lua) -> mlua::Result<Table> {
    const NAME_BYTES_MAX: usize = 256;
    let load = |lua: &Lua, (text, name, environment): (LuaString, LuaString, Table)| {
        let name = name.as_bytes();
        let name = name.iter().take(NAME_BYTES_MAX).take_while(|&&byte| byte != 0);
        let name = String::from_utf8_lossy(&name.copied().collect::<Vec<_>>()).into_owned();
        match compile(lua, &text.as_bytes(), &name, environment) {
            Ok(function) => Ok((Some(function), None)),
            Err(mlua::Error::SyntaxError { message, .. }) => Ok((None, Some(message))),
            Err(error) => Err(error),
        }
    };
    let report = |lua: &Lua, error: Value| {
        // A script that is to run again needs no account of where it stopped.
        if running::state(|state| state.stop.as_ref().is_some_and(Failure::is_retry)) {
            return Ok(());
        }
        let report = Report::new(lua, &error)?;
        running::state(|state| state.report = Some(report));
        Ok(())
    };
    let poll = |lua: &Lua, ()| running::poll(lua).map_err(|fault| fault.raise(lua));
    let is_stopped = |_: &Lua, ()| Ok(running::state(|state| state.stop.is_some()));
    lua.create_table_from([
        ("compile", lua.create_function(load)?),
        ("report", lua.create_function(report)?),
        ("caught", lua.create_function(fault::caught)?),
        ("poll", lua.create_function(poll)?),
        ("is_stopped", lua.create_function(is_stopped)?),
    ])
}
