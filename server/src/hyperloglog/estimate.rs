//! The improved estimator of Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog
//! sketches" (2017), whose names these are. The order of the operations decides the rounding, which
//! must be Redis's.

use std::f64::consts::LOG2_E;

use super::{INDEX_BITS, REGISTERS, Registers};

/// The bits of a hash that make a rank.
const Q: usize = (u64::BITS - INDEX_BITS) as usize;
const M: f64 = REGISTERS as f64;
const ALPHA: f64 = LOG2_E / 2.0;

/// About how many distinct elements the registers have seen.
pub fn estimate(registers: &Registers) -> i64 {
    let mut counts = [0u32; 1 << u8::BITS];
    registers.iter().for_each(|&rank| counts[usize::from(rank)] += 1);
    let saturated = M * tau(1.0 - f64::from(counts[Q + 1]) / M);
    let ranked =
        counts[1..=Q].iter().rfold(saturated, |sum, &count| (sum + f64::from(count)) / 2.0);
    let estimate = ALPHA * M * M / (ranked + M * sigma(f64::from(counts[0]) / M));
    // Only forged registers overflow. Redis then gives the least integer.
    if estimate < i64::MAX as f64 { estimate.round() as i64 } else { i64::MIN }
}

/// The correction for the share `x` of registers that are zero.
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (x, 0.5);
    sum_series(x, || {
        (power, weight) = (power * power, 2.0 * weight);
        power * weight
    })
}

/// The correction for the share `1 - x` of registers that have the highest rank.
fn tau(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (x, 1.0);
    let sum = sum_series(1.0 - x, || {
        (root, weight) = (root.sqrt(), weight / 2.0);
        -((1.0 - root) * (1.0 - root) * weight)
    });
    sum / 3.0
}

/// Adds terms until one no longer changes the sum.
fn sum_series(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
