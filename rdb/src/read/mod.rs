//! Reads the two containers of values: an RDB file and a `DUMP` payload.

mod input;
mod lzf;
mod packed;
mod skip;
mod stream;
mod value;

use std::cell::Cell;
use std::io::Read;
use std::rc::Rc;

use forebay_engine::Kind;

use self::input::Input;
use crate::format::{crc64, opcode};
use crate::{Cause, Error, Event, Key};

/// Redis and Valkey give different meanings to the newer type bytes, so the reader must know which
/// of them wrote the input.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    Redis,
    Valkey,
}

impl Family {
    fn of_version(version: u32) -> Result<Self, Cause> {
        match version {
            // Files have had a checksum since version 5.
            5..=15 => Ok(Family::Redis),
            80 => Ok(Family::Valkey),
            _ => Err(Cause::Version(version)),
        }
    }
}

/// Why a read stopped. Errors of the input are kept apart from those of the sink, so that the key's
/// name can be added to them.
enum Stop<E> {
    Input(Error),
    Sink(E),
}

impl<E> From<Error> for Stop<E> {
    fn from(error: Error) -> Self {
        Stop::Input(error)
    }
}

impl<E: From<Error>> Stop<E> {
    fn into_error(self) -> E {
        match self {
            Stop::Input(error) => error.into(),
            Stop::Sink(error) => error,
        }
    }
}

