//! What a store holds, and where.

use std::cmp::Reverse;
use std::path::Path;

use super::image::{Image, keys};
use super::{Finding, KeyName, Progress, Store};
use crate::error::Result;
use crate::io::{Access, BLOCK_BYTES};
use crate::keyspace::{Db, Kind, Object};
use crate::segment::FileName;
use crate::segment::format::span;
use crate::segment::liveness::Account;
use crate::sequence::{Sequence, Summary};
use crate::types::layout;

/// The answer of [`inspect`]. Keys that were deleted or have expired count as dead.
#[derive(Debug, Clone)]
pub struct Overview {
    /// The checkpoint's file, if one has been taken.
    pub checkpoint: Option<String>,
    /// How much of that file counts.
    pub checkpoint_bytes: u64,
    /// When it was taken, in Unix milliseconds.
    pub checkpoint_ms: u64,
    /// The file and offset at which the journal takes over.
    pub journal_start: (String, u64),
    /// The commits after that. A store that was stopped cleanly has none.
    pub commits: u64,
    /// How many keys each database has, and how many of them expire.
    pub keyspace: [(u64, u64); Db::COUNT],
    /// The size of all files.
    pub file_bytes: u64,
    /// An estimate of what [`compact`](super::compact) would free, before any compression.
    pub reclaimable_bytes: u64,
    /// The segments that the checkpoint or the journal has.
    pub segments: Vec<SegmentUse>,
    /// The keys with the most bytes, the largest first.
    pub largest: Vec<KeySize>,
}

/// How full a segment is.
#[derive(Debug, Clone)]
pub struct SegmentUse {
    /// Its file.
    pub name: String,
    /// The file's length.
    pub file_bytes: u64,
    /// An estimate of the part that no key needs.
    pub dead_bytes: u64,
    /// The values or chunks that keys need.
    pub live_records: u64,
}

/// How large a key is.
#[derive(Debug, Clone)]
pub struct KeySize {
    /// Which key.
    pub key: KeyName,
    /// Its elements, fields, members or entries.
    pub len: u64,
    /// The length of its values. Fields and members are not values.
    pub bytes: u64,
    /// The part of that which is in the value log.
    pub offloaded_bytes: u64,
    /// How long it has left to live.
    pub ttl_ms: Option<u64>,
}

/// Describes a store, with up to `keys_max` of the keys that `is_wanted` accepts. It reads no
/// values, so `report` gets only the faults that would keep the store from starting or hide keys.
pub fn inspect(
    path: &Path,
    keys_max: usize,
    is_wanted: impl Fn(&KeyName) -> bool,
    progress: &dyn Progress,
    mut report: impl FnMut(Finding),
) -> Result<Overview> {
    let store = Store::open(path, Access::ReadOnly)?;
    let directory = store.directory.clone();
    let mut image = Image::load(directory, store.now_ms, progress, &mut report)?;
    let has_garbage = image.drop_garbage();
    let KeyCounts { keyspace, largest, expired_bytes, has_gaps } =
        count_keys(&image, keys_max, is_wanted, progress);
    // An index that cannot be read makes the recount fail, which reports it.
    if (has_garbage || expired_bytes > 0 || has_gaps)
        && let Err(error) = image.recount(image.now_ms, progress)
    {
        report(Finding::of(error, super::Effect::Nothing)?);
    }

    let (accounts, none) = (image.state.dataset.ledger.liveness.accounts(), Account::default());
    let segments = image.segments.iter().map(|(id, &file_bytes)| {
        let account = accounts.get(id).unwrap_or(&none);
        SegmentUse {
            name: FileName::Segment(*id).to_string(),
            file_bytes,
            dead_bytes: dead_bytes(account, file_bytes),
            live_records: account.live_slots.into(),
        }
    });
    let segments: Vec<_> = segments.collect();
    let live_bytes: u64 = segments.iter().map(|used| used.file_bytes - used.dead_bytes).sum();
    let (manifest, file_bytes) = (&image.state.checkpoint.manifest, image.directory.file_bytes()?);
    let (number, start) = (manifest.checkpoint_number, manifest.journal_start);
    let spilled = accounts.range(image.first_unwritten..).filter(|(id, _)| id.is_cold());
    let spilled_bytes: u64 = spilled.map(|(_, account)| account.live_bytes).sum();
    // Besides the segments, a compacted store has a checkpoint, the manifest and an empty journal.
    let kept_bytes = (live_bytes + spilled_bytes).saturating_sub(expired_bytes)
        + image.state.dataset.keyspace.heap_bytes() as u64
        + 4 * BLOCK_BYTES as u64;
    Ok(Overview {
        checkpoint: (number > 0).then(|| FileName::Checkpoint(number).to_string()),
        checkpoint_bytes: manifest.checkpoint_bytes,
        checkpoint_ms: manifest.time_ms,
        journal_start: (FileName::Segment(start.segment()).to_string(), start.offset().into()),
        commits: image.commits,
        keyspace,
        file_bytes,
        reclaimable_bytes: file_bytes.saturating_sub(kept_bytes),
        segments,
        largest,
    })
}

