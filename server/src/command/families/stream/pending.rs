//! Acknowledges, releases, lists and claims pending entries.

use forebay_engine::{ConsumerGroup, Delivery, PendingEntry, PendingQuery, Release, Takeover};

use super::{announce_consumer, find_group, ids, no_key_or_group, replies};
use crate::command::prelude::*;

const AUTO_CLAIM_COUNT: u64 = 100;
const AUTO_CLAIM_COUNT_MAX: u64 = i64::MAX as u64 / 16;

/// The group that the first two arguments name.
fn group<'t, 'e>(
    cx: &'t mut Context<'_, 'e>,
    args: Args,
) -> Result<ConsumerGroup<'t, 'e>, Failure> {
    find_group(cx.txn, cx.db, &args[1], &args[2])?
        .ok_or_else(|| no_key_or_group(&args[1], &args[2], ""))
}

pub fn xack(cx: &mut Context, args: Args) -> Outcome {
    Ok(match find_group(cx.txn, cx.db, &args[1], &args[2])? {
        Some(mut group) => group.acknowledge(ids::all(args.skip(3))?)?.into(),
        None => Reply::Integer(0),
    })
}

pub fn xackdel(cx: &mut Context, args: Args) -> Outcome {
    let len = |cx: &mut Context| cx.txn.stream(cx.db, &args[1]).map(|it| it.map(|it| it.len()));
    let (mark, len_before) = (Mark::new(cx.txn), len(cx)?);
    let group = find_group(cx.txn, cx.db, &args[1], &args[2])?;
    let (references, ids) = ids::to_delete(args.skip(3))?;
    let reply = replies::deletions(group, ids, |group, ids| {
        group.acknowledge_and_delete_all(ids, references)
    })?;
    let event = (len(cx)? < len_before).then_some(Event::new(EventClasses::STREAM, "xdel"));
    mark.name_rest(cx.txn, event);
    Ok(reply)
}

