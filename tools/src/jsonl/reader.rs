//! Turns lines into events. The receiver checks whether an event fits its key.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use forebay_engine::{
    Fields, HeldJob, IdempotenceInfo, IdempotenceWindow, Kind, Policy, StreamPiece,
};
use forebay_rdb::{Event, HeldItem, Key};

use super::line::{self, Line, Mark, VERSION};
use super::queue::Notes;
use super::scalar::{Data, Id};

/// Room for the largest element with every byte escaped.
const LINE_BYTES_MAX: u64 = 2 << 30;

/// Reads all of `source`, and stops at the first error of the input or of `sink`.
pub fn read(source: impl Read, sink: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut input = BufReader::with_capacity(256 << 10, text);
    let mut reader = Reader { sink, current: None, awaits_end: false, is_empty: true };
    let (mut text, mut number) = (Vec::new(), 0_u64);
    loop {
        number += 1;
        match reader.next_line(&mut input, &mut text) {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => return Err(error.context(format!("line {number}"))),
        }
    }
    ensure!(!reader.is_empty, "it is empty");
    ensure!(
        !reader.awaits_end,
        r#"the export is truncated: it stops after line {} without {{"forebay":"end"}}"#,
        number - 1
    );
    reader.end_key().with_context(|| format!("line {}", number - 1))
}

struct Reader<S> {
    sink: S,
    /// The key that the next line may continue.
    current: Option<Head>,
    awaits_end: bool,
    is_empty: bool,
}

struct Head {
    db: u64,
    name: Vec<u8>,
    kind: Kind,
    deadline_ms: Option<u64>,
    /// The group, consumer and producer that were named last. Later parts belong to them.
    group: Option<Vec<u8>>,
    consumer: Option<Vec<u8>>,
    producer: Option<Vec<u8>>,
}

