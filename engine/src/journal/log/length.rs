//! Tells a member's journal file that has lost its end from one whose log ends there.
//!
//! A node that took the rest for the whole would forget entries that it has acknowledged, and could help
//! to elect a leader without them. So before a member writes records to a file, it durably makes that a
//! few bytes longer than a number of blocks. Whatever else shortens the file is unlikely to keep to that.

use super::Tip;
use crate::error::Result;
use crate::io::{BLOCK_BYTES, Mode};
use crate::journal::Position;
use crate::segment::{Directory, FileName, SegmentId};

/// Too few for a record's header.
const EXTRA_BYTES: u64 = 8;

/// The length for a file with as many whole blocks as `bytes` has.
pub(in crate::journal) fn marked(bytes: u64) -> u64 {
    bytes - bytes % BLOCK_BYTES as u64 + EXTRA_BYTES
}

/// Checks the files from the log's last entry to where the search for more has stopped.
pub(super) fn check(
    directory: &Directory,
    checkpoint: Tip,
    last: Tip,
    stop: Position,
) -> Result<()> {
    // A closed segment may be a single node's.
    for number in last.end.segment_number() + u32::from(last.is_closed())..=stop.segment_number() {
        let file = directory.open(FileName::Segment(SegmentId::hot(number)), Mode::Read)?;
        let bytes = file.size()?;
        let has_come_with_snapshot = Position::new(number, bytes as u32) == checkpoint.end;
        if bytes != marked(bytes) && !has_come_with_snapshot {
            return Err(file.at(bytes).damaged("the file is cut short"));
        }
    }
    Ok(())
}
