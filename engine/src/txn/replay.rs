//! Applies the journal's operations again.

use super::value::Offload;
use super::{Operation, Store, Value};
use crate::codec::Decoder;
use crate::error::{Location, Result};
use crate::journal::log::Stamp;
use crate::keyspace::Handle;
use crate::segment::Fetcher;
use crate::sequence::{End, Entry, Packed};

/// Visits the operations of a commit, with those that it includes in their places. `None` stands
/// for the rest of a record that is malformed.
pub(crate) fn each_operation(
    fetcher: &Fetcher,
    operations: &[u8],
    mut visit: impl FnMut(Option<Operation>) -> Result<()>,
) -> Result<()> {
    decode_all(Stamp::skip(operations)).try_for_each(|operation| match operation {
        Some(Operation::Include(address)) => {
            decode_all(&fetcher.read_uncached(address)?).try_for_each(&mut visit)
        }
        operation => visit(operation),
    })
}

fn decode_all(operations: &[u8]) -> impl Iterator<Item = Option<Operation<'_>>> {
    let mut input = Decoder(operations);
    std::iter::from_fn(move || {
        (!input.is_empty()).then(|| {
            Operation::decode(&mut input).or_else(|| {
                input.0 = &[];
                None
            })
        })
    })
}

impl Store<'_> {
    /// Applies a commit that was read from the journal at `at`.
    pub(crate) fn replay(&mut self, operations: &[u8], at: &Location) -> Result<()> {
        self.never_retry();
        let (fetcher, mut selected) = (self.reader.fetcher, None);
        let misfit = || at.clone().damaged("a commit does not fit the state before it");
        each_operation(fetcher, operations, |operation| {
            self.begin_operation()?;
            operation.and_then(|it| self.apply(it, &mut selected)).ok_or_else(misfit)?
        })?;
        self.commit();
        Ok(())
    }

    /// `None` if the operation cannot have been made in this state.
    #[inline]
    pub(crate) fn apply(
        &mut self,
        operation: Operation,
        selected: &mut Option<Handle>,
    ) -> Option<Result<()>> {
        if let Operation::Create { space, key, .. }
        | Operation::Rename { space, key }
        | Operation::Copy { space, key } = operation
            && self.keyspace().find(space, key).is_some()
        {
            return None;
        }
        match operation {
            Operation::Select { space, key } => {
                return self
                    .find_as_stored(space, key)
                    .transpose()
                    .map(|found| found.map(|handle| *selected = Some(handle)));
            }
            Operation::Create { space, key, kind } => {
                *selected = Some(self.create(space, key, kind))
            }
            Operation::Destroy => return Some(self.destroy(selected.take()?)),
            Operation::Rename { space, key } => {
                return Some(self.rename_object(selected.take()?, space, key).map(drop));
            }
            Operation::Copy { space, key } => _ = self.copy_object((*selected)?, space, key),
            Operation::Deadline(deadline) => return Some(self.schedule((*selected)?, deadline)),
            Operation::Insert { part, position, entry } => {
                let handle =
                    selected.filter(|&handle| position <= self.part(handle, part).len())?;
                let Entry { tag, content } = Packed(entry).next()?;
                return Some(self.insert(
                    handle,
                    part,
                    position,
                    tag,
                    Value { content, shared: None, offload: Offload::IfLarge },
                ));
            }
            Operation::Remove { part, position } => {
                let handle = selected.filter(|&handle| position < self.part(handle, part).len())?;
                if position == 0 || position + 1 == self.part(handle, part).len() {
                    self.read_ahead(
                        handle,
                        part,
                        if position == 0 { End::Left } else { End::Right },
                        0,
                        1,
                        false,
                    );
                }
                return Some(self.remove(handle, part, position).map(drop));
            }
            Operation::Trim { part, end, count } => {
                let handle = selected.filter(|&handle| count <= self.part(handle, part).len())?;
                return Some(self.trim(handle, part, end, count));
            }
            Operation::Clear(space) => self.clear_space(space),
            Operation::Swap(first, second) => self.swap_spaces(first, second),
            Operation::Include(_) => return None,
        }
        Some(Ok(()))
    }
}
