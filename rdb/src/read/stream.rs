//! Reads a stream: its nodes of entries, then its groups, then its record of idempotent adds.
//! Whether these agree with each other is checked when they are restored.

use forebay_engine::{Fields, IdempotenceInfo, IdempotenceWindow, StreamId, StreamPiece};

use super::input::Input;
use super::packed::{Layout, Packed};
use super::value::container;
use super::{Sink, Stop};
use crate::format::encoding::{STREAM_7_0, STREAM_7_2, STREAM_8_6, STREAM_8_8};
use crate::format::entry_flag;
use crate::parts::Parts;
use crate::{Error, Event};

/// A summary of the entries that have been emitted so far.
#[derive(Default)]
struct EntrySummary {
    len: u64,
    first: Option<StreamId>,
}

pub fn read<E>(input: &mut Input, version: u8, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let (mut summary, mut parts) = (EntrySummary::default(), Parts::default());
    for _ in 0..input.length()? {
        let base = input.string()?.try_into().map(StreamId::from_bytes);
        let base = base.map_err(|_| input.malformed("a stream's node has no ID"))?;
        node(container(input, Layout::Listpack)?, base, &mut summary, &mut parts, sink)?;
    }
    if input.length()? != summary.len {
        return Err(input.malformed("a stream's length is not that of its entries").into());
    }
    let (last_id, mut max_deleted_id, mut entries_added) =
        (id(input)?, StreamId::ZERO, summary.len);
    if version >= STREAM_7_0 {
        let _first = id(input)?;
        (max_deleted_id, entries_added) = (id(input)?, input.length()?);
    }
    sink.emit(Event::Stream(StreamPiece::Header {
        last_id,
        max_deleted_id,
        entries_added,
        groups: 0,
    }))?;

    let mut name = Vec::new();
    for _ in 0..input.length()? {
        input.string_into(&mut name)?;
        let delivered = id(input)?;
        let entries_read = if version >= STREAM_7_0 {
            Some(input.length()?).filter(|&read| read <= i64::MAX as u64)
        } else {
            summary.entries_through(delivered, last_id)
        };
        sink.emit(Event::Stream(StreamPiece::Group {
            name: &name,
            last_id: delivered,
            entries_read,
            pending: 0,
            consumers: 0,
            released: 0,
        }))?;
        members(input, version, &name, sink)?;
    }
    if version >= STREAM_8_6 {
        idempotence(input, sink)?;
    }
    Ok(())
}

fn id(input: &mut Input) -> Result<StreamId, Error> {
    Ok(StreamId { ms: input.length()?, seq: input.length()? })
}

fn raw_id(input: &mut Input) -> Result<StreamId, Error> {
    input.array().map(StreamId::from_bytes)
}

impl EntrySummary {
    /// How many entries lie at or before `id`, if the first and last IDs are enough to tell. Files
    /// from before Redis 7 do not store how many entries a group has read.
    fn entries_through(&self, id: StreamId, last_id: StreamId) -> Option<u64> {
        match self.first {
            Some(first) if id >= first && id == last_id => Some(self.len),
            Some(first) if id >= first => (id == first).then_some(1),
            _ => Some(0),
        }
    }
}

/// A node is its counts of live and deleted entries, the field names that most entries have, a
/// zero, and entries whose IDs are relative to `base`.
fn node<E>(
    mut items: Packed,
    base: StreamId,
    summary: &mut EntrySummary,
    parts: &mut Parts,
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    let entry_count = items.integer()?.saturating_add(items.integer()?);
    let name_count = items.integer()?;
    let names = items.clone();
    for _ in 0..=name_count {
        items.item()?;
    }
    let digits = &mut itoa::Buffer::new();
    for _ in 0..entry_count {
        let flags = items.integer()?;
        let id = StreamId {
            ms: base.ms.wrapping_add_signed(items.integer()?),
            seq: base.seq.wrapping_add_signed(items.integer()?),
        };
        parts.clear();
        let mut shared_names = (flags & entry_flag::SAME_NAMES != 0).then(|| names.clone());
        let count = if shared_names.is_some() { name_count } else { items.integer()? };
        for _ in 0..count {
            parts.push(shared_names.as_mut().unwrap_or(&mut items).item()?.text(digits));
            parts.push(items.item()?.text(digits));
        }
        let _items_in_entry = items.integer()?;
        if flags & entry_flag::DELETED == 0 {
            summary.len += 1;
            summary.first.get_or_insert(id);
            sink.emit(Event::Stream(StreamPiece::Entry(id, &Fields::new(parts.iter()))))?;
        }
    }
    match items.next()? {
        None => Ok(()),
        Some(_) => Err(items.malformed().into()),
    }
}

/// A group's pending entries, and who holds them.
fn members<E>(
    input: &mut Input,
    version: u8,
    group: &[u8],
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    let mut emit = |piece: StreamPiece<'_>| sink.emit(Event::Stream(piece));
    for _ in 0..input.length()? {
        let (id, delivered_ms) = (raw_id(input)?, input.time_ms()?.unwrap_or(0));
        emit(StreamPiece::Pending { group, id, delivered_ms, deliveries: input.length()? })?;
    }
    let mut name = Vec::new();
    for _ in 0..input.length()? {
        input.string_into(&mut name)?;
        let seen_ms = input.time_ms()?.unwrap_or(0);
        let active_ms = if version >= STREAM_7_2 { input.time_ms()? } else { Some(seen_ms) };
        emit(StreamPiece::Consumer { group, name: &name, seen_ms, active_ms, owned: 0 })?;
        for _ in 0..input.length()? {
            emit(StreamPiece::Owned { group, consumer: &name, id: raw_id(input)? })?;
        }
    }
    for _ in 0..if version >= STREAM_8_8 { input.length()? } else { 0 } {
        emit(StreamPiece::Released { group, id: raw_id(input)? })?;
    }
    Ok(())
}

/// The totals come last in the input and first in the events, so the producers wait in memory.
/// Redis remembers at most 10,000 adds for each.
fn idempotence<E>(input: &mut Input, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let mut emit = |piece: StreamPiece<'_>| sink.emit(Event::Stream(piece));
    let window = IdempotenceWindow { duration_s: input.length()?, adds_max: input.length()? };
    let mut producers = Vec::new();
    for _ in 0..input.length()? {
        let (name, mut adds) = (input.string()?.to_vec(), Vec::new());
        for _ in 0..input.length()? {
            adds.push((input.string()?.to_vec(), id(input)?));
        }
        producers.push((name, adds));
    }
    let info = IdempotenceInfo { window, added: input.length()?, duplicates: input.length()? };
    if info != IdempotenceInfo::default() || !producers.is_empty() {
        emit(StreamPiece::Idempotence { info, producers: 0 })?;
    }
    for (producer, adds) in &producers {
        emit(StreamPiece::Producer { name: producer, produced: 0 })?;
        for (name, id) in adds {
            emit(StreamPiece::Produced { producer, name, id: *id })?;
        }
    }
    Ok(())
}
