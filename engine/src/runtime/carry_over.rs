//! What a member's engine leaves to the next one in the same directory.

use super::Runtime;
use crate::segment::mend::Unmended;
use crate::segment::{Pin, SegmentPins};

#[derive(Default)]
pub(crate) struct CarryOver {
    /// Those of its replies that are still being sent, whose files must stay. Such a reply may have
    /// the only way to a job that has been popped.
    pub segment_pins: SegmentPins,
    pub snapshot_pins: Vec<Pin>,
    pub unmended: Unmended,
}

impl CarryOver {
    pub fn has_readers(&self) -> bool {
        !self.segment_pins.is_empty() || !self.snapshot_pins.is_empty()
    }
}

impl Runtime {
    /// For an engine that has stopped.
    pub fn carry_over(&self) -> CarryOver {
        CarryOver {
            segment_pins: self.fetcher.pins.clone(),
            snapshot_pins: self.surrender_pins(),
            unmended: self.directory.mender.get().map(|it| it.unmended()).unwrap_or_default(),
        }
    }
}
