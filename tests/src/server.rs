//! A server process with a data folder and a port of its own.

use std::env;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use tempfile::TempDir;

use crate::{Client, Process, Signal, binary, peer, wait_until};

/// Flags under which a little data is enough to spill, checkpoint and compact.
pub const TINY: &str =
    "--maxmemory 1mb --segment-size 64kb --chunk-size 256 --offload-threshold 64";

/// As durable as forebay against `kill -9`, and prompt with timeouts.
const PEER_FLAGS: &str = "--bind 127.0.0.1 --appendonly yes --appendfsync no --hz 200";

/// A loopback port that no other test can be given while this value lives.
///
/// It is held by a socket that is bound but does not listen. A server that sets `SO_REUSEADDR`
/// can still listen there, and can do so again after a restart.
pub struct Port {
    number: u16,
    _holder: OwnedFd,
}

impl Port {
    /// Takes a free port.
    pub fn reserve() -> Self {
        let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
        let holder = net::socket_with(family, SocketType::STREAM, flags, None).expect("a socket");
        net::sockopt::set_socket_reuseaddr(&holder, true).expect("SO_REUSEADDR");
        net::bind(&holder, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = net::getsockname(&holder).expect("a bound socket");
        Self { number: SocketAddrV4::try_from(address).expect("IPv4").port(), _holder: holder }
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

/// forebay or a peer. Dropping it kills the process and removes its folder.
pub struct Server {
    /// Flags for the next start, besides `--port` and `--dir`.
    pub flags: Vec<String>,
    /// The data folder for the next start. At first it is a new, empty one.
    pub dir: PathBuf,
    program: PathBuf,
    process: Option<Process>,
    port: Port,
    _temporary_dir: TempDir,
}

impl Server {
    /// Starts forebay with its defaults.
    pub fn start() -> Self {
        Self::with_flags("")
    }

    /// Starts forebay with flags separated by spaces.
    pub fn with_flags(flags: &str) -> Self {
        let mut server = Self::stopped(flags);
        server.launch();
        server
    }

    /// Prepares forebay without starting it.
    pub fn stopped(flags: &str) -> Self {
        Self::new(binary("forebay"), flags)
    }

    /// Starts the release of Redis that forebay follows.
    pub fn redis() -> Self {
        let mut server = Self::stopped_peer("redis", "");
        server.launch();
        server
    }

    /// Prepares `redis`, `valkey`, `redis-7.4`, `redis-7.2` or `redis-6.2` without starting it.
    ///
    /// A peer that should load a `dump.rdb` needs the flags `--appendonly no`.
    pub fn stopped_peer(name: &str, flags: &str) -> Self {
        let program = peer(&format!("{name}/bin/redis-server"));
        Self::new(program, &format!("{PEER_FLAGS} {flags}"))
    }

    fn new(program: PathBuf, flags: &str) -> Self {
        let temporary_dir = TempDir::new().expect("a temporary folder");
        Self {
            flags: flags.split_whitespace().map(str::to_owned).collect(),
            dir: temporary_dir.path().to_owned(),
            program,
            process: None,
            port: Port::reserve(),
            _temporary_dir: temporary_dir,
        }
    }

    /// The path of the executable.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The TCP port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The address as client libraries take it.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The command that starts this server, to be adjusted and given to [`Self::launch_with`].
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--port", &self.port().to_string()]);
        command.arg("--dir").arg(&self.dir).args(&self.flags);
        // The daemon would take these for settings: the harness's own, and any of the user's.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("FOREBAY_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Starts the stopped server and waits until it answers.
    pub fn launch(&mut self) {
        self.launch_with(&mut self.command());
    }

    /// Like [`Self::launch`], by a command of the caller's.
    pub fn launch_with(&mut self, command: &mut Command) {
        self.await_answer(Process::spawn(command), self.port());
    }

    /// Takes a process that has just been started, and waits until it answers on `port`.
    pub(crate) fn await_answer(&mut self, process: Process, port: u16) {
        let process = self.process.insert(process);
        wait_until("the server to answer", || {
            assert_eq!(process.exit_status(), None, "the server did not start");
            let reply = Client::connect(port).and_then(|mut client| client.try_call(&["PING"]));
            reply.is_ok_and(|reply| !reply.matches("-LOADING .."))
        });
    }

    /// Starts the stopped server, expects it to exit with a failure, and returns its log.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut process = Process::spawn(&mut self.command());
        wait_until("the server to refuse to start", || {
            assert!(Client::connect(self.port()).is_err(), "the server started");
            process.exit_status().is_some()
        });
        let status = process.wait();
        assert!(matches!(status.code(), Some(1..=2)), "{status}");
        process.log()
    }

    /// The process that was started last.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server was started")
    }

    /// What the process that was started last has logged.
    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// Stops the server with SIGTERM, after which it must exit with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process().signal(Signal::TERM);
        assert_eq!(self.process().wait().code(), Some(0));
    }

    /// Ends the server as `kill -9` does. It must not have died before.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.process().exit_status(), None, "the server had died");
        self.process().kill();
    }

    /// Kills the server and starts it again on the same data and port.
    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.launch();
    }

    /// A new RESP2 connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port()).expect("the server accepts connections")
    }
}
