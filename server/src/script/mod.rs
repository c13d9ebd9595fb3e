//! Lua scripts: the cache, the sandboxed interpreter and its libraries.
//!
//! This module knows nothing of the command table or the engine's transaction. A script reaches
//! them through the [`Host`] that it is run with.

mod cache;
mod convert;
mod digest;
mod fault;
mod header;
mod interpreter;
mod library;
mod running;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use self::cache::{Cache, Origin, Script};
pub use self::digest::Digest;
pub use self::header::Access;
use self::interpreter::Interpreter;
use crate::resp::{Args, Failure, Protocol, Reply};

/// The stack that a thread needs to run scripts at the deepest nesting that the sandbox allows.
pub const STACK_BYTES: usize = 32 << 20;

/// The deepest nesting of tables that a codec or a reply follows.
const DEPTH_MAX: usize = 2000;

const UNKNOWN: Failure = Failure::line("NOSCRIPT No matching script. Please use EVAL.");

/// The daemon as a running script sees it. An `Err` from any method ends the script at once,
/// whatever `pcall` it is in.
pub trait Host {
    /// Learns what the script declares about itself, before it starts.
    fn admit(&mut self, access: Access) -> Result<(), Failure>;

    /// Runs a command. One that fails gives [`Reply::Error`], and no reply is streamed.
    fn call(&mut self, args: Args, protocol: Protocol) -> Result<Reply, Failure>;

    /// Says whether the script may go on. It is called every few microseconds.
    fn poll(&mut self) -> Result<(), Failure>;
}

/// How a request names its script.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// By its text.
    Text(&'a [u8]),
    /// By its SHA-1 in hexadecimal.
    Digest(&'a [u8]),
}

/// One run of a script.
pub struct Invocation<'a> {
    /// The script.
    pub source: Source<'a>,
    /// Its `KEYS`.
    pub keys: Args<'a>,
    /// Its `ARGV`.
    pub arguments: Args<'a>,
    /// The most memory that the interpreter may hold.
    pub memory_bytes: usize,
}

/// The daemon's scripts. Only the holder of the engine's lock uses them, so none waits for another.
#[derive(Default)]
pub struct Scripts {
    /// Made on first use, so that a daemon without scripts pays nothing.
    loaded: Mutex<Option<Loaded>>,
    cached: AtomicUsize,
    used_bytes: AtomicUsize,
}

struct Loaded {
    interpreter: Interpreter,
    cache: Cache,
}

impl Scripts {
    /// Runs a script. One that raises an error gives [`Reply::Error`] and keeps its writes, as in
    /// Redis. `Err` means that it was refused or cut short, and that its writes must be undone.
    pub fn run(&self, invocation: &Invocation, host: &mut dyn Host) -> Result<Reply, Failure> {
        self.with_loaded(invocation.memory_bytes, |loaded| {
            let digest = match invocation.source {
                Source::Text(text) => loaded.add(text, Origin::Eval)?,
                Source::Digest(hex) => Digest::parse(hex).ok_or(UNKNOWN)?,
            };
            let script = loaded.cache.get(&digest).ok_or(UNKNOWN)?;
            host.admit(script.access)?;
            let function = &script.function;
            loaded.interpreter.run(function, digest, invocation, host)
        })
    }

    /// Compiles a script for later runs by its digest.
    pub fn load(&self, text: &[u8], memory_bytes: usize) -> Result<Digest, Failure> {
        self.with_loaded(memory_bytes, |loaded| loaded.add(text, Origin::Load))
    }

    /// Whether the script with this SHA-1 in hexadecimal is cached.
    pub fn contains(&self, hex: &[u8]) -> bool {
        let loaded = self.loaded.lock();
        let pair = loaded.as_ref().zip(Digest::parse(hex));
        pair.is_some_and(|(loaded, digest)| loaded.cache.contains(&digest))
    }

    /// Forgets every script and frees the interpreter.
    pub fn flush(&self) {
        *self.loaded.lock() = None;
        self.cached.store(0, Relaxed);
        self.used_bytes.store(0, Relaxed);
    }

    /// How many scripts are cached.
    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    /// The interpreter's memory after the last script.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    fn with_loaded<T>(
        &self,
        memory_bytes: usize,
        work: impl FnOnce(&mut Loaded) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut slot = self.loaded.lock();
        let loaded = match &mut *slot {
            Some(loaded) => loaded,
            None => slot.insert(Loaded {
                interpreter: Interpreter::new().map_err(Failure::err)?,
                cache: Cache::default(),
            }),
        };
        loaded.interpreter.set_memory_limit(memory_bytes)?;
        let result = work(loaded);
        self.used_bytes.store(loaded.interpreter.tidy(), Relaxed);
        self.cached.store(loaded.cache.len(), Relaxed);
        result
    }
}

impl Loaded {
    fn add(&mut self, text: &[u8], origin: Origin) -> Result<Digest, Failure> {
        let digest = Digest::of(text);
        if !self.cache.renew(&digest, origin) {
            let (access, body) = header::split(text)?;
            let (function, bytes) = self.interpreter.compile(body)?;
            let script = Script {
                function,
                access,
                bytes,
            };
            let cache_bytes = self.interpreter.memory_limit() / 4;
            self.cache.insert(digest, script, origin, cache_bytes);
        }
        Ok(digest)
    }
}
