//! Adds, reads and removes entries.

use std::ops::RangeInclusive;

use forebay_engine::{
    Deletion, Fields, IdempotenceWindow, NewId, References, StreamId, Trim, TrimBound,
};

use super::{ids, replies};
use crate::command::prelude::*;

/// How many entries an approximate trim removes at most, unless LIMIT says otherwise.
const TRIM_LIMIT: u64 = 10_000;

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct TrimOptions {
    bound: Option<TrimBound>,
    approximate: bool,
    limit: Option<u64>,
    references: Option<References>,
}

impl TrimOptions {
    /// Takes the option `word` with its values. False if it is none of these.
    fn take(&mut self, word: &[u8], args: Args, options: &mut Options) -> Result<bool, Failure> {
        let rest = options.rest();
        let natural = |index, name| {
            u64::try_from(args.integer(index)?)
                .map_err(|_| Failure::err(format_args!("The {name} argument must be >= 0.")))
        };
        match word {
            b"maxlen" | b"minid" if !rest.is_empty() => {
                if self.bound.is_some() {
                    return Err(syntax(
                        "MAXLEN and MINID options at the same time are not compatible",
                    ));
                }
                if rest.len() > 1 && matches!(&rest[0], b"~" | b"=") {
                    self.approximate = &args[options.value()?] == b"~";
                }
                self.bound = Some(match word {
                    b"maxlen" => TrimBound::MaxLen(natural(options.value()?, "MAXLEN")?),
                    _ => TrimBound::MinId(ids::exact(&args[options.value()?])?),
                });
            }
            b"limit" if !rest.is_empty() => self.limit = Some(natural(options.value()?, "LIMIT")?),
            _ => match ids::references(word) {
                Some(choice) if self.references.is_none() => self.references = Some(choice),
                _ => return Ok(false),
            },
        }
        Ok(true)
    }

    /// A source turns `~` into the bound that it reached, and leaves the LIMIT, which then means nothing.
    fn finish(mut self, is_required: bool, is_source: bool) -> Result<Option<Trim>, Failure> {
        self.limit.take_if(|_| is_source);
        let limit = match self.limit {
            Some(1..) if self.bound.is_none() => {
                Err("LIMIT cannot be used without specifying a trimming strategy")
            }
            _ if is_required && self.bound.is_none() => {
                Err("XTRIM must be called with a trimming strategy")
            }
            Some(_) if !self.approximate => {
                Err("LIMIT cannot be used without the special ~ option")
            }
            Some(limit @ 1..) => Ok(limit),
            None if self.approximate => Ok(TRIM_LIMIT),
            _ => Ok(u64::MAX),
        };
        let limit = limit.map_err(syntax)?;
        Ok(self.bound.map(|bound| Trim {
            bound,
            approximate: self.approximate,
            limit,
            references: self.references.unwrap_or_default(),
        }))
    }
}

fn syntax(problem: &str) -> Failure {
    Failure::err(format_args!("syntax error, {problem}"))
}

/// The producer of an idempotent add, and its name for the add unless the fields stand for that.
type Idempotent<'a> = (&'a [u8], Option<&'a [u8]>);

fn idempotent<'a>(options: &mut Options<'a>, is_named: bool) -> Result<Idempotent<'a>, Failure> {
    let (rest, option) = (options.rest(), if is_named { "IDMP" } else { "IDMPAUTO" });
    let mut take = |index: usize, what: &str| match options.value().map(|_| rest.at(index))? {
        b"" => Err(syntax(&format!("{option} requires a non-empty {what} ID"))),
        value => Ok(value),
    };
    let producer = take(0, "producer")?;
    Ok((producer, is_named.then(|| take(1, "idempotent")).transpose()?))
}

pub fn xadd(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut trim) = (args.options(2), TrimOptions::default());
    let (mut id, mut once, mut creates) = (NewId::Auto, None, true);
    while let Ok(index) = options.value()
        && &args[index] != b"*"
    {
        let (word, left) = (args.keyword(index), options.rest().len());
        match (&*word, left) {
            (b"nomkstream", _) => creates = false,
            (b"idmpauto", 1..) | (b"idmp", 2..) if once.is_some() => {
                return Err(syntax("IDMP/IDMPAUTO specified multiple times"));
            }
            (b"idmpauto", 1..) => once = Some(idempotent(&mut options, false)?),
            (b"idmp", 2..) => once = Some(idempotent(&mut options, true)?),
            _ if trim.take(&word, args, &mut options)? => {}
            _ => {
                id = ids::new(&args[index])?;
                break;
            }
        }
    }
    if once.is_some() && id != NewId::Auto && !cx.txn.is_source() {
        return Err(syntax("IDMP/IDMPAUTO can be used only with auto-generated IDs"));
    }
    let (trim, pairs) = (trim.finish(false, cx.txn.is_source())?, options.rest());
    if pairs.is_empty() || pairs.len() % 2 == 1 {
        return Err(Failure::arity("xadd"));
    }
    if id == NewId::Exactly(StreamId::ZERO) {
        return Err(Failure::line("ERR The ID specified in XADD must be greater than 0-0"));
    }
    if !creates && cx.txn.stream(cx.db, &args[1])?.is_none() {
        return Ok(Reply::Nil);
    }
    let fields = Fields::new(pairs.iter());
    let fingerprint = once.filter(|(_, name)| name.is_none()).map(|_| fields.fingerprint());
    let once = once.and_then(|(producer, name)| {
        Some((producer, name.or(fingerprint.as_ref().map(|it| &it[..]))?))
    });
    let (mark, is_source) = (Mark::new(cx.txn), cx.txn.is_source());
    let mut stream = cx.txn.stream_or_create(cx.db, &args[1])?;
    let (id, is_new) = match (once, id) {
        // A source passes on even a repeat, and tells it from an add by giving it no ID.
        (Some(_), NewId::Auto) if is_source => return Ok(Reply::Nil),
        (Some((producer, name)), NewId::Exactly(id)) => {
            stream.add_once_as(producer, name, id, &fields).map(|()| (id, true))?
        }
        (Some((producer, name)), _) => stream.add_once(producer, name, &fields)?,
        (None, _) => (stream.add(id, &fields)?, true),
    };
    let trimmed = trim.filter(|_| is_new).map_or(Ok(0), |trim| stream.trim(trim))?;
    let events =
        ["xadd", "xtrim"].map(|name| (cx.db, &args[1], Event::new(EventClasses::STREAM, name)));
    match is_new {
        true => mark.name(cx.txn, &events[..1 + usize::from(trimmed > 0)]),
        false => mark.name_rest(cx.txn, None),
    }
    Ok(id.into())
}

