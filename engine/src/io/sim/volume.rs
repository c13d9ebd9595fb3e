//! The names and the space of a simulated directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use fastrand::Rng;
use rustix::io::Errno;

use super::image::Contents;
use crate::io::BLOCK_BYTES;

pub(super) type InodeId = u64;
type Names = BTreeMap<String, InodeId>;

#[derive(Clone, Default)]
pub(super) struct Inode {
    pub(super) contents: Contents,
    /// The name that it had last.
    pub(super) name: String,
    pub(super) handles: usize,
    pub(super) linked: bool,
}

/// A creation, a rename or a removal. It happens whole or not at all.
#[derive(Clone)]
struct NameChange {
    inode: InodeId,
    from: Option<String>,
    to: Option<String>,
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        if self.from.is_some() {
            names.retain(|_, inode| *inode != self.inode);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.inode);
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Volume {
    inodes: BTreeMap<InodeId, Inode>,
    next_inode: InodeId,
    names: Names,
    durable_names: Names,
    unsynced: Vec<NameChange>,
}

impl Volume {
    pub(super) fn find(&self, name: &str) -> io::Result<InodeId> {
        Ok(*self.names.get(name).ok_or(Errno::NOENT)?)
    }

    pub(super) fn inode(&mut self, id: InodeId) -> &mut Inode {
        (self.inodes.get_mut(&id)).expect("an inode outlives its names and handles")
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Inode> {
        self.names.values().map(|id| &self.inodes[id])
    }

    /// The space of the files that have a name or are open.
    pub(super) fn used_bytes(&self) -> u64 {
        (self.inodes.iter())
            .filter(|(id, inode)| inode.handles > 0 || self.names.get(&inode.name) == Some(id))
            .map(|(_, inode)| inode.contents.visible.len().next_multiple_of(BLOCK_BYTES) as u64)
            .sum()
    }

    pub(super) fn create(&mut self, name: &str) -> io::Result<InodeId> {
        if self.names.contains_key(name) {
            return Err(Errno::EXIST.into());
        }
        let inode = self.next_inode;
        self.next_inode += 1;
        self.inodes.insert(inode, Inode::default());
        self.change(inode, None, Some(name));
        Ok(inode)
    }

    /// Renames a file, or with `None` removes it.
    pub(super) fn rename(&mut self, from: &str, to: Option<&str>) -> io::Result<()> {
        self.change(self.find(from)?, Some(from), to);
        Ok(())
    }

    fn change(&mut self, inode: InodeId, from: Option<&str>, to: Option<&str>) {
        let [from, to] = [from, to].map(|name| name.map(str::to_owned));
        if let Some(to) = &to {
            self.inode(inode).name.clone_from(to);
        }
        let change = NameChange { inode, from, to };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub(super) fn sync_names(&mut self) {
        self.unsynced.clear();
        self.durable_names.clone_from(&self.names);
        let named: BTreeSet<_> = self.names.values().collect();
        (self.inodes).retain(|id, inode| inode.handles > 0 || named.contains(id));
    }

    pub(super) fn close_all(&mut self) {
        for inode in self.inodes.values_mut() {
            inode.handles = 0;
        }
    }

    pub(super) fn lose_unsynced(&mut self, rng: &mut Rng) {
        let kept_in_four = rng.u8(..=4);
        self.names.clone_from(&self.durable_names);
        for change in &self.unsynced {
            if rng.u8(..4) < kept_in_four {
                change.apply(&mut self.names);
            }
        }
        self.sync_names();
        for (name, id) in self.names.clone() {
            let inode = self.inode(id);
            inode.name = name;
            inode.contents.lose_unsynced(rng);
        }
    }
}
