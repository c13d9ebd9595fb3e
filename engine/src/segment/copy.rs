//! Copies a store's files to another folder, for backups, repairs and imports.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use super::FileName;
use crate::error::{Result, failed};

/// Makes a folder of hard links. A dead segment may be recycled meanwhile, and is passed over.
pub(crate) fn link_files(
    from: &Path,
    to: &Path,
    names: impl Iterator<Item = FileName>,
) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(to).map_err(failed("create", to))?;
    for name in names.map(|name| name.to_string()) {
        match fs::hard_link(from.join(&name), to.join(&name)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            linked => linked.map_err(failed("make a hard link to", &from.join(name)))?,
        }
    }
    sync_folder(to)
}

/// Copies up to `len` bytes to a new file, and syncs it.
pub(crate) fn copy_start(from: &Path, to: &Path, len: u64) -> io::Result<File> {
    let mut copy = OpenOptions::new().write(true).create_new(true).mode(0o600).open(to)?;
    io::copy(&mut File::open(from)?.take(len), &mut copy)?;
    copy.sync_all().map(|()| copy)
}

/// Makes the names in a folder durable.
pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(failed("sync", path))
}
