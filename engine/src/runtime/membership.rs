//! The part of opening a store that depends on whether it is a group's.

use std::collections::BTreeMap;
use std::sync::Arc;

use event_listener::Event;

use crate::checkpoint::Basis;
use crate::error::{Error, Result};
use crate::io::{Access, Mode};
use crate::journal::log::{Copies, Log, Member};
use crate::segment::mend::Unmended;
use crate::segment::{Directory, FileName, Identity, SegmentId};
use crate::tuning::replication::{RECENT_BYTES_MAX, RECENT_DIVISOR};
use crate::txn::State;

/// Refuses to change a member's store behind its group's back. It may be read, unless a snapshot has
/// replaced only some of its files.
pub(crate) fn ensure_single(directory: &Directory, access: Access) -> Result<()> {
    let is_member = match access {
        Access::ReadWrite => Identity::read(directory)?.is_some_and(|it| it.group.is_some()),
        Access::ReadOnly => directory.list()?.iter().any(|(name, _)| *name == FileName::Plan),
    };
    if is_member {
        let path = directory.disk.path().display();
        if Identity::read(directory)?.is_none() {
            return Err(Error::invalid(format!(
                "a new backup was being put in place in {path}; starting the daemon there, or \
                 running `forebay-tool backup` again, completes that"
            )));
        }
        return Err(Error::invalid(format!(
            "{path} belongs to a member of a group; start it as that, or take it out of the group \
             for good with `forebay-tool detach {path}`"
        )));
    }
    Ok(())
}

/// Makes the state that a checkpoint held a follower's, and finds the entries after it. `files` are
/// the segments' lengths.
pub(super) fn join(
    state: &mut State,
    directory: &Arc<Directory>,
    files: &BTreeMap<SegmentId, u64>,
    (changed, copies, mut unmended): (Arc<Event>, Option<Copies>, Unmended),
) -> Result<Arc<Log>> {
    let outline = state.checkpoint.manifest.log.clone().expect("a follower's manifest has a log");
    let (tip, ledger) = (outline.tip(), &mut state.dataset.ledger);
    let recent_bytes_max = (state.options.memory_bytes / RECENT_DIVISOR).min(RECENT_BYTES_MAX);
    let sizes = (state.journal.segment_bytes(), recent_bytes_max);
    let log =
        Arc::new(Log::recover(directory.clone(), outline, sizes, (changed, copies.as_ref()))?);
    if let Some(copies) = copies {
        unmended.retain(|(file, _)| directory.open(file, Mode::Read).is_ok());
        _ = directory.mender.set(copies.into_mender(Arc::downgrade(&log), unmended));
    }
    let bytes = files.get(&tip.end.segment()).copied().unwrap_or_default();
    ledger.liveness.set_journal_bytes(tip.end.segment(), bytes);
    state.checkpoint.basis = Some(Basis::new(ledger, directory));
    state.journal.join(Member::new(log.clone(), tip));
    Ok(log)
}
