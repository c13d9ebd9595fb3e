//! One value, in any of its encodings.

use forebay_engine::Kind;

use super::input::Input;
use super::packed::{Layout, Packed};
use super::{Family, Sink, Stop, skip, stream};
use crate::format::encoding::*;
use crate::format::opcode;
use crate::{Cause, Error, Event, Key};

const FIELD_TTLS: &str = "a hash with expiring fields";

/// The encoding of a value, as its type byte gives it.
#[derive(Clone, Copy)]
pub enum Encoding {
    String,
    /// A count, then one string after another.
    Plain(Kind),
    /// One packed container.
    Packed(Kind, Layout),
    /// A count, then that many containers.
    Nodes(Layout),
    SortedSet {
        scores_are_text: bool,
    },
    /// A plain hash with room for a deadline beside each field.
    ExpiringHash(Family),
    /// A listpack of field, value and deadline.
    ExpiringPackedHash,
    Stream(u8),
    Module,
    Array,
}

impl Encoding {
    /// Interprets the byte that was just read from `input`.
    pub fn new(input: &Input, family: Family, byte: u8) -> Result<Self, Error> {
        let unknown = || Cause::UnknownType(byte).at(input.offset() - 1);
        Ok(match byte {
            VALKEY_HASH_EXPIRING if family == Family::Valkey => Self::ExpiringHash(family),
            _ if family == Family::Valkey && byte > SHARED_MAX => return Err(unknown()),
            STRING => Self::String,
            LIST => Self::Plain(Kind::List),
            SET => Self::Plain(Kind::Set),
            HASH => Self::Plain(Kind::Hash),
            SORTED_SET | SORTED_SET_TEXT => Self::SortedSet { scores_are_text: byte != SORTED_SET },
            LIST_ZIPLIST => Self::Packed(Kind::List, Layout::Ziplist),
            SET_INTSET => Self::Packed(Kind::Set, Layout::Intset),
            SET_LISTPACK => Self::Packed(Kind::Set, Layout::Listpack),
            HASH_ZIPLIST => Self::Packed(Kind::Hash, Layout::Ziplist),
            HASH_LISTPACK => Self::Packed(Kind::Hash, Layout::Listpack),
            SORTED_SET_ZIPLIST => Self::Packed(Kind::SortedSet, Layout::Ziplist),
            SORTED_SET_LISTPACK => Self::Packed(Kind::SortedSet, Layout::Listpack),
            LIST_OF_ZIPLISTS => Self::Nodes(Layout::Ziplist),
            LIST_OF_LISTPACKS => Self::Nodes(Layout::Listpack),
            HASH_EXPIRING => Self::ExpiringHash(family),
            HASH_LISTPACK_EXPIRING => Self::ExpiringPackedHash,
            STREAM_5_0 | STREAM_7_0 | STREAM_7_2 | STREAM_8_6 | STREAM_8_8 => Self::Stream(byte),
            MODULE => Self::Module,
            ARRAY => Self::Array,
            HASH_TEMPLATE_FIRST..=HASH_TEMPLATE_LAST | opcode::HASH_TEMPLATE => {
                return Err(Cause::Templates.at(input.offset() - 1));
            }
            _ => return Err(unknown()),
        })
    }
}

/// Reads one value and emits its events. It takes all of `key` but the kind, which the encoding
/// gives.
pub fn read<E>(
    input: &mut Input,
    encoding: Encoding,
    key: Key<'_>,
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    let begin = |kind| Event::Begin(Key { kind, ..key });
    let unsupported =
        |what| Event::Unsupported { db: key.db, name: key.name, what, is_too_large: false };
    match encoding {
        Encoding::String => {
            sink.emit(begin(Kind::String))?;
            sink.emit(Event::Element(input.string()?))?;
        }
        Encoding::Plain(kind) => {
            sink.emit(begin(kind))?;
            plain(input, kind, sink)?;
        }
        Encoding::Packed(kind, layout) => {
            sink.emit(begin(kind))?;
            packed(input, kind, layout, sink)?;
        }
        Encoding::Nodes(layout) => {
            sink.emit(begin(Kind::List))?;
            nodes(input, layout, sink)?;
        }
        Encoding::SortedSet { scores_are_text } => {
            sink.emit(begin(Kind::SortedSet))?;
            sorted_set(input, scores_are_text, sink)?;
        }
        Encoding::ExpiringHash(family) => {
            sink.emit(begin(Kind::Hash))?;
            if expiring_hash(input, family, sink)? {
                return sink.emit(unsupported(FIELD_TTLS));
            }
        }
        Encoding::ExpiringPackedHash => {
            sink.emit(begin(Kind::Hash))?;
            if expiring_packed_hash(input, sink)? {
                return sink.emit(unsupported(FIELD_TTLS));
            }
        }
        Encoding::Stream(version) => {
            sink.emit(begin(Kind::Stream))?;
            stream::read(input, version, sink)?;
        }
        Encoding::Module => {
            let what = format!("a value of the module type {}", skip::module_value(input)?);
            return sink.emit(unsupported(&what));
        }
        Encoding::Array => {
            skip::array(input)?;
            return sink.emit(unsupported("an array"));
        }
    }
    sink.emit(Event::End)
}

