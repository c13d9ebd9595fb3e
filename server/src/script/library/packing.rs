//! `struct`: numbers and strings laid out as in a C structure.

use mlua::{Lua, LuaString, MultiValue, Table, Value};

use super::{Call, Encoded, Library};
use crate::script::convert::truncate;
use crate::script::fault::Fault;

const INTEGER_BYTES_MAX: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;

pub(super) fn open(lua: &Lua) -> mlua::Result<Table> {
    let library = Library::new(lua)?;
    library.function("pack", pack)?;
    library.function("unpack", unpack)?;
    library.function("size", size)?;
    Ok(library.table)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// So many bytes, or with a size of 0 as many as there are.
    Bytes,
    /// Bytes up to a zero.
    Terminated,
}

/// The fields of a format string.
struct Format<'f> {
    rest: &'f [u8],
    is_big_endian: bool,
    alignment_max: usize,
}

struct Field {
    kind: Kind,
    size: usize,
    /// The bytes to skip before it.
    gap: usize,
}

impl<'f> Format<'f> {
    fn new(text: &'f [u8]) -> Format<'f> {
        Format { rest: text, is_big_endian: cfg!(target_endian = "big"), alignment_max: 1 }
    }

    /// The next field, which starts at or after `offset`.
    fn next(&mut self, offset: usize) -> Result<Option<Field>, Fault> {
        while let Some(&letter @ 1..) = self.rest.split_off_first() {
            let integer = match letter {
                b'a'..=b'z' => Kind::Signed,
                _ => Kind::Unsigned,
            };
            let (kind, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => (integer, self.integer_size()?),
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Bytes, self.number_or(1)?),
                b's' => (Kind::Terminated, 0),
                _ => {
                    self.control(letter)?;
                    continue;
                }
            };
            let gap = match size.min(self.alignment_max) {
                0 => 0,
                _ if kind == Kind::Bytes => 0,
                alignment => (alignment - (offset & (alignment - 1))) & (alignment - 1),
            };
            return Ok(Some(Field { kind, size, gap }));
        }
        Ok(None)
    }

    fn control(&mut self, letter: u8) -> Result<(), Fault> {
        match letter {
            b' ' => {}
            b'>' | b'<' => self.is_big_endian = letter == b'>',
            b'!' => match self.number_or(NATIVE_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment_max = alignment,
                other => {
                    return Err(Fault::Message(format!("alignment {other} is not a power of 2")));
                }
            },
            _ => {
                let text = format!("invalid format option '{}'", letter.escape_ascii());
                return Err(Fault::Argument(1, text));
            }
        }
        Ok(())
    }

    fn integer_size(&mut self) -> Result<usize, Fault> {
        match self.number_or(4)? {
            size @ ..=INTEGER_BYTES_MAX => Ok(size),
            size => Err(Fault::Message(format!(
                "integral size {size} is larger than limit of {INTEGER_BYTES_MAX}"
            ))),
        }
    }

    fn number_or(&mut self, default: usize) -> Result<usize, Fault> {
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit());
        let digits = self.rest.split_off(..count.count()).unwrap_or_default();
        if digits.is_empty() {
            return Ok(default);
        }
        let number = String::from_utf8_lossy(digits).parse::<i32>();
        Ok(number.map_err(|_| Fault::message("integral size overflow"))? as usize)
    }

    fn write(&self, bits: u64, size: usize, out: &mut Encoded) -> Result<(), Fault> {
        let mut bytes = [0; INTEGER_BYTES_MAX];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.is_big_endian {
            bytes[..size].reverse();
        }
        out.put(&bytes[..size])
    }

    /// The low 64 bits of a field.
    fn read(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        }
    }
}

