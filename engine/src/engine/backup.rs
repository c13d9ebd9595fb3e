//! A copy of a running store that costs only hard links.
//!
//! A linked file is never recycled or overwritten, and compaction replaces a name and not its
//! bytes. The journal's current file is copied, since what is added to it would count.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Engine;
use crate::error::{Error, Location, Result};
use crate::log::FileName;

/// The folder within a store that holds its backups.
const BACKUPS: &str = "backups";
const NAME_BYTES_MAX: usize = 100;

impl Engine {
    /// Makes `backups/NAME` in the store's directory a store of its own that holds every
    /// transaction so far, and returns its path. This blocks while it takes a checkpoint.
    pub fn backup(&self, name: &str) -> Result<PathBuf> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if name.is_empty()
            || name.len() > NAME_BYTES_MAX
            || name.starts_with('.')
            || !name.bytes().all(is_plain)
        {
            return Err(Error::invalid(format!(
                "a backup's name is 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' or '-', and \
                 does not start with '.'"
            )));
        }
        let backups = self.shared.directory.disk.path().join(BACKUPS);
        // No name can collide with this one, and only one backup is made at a time.
        let (draft, path) = (backups.join(".unfinished"), backups.join(name));
        pollster::block_on(self.checkpoint())?;
        self.shared.background.with_files_at_rest(|| {
            if path.symlink_metadata().is_ok() {
                return Err(Error::invalid(format!("the backup {} exists", path.display())));
            }
            // There is a draft only after a crash.
            _ = fs::remove_dir_all(&draft);
            let made = self.link_checkpoint(&draft).and_then(|()| {
                fs::rename(&draft, &path).map_err(failed("rename", &draft))?;
                sync_folder(&backups).and_then(|()| self.shared.directory.sync())
            });
            made.inspect_err(|_| _ = fs::remove_dir_all(&draft))
        })?;
        Ok(path)
    }

    fn link_checkpoint(&self, to: &Path) -> Result<()> {
        let manifest = self.shared.state.lock().books.manifest.clone();
        let (from, end) = (self.shared.directory.disk.path(), manifest.journal_start);
        let names = self.shared.directory.list()?.into_iter().map(|(name, _)| name);
        let is_whole = |name: &FileName| match *name {
            FileName::Manifest => true,
            FileName::Checkpoint(number) => number == manifest.checkpoint_number,
            FileName::Segment(id) => id.is_cold() || id < end.segment(),
            FileName::Ballast | FileName::Draft(_) => false,
        };
        link_files(from, to, names.filter(is_whole))?;
        let name = FileName::Segment(end.segment()).to_string();
        copy_start(&from.join(&name), &to.join(&name), end.offset().into())
            .map_err(failed("copy", &to.join(name)))?;
        sync_folder(to)
    }
}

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

fn sync_folder(path: &Path) -> Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).map_err(failed("sync", path))
}

/// Describes a failed call on a path.
pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let at = Location { path: path.into(), offset: 0 };
    move |cause| at.failed(action, cause)
}