impl<S: FnMut(Event<'_>) -> Result<()>> Reader<S> {
    /// Returns false at the end of the input.
    fn next_line(&mut self, input: &mut impl BufRead, text: &mut Vec<u8>) -> Result<bool> {
        // A foreign file may have no line ends, so it is refused before a line of it is read.
        let ahead = input.fill_buf()?;
        let mut start = ahead.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
        if start.first().is_some_and(|&first| first != b'{') {
            let shown = start.split_off(..12).unwrap_or(start).escape_ascii();
            bail!("not JSON Lines: each line must be one object, but this starts with \"{shown}\"");
        }
        text.clear();
        let len = input.take(LINE_BYTES_MAX).read_until(b'\n', text)?;
        ensure!((len as u64) < LINE_BYTES_MAX, "the line is past the limit of 2 GiB");
        if !text.trim_ascii().is_empty() {
            self.line(serde_json::from_slice(text.trim_ascii_end()).map_err(describe)?)?;
        }
        Ok(len > 0)
    }

    fn line(&mut self, line: Line<'_>) -> Result<()> {
        self.is_empty = false;
        if let Some(mark) = line.forebay {
            let version = line.version.unwrap_or(VERSION);
            ensure!(version == VERSION, "version {version} of the format is not supported");
            ensure!(line.key.is_none(), "a line cannot have both \"forebay\" and \"key\"");
            let begins = mark == Mark::Begin;
            ensure!(!(begins && self.awaits_end), "the export before this one is truncated");
            self.awaits_end = begins;
            return self.end_key();
        }
        if let Some(Data(code)) = &line.library {
            ensure!(line.key.is_none(), "a line cannot have both \"library\" and \"key\"");
            return self.end_key().and_then(|()| (self.sink)(Event::Library(code)));
        }
        let key = Key {
            db: line.db.unwrap_or(0),
            name: &line.key.as_ref().context("\"key\" is missing")?.0,
            kind: line.kind.context("\"type\" is missing")?.0,
            deadline_ms: line.expires_at_ms,
            len: 0,
            bytes: 0,
        };
        self.begin_or_continue(key)?;
        self.contents(&line, key.kind)?;
        self.queue_parts(&line)?;
        self.stream_parts(&line)
    }

    fn begin_or_continue(&mut self, key: Key<'_>) -> Result<()> {
        let Key { db, name, kind, deadline_ms, .. } = key;
        // A queue has the same name as its list, and is a key of its own.
        let is_queue = |kind| kind == Kind::Queue;
        if let Some(head) = self.current.as_ref().filter(|head| {
            head.db == db && head.name == name && is_queue(head.kind) == is_queue(kind)
        }) {
            ensure!(
                head.kind == kind && (deadline_ms.is_none() || deadline_ms == head.deadline_ms),
                "the key has another \"type\" or \"expires_at_ms\" than on its first line"
            );
            return Ok(());
        }
        self.end_key()?;
        self.current = Some(Head {
            db,
            name: name.to_vec(),
            kind,
            deadline_ms,
            group: None,
            consumer: None,
            producer: None,
        });
        (self.sink)(Event::Begin(key))
    }

    fn end_key(&mut self) -> Result<()> {
        self.current.take().map_or(Ok(()), |_| (self.sink)(Event::End))
    }

    fn contents(&mut self, line: &Line<'_>, kind: Kind) -> Result<()> {
        let sink = &mut self.sink;
        ensure!(kind != Kind::String || line.value.is_some(), "\"value\" is missing");
        let notes = line.notes.as_ref().map(Notes::to_engine).unwrap_or_default();
        for (name, owner, elements) in [
            ("value", Kind::String, line.value.as_slice()),
            ("elements", Kind::List, &line.elements),
            ("members", Kind::Set, &line.members),
        ] {
            ensure!(elements.is_empty() || kind == owner, "a {} has no \"{name}\"", kind.name());
            elements.iter().try_for_each(|Data(element)| {
                sink(Event::of_element(element, line.attempts.unwrap_or(0), &notes))
            })?;
        }
        for (field, value) in &line.fields {
            sink(Event::Field(&field.0, &value.0))?;
        }
        for (member, score) in &line.scores {
            sink(Event::Scored(&member.0, score.0))?;
        }
        for entry in &line.entries {
            let fields =
                Fields::new(entry.fields.iter().flat_map(|(name, value)| [&*name.0, &*value.0]));
            sink(Event::Stream(StreamPiece::Entry(entry.id.0, &fields)))?;
        }
        Ok(())
    }

    fn queue_parts(&mut self, line: &Line<'_>) -> Result<()> {
        if let Some(policy) = &line.policy {
            (self.sink)(Event::Policy(&Policy {
                len_max: policy.maxlen,
                bytes_max: policy.maxbytes,
                attempts_max: policy.attempts,
                backoff_ms: policy.backoff,
                dead_letter: policy.deadletter.as_ref().map(|name| name.0.to_vec().into()),
            }))?;
        }
        if let Some(controls) = &line.controls {
            (self.sink)(Event::Controls(&controls.to_engine()))?;
        }
        line.jobs.iter().try_for_each(|stored| {
            let line::Job { state, receipt, due_ms, end, pushed_ms, attempts, .. } = *stored;
            let job = HeldJob { receipt: receipt.0, due_ms, end, pushed_ms, attempts };
            let notes = &stored.notes.as_ref().map(Notes::to_engine).unwrap_or_default();
            (self.sink)(
                HeldItem { holding: state.holding(), job, notes, element: &stored.element.0 }
                    .into(),
            )
        })
    }

    fn stream_parts(&mut self, line: &Line<'_>) -> Result<()> {
        use StreamPiece::*;
        let Some(head) = &mut self.current else {
            return Ok(());
        };
        let mut emit = |piece: StreamPiece<'_>| (self.sink)(Event::Stream(piece));
        if let Some(line::Stream {
            last_id: Id(last_id),
            max_deleted_id: Id(max_deleted_id),
            entries_added,
        }) = line.stream
        {
            emit(Header { last_id, max_deleted_id, entries_added, groups: 0 })?;
        }
        if let Some(line::Group { name: Data(ref name), last_id: Id(last_id), entries_read }) =
            line.group
        {
            emit(Group { name, last_id, entries_read, pending: 0, consumers: 0, released: 0 })?;
            (head.group, head.consumer) = (Some(name.to_vec()), None);
        }
        let group = || head.group.as_deref().context("a \"group\" must come first");
        for &line::Pending { id: Id(id), delivered_ms, deliveries } in &line.pending {
            emit(Pending { group: group()?, id, delivered_ms, deliveries })?;
        }
        if let Some(line::Consumer { name: Data(ref name), seen_ms, active_ms }) = line.consumer {
            emit(Consumer { group: group()?, name, seen_ms, active_ms, owned: 0 })?;
            head.consumer = Some(name.to_vec());
        }
        for &Id(id) in &line.owned {
            let consumer = head.consumer.as_deref().context("a \"consumer\" must come first")?;
            emit(Owned { group: group()?, consumer, id })?;
        }
        for &Id(id) in &line.released {
            emit(Released { group: group()?, id })?;
        }
        if let Some(line::Idempotence { duration_s, adds_max, added, duplicates }) =
            line.idempotence
        {
            let info = IdempotenceInfo {
                window: IdempotenceWindow { duration_s, adds_max },
                added,
                duplicates,
            };
            emit(Idempotence { info, producers: 0 })?;
        }
        if let Some(Data(name)) = &line.producer {
            head.producer = Some(name.to_vec());
        }
        for &(Data(ref name), Id(id)) in &line.produced {
            let producer = head.producer.as_deref().context("a \"producer\" must come first")?;
            emit(Produced { producer, name, id })?;
        }
        Ok(())
    }
}

/// The parser sees one line at a time, so its own line number would mislead.
fn describe(error: serde_json::Error) -> anyhow::Error {
    if error.is_eof() {
        return anyhow!("the object does not end: the file is truncated, or not one object a line");
    }
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    if cause == "trailing characters" {
        return anyhow!("more follows the object; each line must be one, and end in LF or CRLF");
    }
    anyhow!("column {}: {}", error.column(), crate::show::printable(cause))
}
