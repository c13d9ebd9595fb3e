//! The buffers of background reads, which also bound the bytes in flight.

use std::collections::VecDeque;

use super::Request;
use crate::io::{AlignedBuf, BLOCK_BYTES};
use crate::tuning::read::BUFFERS_BYTES_MAX;

/// A larger buffer is freed after its read. This fits 1 MiB at any alignment.
pub(super) const KEPT_BUFFER_BYTES_MAX: usize = 5 << 18;

#[derive(Default)]
pub(super) struct Buffers {
    /// The most recently used is last.
    idle: VecDeque<AlignedBuf>,
    idle_bytes: usize,
    lent_bytes: usize,
}

/// What a buffer counts for. Any size can run, though not two huge ones at once, and small reads
/// go on beside a huge one.
fn charge(len: usize) -> usize {
    len.min(BUFFERS_BYTES_MAX / 4 * 3)
}

/// Rounds up by a quarter at most, so that reads of similar sizes share buffers.
fn size_class(len: usize) -> usize {
    if len > KEPT_BUFFER_BYTES_MAX {
        return len.next_multiple_of(BLOCK_BYTES);
    }
    len.next_multiple_of((len.next_power_of_two() / 8).max(BLOCK_BYTES))
}

impl Buffers {
    /// Takes the first of `queue` and lends it a buffer, if the budget has room.
    pub(super) fn admit(&mut self, queue: &mut VecDeque<Request>) -> Option<(Request, AlignedBuf)> {
        let buffer = self.lend(queue.front()?.span.buffer_bytes())?;
        Some((queue.pop_front()?, buffer))
    }

    /// Whether [`Self::admit`] would take a request.
    pub(super) fn can_admit(&self, queue: &VecDeque<Request>) -> bool {
        (queue.front()).is_some_and(|first| self.has_room(size_class(first.span.buffer_bytes())))
    }

    fn has_room(&self, len: usize) -> bool {
        self.lent_bytes + charge(len) <= BUFFERS_BYTES_MAX
    }

    fn lend(&mut self, len: usize) -> Option<AlignedBuf> {
        let len = size_class(len.max(1));
        if !self.has_room(len) {
            return None;
        }
        self.lent_bytes += charge(len);
        let found = self.idle.iter().rposition(|buffer| buffer.len() == len);
        if let Some(buffer) = found.and_then(|index| self.idle.remove(index)) {
            self.idle_bytes -= len;
            return Some(buffer);
        }
        self.keep_idle(BUFFERS_BYTES_MAX - self.lent_bytes);
        Some(AlignedBuf::new(len))
    }

    fn keep_idle(&mut self, bytes_max: usize) {
        while self.idle_bytes > bytes_max
            && let Some(oldest) = self.idle.pop_front()
        {
            self.idle_bytes -= oldest.len();
        }
    }

    pub(super) fn give_back(&mut self, buffer: AlignedBuf) {
        self.lent_bytes -= charge(buffer.len());
        if buffer.len() <= KEPT_BUFFER_BYTES_MAX {
            self.idle_bytes += buffer.len();
            self.idle.push_back(buffer);
        }
        // Once a burst has ended, whoever asked for it needs the memory.
        if self.lent_bytes == 0 {
            self.keep_idle(KEPT_BUFFER_BYTES_MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_sizes_stay_within_the_budget_and_none_is_refused_for_good() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut buffers = Buffers::default();
        let mut lent = Vec::new();
        for _ in 0..500 {
            let bits = rng.u32(1..24);
            let len = rng.usize(..1 << bits);
            let buffer = loop {
                match buffers.lend(len) {
                    Some(buffer) => break buffer,
                    None => buffers.give_back(lent.pop().unwrap()),
                }
            };
            assert!(buffer.len() >= len);
            lent.push(buffer);
            let held: usize = lent.iter().map(|buffer| charge(buffer.len())).sum();
            let idle: usize = buffers.idle.iter().map(|buffer| buffer.len()).sum();
            assert!(held + idle <= BUFFERS_BYTES_MAX);
        }
    }
}
