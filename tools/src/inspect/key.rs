//! Some of one key's elements.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use forebay_engine::{Attempt, Kind, StreamPiece, offline};
use forebay_rdb::Event;
use serde_json::json;

use super::Output;
use crate::jsonl::{Data, Score};
use crate::{select, show};

/// Ends the reading of a key at the end of the range.
#[derive(Debug)]
struct Enough;

impl std::fmt::Display for Enough {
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
    let resolve = |index: i64, len: u64| {
        if index < 0 { index.saturating_add_unsigned(len) } else { index }
    };
    let shown = engine.lock().run(&mut Attempt::default(), |txn| {
        // Only a list can be entered in the middle.
        if txn.kind(db, name)? == Some(Kind::List) {
            let first = resolve(start, txn.list_len(db, name)?).max(0);
            let mut items = (first..).zip(txn.list_range(db, name, start, stop)?);
            return items.try_for_each(|(index, item)| {
                show_item(output, index, Event::Element(&item?.value))
            });
        }
        let (mut wanted, mut index) = (0..=0, 0);
        let exists = forebay_rdb::unload(txn, db, name, |event| {
            if let Event::Begin(key) = event {
                wanted = resolve(start, key.len)..=resolve(stop, key.len);
            } else if event.is_item() {
                if wanted.contains(&index) {
                    show_item(output, index, event)?;
                }
                index += 1;
            }
            ensure!(index <= *wanted.end(), Enough);
            Ok(())
        })?;
        ensure!(exists, "database {} has no key \"{}\"", db.index(), show::escaped(name));
        Ok(())
    });
    shown.or_else(|error: anyhow::Error| if error.is::<Enough>() { Ok(()) } else { Err(error) })
}

fn show_item(output: &mut Output, index: i64, item: Event<'_>) -> Result<()> {
    let (mut object, text) = match item {
        Event::Element(value) => (json!({"value": Data::of(value)}), output.quoted(value)),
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
        _ => return Ok(()),
    };
    object["index"] = index.into();
    Ok(if output.is_json { output.json(&object) } else { writeln!(output.sink, "{index} {text}") }?)
}