fn pack(mut call: Call) -> Result<LuaString, Fault> {
    let text = call.string(1)?.as_bytes();
    // As in Redis, the first missing value is reported as nil.
    call.values.push_back(Value::Nil);
    let (mut format, mut out, mut position) = (Format::new(&text), Encoded::new(call.lua), 1);
    while let Some(Field { kind, size, gap }) = format.next(out.bytes.len())? {
        out.put(&[0; INTEGER_BYTES_MAX][..gap])?;
        position += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => out.put([0])?,
            Kind::Signed | Kind::Unsigned => {
                let bits = match call.number(position)? {
                    number if number < 0.0 => truncate(number) as u64,
                    number => number as u64,
                };
                format.write(bits, size, &mut out)?;
            }
            Kind::Float => {
                let bits = match (call.number(position)?, size) {
                    (number, 4) => (number as f32).to_bits().into(),
                    (number, _) => number.to_bits(),
                };
                format.write(bits, size, &mut out)?;
            }
            Kind::Bytes | Kind::Terminated => {
                let bytes = call.string(position)?.as_bytes();
                let size = if size == 0 { bytes.len() } else { size };
                let too_short = || Fault::Argument(position + 1, "string too short".into());
                out.put(bytes.get(..size).ok_or_else(too_short)?)?;
                if kind == Kind::Terminated {
                    out.put([0])?;
                }
            }
        }
    }
    out.finish(call.lua)
}

/// Returns the values, and then the position of the first byte that was not read.
fn unpack(call: Call) -> Result<MultiValue, Fault> {
    const VALUES_MAX: usize = 8000;
    let (text, data) = (call.string(1)?.as_bytes(), call.string(2)?.as_bytes());
    let mut offset = (call.integer_or(3, 1)? as usize)
        .checked_sub(1)
        .ok_or_else(|| Fault::Argument(3, "offset must be 1 or greater".into()))?;
    let too_short = || Fault::Argument(2, "data string too short".into());
    data.get(offset..).ok_or_else(too_short)?;
    let (mut format, mut values) = (Format::new(&text), MultiValue::new());
    while let Some(Field { kind, mut size, gap }) = format.next(offset)? {
        if values.len() == VALUES_MAX {
            return Err(Fault::message("stack overflow (too many results)"));
        }
        offset = offset.saturating_add(gap);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        if kind == Kind::Terminated {
            size = memchr::memchr(0, rest).ok_or(Fault::message("unfinished string in data"))?;
            offset += 1;
        } else if kind == Kind::Bytes && size == 0 {
            let previous = values.pop_back().unwrap_or_default();
            let previous = call.lua.coerce_number(previous)?;
            size = truncate(previous.ok_or(Fault::message("format 'c0' needs a previous size"))?)
                as usize;
        }
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        offset += size;
        values.push_back(match (kind, size) {
            (Kind::Padding, _) => continue,
            (Kind::Bytes | Kind::Terminated, _) => Value::String(call.lua.create_string(bytes)?),
            (Kind::Float, 4) => Value::Number(f32::from_bits(format.read(bytes) as u32).into()),
            (Kind::Float, _) => Value::Number(f64::from_bits(format.read(bytes))),
            (Kind::Unsigned, _) => Value::Number(format.read(bytes) as f64),
            (Kind::Signed, _) => {
                let unused = 64 - 8 * size.clamp(1, 8);
                Value::Integer((format.read(bytes) as i64) << unused >> unused)
            }
        });
    }
    values.push_back(Value::Number(offset as f64 + 1.0));
    Ok(values)
}

fn size(call: Call) -> Result<usize, Fault> {
    let text = call.string(1)?.as_bytes();
    let (mut format, mut total) = (Format::new(&text), 0);
    while let Some(Field { kind, size, gap }) = format.next(total)? {
        let unsized_option = match (kind, size) {
            (Kind::Terminated, _) => "s",
            (Kind::Bytes, 0) => "c0",
            _ => {
                total += gap + size;
                continue;
            }
        };
        let text = format!("option '{unsized_option}' has no fixed size");
        return Err(Fault::Argument(1, text));
    }
    Ok(total)
}
