//! Backups beside the store, and on other machines.
//!
//! The argument of BACKUP is any name, so the subcommands are under another word.

mod pull;

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::{BackupInfo, Error};

use crate::command::prelude::*;
use crate::state::{Server, unix_time};
use crate::thread;

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT).union(Flags::NO_MULTI);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "generic", title: "Moving data", commands: &[
    Command::local("backup", -1, backup).with(ADMIN)
        .doc("[name]", "Makes a store of hard links under backups/ in the data directory, and returns its path."),
    Command::local("backups|list", 2, list).with(ADMIN)
        .doc("", "Lists those backups, each with the bytes that removing it would free."),
    Command::local("backups|remove", 3, remove).with(ADMIN)
        .doc("name", "Removes one, and returns whether it was there."),
    Command::local("backups|pull", -2, pull::pull).with(ADMIN)
        .doc("[file ...]", "Sends the store's files but for those named, as a series of replies. `forebay-tool backup` uses it."),
]};

/// Makes the reply outside the lock, on a thread that may block.
fn on_thread(
    caller: &mut Caller,
    work: impl FnOnce(Arc<Server>) -> Result<Reply, Error> + Send + 'static,
) -> Outcome {
    caller.defer(async move |server| {
        Ok(thread::run("forebay-backup", move || work(server)).await.map_err(Failure::err)??)
    });
    Ok(Reply::NOTHING)
}

fn backup(caller: &mut Caller, args: Args) -> Outcome {
    let name = match args.len() {
        1 => unix_time().as_millis().to_string(),
        2 => String::from_utf8_lossy(&args[1]).into_owned(),
        _ => return Err(Failure::arity("backup")),
    };
    on_thread(caller, move |server| {
        let path = server.engine.backup(&name)?;
        _ = server.backups.measure();
        let path = std::path::absolute(&path).unwrap_or(path);
        Ok(Bytes::from(path.into_os_string().into_encoded_bytes()).into())
    })
}

fn list(caller: &mut Caller, _: Args) -> Outcome {
    let describe = |backup: BackupInfo| {
        Reply::map([
            ("name", Reply::from(backup.name)),
            ("created-ms", backup.created_ms.into()),
            ("bytes", backup.bytes.into()),
            ("kept-bytes", backup.kept_bytes.into()),
        ])
    };
    on_thread(caller, move |server| Ok(Reply::each(server.backups.measure()?.backups, describe)))
}

fn remove(caller: &mut Caller, args: Args) -> Outcome {
    let name = String::from_utf8_lossy(&args[2]).into_owned();
    on_thread(caller, move |server| Ok(server.backups.remove(&name)?.into()))
}
