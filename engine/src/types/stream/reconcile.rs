//! Rebuilds a stream's indexes from the records that they are derived from.

use std::collections::BTreeSet;

use super::group::Consumer;
use super::idempotence::Add;
use super::layout::*;
use super::pending::{Custody, NOBODY};
use super::{ConsumerGroup, Stream};
use crate::error::Result;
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

impl Stream<'_, '_> {
    /// What belonged to a lost group goes too. The entries of a lost consumer are released.
    pub(in crate::types) fn reconcile(&mut self) -> Result<()> {
        let handle = self.handle;
        for part in [NAMES, OWNED, IDLE, ADDS, ADDS_BY_AGE] {
            self.txn.clear_part(handle, part)?;
        }
        let (mut groups, added) = (BTreeSet::new(), self.info()?.entries_added);
        self.each_group(|group| {
            groups.insert(group.state.serial);
            let read = &mut group.state.progress.entries_read;
            *read = read.map(|read| read.min(added));
            group.reindex()
        })?;
        for part in [CONSUMERS, PENDING] {
            self.txn.each_item(handle, part, |txn, item| match Input(&item.tag).serial() {
                Some(group) if groups.contains(&group) => Ok(()),
                _ => txn.unset(handle, part, &item.tag).map(drop),
            })?;
        }
        self.txn.each_item(handle, ADDS_BY_PRODUCER, |txn, item| {
            let add = Add::by_producer(Input(&item.tag), Input(&[])).ok_or_else(malformed)?;
            txn.stream_at(handle).remember_add(&add)
        })
    }
}

impl ConsumerGroup<'_, '_> {
    fn reindex(&mut self) -> Result<()> {
        self.stream.set(NAMES, &self.owned_by(NOBODY), &[])?;
        let mut owners = BTreeSet::new();
        for (name, Consumer { serial, .. }) in self.members()? {
            self.stream.set(NAMES, &self.owned_by(serial), &name)?;
            owners.insert(serial);
        }
        for position in self.stream.span(PENDING, self.state.prefix())? {
            let decode =
                |tag: Input, value: Input| Some((tag.last_id()?, Custody::decode(value)?.0));
            let (id, mut custody) = self.stream.read(PENDING, position, decode)?;
            if !owners.contains(&custody.owner) {
                (custody.owner, custody.delivered_ms) = (NOBODY, 0);
            }
            self.assign(id, custody)?;
        }
        self.save()
    }
}
