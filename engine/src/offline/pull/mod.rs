//! Replaces the backup in a directory with a [`Snapshot`](crate::replication::Snapshot) of a running
//! store.
//!
//! The files are received beside the old backup, as a member of a group receives them, and those that
//! it has already are used again. The old backup counts until the new one has passed every check of
//! [`verify`](super::verify), so a file that only seemed to be the same does no harm.

mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use self::view::View;
use super::check::examine;
use super::finding::unless_damaged;
use super::{Effect, Finding, Progress, Store};
use crate::api::{
    FileId, Incoming, complete_install, decide, is_pulled, mark_as_pulled, staged_files,
    staged_name,
};
use crate::checkpoint::Manifest;
use crate::error::{Error, Result};
use crate::io::{Access, Backend, Scratch};
use crate::journal::Position;
use crate::runtime::{Environment, ensure_single};
use crate::segment::format::{Role, write_small};
use crate::segment::{Directory, FileName};

/// A locked directory that holds a backup, or is to get one.
pub struct PullTarget {
    store: Store,
    /// The segments of its backup, but for those that have failed a check.
    installed: BTreeSet<FileId>,
    /// Where its backup stands in the journal. A snapshot from before that is of another store, or of
    /// one that has lost its data, and may not replace it.
    reached: Option<Position>,
}

/// One snapshot on its way into a [`PullTarget`].
pub struct Pull<'t> {
    target: &'t mut PullTarget,
    incoming: Incoming,
    /// The files that it shares with the old backup.
    shared: Vec<FileId>,
}

/// What has become of a whole snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Checked {
    /// It has replaced the old backup.
    Installed {
        /// The length of its files.
        bytes: u64,
    },
    /// It has faults, so the old backup stays. The next pull fetches the faulty files anew.
    Faulty,
}

impl PullTarget {
    /// Locks or makes the directory. Only with `replaces_store` may it hold any other store than an
    /// earlier pull has left.
    pub fn open(path: &Path, replaces_store: bool) -> Result<Self> {
        let Environment { disk, clock, seed, .. } =
            Environment::system(path, Backend::Auto, Access::ReadWrite)?;
        let store =
            Store { directory: Arc::new(Directory::new(disk, seed)), now_ms: clock.unix_ms() };
        let directory = &store.directory;
        ensure_single(directory, Access::ReadWrite)?;
        if !is_pulled(directory) {
            if !replaces_store && !directory.list()?.is_empty() {
                return Err(Error::invalid(format!(
                    "{} holds a store that is no pulled backup, or has been opened for writing \
                     since; choose another directory, or overwrite it with --replace",
                    path.display()
                )));
            }
            mark_as_pulled(directory)?;
        }
        directory.remove_drafts()?;
        complete_install(directory)?;
        let mut installed = BTreeSet::new();
        for (name, _) in directory.list()? {
            if let FileName::Segment(id) = name {
                let opened = unless_damaged(FileId::read(directory, name, id.0, None))?;
                installed.extend(opened.map(|(id, _)| id));
            }
        }
        let reached = match !replaces_store && !installed.is_empty() {
            true => unless_damaged(Manifest::read(directory))?.map(|it| it.journal_start),
            false => None,
        };
        Ok(Self { store, installed, reached })
    }

    /// The files that need not be sent: those of its backup, and of pulls that broke off.
    pub fn files(&self) -> Result<Vec<FileId>> {
        let staged = staged_files(&self.store.directory)?;
        Ok(self.installed.iter().cloned().chain(staged).collect())
    }

    /// Begins to receive a snapshot that has the files of these names.
    pub fn begin(&mut self, names: &[String]) -> Result<Pull<'_>> {
        let incoming = Incoming::new(self.store.directory.clone(), names)?;
        Ok(Pull { target: self, incoming, shared: Vec::new() })
    }

    /// The directory as it will be once it has these files.
    fn preview(
        &self,
        manifest: &Manifest,
        staged: &[FileId],
        shared: &[FileId],
    ) -> Result<Directory> {
        let (directory, draft) = (&self.store.directory, self.store.directory.draft());
        write_small(directory, draft, Role::Manifest, &manifest.encode())?;
        let mut names = BTreeMap::from([(FileName::Manifest.to_string(), draft.to_string())]);
        names.extend(staged.iter().map(|id| (id.name.clone(), staged_name(id))));
        names.extend(shared.iter().map(|id| (id.name.clone(), id.name.clone())));
        let view = Arc::new(View { disk: directory.disk.clone(), names });
        Ok(Directory::new(Scratch::over(view), directory.secret()))
    }
}

impl Pull<'_> {
    /// Takes the next file, and says whether its bytes are needed.
    pub fn begin_file(&mut self, id: FileId) -> Result<bool> {
        if self.target.installed.contains(&id) {
            // An unchecked copy of it must not take its place.
            self.target.store.directory.remove(staged_name(&id))?;
            self.shared.push(id);
            return Ok(false);
        }
        self.incoming.begin_file(id)
    }

    /// Adds bytes to the file that was begun last.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.incoming.write(bytes)
    }

    /// Takes what the snapshot's `finish` has returned, checks the whole, and puts it in place.
    pub fn finish(
        self,
        manifest: &[u8],
        progress: &dyn Progress,
        mut report: impl FnMut(Finding),
    ) -> Result<Checked> {
        let Self { target, incoming, shared } = self;
        let (manifest, staged) = incoming.into_parts(manifest)?;
        if Some(manifest.journal_start) < target.reached {
            return Err(Error::invalid(
                "the server's store is at an earlier point than the backup, so it is another store or has \
                 lost its data; choose another directory, or overwrite the backup with --replace",
            ));
        }
        let (preview, mut faulty) = (target.preview(&manifest, &staged, &shared)?, BTreeSet::new());
        let mut note = |finding: Finding| {
            faulty.insert(finding.at.path.clone());
            report(finding);
        };
        if let Err(error) = examine(preview.into(), target.store.now_ms, progress, &mut note) {
            note(Finding::of(error, Effect::Nothing)?);
        }
        let (directory, files) = (&target.store.directory, [staged, shared].concat());
        if !faulty.is_empty() {
            for id in files.iter().filter(|id| faulty.contains(&directory.locate(&id.name, 0).path))
            {
                directory.remove(staged_name(id))?;
                target.installed.remove(id);
            }
            return directory.remove_drafts().map(|()| Checked::Faulty);
        }
        decide(directory, &manifest, &files)?;
        complete_install(directory)?;
        let bytes = files.iter().map(|id| id.bytes).sum();
        target.installed = files.into_iter().collect();
        Ok(Checked::Installed { bytes })
    }
}
