//! Brings a whole range into memory.

use crate::error::Result;
use crate::txn::{Entries, Item, Txn};

impl Txn<'_> {
    /// Reads all that is left of a range into memory, in place. It fails if that is more than
    /// [`Options::reply_bytes`](crate::Options::reply_bytes) allows.
    pub fn collect(&mut self, entries: Entries) -> Result<Vec<Item>> {
        let mut allowance = self.allowance();
        let mut within_limit =
            |item: Item| allowance.spend((item.tag.len() + item.value.len()) as u64).map(|()| item);
        entries.map(|item| item.and_then(&mut within_limit)).collect()
    }
}
