//! Writes RDB files and `DUMP` payloads. Every type but the stream uses its plain encoding, which
//! all servers load and which needs only one element in memory at a time.

mod node;
mod output;
mod stream;

use std::io::{self, Write};

use forebay_engine::{Kind, StreamId, StreamPiece};

use self::output::Output;
use self::stream::StreamWriter;
use crate::format::{encoding, opcode};
use crate::{Event, Key};

/// The oldest server that has to load the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// Redis 7.2 and Valkey. [`Concessions`] counts the stream state that they cannot hold.
    Redis7_2,
    /// Redis 8.8, which holds streams exactly.
    Redis8_8,
}

impl Target {
    fn version(self) -> u16 {
        match self {
            Target::Redis7_2 => 11,
            Target::Redis8_8 => 14,
        }
    }
}

/// How often streams could not be written exactly for [`Target::Redis7_2`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Concessions {
    /// Released entries that were given to a consumer named `released`.
    pub released_entries: u64,
    /// Streams whose settings and memory of idempotent adds were left out.
    pub idempotent_streams: u64,
    /// Streams that Redis 8.8 and Valkey 9.1 cannot read in this form, because they hold a name or
    /// value of exactly 16,378, 2,097,146 or 268,435,450 bytes. No form of those suits all servers.
    pub disputed_streams: u64,
}

/// Turns events into a file or a `DUMP` payload.
///
/// A key whose events do not match its counts is an error of the kind `InvalidInput`.
pub struct Writer<W> {
    output: Output<W>,
    target: Target,
    is_file: bool,
    db: Option<u64>,
    /// How many of the elements that the current key announced have yet to be written.
    owed: u64,
    stream: Option<StreamWriter>,
    concessions: Concessions,
}

impl<W: Write> Writer<W> {
    /// Starts an RDB file.
    pub fn file(sink: W, target: Target) -> Self {
        let mut writer = Self { is_file: true, ..Self::payload(sink, target) };
        writer.output.bytes(format!("REDIS{:04}", target.version()).as_bytes());
        writer
    }

    /// Starts a `DUMP` payload, which holds one key without its name and deadline.
    pub fn payload(sink: W, target: Target) -> Self {
        Self {
            output: Output::new(sink),
            target,
            is_file: false,
            db: None,
            owed: 0,
            stream: None,
            concessions: Concessions::default(),
        }
    }

    /// Adds the next event.
    pub fn write(&mut self, event: Event<'_>) -> io::Result<()> {
        if event.is_item() {
            self.owed = self.owed.checked_sub(1).ok_or_else(miscounted)?;
        }
        match event {
            Event::Begin(key) => self.begin(key)?,
            Event::Library(code) => {
                self.output.byte(opcode::FUNCTION);
                self.output.string(code);
            }
            Event::Element(element)
            | Event::Retried { element, .. }
            | Event::Noted { element, .. } => self.output.string(element),
            Event::Field(field, value) => {
                self.output.string(field);
                self.output.string(value);
            }
            Event::Scored(member, score) => {
                self.output.string(member);
                self.output.bytes(&score.to_le_bytes());
            }
            Event::End if self.owed != 0 => return Err(miscounted()),
            Event::End => {
                if let Some(stream) = self.stream.take() {
                    self.concessions.disputed_streams += u64::from(stream.has_padded());
                    stream.finish(&mut self.output);
                }
            }
            Event::Stream(piece) => {
                if self.target == Target::Redis7_2 {
                    let concessions = &mut self.concessions;
                    concessions.released_entries +=
                        u64::from(matches!(piece, StreamPiece::Released { .. }));
                    concessions.idempotent_streams +=
                        u64::from(matches!(piece, StreamPiece::Idempotence { .. }));
                }
                self.stream.as_mut().ok_or_else(miscounted)?.write(&mut self.output, piece)?;
            }
            Event::Policy(_)
            | Event::Controls(_)
            | Event::Held(..)
            | Event::NotedHeld(_)
            | Event::Unsupported { .. }
            | Event::StreamDb(_)
            | Event::Ignored(_) => {
                return Err(miscounted());
            }
        }
        self.output.flush_if_full()
    }

    fn begin(&mut self, key: Key<'_>) -> io::Result<()> {
        let output = &mut self.output;
        if self.is_file && self.db.replace(key.db) != Some(key.db) {
            output.byte(opcode::SELECT_DB);
            output.length(key.db);
        }
        if self.is_file && key.deadline_ms.is_some() {
            output.byte(opcode::DEADLINE_MS);
            output.time_ms(key.deadline_ms);
        }
        output.byte(match (key.kind, self.target) {
            (Kind::String, _) => encoding::STRING,
            (Kind::List, _) => encoding::LIST,
            (Kind::Set, _) => encoding::SET,
            (Kind::Hash, _) => encoding::HASH,
            (Kind::SortedSet, _) => encoding::SORTED_SET,
            (Kind::Stream, Target::Redis7_2) => encoding::STREAM_7_2,
            (Kind::Stream, Target::Redis8_8) => encoding::STREAM_8_8,
            (Kind::Queue, _) => return Err(miscounted()),
        });
        if self.is_file {
            output.string(key.name);
        }
        self.owed = key.len;
        match key.kind {
            Kind::String => self.owed = 1,
            Kind::Stream => self.stream = Some(StreamWriter::begin(output, self.target, key)),
            _ => output.length(key.len),
        }
        Ok(())
    }

    /// Starts an element, or a field's value, whose `len` bytes follow by [`Writer::append`].
    pub(crate) fn begin_value(&mut self, field: Option<&[u8]>, len: usize) {
        self.owed -= 1;
        field.into_iter().for_each(|field| self.output.string(field));
        self.output.length(len as u64);
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.output.bytes(bytes);
    }

    /// Passes on what has gathered, if that is much.
    pub(crate) fn flush_if_full(&mut self) -> io::Result<()> {
        self.output.flush_if_full()
    }

    /// The size of the output so far.
    pub fn written_bytes(&self) -> u64 {
        self.output.len()
    }

    /// What could not be written exactly so far.
    pub fn concessions(&self) -> Concessions {
        self.concessions
    }

    /// Writes the footer, and returns the sink without flushing it.
    pub fn finish(mut self) -> io::Result<W> {
        if self.is_file {
            self.output.byte(opcode::END);
        } else {
            self.output.bytes(&self.target.version().to_le_bytes());
        }
        self.output.finish()
    }
}

/// For a payload that is taken out in parts.
impl Writer<Vec<u8>> {
    /// Starts what follows the entries of a stream, for [`Writer::end_stream_with`].
    pub(crate) fn stream_state(target: Target, len: u64, first_id: Option<StreamId>) -> Self {
        let stream = Some(StreamWriter::after_entries(target, len, first_id));
        Self { stream, ..Self::payload(Vec::new(), target) }
    }

    /// Follows the entries of a stream with the rest of it.
    pub(crate) fn end_stream_with(&mut self, state: &[u8]) {
        let is_disputed = self.stream.take().is_some_and(|stream| stream.has_padded());
        self.concessions.disputed_streams += u64::from(is_disputed);
        self.append(state);
    }

    /// All that has been written since the last call.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.output.take()
    }
}

fn miscounted() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "a key's events do not match its type and counts")
}
