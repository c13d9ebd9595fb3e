//! Parts that hold one setting, as the tag of their only entry.

use crate::error::Result;
use crate::keyspace::Handle;
use crate::sequence::Tag;
use crate::txn::Store;

#[inline]
pub(in crate::types) fn get(store: &mut Store, handle: Handle, part: u8) -> Result<Option<Tag>> {
    if store.part(handle, part).is_empty() {
        return Ok(None);
    }
    store.entry(handle, part, 0).map(|entry| Some(entry.tag))
}

pub(in crate::types) fn set(
    store: &mut Store,
    handle: Handle,
    part: u8,
    tag: Option<&[u8]>,
) -> Result<()> {
    match (store.part(handle, part).is_empty(), tag) {
        (true, None) => Ok(()),
        (true, Some(tag)) => store.insert(handle, part, 0, tag, b"".into()),
        (false, Some(tag)) => store.replace(handle, part, 0, tag, b"".into()),
        // It is no job, so its removal is no sign of a consumer.
        (false, None) => store.discard(|store| store.remove(handle, part, 0).map(drop)),
    }
}
