//! Copies a store's files to another folder, for backups, repairs and imports.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use super::FileName;
use crate::error::{Result, failed};
use crate::io::{create_file, create_folder};

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Makes a folder of hard links. A dead segment may be recycled meanwhile, and is passed over.
pub(crate) fn link_files(
    from: &Path,
    to: &Path,
    names: impl Iterator<Item = FileName>,
) -> Result<()> {
    create_folder(to).map_err(failed("create", to))?;
    for name in names.map(|name| name.to_string()) {
        let link = || fs::hard_link(from.join(&name), to.join(&name));
        // A link also fails if the file is replaced at that moment, as the last cold one may be.
        match link().or_else(|_| link()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            linked => linked.map_err(failed("make a hard link to", &from.join(name)))?,
        }
    }
    sync_folder(to)
}

/// Copies up to `len` bytes to a new file, and syncs it.
///
/// The bytes are read and written, since on XFS and btrfs `io::copy` makes the two files share
/// their blocks. Overwriting either would then need new space, and fail on a full disk.
pub(crate) fn copy_start(from: &Path, to: &Path, len: u64) -> io::Result<File> {
    let mut source = BufReader::with_capacity(COPY_BUFFER_BYTES, File::open(from)?.take(len));
    let mut copy = create_file(to)?;
    while !source.fill_buf()?.is_empty() {
        copy.write_all(source.buffer())?;
        source.consume(source.buffer().len());
    }
    copy.sync_all().map(|()| copy)
}

/// Makes the names in a folder durable.
pub(crate) fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(failed("sync", path))
}