pub fn xtrim(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut trim) = (args.options(2), TrimOptions::default());
    while let Some(word) = options.keyword() {
        if !trim.take(&word, args, &mut options)? {
            return Err(Failure::SYNTAX);
        }
    }
    Ok(match (trim.finish(true, cx.txn.is_source())?, cx.txn.stream(cx.db, &args[1])?) {
        (Some(trim), Some(mut stream)) => stream.trim(trim)?.into(),
        _ => Reply::Integer(0),
    })
}

pub fn xlen(cx: &mut Context, args: Args) -> Outcome {
    let stream = cx.txn.stream(cx.db, &args[1])?;
    Ok(stream.map_or(0, |stream| stream.len()).into())
}

pub fn xrange(cx: &mut Context, args: Args, from: End) -> Outcome {
    let (start, end) = if from == End::Left { (2, 3) } else { (3, 2) };
    let ids = ids::start(&args[start])?..=ids::end(&args[end])?;
    let (mut options, mut count) = (args.options(4), u64::MAX);
    while let Some(word) = options.keyword() {
        match &*word {
            b"count" => count = args.clamped(options.value()?)?,
            _ => return Err(Failure::SYNTAX),
        }
    }
    Ok(match cx.txn.stream(cx.db, &args[1])? {
        None => Reply::Array(Vec::new()),
        Some(_) if count == 0 => Reply::NilArray,
        Some(mut stream) => replies::entries(stream.range(ids, from, count)?),
    })
}

pub fn xdel(cx: &mut Context, args: Args) -> Outcome {
    let Some(mut stream) = cx.txn.stream(cx.db, &args[1])? else {
        return Ok(Reply::Integer(0));
    };
    let outcomes = stream.delete_all(ids::all(args.skip(2))?, References::Keep)?;
    Ok(outcomes.into_iter().filter(|&outcome| outcome == Deletion::Deleted).count().into())
}

pub fn xdelex(cx: &mut Context, args: Args) -> Outcome {
    let stream = cx.txn.stream(cx.db, &args[1])?;
    let (references, ids) = ids::to_delete(args.skip(2))?;
    replies::deletions(stream, ids, |stream, ids| stream.delete_all(ids, references))
}

pub fn xsetid(cx: &mut Context, args: Args) -> Outcome {
    let (last_id, mut options) = (ids::exact(&args[2])?, args.options(3));
    let (mut added, mut max_deleted) = (None, StreamId::ZERO);
    while let Some(word) = options.keyword() {
        match &*word {
            b"entriesadded" => {
                let count = u64::try_from(args.integer(options.value()?)?);
                added = Some(count.or(Err(Failure::err("entries_added must be positive")))?);
            }
            b"maxdeletedid" => max_deleted = ids::exact(&args[options.value()?])?,
            _ => return Err(Failure::SYNTAX),
        }
        if last_id < max_deleted {
            return Err(Failure::err(
                "The ID specified in XSETID is smaller than the provided max_deleted_entry_id",
            ));
        }
    }
    let mut stream = cx.txn.stream(cx.db, &args[1])?.ok_or(Error::NoSuchKey)?;
    let max_deleted = Some(max_deleted).filter(|&id| id != StreamId::ZERO);
    stream.set_last_id(last_id, added, max_deleted)?;
    Ok(Reply::OK)
}

pub fn xcfgset(cx: &mut Context, args: Args) -> Outcome {
    let mut stream = cx.txn.stream(cx.db, &args[1])?.ok_or(Error::NoSuchKey)?;
    if args.len() == 2 {
        return Err(Failure::err("At least one parameter must be specified"));
    }
    let (mut options, mut duration_s, mut adds_max) = (args.options(2), None, None);
    while let Some(word) = options.keyword() {
        let (setting, range, unit): (_, RangeInclusive<u64>, _) = match &*word {
            b"idmp-duration" => (&mut duration_s, IdempotenceWindow::DURATIONS_S, "seconds"),
            b"idmp-maxsize" => (&mut adds_max, IdempotenceWindow::SIZES, "entries"),
            _ => return Err(Failure::SYNTAX),
        };
        let (name, index) = (options.last().to_uppercase(), options.value()?);
        if setting.is_some() {
            return Err(Failure::err(format!("{name} specified multiple times")));
        }
        let value = *setting.insert(args.clamped(index)?);
        if !range.contains(&value) {
            let (least, most) = range.into_inner();
            return Err(Failure::err(format_args!(
                "{name} must be between {least} and {most} {unit}"
            )));
        }
    }
    let old = stream.idempotence()?.window;
    stream.set_idempotence_window(IdempotenceWindow {
        duration_s: duration_s.unwrap_or(old.duration_s),
        adds_max: adds_max.unwrap_or(old.adds_max),
    })?;
    Ok(Reply::OK)
}
