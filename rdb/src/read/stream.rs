//! A stream: nodes of entries, then groups, then what makes adds idempotent.

use super::input::Input;
use super::packed::{Layout, Packed};
use super::value::container;
use super::{Sink, Stop};
use crate::format::encoding::{STREAM_7_0, STREAM_7_2, STREAM_8_6, STREAM_8_8};
use crate::format::entry_flag;
use crate::{Consumer, Error, Event, Fields, Group, Idempotence, StreamId, StreamInfo};

/// The entries that were emitted so far.
#[derive(Default)]
struct Seen {
    len: u64,
    first: StreamId,
    last: StreamId,
}

pub fn read<E>(input: &mut Input, version: u8, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let (mut seen, mut fields) = (Seen::default(), Fields::default());
    for _ in 0..input.length()? {
        let base = input.string()?.try_into().map(StreamId::from_bytes);
        let base = base.map_err(|_| input.malformed("a stream's node has no ID"))?;
        node(
            container(input, Layout::Listpack)?,
            base,
            &mut seen,
            &mut fields,
            sink,
        )?;
    }

    let len = input.length()?;
    let mut info = StreamInfo {
        last_id: id(input)?,
        entries_added: len,
        ..StreamInfo::default()
    };
    if len != seen.len || info.last_id < seen.last {
        return Err(input
            .malformed("a stream's length or last ID is not its entries'")
            .into());
    }
    if version >= STREAM_7_0 {
        let _first = id(input)?;
        info.max_deleted_id = id(input)?;
        info.entries_added = input.length()?;
    }
    sink.emit(Event::Stream(info))?;

    let mut name = Vec::new();
    for _ in 0..input.length()? {
        input.string_into(&mut name)?;
        let last_id = id(input)?;
        let entries_read = if version >= STREAM_7_0 {
            Some(input.length()?).filter(|&read| read <= i64::MAX as u64)
        } else {
            entries_through(last_id, &seen, &info)
        };
        sink.emit(Event::Group(Group {
            name: &name,
            last_id,
            entries_read,
            ..Group::default()
        }))?;
        group(input, version, sink)?;
    }
    if version >= STREAM_8_6 {
        idempotence(input, sink)?;
    }
    Ok(())
}

fn id(input: &mut Input) -> Result<StreamId, Error> {
    Ok(StreamId {
        ms: input.length()?,
        seq: input.length()?,
    })
}

/// How many entries lie at or before `id`, where the ends alone can tell. Streams did not count
/// their reads before Redis 7.
fn entries_through(id: StreamId, seen: &Seen, info: &StreamInfo) -> Option<u64> {
    if seen.len == 0 || id < seen.first {
        Some(0)
    } else if id == info.last_id {
        Some(seen.len)
    } else {
        (id == seen.first).then_some(1)
    }
}

/// A node is its counts of live and deleted entries, the field names that most entries have, a
/// zero, and entries whose IDs are relative to `base`.
fn node<E>(
    mut items: Packed,
    base: StreamId,
    seen: &mut Seen,
    fields: &mut Fields,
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
        fields.clear();
        let mut shared_names = (flags & entry_flag::SAME_NAMES != 0).then(|| names.clone());
        let count = if shared_names.is_some() {
            name_count
        } else {
            items.integer()?
        };
        for _ in 0..count {
            fields.push(
                shared_names
                    .as_mut()
                    .unwrap_or(&mut items)
                    .item()?
                    .text(digits),
            );
            fields.push(items.item()?.text(digits));
        }
        let _items_in_entry = items.integer()?;
        if flags & entry_flag::DELETED != 0 {
            continue;
        }
        if count <= 0 || id <= seen.last {
            return Err(items.malformed().into());
        }
        *seen = Seen {
            len: seen.len + 1,
            first: if seen.len == 0 { id } else { seen.first },
            last: id,
        };
        sink.emit(Event::Entry(id, fields))?;
    }
    match items.next()? {
        None => Ok(()),
        Some(_) => Err(items.malformed().into()),
    }
}

fn group<E>(input: &mut Input, version: u8, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let pending = input.length()?;
    let mut before = None;
    for _ in 0..pending {
        let id = StreamId::from_bytes(input.array()?);
        if before.replace(id) >= Some(id) {
            return Err(input
                .malformed("a group's pending entries are out of order")
                .into());
        }
        let delivered_ms = input.time_ms()?.unwrap_or(0);
        sink.emit(Event::Pending {
            id,
            delivered_ms,
            deliveries: input.length()?,
        })?;
    }

    let (mut name, mut placed) = (Vec::new(), 0);
    for _ in 0..input.length()? {
        input.string_into(&mut name)?;
        let seen_ms = input.time_ms()?.unwrap_or(0);
        let active_ms = if version >= STREAM_7_2 {
            input.time_ms()?
        } else {
            Some(seen_ms)
        };
        sink.emit(Event::Consumer(Consumer {
            name: &name,
            seen_ms,
            active_ms,
            owned: 0,
        }))?;
        placed += ids(input, Event::Owned, sink)?;
    }
    if version >= STREAM_8_8 {
        placed += ids(input, Event::Released, sink)?;
    }
    if placed != pending {
        return Err(input
            .malformed("a group's pending entries are not its consumers'")
            .into());
    }
    Ok(())
}

/// Emits a counted series of IDs, and returns the count.
fn ids<E>(
    input: &mut Input,
    event: fn(StreamId) -> Event<'static>,
    sink: &mut impl Sink<E>,
) -> Result<u64, Stop<E>> {
    let count = input.length()?;
    for _ in 0..count {
        sink.emit(event(StreamId::from_bytes(input.array()?)))?;
    }
    Ok(count)
}

/// The totals come last in the input and first in the events, so the producers wait in memory.
/// Redis remembers at most 10,000 adds for each.
fn idempotence<E>(input: &mut Input, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let (duration_s, remembered_max) = (input.length()?, input.length()?);
    let mut producers = Vec::new();
    for _ in 0..input.length()? {
        let (name, mut adds) = (input.string()?.to_vec(), Vec::new());
        for _ in 0..input.length()? {
            adds.push((input.string()?.to_vec(), id(input)?));
        }
        producers.push((name, adds));
    }
    let (added, duplicates) = (input.length()?, input.length()?);
    let settings = Idempotence {
        duration_s,
        remembered_max,
        added,
        duplicates,
        producers: 0,
    };
    if settings != Idempotence::default() || !producers.is_empty() {
        sink.emit(Event::Idempotence(settings))?;
    }
    for (name, adds) in &producers {
        sink.emit(Event::Producer { name, produced: 0 })?;
        for (name, id) in adds {
            sink.emit(Event::Produced(name, *id))?;
        }
    }
    Ok(())
}