fn plain<E>(input: &mut Input, kind: Kind, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    let mut field = Vec::new();
    for _ in 0..input.length()? {
        if kind == Kind::Hash {
            input.string_into(&mut field)?;
            sink.emit(Event::Field(&field, input.string()?))?;
        } else {
            sink.emit(Event::Element(input.string()?))?;
        }
    }
    Ok(())
}

/// Reads the next string as a container.
pub fn container<'a>(input: &'a mut Input, layout: Layout) -> Result<Packed<'a>, Error> {
    let offset = input.offset();
    Packed::new(layout, input.string()?, offset)
}

fn packed<E>(
    input: &mut Input,
    kind: Kind,
    layout: Layout,
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    let mut items = container(input, layout)?;
    let mut digits = [itoa::Buffer::new(); 2];
    let [first_digits, second_digits] = &mut digits;
    while let Some(first) = items.next()? {
        let first = first.text(first_digits);
        sink.emit(match kind {
            Kind::Hash => Event::Field(first, items.item()?.text(second_digits)),
            Kind::SortedSet => {
                let score = parse_score(items.item()?.text(second_digits));
                Event::Scored(first, score.ok_or_else(|| items.malformed())?)
            }
            _ => Event::Element(first),
        })?;
    }
    Ok(())
}

fn nodes<E>(input: &mut Input, layout: Layout, sink: &mut impl Sink<E>) -> Result<(), Stop<E>> {
    const ONE_ELEMENT: u64 = 1;
    const PACKED: u64 = 2;
    for _ in 0..input.length()? {
        match if layout == Layout::Listpack { input.length()? } else { PACKED } {
            ONE_ELEMENT => sink.emit(Event::Element(input.string()?))?,
            PACKED => packed(input, Kind::List, layout, sink)?,
            _ => return Err(input.malformed("a list's node has an unknown type").into()),
        }
    }
    Ok(())
}

fn parse_score(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|score: &f64| !score.is_nan())
}

fn sorted_set<E>(
    input: &mut Input,
    scores_are_text: bool,
    sink: &mut impl Sink<E>,
) -> Result<(), Stop<E>> {
    let mut member = Vec::new();
    for _ in 0..input.length()? {
        input.string_into(&mut member)?;
        let score = if scores_are_text {
            match input.byte()? {
                253 => None,
                254 => Some(f64::INFINITY),
                255 => Some(f64::NEG_INFINITY),
                len => parse_score(input.bytes(len.into())?),
            }
        } else {
            Some(f64::from_le_bytes(input.array()?)).filter(|score| !score.is_nan())
        };
        let score = score.ok_or_else(|| input.malformed("a score is not a number"))?;
        sink.emit(Event::Scored(&member, score))?;
    }
    Ok(())
}

/// Emits fields until one has a deadline, and says whether one did.
fn expiring_hash<E>(
    input: &mut Input,
    family: Family,
    sink: &mut impl Sink<E>,
) -> Result<bool, Stop<E>> {
    if family == Family::Redis {
        let _earliest = input.time_ms()?;
    }
    let (mut expires, mut field, mut value) = (false, Vec::new(), Vec::new());
    for _ in 0..input.length()? {
        expires |= family == Family::Redis && input.length()? != 0;
        input.string_into(&mut field)?;
        input.string_into(&mut value)?;
        expires |= family == Family::Valkey && input.time_ms()?.is_some();
        if !expires {
            sink.emit(Event::Field(&field, &value))?;
        }
    }
    Ok(expires)
}

/// Does for a listpack what [`expiring_hash`] does for a plain hash.
fn expiring_packed_hash<E>(input: &mut Input, sink: &mut impl Sink<E>) -> Result<bool, Stop<E>> {
    let _earliest = input.time_ms()?;
    let mut items = container(input, Layout::Listpack)?;
    let mut digits = [itoa::Buffer::new(); 2];
    let [field_digits, value_digits] = &mut digits;
    while let Some(field) = items.next()? {
        let value = items.item()?;
        if items.integer()? != 0 {
            return Ok(true);
        }
        sink.emit(Event::Field(field.text(field_digits), value.text(value_digits)))?;
    }
    Ok(false)
}
