//! Tells names that count up from those that only share a number.
//!
//! Random IDs behind one tenant's number are all in one group of the order, but none of them has to
//! do with the next. Each has a series of its own, while the same key of successive jobs keeps one.

use super::order::series_of;
use crate::tuning::memory::RECENT_SERIES;

/// The series of some of the latest names.
pub(crate) struct RecentSeries([u32; RECENT_SERIES]);

impl Default for RecentSeries {
    fn default() -> Self {
        Self([0; RECENT_SERIES])
    }
}

impl RecentSeries {
    /// Notes the order of a name, and says whether its series is among the recent ones.
    #[inline]
    pub fn note(&mut self, order: u64) -> bool {
        let series = series_of(order);
        std::mem::replace(&mut self.0[series as usize % RECENT_SERIES], series) == series
    }
}
