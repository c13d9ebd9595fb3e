//! Takes a store out of its group.

use std::path::Path;

use super::existing_store;
use crate::api::{complete_install, discard_staged};
use crate::error::Result;
use crate::io::Access;
use crate::segment::{Directory, FileName};

/// Makes a member's store that of a single node, and says whether it was a member's. The node
/// forgets who it was, so it can never vote as its old self.
///
/// The store then has all entries of its log, whether or not the group had committed them, and lacks
/// those that had reached only other nodes.
pub fn detach(path: &Path) -> Result<bool> {
    let environment = existing_store(path, Access::ReadWrite)?;
    let directory = Directory::new(environment.disk, environment.seed);
    let was_member = directory.list()?.iter().any(|(name, _)| *name == FileName::Identity);
    complete_install(&directory)?;
    discard_staged(&directory)?;
    directory.remove(FileName::Identity)?;
    directory.sync().map(|()| was_member)
}
