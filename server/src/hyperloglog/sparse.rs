//! The sparse encoding: runs of equal registers. Each number is stored less one.
//!
//! | Bits | Run |
//! |---|---|
//! | `00llllll` | Up to 64 zeros |
//! | `01llllll llllllll` | Any number of zeros |
//! | `1rrrrrll` | Up to 4 registers of a rank up to 32 |
//!
//! The same registers can be written in many ways. Which of them Redis has depends on the order of
//! the changes, so [`raise`] splits and joins runs in just the cases in which Redis does.

use std::fmt;

use super::{Corrupt, Observation, REGISTERS, Registers};

const SHORT_ZEROS_MAX: usize = 64;
const RANK_MAX: u8 = 32;
const RANKED_MAX: usize = 4;
const LONG_ZEROS: u8 = 0x40;
const RANKED: u8 = 0x80;
/// After a change, so many attempts are made to join a run with the next.
const JOIN_ATTEMPTS: usize = 5;

/// Registers of the same rank.
#[derive(Clone, Copy)]
pub struct Run {
    rank: u8,
    len: usize,
    size_bytes: usize,
}

impl Run {
    /// The run that starts at `at`, unless that is the end. A missing last byte counts as zero.
    #[inline]
    fn read(body: &[u8], at: usize) -> Option<Run> {
        let first = *body.get(at)?;
        let (rank, stored_len, size_bytes) = match first {
            ..LONG_ZEROS => (0, first.into(), 1),
            LONG_ZEROS..RANKED => {
                let low = body.get(at + 1).copied().unwrap_or(0);
                (0, u16::from_be_bytes([first - LONG_ZEROS, low]).into(), 2)
            }
            RANKED.. => ((first - RANKED) / 4 + 1, usize::from(first % 4), 1),
        };
        Some(Run { rank, len: stored_len + 1, size_bytes })
    }
}

/// As PFDEBUG DECODE shows it.
impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Run { rank: 0, len, size_bytes: 1 } => write!(out, "z:{len}"),
            Run { rank: 0, len, .. } => write!(out, "Z:{len}"),
            Run { rank, len, .. } => write!(out, "v:{rank},{len}"),
        }
    }
}

fn ranked(rank: u8, len: usize) -> u8 {
    RANKED + (rank - 1) * 4 + (len - 1) as u8
}

fn write(out: &mut Vec<u8>, rank: u8, len: usize) {
    match (rank, len) {
        (_, 0) => {}
        (0, ..=SHORT_ZEROS_MAX) => out.push(len as u8 - 1),
        (0, _) => out.extend(((u16::from(LONG_ZEROS) << 8) + (len - 1) as u16).to_be_bytes()),
        _ => out.push(ranked(rank, len)),
    }
}

pub(super) fn empty() -> Vec<u8> {
    let mut body = Vec::new();
    write(&mut body, 0, REGISTERS);
    body
}

pub(super) fn runs(body: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    std::iter::from_fn(move || Run::read(body, at).inspect(|run| at += run.size_bytes))
}

pub(super) fn merge_into(body: &[u8], registers: &mut Registers) -> Result<(), Corrupt> {
    let mut rest = &mut registers[..];
    for Run { rank, len, .. } in runs(body) {
        let covered = rest.split_off_mut(..len).ok_or(Corrupt)?;
        covered.iter_mut().for_each(|register| *register = rank.max(*register));
    }
    rest.is_empty().then_some(()).ok_or(Corrupt)
}

/// Raises a register, and says whether it was lower. `None` means that nothing has changed, because
/// the rank is too high for this encoding or the body would grow past `bytes_max`.
pub(super) fn raise(
    body: &mut Vec<u8>,
    Observation { index, rank }: Observation,
    bytes_max: usize,
) -> Result<Option<bool>, Corrupt> {
    if rank > RANK_MAX {
        return Ok(None);
    }
    let (mut previous_at, mut at, mut within) = (0, 0, index);
    let run = loop {
        let run = Run::read(body, at).ok_or(Corrupt)?;
        if within < run.len {
            break run;
        }
        (previous_at, at, within) = (at, at + run.size_bytes, within - run.len);
    };
    if run.rank >= rank {
        return Ok(Some(false));
    }
    let mut parts = Vec::new();
    for (rank, len) in [(run.rank, within), (rank, 1), (run.rank, run.len - within - 1)] {
        write(&mut parts, rank, len);
    }
    if parts.len() > run.size_bytes && body.len() + parts.len() - run.size_bytes > bytes_max {
        return Ok(None);
    }
    body.splice(at..body.len().min(at + run.size_bytes), parts);
    join_runs(body, previous_at);
    Ok(Some(true))
}

/// Joins neighbours of the same rank among the first few runs from `at` on. Zeros are never joined.
fn join_runs(body: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_ATTEMPTS {
        let Some(run) = Run::read(body, at) else { return };
        let joins =
            |next: &Run| run.rank > 0 && next.rank == run.rank && run.len + next.len <= RANKED_MAX;
        match Run::read(body, at + run.size_bytes).filter(joins) {
            Some(next) => _ = body.splice(at..at + 2, [ranked(run.rank, run.len + next.len)]),
            None => at += run.size_bytes,
        }
    }
}
