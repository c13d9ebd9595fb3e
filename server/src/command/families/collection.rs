//! The arguments and replies that hashes, sets and sorted sets share.

use forebay_engine::{Item, Page, Sample, Step};

use super::key::ScanOptions;
use crate::command::prelude::*;

/// An item's tag, which is a field or a set's member.
pub fn name(item: Item) -> Reply {
    item.tag.into()
}

/// Whether a key exists. It must not have another type.
pub fn exists_as(cx: &mut Context, key: &[u8], kind: Kind) -> Result<bool, Error> {
    match cx.txn.kind(cx.db, key)? {
        Some(other) if other != kind => Err(Error::WrongType),
        found => Ok(found.is_some()),
    }
}

/// Answers `key cursor [MATCH pattern] [COUNT count] [NOVALUES]`. `scan` is told whether values
/// are wanted, and `flatten` turns each of its elements into replies.
pub fn scan<T, R: IntoIterator<Item = Reply>>(
    cx: &mut Context,
    args: Args,
    kind: Kind,
    scan: impl FnOnce(&mut Context, Step, bool) -> Result<Page<T>, Error>,
    flatten: impl Fn(T, bool) -> R,
) -> Outcome {
    let (cursor, mut values, mut page) = (args.cursor(2)?, true, Page::default());
    if exists_as(cx, &args[1], kind)? {
        let options = ScanOptions::parse(args, 3, |word, _| match word {
            b"novalues" if kind == Kind::Hash => {
                values = false;
                Ok(())
            }
            b"novalues" => Err(Failure::err("NOVALUES option can only be used in HSCAN")),
            _ => Err(Failure::SYNTAX),
        })?;
        let step =
            Step { cursor, count: options.count as u64, filter: &|name| options.matches(name) };
        page = scan(cx, step, values)?;
    }
    let items = page.items.into_iter().flat_map(|item| flatten(item, values));
    Ok(Reply::array([page.cursor.to_string().into(), Reply::array(items)]))
}

/// The `[count]` after the key of a command that picks at random, and whether `option` follows it.
/// A negative count allows repeats.
pub fn sample(args: Args, option: Option<&str>) -> Result<Option<(Sample, bool)>, Failure> {
    if args.len() == 2 {
        return Ok(None);
    } else if args.len() > 3 && option.is_none() {
        return Err(Failure::SYNTAX);
    }
    let (count, has_option) = (args.integer_in(2, -i64::MAX..=i64::MAX)?, args.len() > 3);
    if has_option && !option.is_some_and(|option| args.len() == 4 && args.is(3, option)) {
        return Err(Failure::SYNTAX);
    } else if has_option && count.abs() > i64::MAX / 2 {
        return Err(Failure::err("value is out of range"));
    }
    let sample = match u64::try_from(count) {
        Ok(count) => Sample::Distinct(count),
        Err(_) => Sample::Repeating(count.unsigned_abs()),
    };
    Ok(Some((sample, has_option)))
}

/// The value of LIMIT in a command that counts, where 0 means none.
pub fn count_limit(args: Args, index: usize) -> Result<u64, Failure> {
    let limit = args.at_least(index, 0, "ERR LIMIT can't be negative")?;
    Ok(if limit == 0 { u64::MAX } else { limit })
}
