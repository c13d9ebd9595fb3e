//! HyperLogLogs, which are strings in the format of [`crate::hyperloglog`].

use std::ops::Range;

use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::hyperloglog::{
    CACHE_AT, Corrupt, EMPTY, HEADER_BYTES, Header, HyperLogLog, Observation, Registers, dense,
    estimate,
};

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "hyperloglog", title: "HyperLogLogs", commands: &[
    Command::grow("pfadd", -2, Keys::FIRST, pfadd).fast()
        .doc("key [element ...]", "Counts elements, and returns 1 if the estimate may have changed."),
    Command::read("pfcount", -2, Keys::ALL, pfcount).with(Flags::MAY_REPLICATE)
        .doc("key [key ...]", "Estimates how many distinct elements the keys have counted together."),
    Command::grow("pfmerge", -2, Keys::ALL, pfmerge)
        .doc("destination [key ...]", "Adds all that the keys have counted to the destination."),
    Command::grow("pfdebug", 3, Keys::SECOND, pfdebug).with(Flags::ADMIN)
        .doc("ENCODING|DECODE|TODENSE|GETREG key", "Shows the encoding or the sparse runs, or makes the value dense and shows its registers."),
]};

const NOT_HYPERLOGLOG: Failure =
    Failure::line("WRONGTYPE Key is not a valid HyperLogLog string value.");

/// Up to so many elements are added to a dense value without reading all of it.
const FEW_ELEMENTS_MAX: usize = 8;
/// Changes that are closer than this are written together, since a write stores a whole piece of
/// the string anyway.
const NEAR_BYTES: usize = 256;

impl From<Corrupt> for Failure {
    fn from(_: Corrupt) -> Failure {
        Failure::line("INVALIDOBJ Corrupted HLL object detected")
    }
}

/// The length past which a value becomes dense.
fn sparse_bytes_max(cx: &Context) -> usize {
    cx.caller.config.hll_sparse_bytes as usize
}

fn read_header(cx: &mut Context, key: &[u8]) -> Result<Option<Header>, Failure> {
    let Some(len) = cx.txn.string_len(cx.db, key)? else {
        return Ok(None);
    };
    let start = cx.txn.string_get_range(cx.db, key, 0..HEADER_BYTES as u64)?;
    Header::parse(&start, len).map(Some).ok_or(NOT_HYPERLOGLOG)
}

fn load(cx: &mut Context, key: &[u8]) -> Result<Option<HyperLogLog>, Failure> {
    // Another kind of string may be too long to read.
    read_header(cx, key)?;
    let bytes = cx.txn.string_get(cx.db, key)?;
    bytes.map(|bytes| HyperLogLog::parse(&bytes).ok_or(NOT_HYPERLOGLOG)).transpose()
}

/// Stores a value. Of one that was dense already, only what has changed is written.
fn save(
    cx: &mut Context,
    key: &[u8],
    old: Option<&HyperLogLog>,
    new: &HyperLogLog,
) -> Result<(), Error> {
    let new = new.to_bytes();
    let Some(old) = old.filter(|old| old.is_dense()).map(HyperLogLog::to_bytes) else {
        return cx.txn.string_update(cx.db, key, |_| Ok(new)).map(drop);
    };
    let mut changes = Vec::<Range<usize>>::new();
    for at in (0..new.len()).filter(|&at| old[at] != new[at]) {
        let near = changes.pop_if(|last| at - last.end < NEAR_BYTES);
        changes.push(near.map_or(at, |last| last.start)..at + 1);
    }
    changes.into_iter().try_for_each(|change| {
        cx.txn.string_set_range(cx.db, key, change.start as u64, &new[change]).map(drop)
    })
}

/// The only write of PFCOUNT. The reply is the same without it.
fn cache_estimate(cx: &mut Context, key: &[u8], estimate: i64) -> Result<(), Error> {
    cx.txn.string_set_range_if_room(cx.db, key, CACHE_AT as u64, &estimate.to_le_bytes())
}

