//! Shows a range of one key's elements, and of the jobs that its queue holds.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use forebay_engine::batch::Attempt;
use forebay_engine::{HeldJob, Kind, StreamPiece, offline};
use forebay_rdb::{Event, HeldItem, unload, unload_queue};
use serde_json::json;

use super::Output;
use crate::jsonl::{Data, Score};
use crate::{select, show};

/// The error that stops the reading of a key once the range has been shown.
#[derive(Debug)]
struct RangeEnded;

impl std::fmt::Display for RangeEnded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the range has ended")
    }
}

pub(super) fn show(
    output: &mut Output,
    dir: &Path,
    db: u64,
    name: &[u8],
    [start, stop]: [i64; 2],
) -> Result<()> {
    let (engine, db) = (offline::open_read_only(dir)?, select::database(db)?);
    engine.lock().run(&mut Attempt::default(), |txn| {
        txn.never_retry();
        // Only a list can be read from an index. Other types are read from their start.
        let has_key = if txn.kind(db, name)? == Some(Kind::List) {
            let first = resolve(start, txn.list_len(db, name)?).max(0);
            for (index, item) in (first..).zip(txn.list_range(db, name, start, stop)?) {
                show_item(output, index, Event::Element(&item?.value))?;
            }
            true
        } else {
            show_range(output, [start, stop], |emit| unload(txn, db, name, emit))?
        };
        let has_queue =
            show_range(output, [start, stop], |emit| unload_queue(txn, db, name, emit))?;
        ensure!(
            has_key || has_queue,
            "database {} has no key \"{}\"",
            db.index(),
            show::escaped(name)
        );
        Ok(())
    })
}

fn resolve(index: i64, len: u64) -> i64 {
    if index < 0 { index.saturating_add_unsigned(len) } else { index }
}

/// Shows some of the items that `source` emits, and says whether it had a key.
fn show_range(
    output: &mut Output,
    [start, stop]: [i64; 2],
    source: impl FnOnce(&mut dyn FnMut(Event<'_>) -> Result<()>) -> Result<bool>,
) -> Result<bool> {
    let (mut wanted, mut index) = (0..=0, 0);
    let shown = source(&mut |event| {
        if let Event::Begin(key) = event {
            wanted = resolve(start, key.len)..=resolve(stop, key.len);
        } else if event.is_item() || event.held_item().is_some() {
            if wanted.contains(&index) {
                show_item(output, index, event)?;
            }
            index += 1;
        }
        ensure!(index <= *wanted.end(), RangeEnded);
        Ok(())
    });
    shown.or_else(|error| if error.is::<RangeEnded>() { Ok(true) } else { Err(error) })
}

fn show_item(output: &mut Output, index: i64, item: Event<'_>) -> Result<()> {
    let (mut object, text) = match item {
        Event::Element(value)
        | Event::Retried { element: value, .. }
        | Event::Noted { element: value, .. } => {
            (json!({"value": Data::of(value)}), output.quoted(value))
        }
        Event::Field(field, value) => (
            json!({"field": Data::of(field), "value": Data::of(value)}),
            format!("{} {}", output.quoted(field), output.quoted(value)),
        ),
        Event::Scored(member, score) => (
            json!({"member": Data::of(member), "score": Score(score)}),
            format!("{} {score:?}", output.quoted(member)),
        ),
        Event::Stream(StreamPiece::Entry(id, fields)) => {
            let (data, texts): (Vec<_>, Vec<_>) =
                fields.slices().map(|part| (Data::of(part), output.quoted(part))).unzip();
            (
                json!({"id": id.to_string(), "fields": data.as_chunks::<2>().0}),
                format!("{id} {}", texts.join(" ")),
            )
        }
        _ if let Some(HeldItem { holding, job, element: value, .. }) = item.held_item() => {
            let HeldJob { due_ms, attempts, .. } = job;
            let state = holding.map_or("waiting".into(), |it| format!("{it:?}").to_lowercase());
            // A job that waits for its group need not have a time.
            let due = if due_ms > 0 { format!(", due {}", show::time(due_ms)) } else { "".into() };
            let text = format!(
                "{} {state}{due}, {}",
                output.quoted(value),
                show::count(attempts.into(), "attempt")
            );
            let value = Data::of(value);
            (json!({"state": state, "due_ms": due_ms, "attempts": attempts, "value": value}), text)
        }
        _ => return Ok(()),
    };
    object["index"] = index.into();
    Ok(if output.is_json { output.json(&object) } else { writeln!(output.sink, "{index} {text}") }?)
}
