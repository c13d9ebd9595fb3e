//! The longest common subsequence of two strings.

use crate::command::prelude::*;
use crate::{thread, tuning};

/// Bounds the time, and the memory at a bit for each.
const CELLS_MAX: u64 = 1 << 27;

const NOT_STRINGS: Failure = Failure::line("ERR The specified keys must contain string values");

/// Bytes that are adjacent in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

/// The runs of a longest common subsequence, the last first.
fn common_runs(first: &[u8], second: &[u8]) -> Vec<Run> {
    if first.is_empty() || second.is_empty() {
        return Vec::new();
    }
    // A bit for each pair of prefixes: whether to drop a byte of `first` if their last ones differ.
    let mut drops_first = vec![0u64; (first.len() * second.len()).div_ceil(64)];
    let mut lengths = vec![0u16; second.len()];
    let mut cell = 0;
    for a in first {
        let (mut left, mut diagonal) = (0, 0);
        for (b, length) in second.iter().zip(&mut lengths) {
            let above = *length;
            drops_first[cell / 64] |= u64::from(above > left) << (cell % 64);
            left = if a == b { diagonal + 1 } else { above.max(left) };
            (*length, diagonal, cell) = (left, above, cell + 1);
        }
    }
    let (mut runs, mut i, mut j) = (Vec::<Run>::new(), first.len(), second.len());
    while i > 0 && j > 0 {
        let cell = (i - 1) * second.len() + j - 1;
        if first[i - 1] == second[j - 1] {
            let len = runs.pop_if(|run| run.starts == [i, j]).map_or(0, |run| run.len) + 1;
            (i, j) = (i - 1, j - 1);
            runs.push(Run { starts: [i, j], len });
        } else if drops_first[cell / 64] >> (cell % 64) & 1 == 1 {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}

pub fn lcs(cx: &mut Context, args: Args) -> Outcome {
    let mut cells = 1u64;
    for key in [&args[1], &args[2]] {
        let len = match cx.txn.string_len(cx.db, key) {
            Err(Error::WrongType) => return Err(NOT_STRINGS),
            len => len?,
        };
        cells = cells.saturating_mul(len.unwrap_or(0) + 1);
    }
    let (mut wants_len, mut wants_runs, mut with_lengths, mut len_min) = (false, false, false, 0);
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        match &*word {
            b"len" => wants_len = true,
            b"idx" => wants_runs = true,
            b"withmatchlen" => with_lengths = true,
            b"minmatchlen" => len_min = args.clamped(options.value()?)? as usize,
            _ => return Err(Failure::SYNTAX),
        }
    }
    if wants_len && wants_runs {
        return Err(Failure::err("If you want both the length and indexes, please just use IDX."));
    } else if cells >= CELLS_MAX {
        return Err(Failure::err(
            "Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }
    let first = cx.txn.string_get(cx.db, &args[1])?.unwrap_or_default();
    let second = cx.txn.string_get(cx.db, &args[2])?.unwrap_or_default();
    let answer = move || {
        let runs = common_runs(&first, &second);
        let len: usize = runs.iter().map(|run| run.len).sum();
        if wants_len {
            return len.into();
        } else if !wants_runs {
            let bytes = runs.iter().rev().flat_map(|run| &first[run.starts[0]..][..run.len]);
            return bytes.copied().collect::<Vec<_>>().into();
        }
        let matches = runs.iter().filter(|run| run.len >= len_min).map(|run| {
            let ranges = run.starts.map(|start| Reply::array([start, start + run.len - 1]));
            Reply::array(ranges.into_iter().chain(with_lengths.then(|| run.len.into())))
        });
        Reply::map([("matches", Reply::array(matches)), ("len", len.into())])
    };
    if cells <= tuning::QUICK_LCS_CELLS || cx.is_nested {
        return Ok(answer());
    }
    cx.caller.defer(async move |_| {
        // One at a time, since each may take all the memory that `CELLS_MAX` allows.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let turn = TURN.lock().await;
        let work = move || {
            let _turn = turn;
            answer()
        };
        thread::run("forebay-lcs", work).await.map_err(Failure::err)
    });
    Ok(Reply::NOTHING)
}
