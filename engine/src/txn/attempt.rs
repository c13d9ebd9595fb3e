//! What an operation carries from one try to the next.

use std::sync::Arc;

use event_listener::EventListener;

use super::{Hold, LongScan, Matches};
use crate::error::Result;
use crate::segment::Reads;

/// The progress of an operation that may have to wait for the disk.
///
/// After [`Error::Retry`](crate::Error::Retry), await [`Attempt::ready`] and run the same
/// operation with the same attempt. One attempt serves any number of operations in turn.
#[derive(Default)]
pub struct Attempt {
    pub(crate) reads: Reads,
    pub(crate) retry: RetryState,
    /// Whether the last run asked to be retried.
    pub(crate) is_waiting: bool,
    /// Whether the next run is that retry.
    pub(crate) resumed: bool,
}

/// Waits other than for records.
#[derive(Default)]
pub(crate) struct RetryState {
    pub tries: u32,
    /// Another operation's hold on a key that this one changes.
    pub awaited_hold: Option<EventListener>,
    /// This operation's own hold, with the scan to run under it and then that scan's outcome.
    pub hold: Option<Arc<Hold>>,
    pub scan: Option<Box<LongScan>>,
    pub matches: Option<Result<Matches>>,
}

impl Attempt {
    /// Others can take what was fetched for an operation, so after this many tries it reads in
    /// place rather than starve.
    const TRIES_MAX: u32 = 24;

    /// How much [`Attempt::ready`] will read into memory for it.
    pub fn wanted_bytes(&self) -> usize {
        self.reads.needed_bytes()
    }

    pub(crate) fn begin(&mut self) {
        if !std::mem::take(&mut self.resumed) && self.is_waiting {
            self.reset();
        }
        self.reads.blocking = self.retry.tries >= Self::TRIES_MAX;
    }

    pub(crate) fn end(&mut self, failed: bool) {
        let lacks_data = self.reads.missed || self.retry.scan.is_some();
        self.is_waiting = failed && (lacks_data || self.retry.awaited_hold.is_some());
        if self.is_waiting {
            // Standing in line for a hold is not starving, and reading in place would not help.
            self.retry.tries += u32::from(self.retry.awaited_hold.is_none());
        } else {
            self.reset();
        }
    }

    fn reset(&mut self) {
        self.reads.clear();
        self.retry = RetryState::default();
    }
}
