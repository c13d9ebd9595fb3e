//! What a script returns as a reply.

use bytes::Bytes;
use mlua::{Table, Value};

use super::{number, truncate};
use crate::resp::{Protocol, Reply};
use crate::script::DEPTH_MAX;
use crate::script::fault::Fault;

/// Makes the reply of a script from what it returned.
pub struct Outgoing {
    /// The protocol that the script spoke, which decides what a boolean is.
    pub protocol: Protocol,
    /// How much larger the reply may get. A small table can hold another any number of times.
    pub room_bytes: usize,
}

impl Outgoing {
    pub fn reply(&mut self, value: &Value, depth: usize) -> Result<Reply, Fault> {
        self.spend(size_of::<Reply>())?;
        Ok(match value {
            Value::String(text) => Reply::Bulk(self.copy(&text.as_bytes())?),
            Value::Integer(integer) => Reply::Integer(*integer),
            Value::Number(number) => Reply::Integer(truncate(*number)),
            Value::Boolean(yes) if self.protocol == Protocol::Resp3 => Reply::Boolean(*yes),
            Value::Boolean(true) => Reply::Integer(1),
            Value::Table(_) if depth == DEPTH_MAX => {
                Reply::Error("ERR reached lua stack limit".into())
            }
            Value::Table(table) => match self.tagged(table, depth + 1)? {
                Some(reply) => reply,
                None => self.array(table, depth + 1)?,
            },
            _ => Reply::Nil,
        })
    }

    fn array(&mut self, table: &Table, depth: usize) -> Result<Reply, Fault> {
        let mut items = Vec::new();
        for item in table.sequence_values() {
            items.push(self.reply(&item?, depth)?);
        }
        Ok(Reply::Array(items))
    }

    /// The reply that a table such as `{ok = "OK"}` stands for.
    fn tagged(&mut self, table: &Table, depth: usize) -> Result<Option<Reply>, Fault> {
        // For the usual short array, one pass over the keys costs less than looking for each tag.
        let (mut has_fields, mut count) = (false, 0);
        table.for_each(|key: Value, _: bool| {
            has_fields |= key.is_string();
            count += 1;
            Ok(())
        })?;
        // Keys that are skipped take time too, so they count against the limit.
        self.spend(count * size_of::<u64>())?;
        if !has_fields {
            return Ok(None);
        }
        if let Some(reply) = self.scalar(table)? {
            return Ok(Some(reply));
        }
        if let Value::Table(map) = table.raw_get("map")? {
            let mut pairs = Vec::new();
            for pair in map.pairs() {
                let (key, value) = pair?;
                pairs.push((self.reply(&key, depth)?, self.reply(&value, depth)?));
            }
            return Ok(Some(Reply::Map(pairs)));
        }
        if let Value::Table(set) = table.raw_get("set")? {
            let members = set.pairs::<Value, bool>();
            let members = members.map(|pair| self.reply(&pair?.0, depth));
            return Ok(Some(Reply::Set(members.collect::<Result<_, _>>()?)));
        }
        Ok(None)
    }

    fn scalar(&mut self, table: &Table) -> Result<Option<Reply>, Fault> {
        Ok(if let Some(line) = self.text(table, "err")? {
            Some(Reply::Error(line))
        } else if let Some(line) = self.text(table, "ok")? {
            Some(Reply::Status(line))
        } else if let Some(double) = number(&table.raw_get("double")?) {
            Some(Reply::Double(double))
        } else if let Some(digits) = self.text(table, "big_number")? {
            let plain = |&byte| {
                if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }
            };
            Some(Reply::BigNumber(digits.iter().map(plain).collect()))
        } else if let Value::Table(verbatim) = table.raw_get("verbatim_string")?
            && let Some(format) = self.text(&verbatim, "format")?
            && let Some(text) = self.text(&verbatim, "string")?
        {
            let format = std::array::from_fn(|at| *format.get(at).unwrap_or(&b' '));
            Some(Reply::Verbatim(format, text))
        } else {
            None
        })
    }

    fn text(&mut self, table: &Table, field: &str) -> Result<Option<Bytes>, Fault> {
        let value: Value = table.raw_get(field)?;
        let text = value.as_string();
        text.map(|text| self.copy(&text.as_bytes())).transpose()
    }

    fn copy(&mut self, bytes: &[u8]) -> Result<Bytes, Fault> {
        self.spend(bytes.len())?;
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        let room_bytes = self.room_bytes.checked_sub(bytes);
        self.room_bytes = room_bytes.ok_or(Fault::OutOfMemory)?;
        Ok(())
    }
}