/// Receives events.
trait Sink<E> {
    fn emit(&mut self, event: Event<'_>) -> Result<(), Stop<E>>;
}

impl<E, F: FnMut(Event<'_>) -> Result<(), E>> Sink<E> for F {
    #[inline]
    fn emit(&mut self, event: Event<'_>) -> Result<(), Stop<E>> {
        self(event).map_err(Stop::Sink)
    }
}

/// A server ends a transfer with this many random digits, which `redis-cli --rdb` can cut from a
/// file but not from a pipe.
const TRANSFER_MARK_BYTES: usize = 40;

const UNNAMED: Key<'static> =
    Key { db: 0, name: b"", kind: Kind::String, deadline_ms: None, len: 0, bytes: 0 };

/// Reads a whole RDB file, and stops at the first error of the input or of `sink`.
///
/// The checksum comes last, so events are known to be undamaged only once this returns `Ok`.
/// `source_bytes`, where the size is known, lets a damaged length be refused without reading on.
pub fn read_file<E: From<Error>>(
    source: &mut dyn Read,
    source_bytes: Option<u64>,
    sink: impl FnMut(Event<'_>) -> Result<(), E>,
) -> Result<(), E> {
    read_whole(&mut Input::new(source, source_bytes), sink)
}

/// Like [`read_file`] for a replica, which gets [`Event::StreamDb`] too. It holds no string above
/// `bytes_max`. A key with one ends in [`Event::Unsupported`]. A longer library, or a longer
/// container of other strings, is a [`Cause::TooLarge`].
pub fn read_file_within<E: From<Error>>(
    source: &mut dyn Read,
    bytes_max: u64,
    sink: impl FnMut(Event<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let input = &mut Input::new(source, None);
    (input.kept_bytes_max, input.is_for_replica) = (bytes_max, true);
    read_whole(input, sink)
}

fn read_whole<E: From<Error>>(
    input: &mut Input,
    mut sink: impl FnMut(Event<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let family = read_header(input)?;
    read_keys(input, family, &mut sink).map_err(Stop::into_error)?;

    let (offset, computed) = (input.offset(), input.checksum());
    let stored = u64::from_le_bytes(input.array()?);
    // `rdbchecksum no` stores zero.
    if stored != 0 && stored != computed {
        return Err(Cause::Checksum { stored, computed }.at(offset).into());
    }
    let rest = input.peek(TRANSFER_MARK_BYTES + 1)?;
    let is_mark = rest.len() == TRANSFER_MARK_BYTES && rest.iter().all(u8::is_ascii_hexdigit);
    if !rest.is_empty() && !is_mark {
        return Err(Cause::Trailing.at(input.offset()).into());
    }
    Ok(())
}

fn read_header(input: &mut Input) -> Result<Family, Error> {
    let header = input.peek(9)?;
    // A log of commands starts with a command or a timestamp, and its manifest with a file's name.
    if matches!(header, [b'*', b'0'..=b'9', ..])
        || header.starts_with(b"#TS:")
        || header.starts_with(b"file ")
    {
        return Err(Cause::AppendOnly.at(0));
    }
    let Some(digits) = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY")) else {
        return Err(Cause::Foreign(describe_foreign(header)).at(0));
    };
    let version = str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
    let foreign = Cause::Foreign(describe_foreign(header));
    input.bytes(9)?;
    version.ok_or(foreign).and_then(Family::of_version).map_err(|cause| cause.at(0))
}

fn describe_foreign(start: &[u8]) -> String {
    match start {
        [] => "it is empty".into(),
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first".into(),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; unpack it first".into(),
        _ => format!("it starts with \"{}\"", start.escape_ascii()),
    }
}

fn read_keys<E>(input: &mut Input, family: Family, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let (mut db, mut deadline_ms, mut name) = (0, None, Vec::new());
    loop {
        match input.byte()? {
            opcode::END => return Ok(()),
            opcode::SELECT_DB => db = input.length()?,
            opcode::DEADLINE_MS => deadline_ms = Some(input.time_ms()?.unwrap_or(0)),
            opcode::DEADLINE_S => {
                deadline_ms = Some(u64::from(u32::from_le_bytes(input.array()?)) * 1000);
            }
            opcode::FUNCTION => {
                let (offset, code) = (input.offset(), input.string()?.to_vec());
                match input.skipped_bytes.take() {
                    Some(bytes) => return Err(Cause::TooLarge(bytes).at(offset).into()),
                    None => sink.emit(Event::Library(&code))?,
                }
            }
            opcode @ opcode::KEY_META_OR_SLOT_IMPORT.. => {
                let event = skip::annotation(input, family, opcode)?;
                // A long string that was passed over here is no part of the next key.
                input.skipped_bytes.set(None);
                match event {
                    Some(Event::StreamDb(_)) if !input.is_for_replica => {}
                    event => event.map_or(Ok(()), |event| sink.emit(event))?,
                }
            }
            encoding => {
                let encoding = value::Encoding::new(input, family, encoding)?;
                input.string_into(&mut name)?;
                let key = Key { db, name: &name, deadline_ms: deadline_ms.take(), ..UNNAMED };
                read_value(input, encoding, key, sink).map_err(|stop| match stop {
                    Stop::Input(error) => Stop::Input(Error { key: Some(name.clone()), ..error }),
                    Stop::Sink(_) => stop,
                })?;
            }
        }
    }
}

/// Reads a value, of which nothing more is emitted once one of its strings has been passed over.
fn read_value<E>(
    input: &mut Input,
    encoding: value::Encoding,
    key: Key,
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    struct UntilSkip<'s, S>(&'s mut S, Rc<Cell<Option<u64>>>);

    impl<E, S: Sink<E>> Sink<E> for UntilSkip<'_, S> {
        #[inline]
        fn emit(&mut self, event: Event<'_>) -> Result<(), Stop<E>> {
            if self.1.get().is_some() { Ok(()) } else { self.0.emit(event) }
        }
    }

    let mut until_skip = UntilSkip(sink, Rc::clone(&input.skipped_bytes));
    match (value::read(input, encoding, key, &mut until_skip), input.skipped_bytes.take()) {
        (Ok(()), Some(bytes)) => {
            let what = &format!("a value with a string of {bytes} bytes");
            sink.emit(Event::Unsupported { db: key.db, name: key.name, what, is_too_large: true })
        }
        (Err(_), Some(bytes)) => Err(Cause::TooLarge(bytes).at(input.offset()).into()),
        (outcome, None) => outcome,
    }
}

/// The argument of `RESTORE`, with a good version and checksum.
#[derive(Debug, Clone, Copy)]
pub struct Payload<'a> {
    value: &'a [u8],
    family: Family,
}