/// The registers of the keys' union, and whether any of them is dense.
fn union(cx: &mut Context, keys: Args) -> Result<(Registers, bool), Failure> {
    let (mut registers, mut has_dense) = (EMPTY, false);
    cx.gather(|cx| {
        for key in keys.iter() {
            match load(cx, key) {
                // The other keys are read too, so that one fetch serves them all.
                _ if cx.txn.has_missed() => {}
                Ok(None) => {}
                Ok(Some(value)) => {
                    value.merge_into(&mut registers)?;
                    has_dense |= value.is_dense();
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    })?;
    Ok((registers, has_dense))
}

fn pfadd(cx: &mut Context, args: Args) -> Outcome {
    let (key, mut observations) = (&args[1], args.skip(2).iter().map(Observation::of));
    if observations.len() <= FEW_ELEMENTS_MAX
        && let Some(header) = read_header(cx, key)?.filter(|header| header.is_dense)
    {
        return Ok(raise_in_place(cx, key, header, observations)?.into());
    }
    let (old, limit) = (load(cx, key)?, sparse_bytes_max(cx));
    let mut new = old.clone().unwrap_or_else(HyperLogLog::new);
    let is_changed = observations
        .try_fold(old.is_none(), |any, seen| new.raise(seen, limit).map(|raised| any | raised))?;
    if is_changed {
        new.outdate_cache();
        save(cx, key, old.as_ref(), &new)?;
    }
    Ok(is_changed.into())
}

/// Raises registers of a dense value one by one, and says whether any was lower.
fn raise_in_place(
    cx: &mut Context,
    key: &[u8],
    header: Header,
    observations: impl Iterator<Item = Observation>,
) -> Result<bool, Error> {
    let mut is_changed = false;
    for seen in observations {
        let Range { start, end } = dense::group_of(seen.index);
        let [start, end] = [start, end].map(|at| (HEADER_BYTES + at) as u64);
        let mut group = cx.txn.string_get_range(cx.db, key, start..end)?.to_vec();
        if dense::raise(&mut group, seen) {
            cx.txn.string_set_range(cx.db, key, start, &group)?;
            is_changed = true;
        }
    }
    if is_changed && header.cached().is_some() {
        cx.txn.string_set_range(cx.db, key, CACHE_AT as u64, &header.outdated_cache())?;
    }
    Ok(is_changed)
}

fn pfcount(cx: &mut Context, args: Args) -> Outcome {
    let header = if args.len() == 2 { read_header(cx, &args[1])? } else { None };
    if let Some(cached) = header.and_then(Header::cached) {
        return Ok(cached.into());
    }
    let count = estimate(&union(cx, args.skip(1))?.0);
    if header.is_some() {
        cache_estimate(cx, &args[1], count)?;
    }
    Ok(count.into())
}

fn pfmerge(cx: &mut Context, args: Args) -> Outcome {
    let (registers, has_dense) = union(cx, args.skip(1))?;
    let old = load(cx, &args[1])?;
    let mut new = old.clone().unwrap_or_else(HyperLogLog::new);
    if has_dense {
        new.make_dense()?;
    }
    new.raise_all(&registers, sparse_bytes_max(cx))?;
    new.outdate_cache();
    save(cx, &args[1], old.as_ref(), &new)?;
    Ok(Reply::OK)
}

fn pfdebug(cx: &mut Context, args: Args) -> Outcome {
    let old = load(cx, &args[2])?.ok_or(Failure::line("ERR The specified key does not exist"))?;
    let make_dense = |cx: &mut Context| {
        let mut new = old.clone();
        new.make_dense()?;
        Ok::<_, Failure>(save(cx, &args[2], Some(&old), &new)?)
    };
    match &*args.keyword(1) {
        b"encoding" => Ok(Reply::status(if old.is_dense() { "dense" } else { "sparse" })),
        b"decode" => {
            let runs = old.runs().ok_or(Failure::line("ERR HLL encoding is not sparse"))?;
            Ok(runs.map(|run| run.to_string()).collect::<Vec<_>>().join(" ").into())
        }
        b"todense" => make_dense(cx).map(|()| (!old.is_dense()).into()),
        b"getreg" => {
            make_dense(cx)?;
            let registers = union(cx, args.skip(2))?.0;
            Ok(Reply::each(registers.to_vec(), |rank| Reply::Integer(rank.into())))
        }
        _ => Err(Failure::err(format_args!("Unknown PFDEBUG subcommand '{}'", excerpt(&args[1])))),
    }
}
