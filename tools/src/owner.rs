//! Keeps a store readable by its daemon when root has worked on it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

/// Makes root the directory's owner for good, since new files are private to whoever makes them.
/// It must be called before any thread is started.
pub fn act_as_owner(dir: &Path) -> Result<()> {
    let Some(owner) = dir.metadata().ok().filter(|owner| geteuid().is_root() && owner.uid() != 0)
    else {
        return Ok(());
    };
    set_thread_groups(&[])
        .and_then(|()| set_thread_gid(Gid::from_raw(owner.gid())))
        .and_then(|()| set_thread_uid(Uid::from_raw(owner.uid())))
        .with_context(|| format!("cannot act as the owner of {}", dir.display()))
}
