//! A Lua state, and the only way for text to become a function in it.

use mlua::chunk::ChunkMode;
use mlua::{
    Function, HookTriggers, Lua, LuaOptions, LuaString, RegistryKey, StdLib, Table, Value, VmState,
};

use super::cache::{Cache, Origin};
use super::convert::{self, Outgoing};
use super::fault::{self, Fault, NO_MEMORY, Report, SANDBOX};
use super::library::{self, json};
use super::running::{self, State};
use super::{Digest, Host, Invocation};
use crate::resp::{Args, Failure, Reply};
use crate::tuning;

/// Far below the gigabyte at which Lua's lexer overflows on a long bracket (CVE-2025-46819).
const SOURCE_BYTES_MAX: usize = 64 << 20;

pub(super) struct Interpreter {
    lua: Lua,
    /// The read-only globals.
    environment: Table,
    /// The sandbox's function that runs a script.
    run: Function,
    /// The sandbox's function that lets go of the last script's KEYS and ARGV.
    forget: Function,
    /// Kept in the registry, since mlua has room for only 8000 handles.
    functions: Cache<RegistryKey>,
    json: json::Shared,
    memory_bytes: usize,
    /// The memory in use after the last full collection.
    live_bytes: usize,
}

impl Interpreter {
    pub fn new() -> mlua::Result<Interpreter> {
        let standard = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS;
        let lua = Lua::new_with(standard, LuaOptions::default())?;
        let json = json::Shared::default();
        let arguments = (library::all(&lua, &json)?, sandbox_support(&lua)?);
        let sandbox = include_bytes!("sandbox.lua");
        let sandbox = compile(&lua, sandbox, &format!("={SANDBOX}"), lua.globals())?;
        let (environment, run, forget) = sandbox.call(arguments)?;
        let triggers = HookTriggers::new().every_nth_instruction(tuning::SCRIPT_POLL_INSTRUCTIONS);
        lua.set_global_hook(triggers, |lua, _| {
            running::poll().map_err(|fault| fault.raise(lua))?;
            Ok(VmState::Continue)
        })?;
        Ok(Interpreter {
            live_bytes: lua.used_memory(),
            memory_bytes: 0,
            functions: Cache::default(),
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
        if bytes != self.memory_bytes {
            self.lua.set_memory_limit(bytes).map_err(Failure::err)?;
            self.memory_bytes = bytes;
        }
        Ok(())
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
        self.functions.insert(digest, key, bytes, origin, self.memory_bytes);
        self.lua.expire_registry_values();
        Ok(function)
    }

    /// See [`Scripts::run`](super::Scripts::run).
    pub fn run(
        &self,
        script: Function,
        digest: Digest,
        invocation: &Invocation,
        host: &mut dyn Host,
    ) -> Result<Reply, Failure> {
        self.json.reset();
        let call = || self.call(script, invocation);
        let (result, state) = running::enter(host, self.memory_bytes, call);
        let State { stop, report, .. } = state;
        match (stop, report, result) {
            (Some(stop @ Failure::Engine(_)), ..) | (Some(stop), None, _) => Err(stop),
            (Some(stop), Some(report), _) => {
                Err(Failure::Line(report.locate(&stop.into_line(), digest)))
            }
            (None, _, Ok((true, value))) => {
                let mut outgoing =
                    Outgoing { protocol: state.protocol, room_bytes: self.memory_bytes };
                let reply = running::unmetered(&self.lua, || outgoing.reply(&value, 0));
                reply.map_err(|fault| self.failure(fault))
            }
            (None, Some(report), Ok(_)) => match &report.line {
                Some(line) => Ok(Reply::Error(report.locate(line, digest))),
                None => Err(self.failure(Fault::OutOfMemory)),
            },
            // Lua reports neither a refused allocation nor an error while it reports one.
            (None, None, Ok((false, error))) => Err(self.failure(match error.as_string() {
                Some(text) if *text != NO_MEMORY => Fault::Plain(text.to_string_lossy()),
                _ => Fault::OutOfMemory,
            })),
            (None, _, Err(fault)) => Err(self.failure(fault)),
        }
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
    fn call(&self, script: Function, invocation: &Invocation) -> Result<(bool, Value), Fault> {
        let strings = |args: Args| self.lua.create_sequence_from(args.iter().map(convert::string));
        let (keys, arguments) = running::unmetered(&self.lua, || {
            Ok((strings(invocation.keys)?, strings(invocation.arguments)?))
        })?;
        Ok(self.run.call((script, keys, arguments))?)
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
    let poll = |lua: &Lua, ()| running::poll().map_err(|fault| fault.raise(lua));
    let is_stopped = |_: &Lua, ()| Ok(running::state(|state| state.stop.is_some()));
    lua.create_table_from([
        ("compile", lua.create_function(load)?),
        ("report", lua.create_function(report)?),
        ("caught", lua.create_function(fault::caught)?),
        ("poll", lua.create_function(poll)?),
        ("is_stopped", lua.create_function(is_stopped)?),
    ])
}
