//! Reads IDs from arguments, with Redis's errors.

use forebay_engine::{NewId, References, StreamId};

use crate::command::prelude::*;

/// The IDs that a command names, which are mostly few.
pub type Ids = smallvec::SmallVec<[StreamId; 4]>;

const INVALID: Failure =
    Failure::line("ERR Invalid stream ID specified as stream command argument");
const ID_BYTES_MAX: usize = 127;

fn parse(text: &[u8], missing_seq: u64) -> Option<StreamId> {
    StreamId::parse(text, Some(missing_seq)).filter(|_| text.len() <= ID_BYTES_MAX)
}

/// `ms-seq`, or `ms` for `ms-0`.
pub fn exact(text: &[u8]) -> Result<StreamId, Failure> {
    parse(text, 0).ok_or(INVALID)
}

/// Each argument as an [`exact`] ID.
pub fn all(args: Args) -> Result<Ids, Failure> {
    args.iter().map(exact).collect()
}

/// An ID, or `-` or `+` for the lowest and the highest.
pub fn or_extreme(text: &[u8], missing_seq: u64) -> Result<StreamId, Failure> {
    match text {
        b"-" => Ok(StreamId::ZERO),
        b"+" => Ok(StreamId::MAX),
        _ => parse(text, missing_seq).ok_or(INVALID),
    }
}

/// XADD's: also `ms-*`.
pub fn new(text: &[u8]) -> Result<NewId, Failure> {
    match text {
        [ms @ .., b'-', b'*'] if !ms.contains(&b'-') => Ok(NewId::Within(exact(ms)?.ms)),
        _ => exact(text).map(NewId::Exactly),
    }
}

/// The first ID of a range. `(` excludes the one given.
pub fn start(text: &[u8]) -> Result<StreamId, Failure> {
    let invalid = Failure::line("ERR invalid start ID for the interval");
    text.strip_prefix(b"(")
        .map_or_else(|| or_extreme(text, 0), |id| exact(id)?.next().ok_or(invalid))
}

/// The last ID of a range. `(` excludes the one given.
pub fn end(text: &[u8]) -> Result<StreamId, Failure> {
    let invalid = Failure::line("ERR invalid end ID for the interval");
    text.strip_prefix(b"(").map_or_else(
        || or_extreme(text, u64::MAX),
        |id| parse(id, u64::MAX).ok_or(INVALID)?.previous().ok_or(invalid),
    )
}

/// What a lower-case option such as `delref` names.
pub fn references(word: &[u8]) -> Option<References> {
    match word {
        b"keepref" => Some(References::Keep),
        b"delref" => Some(References::Delete),
        b"acked" => Some(References::Acknowledged),
        _ => None,
    }
}

/// Takes `numids id [id ...]`. The error lines are for a bad count and for too few IDs.
pub fn counted<'a>(
    options: &mut Options<'a>,
    [bad_count, too_few]: [&'static str; 2],
) -> Result<Args<'a>, Failure> {
    let rest = options.rest();
    options.value()?;
    let count = rest.at_least(0, 1, bad_count)?;
    for _ in 0..count {
        options.value().or(Err(Failure::line(too_few)))?;
    }
    Ok(rest.slice(1..1 + count as usize))
}

/// The options of XDELEX and XACKDEL: `[KEEPREF|DELREF|ACKED] IDS numids id [id ...]`.
pub fn to_delete(args: Args) -> Result<(References, Args), Failure> {
    const ERRORS: [&str; 2] = [
        "ERR Number of IDs must be a positive integer",
        "ERR The `numids` parameter must match the number of arguments",
    ];
    let (mut options, mut chosen, mut ids) = (args.options(0), None, None);
    while let Some(word) = options.keyword() {
        match references(&word) {
            Some(choice) if chosen.is_none() => chosen = Some(choice),
            None if &*word == b"ids" => ids = Some(counted(&mut options, ERRORS)?),
            _ => return Err(Failure::SYNTAX),
        }
    }
    let ids = ids.ok_or(Failure::line("ERR IDS option is required"))?;
    Ok((chosen.unwrap_or_default(), ids))
}
