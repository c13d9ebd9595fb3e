//! Counts the traffic of the lists that someone is looking at. Others pay nothing.

use std::collections::HashMap;

use crate::keyspace::Db;

/// A meter that is not read for this long is dropped.
const LIFETIME_MS: u64 = 60_000;
const METERS_MAX: usize = 4096;
const NAME_BYTES_MAX: usize = 512;

struct Meter {
    first_len: u64,
    pushed: u64,
    /// What the running transaction has pushed on top of that.
    uncommitted: u64,
    read_ms: u64,
}

#[derive(Default)]
pub(crate) struct Meters {
    by_db: [HashMap<Box<[u8]>, Meter>; Db::COUNT],
    /// The lists whose meters have uncommitted pushes, in the order of their first.
    touched: Vec<(Db, Box<[u8]>)>,
}

impl Meters {
    #[inline]
    pub(super) fn count_pushes(&mut self, db: Db, key: &[u8], count: u64) {
        if let Some(meter) = self.by_db[db.index()].get_mut(key) {
            if meter.uncommitted == 0 && count > 0 {
                self.touched.push((db, key.into()));
            }
            meter.uncommitted += count;
        }
    }

    #[inline]
    pub(super) fn commit(&mut self) {
        if !self.touched.is_empty() {
            self.settle(0, |meter| meter.pushed += std::mem::take(&mut meter.uncommitted));
        }
    }

    #[inline]
    pub(super) fn position(&self) -> usize {
        self.touched.len()
    }

    /// Forgets the pushes to the lists that the transaction has first pushed to since `position`. Undone
    /// pushes to its other lists still count, since telling them apart would take memory for each.
    pub(super) fn roll_back(&mut self, position: usize) {
        self.settle(position, |meter| meter.uncommitted = 0);
    }

    fn settle(&mut self, position: usize, settle: fn(&mut Meter)) {
        for (db, key) in self.touched.drain(position..) {
            self.by_db[db.index()].get_mut(&key).into_iter().for_each(settle);
        }
    }

    /// How many elements have entered and left a list that is now `len` long.
    pub fn read(&mut self, db: Db, key: &[u8], len: u64, now_ms: u64) -> (u64, u64) {
        let meters = &mut self.by_db[db.index()];
        if !meters.contains_key(key) && meters.len() < METERS_MAX && key.len() <= NAME_BYTES_MAX {
            let meter = Meter { first_len: len, pushed: 0, uncommitted: 0, read_ms: now_ms };
            meters.insert(key.into(), meter);
        }
        meters.get_mut(key).map_or((0, 0), |meter| {
            meter.read_ms = now_ms;
            // Elements can also arrive by RENAME and the like.
            meter.pushed =
                meter.pushed.max(len.saturating_sub(meter.first_len + meter.uncommitted));
            let pushed = meter.pushed + meter.uncommitted;
            (pushed, meter.first_len + pushed - len)
        })
    }

    pub fn drop_unread(&mut self, now_ms: u64) {
        for meters in &mut self.by_db {
            meters.retain(|_, meter| now_ms.abs_diff(meter.read_ms) < LIFETIME_MS);
        }
    }
}
