//! Shows the records of a segment or of the journal.

use std::io::Write;

use anyhow::Result;
use forebay_engine::offline::RecordView;
use serde_json::{Value, json};

use super::Output;
use crate::jsonl::Data;
use crate::report::key_text;

pub(super) fn show(output: &mut Output, record: RecordView) -> Result<()> {
    let RecordView { at, skipped_bytes, kind, stored_bytes, data, changes } = record;
    let (file, offset) = (at.path.file_name().unwrap_or_default().to_string_lossy(), at.offset);
    if output.is_json {
        let changes = changes.iter().map(|change| {
            let key = change.key.as_ref();
            json!({
                "db": key.map(|key| key.db.index()), "key": key.map(|key| Data::of(&key.name)),
                "action": change.action, "data": change.bytes.map(Data::of),
            })
        });
        return Ok(output.json(&json!({
            "file": file, "offset": offset, "skipped_bytes": skipped_bytes, "kind": kind,
            "stored_bytes": stored_bytes, "slot": data.as_ref().map(|(slot, _)| slot),
            "data": data.as_ref().map(|(_, bytes)| Data::of(bytes)), "changes": Value::from_iter(changes),
        }))?);
    }
    if skipped_bytes > 0 {
        writeln!(
            output.sink,
            "{file} {}: {skipped_bytes} bytes that are no whole record",
            offset - skipped_bytes
        )?;
    }
    let data = data.map(|(slot, bytes)| format!(", slot {slot}: {}", output.quoted(&bytes)));
    writeln!(
        output.sink,
        "{file} {offset}: {kind}, {stored_bytes} bytes{}",
        data.unwrap_or_default()
    )?;
    for change in changes {
        let key = change.key.map(|key| key_text(&key) + ": ").unwrap_or_default();
        let bytes =
            change.bytes.map(|bytes| format!(" {}", output.quoted(bytes))).unwrap_or_default();
        writeln!(output.sink, "  {key}{}{bytes}", change.action)?;
    }
    Ok(())
}
