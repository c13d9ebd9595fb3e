//! A store's files record by record. Nothing is loaded, so this works on any damaged store.

use std::borrow::Cow;
use std::path::Path;

use super::image::{journal_numbers, read_manifest};
use super::{KeyName, Store};
use crate::codec::Decoder;
use crate::error::{Error, Location, Result};
use crate::io::{Access, Mode};
use crate::journal::Position;
use crate::journal::log::Stamp;
use crate::journal::tail::split_position;
use crate::keyspace::Space;
use crate::segment::format::{FIRST_OFFSET, FileHeader, RecordKind, Role, Scanner};
use crate::segment::{Directory, FileName, SegmentId};
use crate::sequence::{Content, End, Packed};
use crate::txn::Operation;

/// A record that has passed its checksums.
#[derive(Debug)]
pub struct RecordView<'a> {
    /// Where it starts.
    pub at: Location,
    /// The bytes before it that belong to no whole record.
    pub skipped_bytes: u64,
    /// `value`, `operations`, `chunk`, `commit`, `start` or `index`.
    pub kind: &'static str,
    /// The size of its payload in the file.
    pub stored_bytes: u64,
    /// The slot of a value or chunk, and its bytes before compression.
    pub data: Option<(u32, Cow<'a, [u8]>)>,
    /// What a commit changes, or operations that a large transaction wrote ahead of its commit.
    pub changes: Vec<Change<'a>>,
}

/// One operation of a commit.
#[derive(Debug)]
pub struct Change<'a> {
    /// The key that it is on, unless that is a database as a whole or a key of the engine's own.
    pub key: Option<KeyName>,
    /// What it does, in words.
    pub action: String,
    /// The new name of a key, or the value of an entry unless that is in the value log.
    pub bytes: Option<&'a [u8]>,
}

/// Visits the records of the segment with this file name.
pub fn segment_records<E: From<Error>>(
    path: &Path,
    name: &str,
    visit: impl FnMut(RecordView) -> Result<(), E>,
) -> Result<(), E> {
    let store = Store::open(path, Access::ReadOnly)?;
    let directory = &store.directory;
    let mut names = directory.list()?.into_iter().map(|(name, _)| name);
    match FileName::parse(name).filter(|name| names.any(|found| found == *name)) {
        Some(FileName::Segment(id)) => each_record(directory, id, FIRST_OFFSET, &mut None, visit),
        _ => {
            Err(Error::invalid(format!("{} has no segment named {name:?}", path.display())).into())
        }
    }
}

/// Visits the journal's records after the checkpoint.
pub fn journal<E: From<Error>>(
    path: &Path,
    mut visit: impl FnMut(RecordView) -> Result<(), E>,
) -> Result<(), E> {
    let store = Store::open(path, Access::ReadOnly)?;
    let directory = store.directory.clone();
    let start = read_manifest(&directory, &mut drop)?.journal_start;
    let mut selected = None;
    journal_numbers(&directory, start)?.into_iter().try_for_each(|number| {
        let from = start.max(Position::new(number, FIRST_OFFSET));
        each_record(&directory, from.segment(), from.offset(), &mut selected, &mut visit)
    })
}

/// `selected` is the key that the last operation was on, with which the next record may go on.
fn each_record<E: From<Error>>(
    directory: &Directory,
    id: SegmentId,
    offset: u32,
    selected: &mut Option<KeyName>,
    mut visit: impl FnMut(RecordView) -> Result<(), E>,
) -> Result<(), E> {
    let file = directory.open(FileName::Segment(id), Mode::Read)?;
    let header = FileHeader::read(&file, &[Role::Journal, Role::Packed], id.0)?;
    let mut expected = u64::from(offset);
    Scanner::new(file.clone(), header.salt, expected)?.for_each_intact(|record| {
        let (data, commit) = (record.data(), split_position(&record));
        let ahead = data.as_deref().filter(|data| !id.is_cold() && is_operations(data));
        let operations = commit.filter(|_| record.header.kind.is_commit()).map(|it| it.1).or(ahead);
        let kind = match record.header.kind {
            RecordKind::Start => "start",
            RecordKind::Index => "index",
            RecordKind::Commit | RecordKind::PaddedCommit => "commit",
            _ if id.is_cold() => "chunk",
            _ if ahead.is_some() => "operations",
            _ => "value",
        };
        visit(RecordView {
            at: file.at(record.offset),
            skipped_bytes: record.offset - std::mem::replace(&mut expected, record.end()),
            kind,
            stored_bytes: record.header.len.into(),
            data: data.as_deref().map(|data| (record.header.slot, data.into())),
            changes: changes(operations.unwrap_or_default(), selected),
        })
    })
}

