//! What the journal's writes take on this disk, with their syncs, by their size.

use std::time::Duration;

use crate::io::BLOCK_BYTES;
use crate::tuning::commit::{OUTLIER_FACTOR, OUTLIER_MIN, SIZE_CLASSES, WRITE_TIME_SAMPLES};

/// A moving average for writes of up to one block, two blocks, four, and so on.
#[derive(Default)]
pub(super) struct WriteTimes([Option<Duration>; SIZE_CLASSES]);

fn class_of(bytes: u64) -> usize {
    bytes.div_ceil(BLOCK_BYTES as u64).next_power_of_two().ilog2() as usize
}

impl WriteTimes {
    pub fn note(&mut self, bytes: u64, took: Duration) {
        let class = class_of(bytes);
        let Some(average) = self.0.get_mut(class).filter(|_| bytes > 0) else { return };
        let before = average.unwrap_or(took);
        let sample = took.min((before * OUTLIER_FACTOR).max(OUTLIER_MIN));
        let after =
            *average.insert((before * (WRITE_TIME_SAMPLES - 1) + sample) / WRITE_TIME_SAMPLES);
        // Smaller sizes may not have been written for long. Half the bytes take from half of the time to all of it.
        for (halvings, smaller) in (1..).zip(self.0[..class].iter_mut().rev()) {
            *smaller = smaller.map(|time| time.clamp(after / (1 << halvings), after));
        }
    }

    /// What the smallest writes take.
    pub fn latency(&self) -> Duration {
        self.0.iter().flatten().copied().next().unwrap_or_default()
    }

    /// What a write will take, if waiting for the disk is at least half of that, so that two such
    /// writes had better be one. A size that is not known counts as twice the one below it.
    pub fn of_small(&self, bytes: u64) -> Option<Duration> {
        let known = self.0.get(..=class_of(bytes))?.iter();
        let time = known.fold(self.latency() / 2, |below, average| average.unwrap_or(2 * below));
        Some(time).filter(|&time| time <= 2 * self.latency())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest small write on a disk with this latency and speed, after writes of every size.
    fn small_bytes(latency_us: u64, bytes_per_us: u64) -> Option<u64> {
        let mut times = WriteTimes::default();
        let sizes = || (12..24).map(|shift| 1_u64 << shift);
        for bytes in (0..200).flat_map(|_| sizes()) {
            times.note(bytes, Duration::from_micros(latency_us + bytes / bytes_per_us));
        }
        sizes().take_while(|&bytes| times.of_small(bytes).is_some()).last()
    }

    #[test]
    fn a_slow_first_write_is_forgotten() {
        let mut times = WriteTimes::default();
        times.note(100, Duration::from_millis(50));
        times.note(10_000, Duration::from_micros(100));
        assert_eq!(times.latency(), Duration::from_micros(100));
    }

    #[test]
    fn what_is_small_follows_the_latency_and_the_speed() {
        assert_eq!(small_bytes(100, 3000), Some(256 << 10));
        assert_eq!(small_bytes(20, 1000), Some(16 << 10));
        assert_eq!(small_bytes(1000, 125), Some(128 << 10));
    }
}
