//! What a pattern of a sort names for an element.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::txn::{Held, Store};
use crate::types::{hash, string};

#[derive(Clone, PartialEq)]
pub(super) enum Pattern {
    Element,
    Nothing,
    /// The string, or the field of the hash, whose key has the element between these two.
    Key {
        prefix: Bytes,
        suffix: Bytes,
        field: Option<Bytes>,
    },
}

impl Pattern {
    pub fn parse(text: &[u8]) -> Self {
        let Some(star) = text.iter().position(|&byte| byte == b'*') else {
            return if text == b"#" { Self::Element } else { Self::Nothing };
        };
        let text = Bytes::copy_from_slice(text);
        let (prefix, rest) = (text.slice(..star), text.slice(star + 1..));
        // An arrow counts only if a field follows it.
        let arrow = rest.windows(3).position(|bytes| bytes.starts_with(b"->"));
        let suffix = rest.slice(..arrow.unwrap_or(rest.len()));
        Self::Key { prefix, suffix, field: arrow.map(|at| rest.slice(at + 2..)) }
    }

    /// The keys that it can name.
    pub fn keys(&self, db: Db) -> Option<Held> {
        let Self::Key { prefix, suffix, .. } = self else {
            return None;
        };
        Some(Held::Pattern { space: db.into(), prefix: prefix.clone(), suffix: suffix.clone() })
    }

    pub fn look_up(&self, store: &mut Store, db: Db, element: &Bytes) -> Result<Option<Bytes>> {
        let Self::Key { prefix, suffix, field } = self else {
            return Ok((*self == Self::Element).then(|| element.clone()));
        };
        let key = [&prefix[..], element, suffix].concat();
        let found = match field {
            Some(field) => hash::get(store, db, &key, field),
            None => string::get(store, db, &key),
        };
        store.check_answered()?;
        if let Err(Error::WrongType) = found { Ok(None) } else { found }
    }
}