/// Whether a record of the journal holds operations that were written ahead of their commit, and
/// not a client's value. Nothing marks it if that commit is lost, so it is known by its form.
pub(super) fn is_operations(data: &[u8]) -> bool {
    let (mut input, mut encoding, mut has_contents) = (Decoder(data), Vec::new(), false);
    let mut follows_select = false;
    while !input.is_empty() {
        let rest = input.0;
        let Some(operation) = Operation::decode(&mut input) else { return false };
        encoding.clear();
        operation.encode(&mut encoding);
        if !rest.starts_with(&encoding) {
            return false;
        }
        // A run of one byte can pass for any single operation, but hardly for a change to a key.
        has_contents |= match operation {
            Operation::Insert { entry, .. } => Packed(entry).check().is_some(),
            Operation::Select { .. } => false,
            _ => follows_select,
        };
        follows_select = matches!(operation, Operation::Select { .. });
    }
    has_contents
}

fn changes<'a>(operations: &'a [u8], key: &mut Option<KeyName>) -> Vec<Change<'a>> {
    let mut input = Decoder(Stamp::skip(operations));
    let operations = std::iter::from_fn(|| Operation::decode(&mut input));
    operations
        .filter_map(|operation| {
            if let Operation::Select { space, key: name }
            | Operation::Create { space, key: name, .. } = operation
            {
                *key = space.db().map(|db| KeyName { db, name: name.to_vec(), kind: None });
            }
            let has_key = !matches!(
                operation,
                Operation::Clear(_) | Operation::Swap(..) | Operation::Include(_)
            );
            let (action, bytes) = describe(operation)?;
            Some(Change { key: key.clone().filter(|_| has_key), action, bytes })
        })
        .collect()
}

fn describe(operation: Operation<'_>) -> Option<(String, Option<&[u8]>)> {
    let place = |space: Space| match space.db() {
        Some(db) if space.is_db() => format!("database {}", db.index()),
        Some(db) => format!("the queues of database {}", db.index()),
        None => "scratch space".into(),
    };
    let within = |part: u8| {
        if part == 0 { String::new() } else { format!(" of part {part}") }
    };
    let action = match operation {
        Operation::Select { .. } => return None,
        Operation::Create { kind, .. } => format!("create {}", kind.name()),
        Operation::Destroy => "delete".into(),
        Operation::Rename { space, key } => {
            return Some((format!("move to {}", place(space)), Some(key)));
        }
        Operation::Copy { space, key } => {
            return Some((format!("copy to {}", place(space)), Some(key)));
        }
        Operation::Deadline(Some(deadline)) => format!("set deadline {deadline}"),
        Operation::Deadline(None) => "clear deadline".into(),
        Operation::Insert { part, position, entry } => {
            let action = format!("insert at {position}{}", within(part));
            let address = match Packed(entry).next()?.content {
                Content::Inline(value) => return Some((action, Some(value))),
                Content::Offloaded(blob) => blob.address,
            };
            let file = FileName::Segment(address.segment);
            format!("{action} the {} bytes in slot {} of {file}", address.len, address.slot)
        }
        Operation::Remove { part, position } => format!("remove at {position}{}", within(part)),
        Operation::Trim { part, end, count } => {
            let end = if end == End::Left { "left" } else { "right" };
            format!("remove {count} from the {end}{}", within(part))
        }
        Operation::Include(address) => {
            let file = FileName::Segment(address.segment);
            format!("apply the operations in slot {} of {file}", address.slot)
        }
        Operation::Clear(space) => format!("flush {}", place(space)),
        Operation::Swap(first, second) => format!("swap {} and {}", place(first), place(second)),
    };
    Some((action, None))
}
