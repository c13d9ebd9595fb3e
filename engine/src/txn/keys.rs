//! Counts and enumerates the keys of a space.

use bytes::Bytes;

use super::Store;
use crate::error::Result;
use crate::keyspace::{Handle, Kind, Space};

impl Store<'_> {
    /// How many keys a space has, with any that have just expired.
    #[inline]
    pub(crate) fn space_len(&self, space: Space) -> usize {
        self.keyspace().table_of(space).len()
    }

    /// The key of a space whose deadline comes first, with that deadline.
    pub(crate) fn soonest(&self, space: Space) -> Option<(u64, Handle)> {
        let &(deadline, slot) = self.keyspace().table_of(space).deadlines.first()?;
        Some((deadline, self.keyspace().handle(space, slot)))
    }

    /// The name of a key.
    pub(crate) fn name_of(&self, handle: Handle) -> &[u8] {
        self.keyspace().slot(handle.place).key()
    }

    /// The RAM that a key takes now.
    pub(crate) fn heap_bytes_of(&self, handle: Handle) -> usize {
        self.keyspace().slot(handle.place).heap_bytes()
    }

    /// Shows `visit` up to `count` keys from `cursor` on, and returns the next cursor.
    pub(crate) fn scan_space(
        &mut self,
        space: Space,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&[u8], Kind),
    ) -> Result<u64> {
        let mut next = self.key_from(space, cursor);
        for _ in 0..count {
            let Some(handle) = next else { break };
            if !self.expire_if_due(handle) {
                visit(self.keyspace().slot(handle.place).key(), self.kind_of(handle));
            }
            next = self.key_from(space, u64::from(handle.place.slot) + 1);
        }
        Ok(next.map_or(0, |handle| handle.place.slot.into()))
    }

    fn key_from(&self, space: Space, slot: u64) -> Option<Handle> {
        let slot = self
            .keyspace()
            .table_of(space)
            .next_marked(slot.try_into().ok()?, |marks| marks.occupied)?;
        Some(self.keyspace().handle(space, slot))
    }

    /// Some key, unless the space is empty.
    pub(crate) fn any_key(&mut self, space: Space) -> Result<Option<Bytes>> {
        loop {
            let table = self.state.dataset.keyspace.table_of(space);
            // Taking the next key after one random slot would favour the keys behind long gaps, so
            // several slots are tried for a direct hit first.
            let limit = table.slot_limit().max(1);
            let tries = std::iter::repeat_with(|| self.state.random.u32(..limit)).take(256);
            let mut tries = tries
                .enumerate()
                .skip_while(|&(tried, slot)| tried < 255 && !table.is_occupied(slot));
            let slot = tries.next().map_or(0, |(_, slot)| slot);
            let Some(handle) =
                self.key_from(space, slot.into()).or_else(|| self.key_from(space, 0))
            else {
                return Ok(None);
            };
            if !self.expire_if_due(handle) {
                return Ok(Some(Bytes::copy_from_slice(self.name_of(handle))));
            }
        }
    }
}
