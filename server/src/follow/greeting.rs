//! Connects to the source, and asks it for what the follower lacks.

use std::io;

use anyhow::{Context, Result, anyhow, bail};
use forebay_group::Connection;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::config::{Config, Endpoint};
use crate::net::Dialer;
use crate::tuning::{LINK_CONNECT_TIMEOUT, LINK_SILENCE_MAX, SPOOL_BLOCK_BYTES};

const LINE_BYTES_MAX: u64 = 4096;
/// The length of a replication ID, and of the mark that ends a dump.
const ID_BYTES: usize = 40;

/// What the source is going to send.
pub(super) enum Offer {
    /// The commands after the offset that was asked for, with any new name for its history.
    Rest(Option<String>),
    /// A dump as of this offset in this history, and then the commands.
    Whole(String, u64),
}

/// How the end of a dump is told.
pub(super) enum Framing {
    /// By the bytes that are left.
    Length(u64),
    /// By a mark, with the last bytes so far. Nothing follows the mark until it is acknowledged.
    Mark(Vec<u8>, Vec<u8>),
}

pub(super) struct Wire(pub BufReader<Connection>);

impl Wire {
    pub async fn connect(endpoint: &Endpoint, config: &Config) -> Result<Wire> {
        let (dialer, address) = (Dialer::for_source(config)?, endpoint.to_string());
        let connection = timeout(LINK_CONNECT_TIMEOUT, dialer.dial(&address)).await;
        let connection = connection.map_err(io::Error::from).flatten().context("cannot connect")?;
        Ok(Wire(BufReader::with_capacity(SPOOL_BLOCK_BYTES, connection)))
    }

    pub async fn send(&mut self, words: &[&str]) -> io::Result<()> {
        let arguments = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len()));
        let request = format!("*{}\r\n{}", words.len(), String::from_iter(arguments));
        let sending = async {
            self.0.write_all(request.as_bytes()).await?;
            self.0.flush().await
        };
        timeout(LINK_SILENCE_MAX, sending).await?
    }

    /// The next line that is not empty. The source sends empty ones while it prepares a dump.
    async fn line(&mut self) -> Result<String> {
        loop {
            let (mut line, mut limited) = (Vec::new(), (&mut self.0).take(LINE_BYTES_MAX));
            let read = timeout(LINK_SILENCE_MAX, limited.read_until(b'\n', &mut line)).await;
            read.context("the source does not answer")??;
            match (line.ends_with(b"\n"), line.trim_ascii()) {
                (false, _) => bail!(
                    "the source has closed the connection, or does not speak RESP; check tls-replication"
                ),
                (true, []) => {}
                (true, line) => return Ok(String::from_utf8_lossy(line).into()),
            }
        }
    }

    async fn ask(&mut self, words: &[&str]) -> Result<String> {
        self.send(words).await?;
        let line = self.line().await?;
        let refusal =
            || anyhow!("the source answers {} with: {}", words[0], line.trim_start_matches('-'));
        line.strip_prefix('+').map(String::from).ok_or_else(refusal)
    }

    /// `received` is the history and the offset that the follower has, if any.
    pub async fn greet(
        &mut self,
        config: &Config,
        received: Option<&(String, u64)>,
    ) -> Result<Offer> {
        if let Some(password) = &config.master_password {
            // A source without passwords lets the default user in with any.
            self.ask(&["AUTH", config.master_user.as_deref().unwrap_or("default"), password])
                .await?;
        }
        self.ask(&["REPLCONF", "listening-port", &config.client_port().to_string()]).await?;
        self.ask(&["REPLCONF", "capa", "eof", "capa", "psync2"]).await?;
        let (history, next) = received
            .map_or(("?", "-1".into()), |(history, offset)| (history, (offset + 1).to_string()));
        let answer = self.ask(&["PSYNC", history, &next]).await?;
        let is_id =
            |id: &str| id.len() == ID_BYTES && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match Vec::from_iter(answer.split(' '))[..] {
            ["CONTINUE"] if received.is_some() => Ok(Offer::Rest(None)),
            ["CONTINUE", id] if received.is_some() && is_id(id) => Ok(Offer::Rest(Some(id.into()))),
            ["FULLRESYNC", id, offset]
                if is_id(id)
                    && let Ok(offset @ 0..) = offset.parse::<i64>() =>
            {
                Ok(Offer::Whole(id.into(), offset as u64))
            }
            _ => bail!("the source answers PSYNC with: {answer}"),
        }
    }

    /// Waits until the dump begins.
    pub async fn framing(&mut self) -> Result<Framing> {
        let line = self.line().await?;
        match (line.strip_prefix("$EOF:"), line.strip_prefix('$').map(str::parse)) {
            (Some(mark), _) if mark.len() == ID_BYTES => Ok(Framing::Mark(mark.into(), Vec::new())),
            (_, Some(Ok(len @ 1..))) => Ok(Framing::Length(len)),
            _ => bail!("the source sends no dump, but: {line}"),
        }
    }
}

impl Framing {
    /// How many of the next bytes belong to the dump, and whether it ends with those.
    pub fn take(&mut self, bytes: &[u8]) -> (usize, bool) {
        match self {
            Framing::Length(left) => {
                let taken = (*left).min(bytes.len() as u64);
                *left -= taken;
                (taken as usize, *left == 0)
            }
            Framing::Mark(mark, last) => {
                last.extend_from_slice(&bytes[bytes.len().saturating_sub(ID_BYTES)..]);
                last.drain(..last.len().saturating_sub(ID_BYTES));
                (bytes.len(), last == mark)
            }
        }
    }
}
