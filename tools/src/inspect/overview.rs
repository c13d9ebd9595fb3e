//! Shows a store's checkpoint, segments and largest keys.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use forebay_engine::offline::{self, Finding, KeyName, KeySize, Overview};
use forebay_engine::{FORMAT_VERSION, Kind};
use serde_json::{Value, json};

use super::Output;
use crate::jsonl::Data;
use crate::progress::Bar;
use crate::report::{self, Faults};
use crate::select::Selection;
use crate::show::{self, size};

/// How many segments the text view shows. It picks those with the most dead bytes.
const SEGMENTS_SHOWN_MAX: usize = 40;

pub(super) fn show(
    output: &mut Output,
    dir: &Path,
    top: usize,
    selection: &Selection,
) -> Result<()> {
    selection.databases()?;
    let is_wanted = |key: &KeyName| selection.has(key.db.index() as u64, &key.name);
    let mut faults = Vec::new();
    let mut overview =
        offline::inspect(dir, top, is_wanted, &Bar::new(), |finding| faults.push(finding))?;
    if output.is_json {
        output.json(&to_json(&overview, &faults))?;
    } else {
        write_summary(&mut output.sink, &overview)?;
        write_segments(&mut output.sink, &mut overview)?;
        write_keys(output, &overview.largest)?;
        for fault in &faults {
            writeln!(output.sink, "\n{}", report::to_text(fault, false))?;
        }
    }
    ensure!(faults.is_empty(), Faults(faults.len() as u64));
    Ok(())
}

fn databases(overview: &Overview) -> impl Iterator<Item = (usize, (u64, u64))> {
    overview.keyspace.into_iter().enumerate().filter(|(_, (keys, _))| *keys > 0)
}

fn write_summary(sink: &mut impl Write, overview: &Overview) -> io::Result<()> {
    writeln!(sink, "format version  {FORMAT_VERSION}")?;
    match &overview.checkpoint {
        Some(file) => {
            let (bytes, time) =
                (size(overview.checkpoint_bytes), show::time(overview.checkpoint_ms));
            writeln!(sink, "checkpoint      {file}, {bytes}, taken {time}")?;
        }
        None => writeln!(sink, "checkpoint      none yet")?,
    }
    let ((file, offset), commits) =
        (&overview.journal_start, show::count(overview.commits, "commit"));
    writeln!(sink, "journal         {commits} from {file} at offset {offset}")?;
    let (all, reclaimable) = (size(overview.file_bytes), size(overview.reclaimable_bytes));
    writeln!(sink, "files           {all}, of which compact would free about {reclaimable}")?;
    databases(overview).try_for_each(|(db, (keys, expiring))| {
        writeln!(sink, "database {db:<6} {}, {expiring} with a TTL", show::count(keys, "key"))
    })
}

fn write_segments(sink: &mut impl Write, overview: &mut Overview) -> io::Result<()> {
    let mut row = |name: &str, [file, live, dead, records]: [String; 4]| {
        writeln!(sink, "{name:<22}{file:>11}{live:>11}{dead:>11}{records:>14}")
    };
    row("\nSEGMENT               ", ["FILE", "LIVE", "DEAD", "LIVE RECORDS"].map(String::from))?;
    let segments = &mut overview.segments;
    if segments.len() > SEGMENTS_SHOWN_MAX {
        segments.sort_by_key(|used| std::cmp::Reverse(used.dead_bytes));
    }
    let (shown, others) = segments.split_at(segments.len().min(SEGMENTS_SHOWN_MAX));
    let rows = shown.chunks(1).map(|one| (one[0].name.clone(), one));
    let rest = (!others.is_empty()).then(|| (format!("{} more", others.len()), others));
    rows.chain(rest).try_for_each(|(name, group)| {
        let [file, dead, records] = group.iter().fold([0; 3], |[file, dead, records], used| {
            [file + used.file_bytes, dead + used.dead_bytes, records + used.live_records]
        });
        row(&name, [size(file), size(file - dead), size(dead), records.to_string()])
    })
}

fn write_keys(output: &mut Output, keys: &[KeySize]) -> io::Result<()> {
    let titles =
        ["DB", "TYPE", "LENGTH", "BYTES", "INLINE", "OFFLOADED", "TTL", "KEY"].map(String::from);
    let rows = keys.iter().map(|size_of| {
        [
            size_of.key.db.index().to_string(),
            size_of.key.kind.map_or("", Kind::name).into(),
            size_of.len.to_string(),
            size(size_of.bytes),
            size(size_of.bytes - size_of.offloaded_bytes),
            size(size_of.offloaded_bytes),
            size_of.ttl_ms.map_or("-".into(), show::duration),
            output.quoted(&size_of.key.name),
        ]
    });
    let rows: Vec<_> = [titles].into_iter().chain(rows).collect();
    writeln!(output.sink)?;
    rows.into_iter().try_for_each(|[db, kind, len, bytes, inline, offloaded, ttl, name]| {
        writeln!(
            output.sink,
            "{db:>2} {kind:<6}{len:>11}{bytes:>11}{inline:>11}{offloaded:>11} {ttl:>11}  {name}"
        )
    })
}

fn to_json(overview: &Overview, faults: &[Finding]) -> Value {
    let databases = databases(overview)
        .map(|(db, (keys, expiring))| json!({"db": db, "keys": keys, "expiring": expiring}));
    let segments = overview.segments.iter().map(|used| {
        json!({
            "file": used.name, "bytes": used.file_bytes, "live_records": used.live_records,
            "live_bytes": used.file_bytes - used.dead_bytes, "dead_bytes": used.dead_bytes,
        })
    });
    let keys = overview.largest.iter().map(|size| {
        json!({
            "db": size.key.db.index(), "key": Data::of(&size.key.name), "ttl_ms": size.ttl_ms,
            "type": size.key.kind.map(Kind::name), "length": size.len, "bytes": size.bytes,
            "inline_bytes": size.bytes - size.offloaded_bytes, "offloaded_bytes": size.offloaded_bytes,
        })
    });
    let (file, offset) = &overview.journal_start;
    json!({
        "format_version": FORMAT_VERSION,
        "checkpoint": {
            "file": overview.checkpoint, "bytes": overview.checkpoint_bytes, "time_ms": overview.checkpoint_ms,
        },
        "journal": {"file": file, "offset": offset, "commits": overview.commits},
        "file_bytes": overview.file_bytes,
        "reclaimable_bytes": overview.reclaimable_bytes,
        "databases": Value::from_iter(databases),
        "segments": Value::from_iter(segments),
        "largest_keys": Value::from_iter(keys),
        "faults": Value::from_iter(faults.iter().map(report::to_json)),
    })
}
