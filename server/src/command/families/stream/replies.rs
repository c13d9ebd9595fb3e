//! The shapes in which entries are sent.

use forebay_engine::{Deletion, Delivery, Entries, Fields, StreamEntry, StreamId};

use crate::command::prelude::*;

impl From<StreamId> for Reply {
    fn from(id: StreamId) -> Reply {
        let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (ms, seq) = (ms.format(id.ms), seq.format(id.seq));
        let mut text = Vec::with_capacity(ms.len() + 1 + seq.len());
        text.extend_from_slice(ms.as_bytes());
        text.push(b'-');
        text.extend_from_slice(seq.as_bytes());
        text.into()
    }
}

impl From<Fields> for Reply {
    fn from(fields: Fields) -> Reply {
        Reply::array(fields.iter())
    }
}

impl From<StreamEntry> for Reply {
    fn from(entry: StreamEntry) -> Reply {
        Reply::Array(vec![entry.id.into(), entry.fields.into()])
    }
}

impl From<Delivery> for Reply {
    fn from(delivery: Delivery) -> Reply {
        let fields = delivery.fields.map_or(Reply::NilArray, Reply::from);
        Reply::Array(vec![delivery.id.into(), fields])
    }
}

impl From<Deletion> for Reply {
    fn from(deletion: Deletion) -> Reply {
        Reply::Integer(match deletion {
            Deletion::Missing => -1,
            Deletion::Deleted => 1,
            Deletion::Referenced => 2,
        })
    }
}

/// Any number of entries, read as the socket takes them.
pub fn entries(entries: Entries) -> Reply {
    Reply::streamed(entries, Layout::StreamEntries)
}

/// Deletes the IDs by `delete`. Without a target no ID is even read.
pub fn deletions<T>(
    target: Option<T>,
    ids: Args,
    delete: impl FnOnce(&mut T, super::ids::Ids) -> Result<Vec<Deletion>, Error>,
) -> Outcome {
    let Some(mut target) = target else {
        return Ok(Reply::array(ids.iter().map(|_| Deletion::Missing)));
    };
    Ok(Reply::array(delete(&mut target, super::ids::all(ids)?)?))
}
