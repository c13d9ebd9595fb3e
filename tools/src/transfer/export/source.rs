//! Visits the chosen keys of a store, one after another.

use anyhow::{Context, Result};
use forebay_engine::batch::Attempt;
use forebay_engine::{Db, Engine, Txn};

use crate::select::Selection;
use crate::show;

/// The first chunks of this many keys are prefetched together.
const KEYS_PER_BATCH: usize = 128;

pub struct Source<'a> {
    pub engine: Engine,
    pub selection: &'a Selection,
}

impl Source<'_> {
    /// Visits the chosen keys of a database, or else the chosen names that have a queue.
    pub fn each_name(
        &self,
        db: Db,
        of_queues: bool,
        mut visit: impl FnMut(&mut Txn, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut cursor, mut current) = (Some(0), Vec::<Vec<u8>>::new());
        while cursor.is_some() || !current.is_empty() {
            let (after, next) = self.engine.transact(|txn| {
                let mut next = Vec::new();
                let mut note = |name: &[u8]| {
                    next.extend(self.selection.has(db.index() as u64, name).then(|| name.to_vec()))
                };
                let after = match cursor {
                    None => 0,
                    Some(cursor) if of_queues => {
                        txn.queue_scan(db, cursor, KEYS_PER_BATCH, note)?
                    }
                    Some(cursor) => txn.scan(db, cursor, KEYS_PER_BATCH, |name, _| note(name))?,
                };
                current.iter().chain(&next).for_each(|name| txn.prefetch(db, name));
                Ok((after, next))
            })?;
            cursor = Some(after).filter(|&after| after != 0);
            for name in std::mem::replace(&mut current, next) {
                let visited =
                    self.engine.lock().run(&mut Attempt::default(), |txn| visit(txn, &name));
                visited.with_context(|| show::key(db.index() as u64, &name))?;
            }
        }
        Ok(())
    }
}