/// Dead bytes are those that compaction would not keep. It keeps the file's header, and each live
/// record with its frame and its index entry.
fn dead_bytes(account: &Account, file_bytes: u64) -> u64 {
    if account.live_slots == 0 {
        return file_bytes;
    }
    let frames = u64::from(account.live_slots) * (span(1) as u64) + BLOCK_BYTES as u64;
    account.wasted_bytes().saturating_sub(frames).min(file_bytes)
}

/// What a pass over all keys finds.
#[derive(Default)]
struct KeyCounts {
    keyspace: [(u64, u64); Db::COUNT],
    largest: Vec<KeySize>,
    /// About what the expired keys take in the indexes.
    expired_bytes: u64,
    /// Whether keys are left out, since their part of an index is damaged.
    has_gaps: bool,
}

fn count_keys(
    image: &Image,
    keys_max: usize,
    is_wanted: impl Fn(&KeyName) -> bool,
    progress: &dyn Progress,
) -> KeyCounts {
    progress.begin("counting keys", None);
    let (keyspace, mut counts) = (&image.state.dataset.keyspace, KeyCounts::default());
    let keep_largest = |keys: &mut Vec<KeySize>| {
        keys.sort_by_key(|size| Reverse((size.bytes, size.len)));
        keys.truncate(keys_max);
    };
    for key in keys(keyspace, &image.fetcher, progress) {
        counts.has_gaps |= key.is_err();
        let Ok(key) = key else { continue };
        let (Some(name), object) = (key.name(keyspace), &key.open.object) else { continue };
        if key.has_expired(keyspace, image.now_ms) {
            let packed_bytes: usize = object.parts().iter().map(Sequence::packed_bytes).sum();
            counts.expired_bytes += (name.name.len() + packed_bytes + 1) as u64;
            continue;
        }
        if object.kind != Kind::Queue {
            let (all, expiring) = &mut counts.keyspace[name.db.index()];
            *all += 1;
            *expiring += u64::from(object.deadline.is_some());
        }
        counts.largest.extend(is_wanted(&name).then(|| measure(name, object, image.now_ms)));
        if counts.largest.len() > keys_max.saturating_mul(2).max(1024) {
            keep_largest(&mut counts.largest);
        }
    }
    keep_largest(&mut counts.largest);
    counts
}

fn measure(key: KeyName, object: &Object, now_ms: u64) -> KeySize {
    let total = object.parts().iter().fold(Summary::default(), |sum, part| sum + part.summary());
    let deadline = object.deadline.filter(|_| object.kind != Kind::Queue);
    KeySize {
        key,
        len: layout::len(object),
        bytes: total.bytes,
        offloaded_bytes: total.offloaded_bytes,
        ttl_ms: deadline.map(|deadline| deadline.saturating_sub(now_ms)),
    }
}
