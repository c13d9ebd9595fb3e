//! Prints the fields of replies, as text or as JSON.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::Result;
use serde::{Serialize, Serializer};

use crate::jsonl::Data;

#[derive(Clone)]
pub enum Field {
    Number(u64),
    Bytes(Vec<u8>),
    Nothing,
}

impl From<u64> for Field {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&[u8]> for Field {
    fn from(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) => number.serialize(serializer),
            Self::Bytes(bytes) => Data::of(bytes).serialize(serializer),
            Self::Nothing => serializer.serialize_none(),
        }
    }
}

/// Named values, in the order in which they came.
pub struct Fields(pub Vec<(String, Field)>);

impl<N: Into<String>> FromIterator<(N, Field)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, Field)>>(fields: I) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

impl Fields {
    /// The same, behind one more.
    pub fn after(mut self, name: &str, text: &[u8]) -> Self {
        self.0.insert(0, (name.into(), text.into()));
        self
    }

    pub fn number(&self, name: &str) -> u64 {
        if let Some(Field::Number(number)) = self.get(name) { *number } else { 0 }
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        if let Some(Field::Bytes(bytes)) = self.get(name) { Some(bytes) } else { None }
    }

    fn get(&self, name: &str) -> Option<&Field> {
        self.0.iter().find(|field| field.0 == name).map(|(_, value)| value)
    }
}

/// With underscores, which `jq` takes in a name as it does not take dashes.
impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name.replace('-', "_"), value)))
    }
}

pub struct Output {
    sink: BufWriter<StdoutLock<'static>>,
    is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { sink: BufWriter::new(io::stdout().lock()), is_json }
    }

    /// Prints one result in the form that was asked for.
    pub fn line(&mut self, fields: &Fields, text: impl FnOnce() -> String) -> Result<()> {
        let line = if self.is_json { serde_json::to_string(fields)? } else { text() };
        Ok(writeln!(self.sink, "{line}")?)
    }

    /// Prints what only a person needs.
    pub fn remark(&mut self, text: &str) -> Result<()> {
        if self.is_json { Ok(()) } else { Ok(writeln!(self.sink, "{text}")?) }
    }

    pub fn finish(&mut self) -> Result<()> {
        Ok(self.sink.flush()?)
    }
}
