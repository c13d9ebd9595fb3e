//! Lets a repair tell the chunks of an earlier one, which was killed, from those of lost keys.
//!
//! Neither kind of chunk is in any segment's account, so both look like lost data. Before a repair
//! writes chunks, it therefore notes in a file which checkpoint it builds on and where its own
//! segments start. The note is ignored once there is a later checkpoint.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use crate::error::{Result, failed};
use crate::io::create_file;
use crate::offline::folder::REPAIR_NOTE;
use crate::offline::image::Image;
use crate::segment::{Directory, SegmentId};

/// Returns the first of the cold segments that only repairs have written.
pub fn begin(directory: &Directory, image: &Image) -> Result<SegmentId> {
    let (path, manifest) =
        (directory.disk.path().join(REPAIR_NOTE), &image.state.checkpoint.manifest);
    let basis = format!("{} {} ", manifest.checkpoint_number, manifest.checkpoint_bytes);
    let note = fs::read_to_string(&path).unwrap_or_default();
    let noted = note.strip_prefix(&basis).and_then(|id| id.strip_suffix('\n')?.parse().ok());
    if let Some(first) = noted.map(SegmentId).filter(|&first| first <= image.first_unwritten) {
        return Ok(first);
    }
    end(directory.disk.path())?;
    let written = create_file(&path).and_then(|mut file| {
        writeln!(file, "{basis}{}", image.first_unwritten.0).and_then(|()| file.sync_all())
    });
    written.map_err(failed("write", &path))?;
    directory.sync().map(|()| image.first_unwritten)
}

/// Removes the note, if there is one.
pub fn end(store: &Path) -> Result<()> {
    let path = store.join(REPAIR_NOTE);
    match fs::remove_file(&path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(failed("remove", &path)(cause)),
        _ => Ok(()),
    }
}
