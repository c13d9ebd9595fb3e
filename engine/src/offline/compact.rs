//! Shrinks a store to its live bytes.

use std::path::Path;

use super::image::Image;
use super::{Progress, Store, import};
use crate::error::Result;
use crate::io::Access;
use crate::options::Options;

/// Drops all that is dead, and returns the size of the files before and after. With a zstd level
/// every segment is compressed anew. It needs free space for a checkpoint, a segment, and the keys
/// that do not fit in memory. Deleted and expired keys stay in an index that has no room for a copy.
pub fn compact(path: &Path, level: Option<i32>, progress: &dyn Progress) -> Result<(u64, u64)> {
    Options { compression: level.unwrap_or(0), ..Options::default() }.validate()?;
    let store = Store::open(path, Access::ReadWrite)?;
    let directory = store.directory.clone();
    // Loading may add files already.
    let (before, mut fault) = (directory.file_bytes()?, None);
    let mut image = Image::load(directory, store.now_ms, progress, &mut |finding| {
        fault.get_or_insert(finding);
    })?;
    if let Some(fault) = fault {
        return Err(fault.at.damaged(fault.problem));
    }

    import::discard_stage(path)?;
    image.remove_unwanted_files()?;
    image.drop_garbage();
    image.drop_stored_garbage(progress)?;
    image.save(progress)?;
    let accounts = image.state.dataset.ledger.liveness.accounts().iter();
    let wasteful =
        accounts.filter(|(_, account)| level.is_some() || account.held_bytes > account.live_bytes);
    let ids: Vec<_> = wasteful.map(|(id, _)| *id).collect();
    image.rewrite(&ids, level, progress)?;
    Ok((before, store.directory.file_bytes()?))
}
