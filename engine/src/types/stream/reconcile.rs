//! Rebuilds a stream's indexes from the records that they are derived from.

use std::collections::BTreeSet;

use super::StreamParts;
use super::group::{Consumer, GroupParts};
use super::idempotence::Add;
use super::layout::*;
use super::pending::{NOBODY, PendingOwner};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::txn::Store;
use crate::types::batch;
use crate::types::layout::Part;

pub(in crate::types) fn describe(part: u8) -> Part {
    let id = |tag: &[u8]| Some(Input(tag).last_id()?.to_string().into_bytes());
    match part {
        ENTRIES => Part { label: id, ..Part::named("entries") },
        HEADER => Part::named("records of the last ID"),
        GROUPS => Part { label: |name| Some(name.to_vec()), ..Part::named("groups") },
        CONSUMERS => {
            let label = |tag: &[u8]| Some(tag.get(size_of::<Serial>()..)?.to_vec());
            Part { label, ..Part::named("consumers") }
        }
        PENDING => Part { label: id, ..Part::named("pending entries") },
        NAMES => Part::index_of(CONSUMERS),
        OWNED | IDLE => Part::index_of(PENDING),
        ADDS | ADDS_BY_AGE => Part::index_of(ADDS_BY_PRODUCER),
        _ => Part::named("records of idempotent adds"),
    }
}

pub(in crate::types) fn reconcile(store: &mut Store, handle: Handle) -> Result<()> {
    StreamParts { store, handle }.reconcile()
}

impl StreamParts<'_, '_> {
    /// What belonged to a lost group goes too. The entries of a lost consumer are released.
    fn reconcile(&mut self) -> Result<()> {
        let handle = self.handle;
        for part in [NAMES, OWNED, IDLE, ADDS, ADDS_BY_AGE] {
            batch::clear_part(self.store, handle, part)?;
        }
        let (mut groups, added) = (BTreeSet::new(), self.info()?.entries_added);
        self.each_group(|group| {
            groups.insert(group.state.serial);
            let read = &mut group.state.progress.entries_read;
            *read = read.map(|read| read.min(added));
            group.reindex()
        })?;
        for part in [CONSUMERS, PENDING] {
            batch::each_item(self.store, handle, part, |store, item| {
                match Input(&item.tag).serial() {
                    Some(group) if groups.contains(&group) => Ok(()),
                    _ => store.unset(handle, part, &item.tag).map(drop),
                }
            })?;
        }
        batch::each_item(self.store, handle, ADDS_BY_PRODUCER, |store, item| {
            let add = Add::by_producer(Input(&item.tag), Input(&[])).ok_or_else(malformed)?;
            StreamParts { store, handle }.remember_add(&add)
        })
    }
}

impl GroupParts<'_, '_> {
    fn reindex(&mut self) -> Result<()> {
        self.stream.set(NAMES, &self.owned_by(NOBODY), &[])?;
        let mut owners = BTreeSet::new();
        for (name, Consumer { serial, .. }) in self.members()? {
            self.stream.set(NAMES, &self.owned_by(serial), &name)?;
            owners.insert(serial);
        }
        for position in self.stream.span(PENDING, self.state.prefix())? {
            let decode =
                |tag: Input, value: Input| Some((tag.last_id()?, PendingOwner::decode(value)?.0));
            let (id, mut ownership) = self.stream.read(PENDING, position, decode)?;
            if !owners.contains(&ownership.owner) {
                (ownership.owner, ownership.delivered_ms) = (NOBODY, 0);
            }
            self.assign(id, ownership)?;
        }
        self.save()
    }
}