pub fn xnack(cx: &mut Context, args: Args) -> Outcome {
    const ERRORS: [&str; 2] =
        ["ERR numids must be a positive integer", "ERR number of IDs doesn't match numids"];
    let mut group = group(cx, args)?;
    let mut release = match &*args.keyword(3) {
        b"silent" => Release::Uncounted,
        b"fail" => Release::Counted,
        b"fatal" => Release::Fatal,
        _ => return Err(Failure::err("mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut options, mut given, mut force) = (args.options(4), None, false);
    while let Some(word) = options.keyword() {
        match (&*word, options.rest().len()) {
            (b"ids", 1..) => given = Some(ids::counted(&mut options, ERRORS)?),
            (b"force", _) => force = true,
            (b"retrycount", 1..) => {
                let count = u64::try_from(args.integer(options.value()?)?);
                let negative = |_| Failure::err("Invalid RETRYCOUNT value, must be >= 0");
                release = Release::Exactly(count.map_err(negative)?);
            }
            _ => return Err(unrecognized("XNACK", &options)),
        }
    }
    let given = given.ok_or(Failure::line("ERR syntax error, expected IDS keyword"))?;
    Ok(group.release(ids::all(given)?, release, force)?.into())
}

fn unrecognized(command: &str, options: &Options) -> Failure {
    let option = options.last();
    Failure::err(format_args!("Unrecognized {command} option '{option}'"))
}

pub fn xpending(cx: &mut Context, args: Args) -> Outcome {
    match args.len() {
        3 => return summary(group(cx, args)?),
        6..=9 => {}
        _ => return Err(Failure::SYNTAX),
    }
    let (idle_ms_min, rest) = match args.is(3, "idle") {
        true => (args.clamped(4)?, args.skip(5)),
        false => (0, args.skip(3)),
    };
    let query = PendingQuery {
        count: rest.clamped(rest.options(2).value()?)?,
        ids: ids::start(&rest[0])?..=ids::end(&rest[1])?,
        consumer: rest.get(3),
        idle_ms_min,
    };
    let now_ms = cx.txn.now_ms();
    let describe = |entry: PendingEntry| {
        let idle = match entry.consumer {
            Some(_) => now_ms.saturating_sub(entry.delivered_ms).into(),
            None => Reply::Integer(-1),
        };
        let consumer = entry.consumer.unwrap_or_default().into();
        Reply::array([entry.id.into(), consumer, idle, entry.deliveries.into()])
    };
    let entries = group(cx, args)?.pending(query)?;
    Ok(Reply::array(entries.into_iter().map(describe)))
}

fn summary(mut group: ConsumerGroup) -> Outcome {
    let Some((first, last)) = group.pending_bounds()? else {
        let nothing = [Reply::Integer(0), Reply::Nil, Reply::Nil, Reply::NilArray];
        return Ok(Reply::array(nothing));
    };
    let holders = group.consumers()?.into_iter().filter(|it| it.pending > 0);
    let holders = holders.map(|it| Reply::array([it.name, it.pending.to_string().into()]));
    Ok(Reply::array([
        group.info()?.pending.into(),
        first.into(),
        last.into(),
        Reply::array(holders),
    ]))
}

pub fn xclaim(cx: &mut Context, args: Args) -> Outcome {
    announce_consumer(cx.txn, cx.db, &args[1], &args[2], &args[3])?;
    let now_ms = cx.txn.now_ms();
    let mut group = group(cx, args)?;
    let idle_ms = args.integer_or(4, "ERR Invalid min-idle-time argument for XCLAIM")?;
    let mut terms = Takeover { idle_ms_min: idle_ms.max(0) as u64, ..Takeover::default() };
    let given = args.skip(5).iter().map_while(|id| ids::exact(id).ok());
    let given: Vec<_> = given.collect();
    let mut options = args.options(5 + given.len());
    while let Some(word) = options.keyword() {
        let number = |options: &mut Options| {
            let name = options.last().to_uppercase();
            args.integer(options.value()?)
                .map_err(|_| Failure::err(format!("Invalid {name} option argument for XCLAIM")))
        };
        let past = |ms: i64| u64::try_from(ms).ok().filter(|&ms| ms <= now_ms);
        match (&*word, options.rest().len()) {
            (b"force", _) => terms.force = true,
            (b"justid", _) => terms.ids_only = true,
            (b"idle", 1..) => {
                terms.delivered_ms = past(number(&mut options)?).map(|idle| now_ms - idle);
            }
            (b"time", 1..) => terms.delivered_ms = past(number(&mut options)?),
            (b"retrycount", 1..) => terms.deliveries = number(&mut options)?.try_into().ok(),
            (b"lastid", 1..) => terms.last_id = ids::exact(&args[options.value()?])?,
            _ => return Err(unrecognized("XCLAIM", &options)),
        }
    }
    Ok(claimed(group.claim(&args[3], given, terms)?, terms))
}

pub fn xautoclaim(cx: &mut Context, args: Args) -> Outcome {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let idle_ms = args.integer_or(4, "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let mut terms = Takeover { idle_ms_min: idle_ms.max(0) as u64, ..Takeover::default() };
    let (start, mut options, mut count) =
        (ids::start(&args[5])?, args.options(6), AUTO_CLAIM_COUNT);
    while let Some(word) = options.keyword() {
        match &*word {
            b"count" => count = args.at_least(options.value()?, 1, BAD_COUNT)?,
            b"justid" => terms.ids_only = true,
            _ => return Err(Failure::SYNTAX),
        }
        if count > AUTO_CLAIM_COUNT_MAX {
            return Err(Failure::line(BAD_COUNT));
        }
    }
    announce_consumer(cx.txn, cx.db, &args[1], &args[2], &args[3])?;
    let outcome = group(cx, args)?.auto_claim(&args[3], start, count, terms)?;
    Ok(Reply::array([
        outcome.next.unwrap_or_default().into(),
        claimed(outcome.claimed, terms),
        Reply::array(outcome.deleted),
    ]))
}

fn claimed(deliveries: Vec<Delivery>, terms: Takeover) -> Reply {
    match terms.ids_only {
        true => Reply::array(deliveries.iter().map(|delivery| delivery.id)),
        false => Reply::array(deliveries),
    }
}
