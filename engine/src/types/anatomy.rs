//! What each type's sequences mean, for the code that handles all keys alike.

use crate::error::Result;
use crate::keyspace::{Handle, Kind, Object};
use crate::store::Txn;

/// One of a type's sequences.
pub(crate) struct Part {
    /// What its entries are, in the plural.
    pub name: &'static str,
    /// What a client would call the entry with this tag, if it has a name.
    pub label: fn(&[u8]) -> Option<Vec<u8>>,
}

pub(crate) fn part(kind: Kind, _part: u8) -> Part {
    let name = if kind == Kind::String {
        "values"
    } else {
        "elements"
    };
    Part {
        name,
        label: |_| None,
    }
}

/// The length that a client sees.
pub(crate) fn len(object: &Object) -> u64 {
    object.part(0).len()
}

/// Makes a key's parts agree again after entries were cut out of them.
pub(crate) fn reconcile(txn: &mut Txn, handle: Handle) -> Result<()> {
    txn.destroy_if_empty(handle)
}
