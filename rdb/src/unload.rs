//! Turns a store's keys into events. Events cannot be taken back, so the transaction waits for data
//! that is on disk and is never retried.

use bytes::Bytes;
use forebay_engine::{
    Controls, Db, Entries, Error, Holding, Item, JobRecord, Kind, Policy, Scored, Span,
    StreamEntry, StreamPiece, Txn,
};

use crate::{Event, HeldItem, Key};

/// Emits a key, with its counts, and says whether it exists.
pub fn unload<E: From<Error>>(
    txn: &mut Txn,
    db: Db,
    name: &[u8],
    mut emit: impl FnMut(Event<'_>) -> Result<(), E>,
) -> Result<bool, E> {
    txn.never_retry();
    let Some(kind) = txn.kind(db, name)? else {
        return Ok(false);
    };
    let deadline_ms = txn.deadline(db, name)?.flatten();
    let begin = |len, bytes| {
        Event::Begin(Key { db: db.index() as u64, name, kind, deadline_ms, len, bytes })
    };
    let items = match kind {
        Kind::Stream => {
            let mut stream = txn.stream_or_create(db, name)?;
            let info = stream.info()?;
            emit(begin(info.len, info.bytes))?;
            stream.export(|piece| emit(Event::Stream(piece)))?;
            return emit(Event::End).map(|()| true);
        }
        Kind::String | Kind::Queue => {
            let value = whole_string(txn, db, name)?;
            return [begin(1, 0), Event::Element(&value), Event::End]
                .into_iter()
                .try_for_each(emit)
                .map(|()| true);
        }
        _ => items_of(txn, db, name, kind)?,
    };
    emit(begin(items.len(), 0))?;
    for item in items {
        emit_item(kind, item?, &mut emit)?;
    }
    emit(Event::End).map(|()| true)
}

/// All of a list, hash, set or sorted set.
pub(crate) fn items_of(txn: &mut Txn, db: Db, name: &[u8], kind: Kind) -> Result<Entries, Error> {
    match kind {
        Kind::Hash => txn.hash_entries(db, name, true),
        Kind::Set => txn.set_members(db, name),
        Kind::SortedSet => txn.sorted_set_range(db, name, Span::Ranks(0, -1).into()),
        _ => txn.list_range(db, name, 0, -1),
    }
}

/// Emits what an item means in a key of this type.
pub(crate) fn emit_item<T>(kind: Kind, item: Item, emit: impl FnOnce(Event<'_>) -> T) -> T {
    match kind {
        Kind::Hash => emit(Event::Field(&item.tag, &item.value)),
        Kind::Set => emit(Event::Element(&item.tag)),
        Kind::SortedSet => {
            let Scored { member, score } = item.into();
            emit(Event::Scored(&member, score))
        }
        Kind::Stream => {
            let StreamEntry { id, fields } = item.into();
            emit(Event::Stream(StreamPiece::Entry(id, &fields)))
        }
        _ => {
            let JobRecord { held, notes } = JobRecord::from_element(&item.tag);
            emit(Event::of_element(&item.value, held.attempts, &notes))
        }
    }
}

/// Emits the rules and the held jobs of a name, and says whether it has any. The jobs that wait for
/// their groups come last.
pub fn unload_queue<E: From<Error>>(
    txn: &mut Txn,
    db: Db,
    name: &[u8],
    mut emit: impl FnMut(Event<'_>) -> Result<(), E>,
) -> Result<bool, E> {
    txn.never_retry();
    let policy = Some(txn.queue_policy(db, name)?).filter(|policy| *policy != Policy::default());
    let controls = Some(txn.queue_controls(db, name)?).filter(|it| *it != Controls::default());
    let mut ranges = Vec::new();
    for holding in Holding::ALL {
        ranges.extend(
            txn.queue_held(db, name, holding)?.into_iter().map(|jobs| (Some(holding), jobs)),
        );
    }
    ranges.push((None, txn.queue_waiting(db, name)?));
    let len = ranges.iter().map(|(_, jobs)| jobs.len()).sum();
    if len == 0 && policy.is_none() && controls.is_none() {
        return Ok(false);
    }
    emit(Event::Begin(Key {
        db: db.index() as u64,
        name,
        kind: Kind::Queue,
        deadline_ms: None,
        len,
        bytes: 0,
    }))?;
    policy.iter().try_for_each(|policy| emit(Event::Policy(policy)))?;
    controls.iter().try_for_each(|controls| emit(Event::Controls(controls)))?;
    for (holding, jobs) in ranges {
        let read = if holding.is_some() { JobRecord::from_held } else { JobRecord::from_waiting };
        for item in jobs {
            let Item { tag, value } = item?;
            let JobRecord { held, notes } = read(&tag);
            emit(HeldItem { holding, job: held, notes: &notes, element: &value }.into())?;
        }
    }
    emit(Event::End).map(|()| true)
}

/// A string that was appended to can be longer than the engine returns at once.
fn whole_string(txn: &mut Txn, db: Db, name: &[u8]) -> Result<Bytes, Error> {
    let step = match txn.string_get(db, name) {
        Err(Error::ResultTooLarge { limit_bytes }) => limit_bytes,
        outcome => return outcome.map(Option::unwrap_or_default),
    };
    let len = txn.string_len(db, name)?.unwrap_or(0);
    let mut whole = Vec::with_capacity(len as usize);
    for start in (0..len).step_by(step as usize) {
        whole.extend_from_slice(&txn.string_get_range(db, name, start..start + step)?);
    }
    Ok(whole.into())
}
