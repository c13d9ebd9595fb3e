//! Hands fetched records to the caller who waits for them.

use bytes::Bytes;
use event_listener::Event;
use parking_lot::Mutex;

use crate::error::Result;
use crate::segment::RecordId;

pub(super) type Outcomes = Vec<(RecordId, Result<Bytes>)>;

/// The records that one caller waits for. It keeps them, whatever the cache evicts.
pub(super) struct Delivery {
    wanted: usize,
    outcomes: Mutex<Outcomes>,
    complete: Event,
}

impl Delivery {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, outcomes: Mutex::default(), complete: Event::new() }
    }

    pub fn add(&self, id: RecordId, outcome: Result<Bytes>) {
        let mut outcomes = self.outcomes.lock();
        outcomes.push((id, outcome));
        if outcomes.len() == self.wanted {
            drop(outcomes);
            self.complete.notify(1);
        }
    }

    pub async fn outcomes(&self) -> Outcomes {
        loop {
            event_listener::listener!(self.complete => listener);
            {
                let mut outcomes = self.outcomes.lock();
                if outcomes.len() == self.wanted {
                    return std::mem::take(&mut outcomes);
                }
            }
            listener.await;
        }
    }
}
