//! What the verbs of queues make of their random arguments.

use bytes::Bytes;
use forebay_engine::{End, Lease, Policy, Push};

use super::picture::db;
use crate::simulation::command::{Args, Key};
use crate::simulation::model::queue::{DEAD, NAMES};

/// More than the timers move at a time.
const PUSHED_MAX: usize = 80;

/// One of the two queues.
pub fn index(a: &Args) -> usize {
    usize::from(a.other_end == End::Left)
}

/// One of the two queues, or the dead letters.
pub fn any_index(a: &Args) -> usize {
    a.pick(&[index(a), index(a), DEAD])
}

pub fn name(a: &Args) -> &'static [u8] {
    NAMES[index(a)]
}

pub fn key(a: &Args) -> Key {
    Key { db: db(), name: name(a).into() }
}

pub fn jobs(a: &Args, serial: u64) -> Vec<Bytes> {
    let job = |(at, value): (usize, &Bytes)| [format!("{serial}.{at} ").as_bytes(), value].concat();
    a.values.iter().take(PUSHED_MAX).enumerate().map(job).map(Bytes::from).collect()
}

pub fn span_ms(a: &Args, now_ms: u64) -> u64 {
    a.deadline.unwrap_or(0).saturating_sub(now_ms)
}

pub fn delay_ms(a: &Args) -> Option<u64> {
    a.flag.then_some(a.index.unsigned_abs())
}

pub fn group(a: &Args) -> Option<Vec<u8>> {
    (!a.needle.len().is_multiple_of(3)).then(|| format!("group {}", a.count).into())
}

pub fn reason(a: &Args) -> Option<&'static [u8]> {
    a.pick(&[None, Some(&b"timeout"[..]), Some(b"")])
}

pub fn lease(a: &Args, now_ms: u64) -> Lease<'static> {
    let holder = a.flag.then_some(&b"worker"[..]);
    Lease { end: a.end, count: a.count + 1, lease_ms: span_ms(a, now_ms), holder }
}

pub fn terms(a: &Args, now_ms: u64) -> Push<'static> {
    let id = (a.index > 0).then(|| a.pick(&["a", "b", "c", "d", "e", "f", "g"]).as_bytes());
    Push { end: a.end, delay_ms: if a.flag { span_ms(a, now_ms) } else { 0 }, id }
}

pub fn policy(a: &Args, now_ms: u64) -> Policy {
    if any_index(a) == DEAD {
        return Policy { len_max: a.count, ..Policy::default() };
    }
    let bound = a.index.max(0) as u64;
    Policy {
        len_max: if a.end == End::Left { 10 * bound } else { 0 },
        bytes_max: if a.end == End::Left { 0 } else { 2000 * bound },
        attempts_max: a.count % 4,
        backoff_ms: span_ms(a, now_ms),
        dead_letter: a.flag.then_some(NAMES[DEAD].into()),
    }
}
