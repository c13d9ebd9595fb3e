//! Lua scripts: the cache, the sandboxed interpreter and its libraries.
//!
//! This module knows nothing of the command table or the engine's transaction. A script reaches
//! them through the [`Host`] that it is run with.
//!
//! The interpreter is the Lua 5.1.5 of the `lua-src` crate. The build changes it to hash all of a
//! string, so that similar jobs do not collide, to pass a few more values in a call, and to keep a
//! search in a string from outlasting `SCRIPT KILL`. It lacks Redis's other patches, so scripts are
//! kept away from the defects that those fix:
//!
//! | Defect | Guard |
//! |---|---|
//! | The parser uses a freed chunk name (CVE-2025-49844) | All text is compiled with the collector stopped. `load` gathers its text first. |
//! | `unpack` overflows (CVE-2025-46817) | A wrapper checks the range. |
//! | A long bracket overflows the lexer (CVE-2025-46819) | A script's text is limited to 64 MiB. |
//! | One script changes another's environment (CVE-2025-46818) | There is no `getfenv`, `setfenv` or `newproxy`, and the strings' metatable is read-only. |
//! | Pattern matching overflows the C stack | Wrappers limit a pattern's depth. |
//! | Memory errors in the C codecs | `cjson`, `cmsgpack`, `struct` and `bit` are written in safe Rust. |

mod cache;
mod convert;
mod digest;
mod fault;
mod functions;
mod header;
mod interpreter;
mod library;
mod log;
mod room;
mod running;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use self::cache::{Cache, Origin};
pub use self::digest::Digest;
pub use self::functions::{Catalog, Function, Library};
pub use self::header::Access;
use self::interpreter::Interpreter;
pub use self::log::LogLine;
pub use self::room::with_copies;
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

    /// Runs a command. One that fails gives [`Reply::Error`], and no reply is streamed. If the
    /// reply would pass `reply_bytes`, the `Err` says so and stands for a lack of memory in Lua.
    fn call(
        &mut self,
        args: Args,
        protocol: Protocol,
        reply_bytes: usize,
    ) -> Result<Reply, Failure>;

    /// Whether the script's user may run a command. The error is a line for the script.
    fn allows(&mut self, args: Args) -> Result<bool, &'static str>;
    /// Reads the code of a function library.
    fn library_code(&mut self, name: &[u8]) -> Result<Bytes, Failure>;
    /// Says whether the script may go on. It is called every few microseconds.
    fn poll(&mut self) -> Result<(), Failure>;

    /// Takes a line for the log.
    fn log(&mut self, line: LogLine);

    /// What `math.random` starts from if the script gives no seed.
    fn seed(&mut self) -> u64;

    /// By how much Lua's heap may grow for now.
    fn granted_bytes(&mut self) -> usize;

    /// Raises that, to at most `bytes_max`, if it can be done at once.
    fn try_grow(&mut self, bytes_max: usize) -> bool;

    /// Raises it for another try, and returns the failure that asks for one.
    fn outgrow(&mut self, bytes_max: usize) -> Failure;
}

