//! Where a store keeps its function libraries: a property with the code of each.
//!
//! Another property gets a new value with each change, so that a server can tell with one lookup
//! whether what it has compiled is current, whoever has changed them.

use bytes::Bytes;
use forebay_engine::{Entries, Result, Txn};

const PREFIX: &[u8] = b"library:";
const VERSION: &[u8] = b"libraries";

/// The name that the first line of a library gives it, as in `#!lua name=jobs`.
pub fn name_in(code: &[u8]) -> Option<&[u8]> {
    let line = code.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut options = line.split(u8::is_ascii_whitespace).filter_map(|it| it.split_at_checked(5));
    let (_, name) = options.find(|(option, _)| option.eq_ignore_ascii_case(b"name="))?;
    Some(name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\"")).unwrap_or(name))
}

/// The code of one.
pub fn code(txn: &mut Txn, name: &[u8]) -> Result<Option<Bytes>> {
    txn.property(&[PREFIX, name].concat())
}

/// The code of all, as the values of the items, in the order of their names.
pub fn all(txn: &mut Txn) -> Result<Entries> {
    txn.properties(PREFIX)
}

/// Differs between any two sets of libraries. A store that never had one has none.
pub fn version(txn: &mut Txn) -> Result<Option<Bytes>> {
    txn.property(VERSION)
}

/// Adds or replaces one.
pub fn store(txn: &mut Txn, name: &[u8], code: &[u8]) -> Result<()> {
    txn.set_property(&[PREFIX, name].concat(), code.into()).and_then(|()| renew_version(txn))
}

/// Removes one.
pub fn remove(txn: &mut Txn, name: &[u8]) -> Result<()> {
    txn.remove_property(&[PREFIX, name].concat()).and_then(|_| renew_version(txn))
}

/// Removes all.
pub fn clear(txn: &mut Txn) -> Result<()> {
    txn.remove_properties(PREFIX, u64::MAX).and_then(|_| txn.remove_property(VERSION)).map(drop)
}

/// A count would come again after a change that was undone, so it is random.
fn renew_version(txn: &mut Txn) -> Result<()> {
    txn.set_property(VERSION, (&fastrand::u128(..).to_le_bytes()).into())
}
