//! Gathers events into lines of bounded size.

use std::io::{self, Write};
use std::mem;

use forebay_engine::{HeldJob, Kind, StreamPiece};
use forebay_rdb::{Event, HeldItem};

use super::line::*;
use super::queue::{Controls, Notes, State};
use super::scalar::{Data, Id, ReceiptText, Score};

/// A line ends with the item that takes it past this size.
const LINE_BYTES: usize = 64 << 10;
/// An estimate of the punctuation that each item adds to its line.
const ITEM_BYTES: usize = 32;

pub struct Writer<W> {
    output: W,
    line: Line<'static>,
    /// About how much `line` holds beside its key. Zero only if it holds nothing.
    line_bytes: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        let line = Line { forebay: Some(Mark::Begin), version: Some(VERSION), ..Line::default() };
        write_line(&mut output, &line)?;
        Ok(Self { output, line: Line::default(), line_bytes: 0 })
    }

    pub fn write(&mut self, event: Event<'_>) -> io::Result<()> {
        use StreamPiece::{Consumer, Group, Header, Idempotence, Producer};
        if let Event::Library(code) = event {
            let line = Line { library: Some(Data::of(code)), ..Line::default() };
            return write_line(&mut self.output, &line);
        }
        let (attempts, notes) = match event {
            Event::Retried { attempts, .. } => (Some(attempts), None),
            Event::Noted { attempts, notes, .. } => {
                (Some(attempts).filter(|&it| it > 0), Notes::of(notes))
            }
            _ => (None, None),
        };
        let starts_part = attempts != self.line.attempts
            || notes != self.line.notes
            || matches!(
                event,
                Event::Stream(
                    Header { .. }
                        | Group { .. }
                        | Consumer { .. }
                        | Idempotence { .. }
                        | Producer { .. }
                ) | Event::End
            );
        if self.line_bytes >= LINE_BYTES || (starts_part && self.line_bytes > 0) {
            self.end_line()?;
        }
        (self.line.attempts, self.line.notes) = (attempts, notes);
        self.add(event);
        Ok(())
    }

    fn add(&mut self, event: Event<'_>) {
        let line = &mut self.line;
        let mut data = |bytes: &[u8]| {
            self.line_bytes += bytes.len();
            Data::copy(bytes)
        };
        match event {
            Event::Begin(key) => {
                line.db = Some(key.db);
                line.key = Some(Data::copy(key.name));
                line.kind = Some(KindName(key.kind));
                line.expires_at_ms = key.deadline_ms;
                return;
            }
            Event::End
            | Event::Library(_)
            | Event::Unsupported { .. }
            | Event::StreamDb(_)
            | Event::Ignored(_) => {
                return;
            }
            Event::Element(element)
            | Event::Retried { element, .. }
            | Event::Noted { element, .. } => match line.kind {
                Some(KindName(Kind::String)) => line.value = Some(data(element)),
                Some(KindName(Kind::Set)) => line.members.push(data(element)),
                _ => line.elements.push(data(element)),
            },
            Event::Field(field, value) => line.fields.push((data(field), data(value))),
            Event::Scored(member, score) => line.scores.push((data(member), Score(score))),
            Event::Stream(piece) => add_stream_piece(line, piece, data),
            Event::Policy(policy) => {
                line.policy = Some(Policy {
                    maxlen: policy.len_max,
                    maxbytes: policy.bytes_max,
                    attempts: policy.attempts_max,
                    backoff: policy.backoff_ms,
                    deadletter: policy.dead_letter.as_deref().map(data),
                });
            }
            Event::Controls(controls) => line.controls = Some(Controls::of(controls)),
            Event::Held(..) | Event::NotedHeld(_) => {
                line.jobs.extend(event.held_item().map(|item| job_of(item, data)));
            }
        }
        self.line_bytes += ITEM_BYTES;
    }

    fn end_line(&mut self) -> io::Result<()> {
        write_line(&mut self.output, &self.line)?;
        let Line { db, key, kind, expires_at_ms, .. } = mem::take(&mut self.line);
        self.line = Line { db, key, kind, expires_at_ms, ..Line::default() };
        self.line_bytes = 0;
        Ok(())
    }

    /// Writes the last line, and returns the output without flushing it.
    pub fn finish(mut self) -> io::Result<W> {
        write_line(&mut self.output, &Line { forebay: Some(Mark::End), ..Line::default() })?;
        Ok(self.output)
    }
}

fn job_of(item: HeldItem<'_>, mut data: impl FnMut(&[u8]) -> Data<'static>) -> Job<'static> {
    let HeldJob { receipt, due_ms, end, pushed_ms, attempts } = item.job;
    let (state, notes) = (State::of(item.holding), Notes::of(item.notes));
    let (receipt, element) = (ReceiptText(receipt), data(item.element));
    Job { state, receipt, due_ms, end, pushed_ms, attempts, notes, element }
}

fn add_stream_piece(
    line: &mut Line<'static>,
    piece: StreamPiece<'_>,
    mut data: impl FnMut(&[u8]) -> Data<'static>,
) {
    match piece {
        StreamPiece::Entry(id, fields) => {
            let mut parts = fields.slices().map(data);
            let fields = std::iter::from_fn(|| parts.next().zip(parts.next())).collect();
            line.entries.push(Entry { id: Id(id), fields });
        }
        StreamPiece::Header { last_id, max_deleted_id, entries_added, .. } => {
            line.stream = Some(Stream {
                last_id: Id(last_id),
                max_deleted_id: Id(max_deleted_id),
                entries_added,
            });
        }
        StreamPiece::Group { name, last_id, entries_read, .. } => {
            line.group = Some(Group { name: data(name), last_id: Id(last_id), entries_read });
        }
        StreamPiece::Pending { id, delivered_ms, deliveries, .. } => {
            line.pending.push(Pending { id: Id(id), delivered_ms, deliveries });
        }
        StreamPiece::Consumer { name, seen_ms, active_ms, .. } => {
            line.consumer = Some(Consumer { name: data(name), seen_ms, active_ms });
        }
        StreamPiece::Owned { id, .. } => line.owned.push(Id(id)),
        StreamPiece::Released { id, .. } => line.released.push(Id(id)),
        StreamPiece::Idempotence { info, .. } => {
            line.idempotence = Some(Idempotence {
                duration_s: info.window.duration_s,
                adds_max: info.window.adds_max,
                added: info.added,
                duplicates: info.duplicates,
            });
        }
        StreamPiece::Producer { name, .. } => line.producer = Some(data(name)),
        StreamPiece::Produced { name, id, .. } => line.produced.push((data(name), Id(id))),
    }
}

fn write_line(output: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
    serde_json::to_writer(&mut *output, line)?;
    output.write_all(b"\n")
}