/// How a request names its script.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// By its text.
    Text(&'a [u8]),
    /// By its SHA-1 in hexadecimal.
    Digest(&'a [u8]),
    /// As a function of a library.
    Function(&'a Library, &'a Function),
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

/// A script as a client sent it.
struct Script {
    body: Box<[u8]>,
    access: Access,
}

/// The daemon's scripts. Only the holder of the engine's lock uses them, so none waits for another.
pub struct Scripts {
    /// How many threads have an interpreter.
    threads: usize,
    cache: Mutex<Cache<Script>>,
    /// The function libraries that the store had when that was last asked.
    catalog: Mutex<Arc<Catalog>>,
    cached: AtomicUsize,
    evicted: AtomicUsize,
    used_bytes: AtomicUsize,
}

thread_local! {
    /// Each thread that runs scripts compiles them for itself. An interpreter that threads could
    /// share would pay several atomic operations for every value that passes between Lua and Rust.
    static INTERPRETER: RefCell<Option<Interpreter>> = const { RefCell::new(None) };
}

impl Scripts {
    /// An empty cache, for scripts that run on this many threads.
    pub fn new(threads: usize) -> Scripts {
        let (cache, catalog, [cached, evicted, used_bytes]) = Default::default();
        Scripts { threads: threads.max(1), cache, catalog, cached, evicted, used_bytes }
    }

    /// Runs a script. One that raises an error gives [`Reply::Error`] and keeps its writes, as in
    /// Redis. `Err` means that it was refused or cut short, and that its writes must be undone.
    pub fn run(&self, invocation: &Invocation, host: &mut dyn Host) -> Result<Reply, Failure> {
        self.with_interpreter(invocation.memory_bytes, |interpreter, cache| {
            let digest = match invocation.source {
                Source::Text(text) => add(interpreter, cache, text, Origin::Eval)?,
                Source::Digest(hex) => Digest::parse(hex).ok_or(UNKNOWN)?,
                Source::Function(library, function) => {
                    host.admit(function.access)?;
                    return interpreter.run_function(library, function, invocation, host);
                }
            };
            let (script, origin) = cache.get(&digest).ok_or(UNKNOWN)?;
            host.admit(script.access)?;
            let function = interpreter.function(digest, &script.body, origin)?;
            interpreter.run_script(function, digest, invocation, host)
        })
    }

    /// Runs the code of a function library, and returns what it has registered.
    pub fn load_library(
        &self,
        code: &[u8],
        memory_bytes: usize,
        host: &mut dyn Host,
    ) -> Result<Library, Failure> {
        self.with_interpreter(memory_bytes, |interpreter, _| {
            Ok(interpreter.load_library(code, host)?.0)
        })
    }

    /// The function libraries as they were last seen.
    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.lock())
    }

    /// Replaces that.
    pub fn set_catalog(&self, catalog: Arc<Catalog>) {
        *self.catalog.lock() = catalog;
    }

    /// Whether a script is known to declare that it does not write.
    pub fn only_reads(&self, source: Source) -> bool {
        let access = match source {
            Source::Text(text) => header::split(text).ok().map(|(access, _)| access),
            // The script that is running holds the cache.
            Source::Digest(hex) => Digest::parse(hex)
                .and_then(|digest| Some(self.cache.try_lock()?.get(&digest)?.0.access)),
            Source::Function(_, function) => Some(function.access),
        };
        access == Some(Access::Reads)
    }

    /// Compiles a script for later runs by its digest.
    pub fn load(&self, text: &[u8], memory_bytes: usize) -> Result<Digest, Failure> {
        self.with_interpreter(memory_bytes, |interpreter, cache| {
            add(interpreter, cache, text, Origin::Load)
        })
    }

    /// Whether the script with this SHA-1 in hexadecimal is cached.
    pub fn contains(&self, hex: &[u8]) -> bool {
        Digest::parse(hex).is_some_and(|digest| self.cache.lock().contains(&digest))
    }

    /// Forgets every script, and frees this thread's interpreter.
    pub fn flush(&self) {
        *self.cache.lock() = Cache::default();
        INTERPRETER.set(None);
        self.cached.store(0, Relaxed);
        self.evicted.store(0, Relaxed);
        self.used_bytes.store(0, Relaxed);
    }

    /// How many scripts are cached.
    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    /// How many scripts the cache has dropped for lack of room since it was last flushed.
    pub fn evicted(&self) -> usize {
        self.evicted.load(Relaxed)
    }

    /// The memory of the interpreter that ran the last script.
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    fn with_interpreter<T>(
        &self,
        memory_bytes: usize,
        work: impl FnOnce(&mut Interpreter, &mut Cache<Script>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        INTERPRETER.with_borrow_mut(|slot| {
            let interpreter = match slot {
                Some(interpreter) => interpreter,
                None => slot.insert(Interpreter::new(self.threads).map_err(Failure::err)?),
            };
            interpreter.set_memory_limit(memory_bytes)?;
            let mut cache = self.cache.lock();
            let result = work(interpreter, &mut cache);
            self.used_bytes.store(interpreter.tidy(), Relaxed);
            self.cached.store(cache.len(), Relaxed);
            self.evicted.store(cache.evicted, Relaxed);
            result
        })
    }
}

/// Caches a script if it compiles.
fn add(
    interpreter: &mut Interpreter,
    cache: &mut Cache<Script>,
    text: &[u8],
    origin: Origin,
) -> Result<Digest, Failure> {
    let digest = Digest::of(text);
    if !cache.renew(&digest, origin) {
        let (access, body) = header::split(text)?;
        interpreter.function(digest, body, origin)?;
        let body = body.into();
        let script = Script { body, access };
        cache.insert(digest, script, text.len(), origin, interpreter.memory_limit());
    }
    Ok(digest)
}
