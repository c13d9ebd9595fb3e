//! Lua values as JSON.

use mlua::{Lua, Table, Value};

use super::{ARRAY_MARK, OFF, ON, Settings};
use crate::script::fault::Fault;
use crate::script::library::{Encoded, type_name};

pub(super) fn encode(lua: &Lua, value: &Value, settings: Settings) -> Result<Encoded, Fault> {
    let out = Encoded::new(lua);
    let mut encoder = Encoder { out, settings };
    encoder.value(value, 0)?;
    Ok(encoder.out)
}

struct Encoder {
    out: Encoded,
    settings: Settings,
}

impl Encoder {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Fault> {
        match value {
            Value::String(text) => self.string(&text.as_bytes()),
            Value::Integer(integer) => self.number(*integer as f64),
            Value::Number(number) => self.number(*number),
            Value::Boolean(yes) => self.out.put(if *yes { "true" } else { "false" }),
            Value::Table(table) => self.table(table, depth + 1),
            _ if value.is_nil() || value.is_null() => self.out.put("null"),
            _ => Err(refusal(type_name(value), "type not supported")),
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<(), Fault> {
        if depth > self.settings.encode_depth_max {
            let text = format!("Cannot serialise, excessive nesting ({depth})");
            return Err(Fault::Message(text));
        }
        match self.array_len(table)? {
            Some(len) => self.array(table, len, depth),
            None => self.object(table, depth),
        }
    }

    fn array(&mut self, table: &Table, len: usize, depth: usize) -> Result<(), Fault> {
        self.out.put("[")?;
        for index in 1..=len {
            self.out.put(if index == 1 { "" } else { "," })?;
            self.value(&table.raw_get(index)?, depth)?;
        }
        self.out.put("]")
    }

    fn object(&mut self, table: &Table, depth: usize) -> Result<(), Fault> {
        self.out.put("{")?;
        for (index, pair) in table.pairs().enumerate() {
            let (key, value): (Value, Value) = pair?;
            self.out.put(if index == 0 { "" } else { "," })?;
            let quote = match key {
                Value::String(_) => "",
                Value::Integer(_) | Value::Number(_) => "\"",
                _ => {
                    return Err(refusal(type_name(&key), "table key must be a number or string"));
                }
            };
            self.out.put(quote)?;
            self.value(&key, depth)?;
            self.out.put(quote)?;
            self.out.put(":")?;
            self.value(&value, depth)?;
        }
        self.out.put("}")
    }

    /// The greatest key of a table that is written as an array.
    fn array_len(&self, table: &Table) -> Result<Option<usize>, Fault> {
        if let Some(metatable) = table.metatable()
            && metatable.raw_get(ARRAY_MARK)?
        {
            return Ok(Some(table.raw_len()));
        }
        let (mut count, mut len) = (0, 0);
        for pair in table.pairs::<Value, bool>() {
            let Some(index @ 1..) = pair?.0.as_usize() else {
                return Ok(None);
            };
            (count, len) = (count + 1, len.max(index));
        }
        let settings = &self.settings;
        let dense_len = (count * settings.sparse_ratio).max(settings.sparse_safe_len);
        if settings.sparse_ratio == 0 || len <= dense_len {
            Ok((len > 0).then_some(len))
        } else if settings.sparse_as_object == ON {
            Ok(None)
        } else {
            Err(refusal("table", "excessively sparse array"))
        }
    }

    fn number(&mut self, number: f64) -> Result<(), Fault> {
        let precision = self.settings.precision;
        let integer = number as i64;
        if (integer as f64).to_bits() == number.to_bits()
            && integer.unsigned_abs() < 10u64.pow(precision as u32)
        {
            return self.out.put(itoa::Buffer::new().format(integer));
        }
        match self.settings.encode_invalid_numbers {
            _ if number.is_finite() => self.out.put(format_general(number, precision)),
            OFF => Err(refusal("number", "must not be NaN or Inf")),
            ON => self.out.put(number.to_string().to_lowercase()),
            _ => self.out.put("null"),
        }
    }

    fn string(&mut self, mut text: &[u8]) -> Result<(), Fault> {
        let is_special = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\' | b'/' | 0x7f);
        self.out.put("\"")?;
        while let Some(at) = text.iter().position(is_special) {
            self.out.put(&text[..at])?;
            match text[at] {
                0x08 => self.out.put("\\b"),
                0x0c => self.out.put("\\f"),
                b'\t' => self.out.put("\\t"),
                b'\n' => self.out.put("\\n"),
                b'\r' => self.out.put("\\r"),
                byte @ (b'"' | b'\\' | b'/') => self.out.put([b'\\', byte]),
                byte => self.out.put(format!("\\u{byte:04x}")),
            }?;
            text = &text[at + 1..];
        }
        self.out.put(text)?;
        self.out.put("\"")
    }
}

fn refusal(type_name: &str, reason: &str) -> Fault {
    Fault::Message(format!("Cannot serialise {type_name}: {reason}"))
}

/// A finite number as C's `%.*g` writes it.
fn format_general(number: f64, precision: usize) -> String {
    fn trimmed(digits: &str) -> &str {
        if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        }
    }
    let scientific = format!("{number:.*e}", precision - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    match usize::try_from(precision as i32 - 1 - exponent) {
        Ok(decimals) if exponent >= -4 => trimmed(&format!("{number:.decimals$}")).into(),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}
