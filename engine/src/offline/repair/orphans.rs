//! Gathers the values that are intact and were live, but that no key leads to any more.

use super::LOST_AND_FOUND;
use super::index::is_index_leaf;
use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::offline::Progress;
use crate::offline::finding::unless_damaged;
use crate::offline::image::Image;
use crate::offline::records::is_operations;
use crate::segment::format::{FIRST_OFFSET, Record, Segment};
use crate::segment::liveness::{Account, Liveness};
use crate::segment::{Address, Blob, SegmentId};
use crate::sequence::{Content, End, Entry, Packed};
use crate::txn::OwnedEntry;
use crate::types::{ELEMENTS, stamp};

/// The list of found values is spilled to disk whenever it takes this much memory.
const SPILL_BYTES: usize = 4 << 20;

/// Appends such values to [`LOST_AND_FOUND`] in the order of their records, and counts them. Cold
/// segments from `first_own` on are skipped, since an earlier repair wrote them from the same data.
pub fn gather(
    image: &mut Image,
    reached: &Liveness,
    first_own: SegmentId,
    progress: &dyn Progress,
) -> Result<u64> {
    let none = Account::default();
    let reached = |id| reached.accounts().get(&id).unwrap_or(&none);
    let accounts = image.state.dataset.ledger.liveness.accounts();
    // A segment whose account is lost may hold anything.
    let has_orphans = |&(id, _): &(SegmentId, u64)| match accounts.get(&id) {
        Some(account) => account.live_slots > reached(id).live_slots,
        None => !id.is_cold() || id < first_own,
    };
    let segments = image.segments.iter().map(|(&id, &bytes)| (id, bytes));
    let segments: Vec<_> = segments
        .filter(has_orphans)
        .map(|(id, bytes)| (id, bytes, accounts.get(&id).cloned()))
        .collect();
    progress.begin("gathering lost values", Some(segments.iter().map(|(_, bytes, _)| bytes).sum()));

    let mut count = 0;
    for (id, bytes, account) in segments {
        if let Some(segment) = unless_damaged(Segment::open(&image.directory, id))? {
            let is_orphan = |address: &Address| {
                account.as_ref().is_none_or(|account| account.is_live(address.slot))
                    && !reached(id).is_live(address.slot)
            };
            segment.scanner(FIRST_OFFSET.into())?.for_each_intact(|record| {
                let orphan = record.address(id).filter(is_orphan);
                orphan.map_or(Ok(()), |address| {
                    adopt(image, address, &record).map(|values| count += values)
                })
            })?;
        }
        progress.advance(bytes);
    }
    Ok(count)
}

/// Appends the value in a record, or the inline values of a leaf chunk, and counts them.
fn adopt(image: &mut Image, address: Address, record: &Record) -> Result<u64> {
    let Some(data) = record.data() else {
        return Ok(0);
    };
    let contents: Vec<_> =
        if address.segment.is_cold() {
            let leaf = Some(Packed(&data)).filter(|&it| it.check().is_some() && !is_index_leaf(it));
            let leaf = leaf.unwrap_or(Packed(&[]));
            let inline = leaf.filter(|entry| entry.content.address().is_none());
            // Members of sets are tags with no value.
            inline
                .map(|entry| {
                    if entry.content.len() > 0 { entry.content } else { Content::Inline(entry.tag) }
                })
                .collect()
        } else if is_operations(&data) {
            Vec::new()
        } else {
            vec![Content::Offloaded(Blob { address, crc: crc32c::crc32c(&data) })]
        };
    if contents.is_empty() {
        return Ok(0);
    }
    let (list, resident_bytes) = image.change(|txn| {
        let (db, key, tag) = (Db::default(), LOST_AND_FOUND.as_bytes(), stamp(txn.now_ms()));
        let found = txn.find_as(db, key, Kind::List)?;
        let list = found.unwrap_or_else(|| txn.create(db.into(), key, Kind::List));
        for &content in &contents {
            let OwnedEntry { value, .. } = Entry { tag: &tag, content }.into();
            txn.push(list, ELEMENTS, End::Right, &tag, value.as_value())?;
        }
        Ok::<_, crate::error::Error>((list, txn.part(list, ELEMENTS).heap_bytes()))
    })?;
    if resident_bytes > SPILL_BYTES {
        image.spill(list.place)?;
    }
    Ok(contents.len() as u64)
}
