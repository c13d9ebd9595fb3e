//! Brings a whole range into memory.

use super::Allowance;
use crate::error::Result;
use crate::txn::{Entries, Item, Txn};

impl Txn<'_> {
    /// Reads all that is left of a range into memory. It fails if that is more than
    /// [`Options::reply_bytes`](crate::Options::reply_bytes) allows.
    pub fn collect(&mut self, mut entries: Entries) -> Result<Vec<Item>> {
        self.operation(|store| {
            let (mut allowance, mut items) = (Allowance::new(store), Vec::new());
            while !entries.is_done() {
                while let Some(item) = entries.next_ready().transpose()? {
                    allowance.spend((item.tag.len() + item.value.len()) as u64)?;
                    items.push(item);
                }
                store.refill(&mut entries)?;
            }
            Ok(items)
        })
    }
}
