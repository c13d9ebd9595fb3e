//! What hashes, sets and sorted sets share: names, scans and random picks.

use std::collections::BTreeMap;

use bytes::Bytes;
use forebay_engine::{Page, Result, Sample, Step};

use super::array;
use crate::simulation::command::Args;
use crate::simulation::reply::Reply;

/// One of a few hundred names, so that they recur. Some differ only after a long prefix.
pub fn name(value: &Bytes) -> Bytes {
    let number = crc32c::crc32c(value) % 400;
    format!("{}{number}", "long".repeat(if number < 30 { 40 } else { 0 })).into()
}

pub fn names(a: &Args) -> Vec<Bytes> {
    a.values.iter().map(name).collect()
}

pub fn slices(names: &[Bytes]) -> impl Iterator<Item = &[u8]> {
    names.iter().map(AsRef::as_ref)
}

/// Runs a scan to its end. It may show names in any order and more than once, so they are sorted.
pub fn scan<T: Into<Reply>>(
    a: &Args,
    mut page: impl FnMut(Step) -> Result<Page<(Bytes, T)>>,
) -> Result<Reply> {
    let (mut found, mut cursor) = (BTreeMap::new(), 0);
    loop {
        let page = page(Step { cursor, count: a.count + 8, filter: &|_| true })?;
        found.extend(page.items);
        cursor = page.cursor;
        if cursor == 0 {
            return Ok(array(found));
        }
    }
}

pub fn sample(a: &Args) -> Sample {
    if a.flag { Sample::Distinct(a.count) } else { Sample::Repeating(a.count) }
}

/// Follows a random pick from `all`. One that is not legal is answered with what was wrong.
pub fn follow_sample(all: Reply, sample: Sample, seen: &Reply) -> Reply {
    let (mut left, picks) = (all.items().to_vec(), seen.items());
    let count = match sample {
        Sample::Distinct(count) => left.len().min(count as usize),
        Sample::Repeating(_) if left.is_empty() => 0,
        Sample::Repeating(count) => count as usize,
    };
    for pick in picks {
        match left.iter().position(|item| item == pick) {
            None => return Reply::Text(format!("a sample without {pick:?}")),
            Some(at) if matches!(sample, Sample::Distinct(_)) => drop(left.swap_remove(at)),
            Some(_) => {}
        }
    }
    if picks.len() == count { array(picks.to_vec()) } else { Reply::Text(format!("{count} picks")) }
}
