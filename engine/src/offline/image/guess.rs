//! Reads what it can from the damaged records of a checkpoint.

use std::collections::BTreeSet;

use crate::checkpoint;
use crate::codec::Decoder;
use crate::error::Result;
use crate::keyspace::{Flags, Keyspace, Place, Slot};
use crate::offline::finding::Effect;
use crate::offline::repair::one_byte;
use crate::segment::format::{RecordHeader, RecordKind, Scanner};

/// How much of a damaged record is searched for its keys.
const GUESSED_BYTES_MAX: u64 = 1 << 20;
/// A slot number that is further beyond all others than this is itself damaged.
const SLOT_GAP_MAX: u32 = 1 << 22;

/// Moves past damage to the next record, and returns what was lost with the skipped bytes. The
/// tables whose index had its root there are added to `lost_roots`.
pub fn skip_damage(
    scanner: &mut Scanner,
    end: u64,
    keyspace: &mut Keyspace,
    lost_roots: &mut BTreeSet<u16>,
) -> Result<Effect> {
    let (start, header) = (scanner.offset, scanner.header()?);
    if !scanner.resume()? {
        scanner.offset = end;
    }
    if header.is_some_and(|header| header.kind == RecordKind::PaddedCommit) {
        return Ok(Effect::Nothing);
    }
    let len = (scanner.offset - start).min(GUESSED_BYTES_MAX) as usize;
    let (offset, len) =
        (start + RecordHeader::BYTES as u64, len.saturating_sub(RecordHeader::BYTES));
    let mut bytes = scanner.file.read(offset, len, <[u8]>::to_vec)?;
    // One wrong byte can turn a name into that of another key, which wider damage hardly does.
    let wrong = header.and_then(|it| one_byte(bytes.get(..it.len as usize)?, it.payload_crc));
    wrong.into_iter().for_each(|(index, byte)| bytes[index] = byte);

    let mut names = Vec::new();
    for (place, flags, encoding) in checkpoint::guess_slots(&bytes) {
        let mut rest = Decoder(encoding);
        let Some(name) = rest.counted() else { continue };
        if flags.contains(Flags::INDEX) {
            lost_roots.insert(place.table);
            continue;
        }
        if rest.is_empty() && flags.contains(Flags::STORED) {
            keep_deleted(keyspace, place, name, flags);
        }
        names.push(name.to_vec());
    }
    Ok(Effect::Keys { names })
}

/// Puts a tombstone in its slot. Without it the deleted key would come back from the index.
fn keep_deleted(keyspace: &mut Keyspace, Place { table, slot }: Place, name: &[u8], flags: Flags) {
    let Some(table) = keyspace.tables.get_mut(usize::from(table)) else { return };
    if slot.saturating_sub(table.slot_limit()) < SLOT_GAP_MAX {
        if table.is_occupied(slot) {
            table.remove(slot);
        }
        table.find(name).into_iter().for_each(|older| drop(table.remove(older)));
        table.insert(slot, Slot::tombstone(name), flags);
    }
}
