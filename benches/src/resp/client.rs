//! A blocking client for the commands around a measurement.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Leaf, Parser, write_bulk, write_header};

/// Where a server listens.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub password: Option<String>,
    /// Known for a server on this machine, whose CPU time can then be read.
    pub pid: Option<u32>,
}

pub struct Client {
    socket: TcpStream,
    /// What has been read, of which the first `consumed` bytes were earlier replies.
    input: Vec<u8>,
    consumed: usize,
}

impl Client {
    /// Returns once the server has accepted the connection and answered on it.
    pub fn connect(endpoint: &Endpoint) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&endpoint.address, Duration::from_secs(10))
            .with_context(|| format!("cannot connect to {}", endpoint.address))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(300)))?;
        let mut client = Self { socket, input: Vec::new(), consumed: 0 };
        if let Some(password) = &endpoint.password {
            client.call(&["AUTH", password])?;
        }
        client.run("PING")?;
        Ok(client)
    }

    pub fn into_socket(self) -> TcpStream {
        self.socket
    }

    /// Sends a command without waiting for its reply.
    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) -> Result<()> {
        self.send_all([words])
    }

    /// Sends commands in one write.
    pub fn send_all<W: AsRef<[u8]>>(
        &mut self,
        commands: impl IntoIterator<Item = impl AsRef<[W]>>,
    ) -> Result<()> {
        let mut request = Vec::new();
        for words in commands {
            write_header(&mut request, b'*', words.as_ref().len());
            words.as_ref().iter().for_each(|word| write_bulk(&mut request, &[word.as_ref()]));
        }
        Ok(self.socket.write_all(&request)?)
    }

    /// Runs a command and returns the values in its reply, without nesting or nils.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>> {
        self.send(words)?;
        self.receive()
    }

    /// The values in the reply to the oldest command that has not had one.
    pub fn receive(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut parser = Parser::default();
        loop {
            if let Some(reply) = parser.parse(&self.input[self.consumed..])? {
                self.consumed += reply.wire_bytes();
                reply.check()?;
                let values = reply.leaves().filter_map(|leaf| match leaf {
                    Leaf::Data(data) => Some(data.to_vec()),
                    _ => None,
                });
                return Ok(values.collect());
            }
            let mut block = [0; 16 << 10];
            let count = self.socket.read(&mut block).context("no reply")?;
            ensure!(count > 0, "the server closed the connection");
            self.input.drain(..std::mem::take(&mut self.consumed));
            self.input.extend_from_slice(&block[..count]);
        }
    }

    /// Like [`Self::call`], for a command and a reply that are text.
    pub fn run(&mut self, line: &str) -> Result<Vec<String>> {
        let words: Vec<_> = line.split_whitespace().collect();
        let values = self.call(&words).with_context(|| line.to_owned())?;
        let texts = values.iter().map(|value| String::from_utf8_lossy(value).into_owned());
        Ok(texts.collect())
    }

    pub fn count(&mut self, line: &str) -> Result<u64> {
        let count = self.run(line)?.first().and_then(|text| text.parse().ok());
        count.with_context(|| format!("{line}: expected a count"))
    }

    /// One field of `INFO`.
    pub fn info(&mut self, field: &str) -> Result<Option<String>> {
        let info = self.run("INFO")?.concat();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.map(str::to_owned))
    }
}