impl<'a> Payload<'a> {
    /// Checks the footer. A checksum of 0 stands for none.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let truncated = || Cause::Truncated.at(bytes.len() as u64);
        let (covered, stored) = bytes.split_last_chunk().ok_or_else(truncated)?;
        let (value, version) = covered.split_last_chunk().ok_or_else(truncated)?;
        let family = Family::of_version(u16::from_le_bytes(*version).into())
            .map_err(|cause| cause.at(value.len() as u64))?;
        let mut digest = crc64();
        digest.update(covered);
        let (stored, computed) = (u64::from_le_bytes(*stored), digest.finalize());
        if stored != 0 && stored != computed {
            return Err(Cause::Checksum { stored, computed }.at(covered.len() as u64));
        }
        Ok(Self { value, family })
    }

    /// Reads the value as one key, with an empty name, in database 0. It stops with
    /// [`Cause::Expands`] once the value, or one packed node of it, passes `bytes_max`.
    pub fn read<E: From<Error>>(
        &self,
        bytes_max: u64,
        mut sink: impl FnMut(Event<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let input = &mut Input::of_slice(self.value);
        input.unpacked_bytes_max = bytes_max;
        let mut bytes = 0;
        let mut sink = |event: Event<'_>| {
            bytes += event.request_bytes();
            if bytes > bytes_max {
                Err(Cause::Expands(bytes_max).at(0).into())
            } else {
                sink(event)
            }
        };
        self.read_from(input, &mut sink)
    }

    /// Reads the payload of `FUNCTION DUMP`: the code of each library. All together may have `bytes_max`.
    pub fn libraries(&self, bytes_max: u64) -> Result<Vec<Vec<u8>>, Error> {
        let (input, mut libraries) = (&mut Input::of_slice(self.value), Vec::new());
        input.unpacked_bytes_max = bytes_max;
        while !input.peek(1)?.is_empty() {
            match input.byte()? {
                opcode::FUNCTION => libraries.push(input.string()?.to_vec()),
                other => return Err(Cause::UnknownType(other).at(input.offset() - 1)),
            }
            let bytes = libraries.last().map_or(0, Vec::len) as u64;
            input.unpacked_bytes_max = input.unpacked_bytes_max.saturating_sub(bytes);
        }
        Ok(libraries)
    }

    /// The most that [`Payload::read`] allocates to unpack one string, if that passes `bytes_min`.
    pub fn unpacked_bytes(&self, bytes_min: usize) -> usize {
        let (bytes_max, input) =
            (self.value.len() * lzf::EXPANSION_MAX, &mut Input::of_slice(self.value));
        input.unpacked_bytes_max = bytes_min as u64;
        let expands = |error: Error| matches!(error.cause, Cause::Expands(_));
        let is_large =
            bytes_max > bytes_min && self.read_from(input, &mut |_| Ok(())).is_err_and(expands);
        if is_large { bytes_max } else { 0 }
    }

    fn read_from<E: From<Error>>(
        &self,
        input: &mut Input,
        sink: &mut impl FnMut(Event<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut first = input.byte()?;
        if first == opcode::KEY_META_OR_SLOT_IMPORT {
            skip::annotation(input, self.family, first)?;
            first = input.byte()?;
        }
        let encoding = value::Encoding::new(input, self.family, first)?;
        value::read(input, encoding, UNNAMED, sink).map_err(Stop::into_error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: &[u8] = b"\x14more than eight long";

    /// Reads a file of these bytes and then one string key, and counts the keys that come whole.
    fn keys_after(first: &[u8]) -> Result<usize, Error> {
        let file = [b"REDIS0011", first, b"\x00\x01k\x01v", &[opcode::END], &[0; 8]].concat();
        let mut keys = 0;
        read_file_within::<Error>(&mut &file[..], 8, |event| {
            keys += usize::from(matches!(event, Event::End));
            Ok(())
        })?;
        Ok(keys)
    }

    #[test]
    fn a_long_annotation_does_not_cost_the_next_key() {
        assert_eq!(keys_after(&[&[opcode::AUX], &b"\x03lua"[..], LONG].concat()).unwrap(), 1);
    }

    #[test]
    fn a_long_library_is_refused_and_not_read_as_empty() {
        let error = keys_after(&[&[opcode::FUNCTION], LONG].concat()).unwrap_err();
        assert!(matches!(error.cause, Cause::TooLarge(20)), "{error}");
    }
}
