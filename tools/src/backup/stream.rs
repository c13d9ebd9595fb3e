//! The answer to `BACKUPS PULL`, read on a thread of its own so that the network and the disk work at
//! the same time.

use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use forebay_engine::replication::FileId;
use redis::{Client, Connection, FromRedisValue, Value, cmd};

use crate::remote;

/// How many pieces may wait for the disk. The server's are half a megabyte, so the next segment can
/// arrive while the last is synced.
const PIECES_AHEAD: usize = 64;
/// How long the server may be silent. It takes a checkpoint before it answers.
const SILENCE_MAX: Duration = Duration::from_secs(300);

/// What follows the names of the files.
pub enum Piece {
    File(FileId),
    /// The next bytes of that file.
    Bytes(Vec<u8>),
    /// The last piece, with the manifest.
    End(Vec<u8>),
}

pub struct Stream {
    /// The most that all the files take.
    pub bytes: u64,
    pub names: Vec<String>,
    /// The ID of the server's store, which is empty if it has none.
    pub origin: Vec<u8>,
    pieces: Receiver<Result<Piece>>,
}

impl Stream {
    /// Asks for a new backup, without the bytes of the `known` files.
    pub fn request(mut connection: Connection, known: &[FileId]) -> Result<Self> {
        let known = Vec::from_iter(known.iter().map(FileId::to_string));
        let request = cmd("BACKUPS").arg("PULL").arg(known).get_packed_command();
        connection.send_packed_command(&request).map_err(lost)?;
        let (bytes, names, origin) =
            <(u64, String, Vec<u8>)>::from_redis_value(receive(&mut connection)?)?;
        let (sender, pieces) = sync_channel(PIECES_AHEAD);
        std::thread::Builder::new().spawn(move || {
            loop {
                let piece = next_piece(&mut connection);
                let is_last = matches!(piece, Ok(Piece::End(_)) | Err(_));
                if sender.send(piece).is_err() || is_last {
                    return;
                }
            }
        })?;
        Ok(Self { bytes, names: names.split(' ').map(Into::into).collect(), origin, pieces })
    }

    pub fn next_piece(&self) -> Result<Piece> {
        self.pieces.recv()?
    }
}

pub fn connect(client: &Client) -> Result<Connection> {
    remote::reach(client, Some(SILENCE_MAX))
}

/// The cause is left out of the chain, where a broken pipe would pass for a closed standard output.
fn lost(error: redis::RedisError) -> anyhow::Error {
    anyhow!("the connection was lost: {error}")
}

fn receive(connection: &mut Connection) -> Result<Value> {
    match connection.recv_response().map_err(lost)? {
        Value::ServerError(error) => {
            let details = error.details().unwrap_or_default();
            if details.starts_with("unknown command") {
                bail!("the server is no forebay, or a release that cannot send backups");
            }
            bail!("the server answered {} {details}", error.code())
        }
        reply => Ok(reply),
    }
}

fn next_piece(connection: &mut Connection) -> Result<Piece> {
    let piece = match receive(connection)? {
        Value::BulkString(bytes) => Some(Piece::Bytes(bytes)),
        Value::SimpleString(line) if line == "end" => {
            Some(Piece::End(Vec::from_redis_value(receive(connection)?)?))
        }
        Value::SimpleString(line) => {
            line.strip_prefix("file ").and_then(FileId::parse).map(Piece::File)
        }
        _ => None,
    };
    piece.context("the server has sent something that is no part of a backup")
}
