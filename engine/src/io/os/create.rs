//! Makes files and folders that are private to their owner.
//!
//! What root makes in another user's folder is given to that user. Otherwise one run under `sudo`
//! would leave a store that its own user cannot open. All that a store holds is created here.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Once;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};

/// Makes an empty file, open for reading and writing. Fails if the name exists.
pub(crate) fn create_file(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    inherit_owner(path);
    Ok(file)
}

/// Makes a folder and its missing parents, and returns how many folders that was.
pub(crate) fn create_folder(path: &Path) -> io::Result<usize> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
    for folder in missing.iter().rev() {
        match DirBuilder::new().mode(0o700).create(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => {}
            made => made.map(|()| inherit_owner(folder))?,
        }
    }
    Ok(missing.len())
}

/// Gives a file that root has just made to the owner of its folder. For any other user this does
/// nothing. Where root may not give files away, as in some containers, it logs a warning.
pub fn inherit_owner(path: &Path) {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return;
    };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    if let Ok(folder) = rustix::fs::open(Path::new(".").join(folder), flags, Mode::empty()) {
        inherit_owner_at(folder.as_fd(), name.as_ref());
    }
}

/// [`inherit_owner`] for a name in an open folder.
pub(super) fn inherit_owner_at(folder: BorrowedFd, name: &Path) {
    static WARNING: Once = Once::new();
    if is_root_in_foreign_folder(folder)
        && let Err(error) = change_owner(folder, name)
    {
        WARNING.call_once(|| {
            tracing::warn!(
                "cannot give {} to the owner of its folder: {error}; new files stay root's, so \
                 run `chown -R` before that user opens the store",
                name.display()
            );
        });
    }
}

/// Whether this process is root, and `folder` belongs to another user.
pub(super) fn is_root_in_foreign_folder(folder: BorrowedFd) -> bool {
    geteuid().is_root()
        && rustix::fs::fstat(folder).is_ok_and(|stat| stat.st_uid != Uid::ROOT.as_raw())
}

/// Fails if root would leave files in a shared folder that the user of its store cannot open.
/// That user is told by the owner of the file `existing`.
pub(super) fn check_inheritance(folder: BorrowedFd, existing: &str) -> io::Result<()> {
    let (Ok(shared), Ok(file)) = (
        rustix::fs::fstat(folder),
        rustix::fs::statat(folder, existing, AtFlags::SYMLINK_NOFOLLOW),
    ) else {
        return Ok(());
    };
    let is_shared = Mode::from_raw_mode(shared.st_mode).intersects(Mode::WGRP | Mode::WOTH);
    let user = file.st_uid;
    if geteuid().is_root() && is_shared && ![Uid::ROOT.as_raw(), shared.st_uid].contains(&user) {
        let message = format!(
            "the store is user {user}'s but the directory is not, so that user could not open \
             what root makes there; run as that user, or give both one owner with `chown -R`"
        );
        return Err(io::Error::new(ErrorKind::PermissionDenied, message));
    }
    Ok(())
}

fn change_owner(folder: BorrowedFd, name: &Path) -> Result<(), Errno> {
    // Without this capability, root could not open its own files again once they are given away.
    if !capabilities(None)?.effective.contains(CapabilitySet::DAC_OVERRIDE) {
        return Err(Errno::PERM);
    }
    // The folder's owner could replace the name with a link to some other file of root's. So
    // symbolic links are not followed, and a file that has a second name is left alone.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let entry = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    let stat = rustix::fs::fstat(&entry)?;
    let has_other_name = stat.st_nlink > 1 && !FileType::from_raw_mode(stat.st_mode).is_dir();
    if stat.st_uid != Uid::ROOT.as_raw() || has_other_name {
        return Ok(());
    }
    let owner = rustix::fs::fstat(folder)?;
    let (user, group) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
    rustix::fs::chownat(&entry, "", Some(user), Some(group), AtFlags::EMPTY_PATH)
}
