//! A blocking connection that adds nothing to the protocol and hides nothing of it.

use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpStream};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{PATIENCE, Reply, wait_until};

/// Splits a command line at spaces. Double quotes group, and inside them `\xHH`, `\r`, `\n`, `\"`
/// and `\\` are escapes.
pub fn words(line: &str) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quoted = false;
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            b'\\' if quoted => word.get_or_insert_default().push(unescape(&mut bytes)),
            b' ' | b'\n' if !quoted => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    assert!(!quoted, "unbalanced quotes in {line}");
    words.extend(word);
    words
}

fn unescape(bytes: &mut impl Iterator<Item = u8>) -> u8 {
    match bytes.next().expect("a character after the backslash") {
        b'n' => b'\n',
        b'r' => b'\r',
        b'x' => {
            let digits: String = bytes.take(2).map(char::from).collect();
            u8::from_str_radix(&digits, 16).expect("two hexadecimal digits")
        }
        other => other,
    }
}

/// A command as it goes on the wire.
pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        frame.extend_from_slice(format!("${}\r\n", arg.len()).as_bytes());
        frame.extend_from_slice(arg);
        frame.extend_from_slice(b"\r\n");
    }
    frame
}

/// Tests that run side by side hold more sockets than the usual soft limit of 1024 allows.
fn allow_many_sockets() {
    const FILES: u64 = 8192;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < FILES) {
        let current = Some(maximum.map_or(FILES, |maximum| maximum.min(FILES)));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).expect("within the hard limit");
    }
}

/// A connection to a server. Commands are given as a line (see [`words`]) or as arguments.
pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    /// Connects to a loopback port.
    pub fn connect(port: u16) -> io::Result<Self> {
        allow_many_sockets();
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let stream = BufReader::new(stream);
        Ok(Self { stream })
    }

    /// The socket, for a test that shuts down half of it or changes its options.
    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// Sends a command line and returns its reply.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        self.call(&words(line))
    }

    /// Sends a command line whose reply must [match](Reply::matches) `pattern`.
    #[track_caller]
    pub fn check(&mut self, line: &str, pattern: &str) {
        let reply = self.run(line);
        assert!(reply.matches(pattern), "{line:.200}\nexpected: {pattern}\n     got: {reply:?}");
    }

    /// Sends a command and returns its reply.
    #[track_caller]
    pub fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.try_call(args).expect("a reply")
    }

    /// Like [`Self::call`], for a server that may go away.
    pub fn try_call(&mut self, args: &[impl AsRef<[u8]>]) -> io::Result<Reply> {
        self.socket().write_all(&encode(args))?;
        self.try_read()
    }

    /// Sends all the commands before it reads their replies.
    #[track_caller]
    pub fn pipeline<A: AsRef<[u8]>>(
        &mut self,
        commands: impl IntoIterator<Item = impl AsRef<[A]>>,
    ) -> Vec<Reply> {
        let frames: Vec<_> = commands.into_iter().map(|c| encode(c.as_ref())).collect();
        self.send_bytes(&frames.concat());
        frames.iter().map(|_| self.read()).collect()
    }

    /// Sends a command line without waiting for its reply.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.send_bytes(&encode(&words(line)));
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("an open connection");
    }

    /// The next reply.
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply")
    }

    /// The next reply, or why the connection ended. Silence and malformed replies fail the test.
    #[track_caller]
    pub fn try_read(&mut self) -> io::Result<Reply> {
        match Reply::read(&mut self.stream) {
            Err(error) if error.kind() == ErrorKind::InvalidData => panic!("{error}"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("no reply came"),
            result => result,
        }
    }

    /// Expects the server to hang up without another reply.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(self.try_read().ok(), None, "the connection is still open");
    }

    /// The value of a field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.run("INFO everything");
        let mut fields = info.text().lines().filter_map(|line| line.split_once(':'));
        match fields.find(|(name, _)| *name == field) {
            Some((_, value)) => value.to_owned(),
            None => panic!("INFO has no field {field}:\n{}", info.text()),
        }
    }

    /// The value of a numeric field of `INFO everything`.
    #[track_caller]
    pub fn info_number(&mut self, field: &str) -> u64 {
        self.info(field).parse().expect("the field is a number")
    }

    /// Waits until the server has exactly `count` blocked clients.
    #[track_caller]
    pub fn wait_for_blocked(&mut self, count: u64) {
        wait_until(&format!("{count} blocked clients"), || {
            self.info_number("blocked_clients") == count
        });
    }
}
