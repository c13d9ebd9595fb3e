//! The server's side of `forebay-tool backup`.
//!
//! The request names the files that the client has. The answer is a series of replies, so that neither
//! side waits for the other, and an error can stand in place of any of them:
//!
//! ```text
//! [bytes, names, origin]  the most that the files take, their names with spaces between, and the
//!                         store's ID or an empty string
//! +file ID                for each file; unless the request named it, its bytes follow in strings
//! +end                    followed by a string with the manifest
//! ```
//!
//! All that a pull holds is a [`Snapshot`] on its own thread, which ends when the connection does.
//! Like any long reply's, it gives way when the disk is short.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use forebay_engine::replication::{FileId, Snapshot};
use forebay_engine::{Backups, Error};

use crate::command::arguments::excerpt;
use crate::command::piped::{self, Sink};
use crate::command::prelude::*;
use crate::state::Server;
use crate::tuning::{PULL_CHUNK_BYTES, PULL_MEMORY_BYTES, PULLS_MAX};

pub(super) fn pull(caller: &mut Caller, args: Args) -> Outcome {
    let parse = |id: &[u8]| {
        let parsed = str::from_utf8(id).ok().and_then(FileId::parse);
        parsed.ok_or_else(|| Failure::err(format_args!("'{}' is no ID of a file", excerpt(id))))
    };
    let known = args.skip(2).iter().map(parse).collect::<Result<BTreeSet<_>, _>>()?;
    let server = Arc::clone(&caller.server);
    if server.upstream.is_loading() {
        return Err(Failure::LOADING);
    }
    let turn = Arc::clone(&server.pulls).try_acquire_owned().map_err(|_| {
        Failure::err(format_args!("{PULLS_MAX} backups are being sent; try again when one is done"))
    })?;
    piped::spawn("forebay-backup", move |mut sink| {
        let outcome = send_backup(&server, &known, &mut sink);
        drop(turn);
        if let Err(error) = outcome {
            sink.refuse("cannot send a backup", error);
        }
    })
}

fn send_backup(server: &Server, known: &BTreeSet<FileId>, sink: &mut Sink) -> Result<()> {
    server.engine.block_on(server.engine.announce_memory(PULL_MEMORY_BYTES));
    let origin = origin(server)?;
    let snapshot = server.engine.snapshot()?;
    // A new dump may have begun to replace the keys before the checkpoint.
    anyhow::ensure!(!server.upstream.is_loading(), "the copy of the source is not whole yet");
    let sent_bytes =
        send_files(snapshot, &origin, known, sink).map_err(|error| match error.downcast_ref() {
            Some(Error::DiskFull(limit)) => {
                anyhow!("{limit}, so the files that it kept were given up")
            }
            _ => error,
        })?;
    tracing::info!(sent_bytes, "sent a backup");
    Ok(())
}

/// The store's ID, which it gets at its first pull. A disk that is too full for that must not keep it
/// from being backed up.
fn origin(server: &Server) -> Result<Bytes, Error> {
    let find_or_make = |txn: &mut Txn| match txn.property(Backups::ORIGIN_PROPERTY)? {
        Some(origin) => Ok(origin),
        None => {
            let origin = Bytes::from(format!("{:032x}", fastrand::u128(..)));
            txn.set_property(Backups::ORIGIN_PROPERTY, (&origin).into()).map(|()| origin)
        }
    };
    match server.engine.transact(find_or_make) {
        Err(Error::DiskFull(_)) => Ok(Bytes::new()),
        outcome => outcome,
    }
}

fn send_files(
    mut snapshot: Snapshot,
    origin: &[u8],
    known: &BTreeSet<FileId>,
    sink: &mut Sink,
) -> Result<u64> {
    sink.send(format!("*3\r\n:{}\r\n", snapshot.bytes()?).into())?;
    send_string(sink, snapshot.names().join(" ").as_bytes())?;
    send_string(sink, origin)?;
    let mut sent_bytes = 0;
    while let Some(file) = snapshot.next_file()? {
        sink.send(format!("+file {}\r\n", file.id()).into())?;
        let bytes = if known.contains(file.id()) { 0 } else { file.id().bytes };
        for offset in (0..bytes).step_by(PULL_CHUNK_BYTES) {
            send_string(sink, &file.read(offset, PULL_CHUNK_BYTES)?)?;
        }
        sent_bytes += bytes;
    }
    let manifest = snapshot.finish()?;
    sink.send("+end\r\n".into())?;
    send_string(sink, &manifest).map(|()| sent_bytes)
}

fn send_string(sink: &mut Sink, bytes: &[u8]) -> Result<()> {
    let length = format!("${}\r\n", bytes.len());
    Ok(sink.send([length.as_bytes(), bytes, b"\r\n"].concat().into())?)
}
