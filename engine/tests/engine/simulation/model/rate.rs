//! The claims that count against a queue's rate.
//!
//! A clock that is turned back leaves some of that open: the timers may have forgotten a claim, and
//! a new one may have been filed under the time of an earlier one.

use std::ops::RangeInclusive;

use forebay_engine::Rate;

#[derive(Clone)]
struct Claim {
    earliest_ms: u64,
    latest_ms: u64,
    has_lapsed: bool,
}

#[derive(Clone, Default)]
pub struct Claims(Vec<Claim>);

impl Claims {
    pub fn add(&mut self, rate: Option<Rate>, now_ms: u64) {
        let latest_ms = self.0.last().map_or(now_ms, |last| last.latest_ms.max(now_ms));
        self.0.extend(rate.map(|_| Claim { earliest_ms: now_ms, latest_ms, has_lapsed: false }));
    }

    /// Takes note of what can have been forgotten by a time.
    pub fn lapse(&mut self, rate: Option<Rate>, time_ms: u64) {
        let Some(rate) = rate else { return self.0.clear() };
        self.0
            .iter_mut()
            .for_each(|it| it.has_lapsed |= it.earliest_ms + rate.period_ms <= time_ms);
    }

    /// How many more may be made now.
    pub fn left(&self, rate: Option<Rate>, now_ms: u64) -> RangeInclusive<u64> {
        let Some(rate) = rate else { return u64::MAX..=u64::MAX };
        let left = |counts: &dyn Fn(&&Claim) -> bool| {
            rate.claims.saturating_sub(self.0.iter().filter(counts).count() as u64)
        };
        left(&|it| it.latest_ms + rate.period_ms > now_ms)..=left(&|it| {
            !it.has_lapsed && it.earliest_ms + rate.period_ms > now_ms
        })
    }
}
