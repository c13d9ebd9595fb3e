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
    read_ms: u64,
}

#[derive(Default)]
pub(crate) struct Meters([HashMap<Box<[u8]>, Meter>; Db::COUNT]);

impl Meters {
    #[inline]
    pub fn count_pushes(&mut self, db: Db, key: &[u8], count: u64) {
        if let Some(meter) = self.0[db.index()].get_mut(key) {
            meter.pushed += count;
        }
    }

    /// How many elements have entered and left a list that is now `len` long.
    pub fn read(&mut self, db: Db, key: &[u8], len: u64, now_ms: u64) -> (u64, u64) {
        let meters = &mut self.0[db.index()];
        if !meters.contains_key(key) && meters.len() < METERS_MAX && key.len() <= NAME_BYTES_MAX {
            meters.insert(key.into(), Meter { first_len: len, pushed: 0, read_ms: now_ms });
        }
        meters.get_mut(key).map_or((0, 0), |meter| {
            meter.read_ms = now_ms;
            // Elements can also arrive by RENAME and the like.
            meter.pushed = meter.pushed.max(len.saturating_sub(meter.first_len));
            (meter.pushed, meter.first_len + meter.pushed - len)
        })
    }

    pub fn drop_unread(&mut self, now_ms: u64) {
        for meters in &mut self.0 {
            meters.retain(|_, meter| now_ms.abs_diff(meter.read_ms) < LIFETIME_MS);
        }
    }
}
