//! XREAD and XREADGROUP.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::Interest;
use forebay_engine::{ConsumerGroup, Delivery, StreamId};

use super::{announce_consumer, find_group, ids, no_key_or_group, replies};
use crate::command::blocking::Taken;
use crate::command::prelude::*;
use crate::resp::Block;

/// The arguments of either command.
struct Request<'a> {
    /// The group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    terms: Terms,
    /// With BLOCK: its timeout.
    block: Option<Option<Duration>>,
    keys: Args<'a>,
    ids: Args<'a>,
}

#[derive(Clone, Copy)]
struct Terms {
    count: u64,
    claim_idle_ms: Option<u64>,
    keep: bool,
    protocol: Protocol,
}

impl<'a> Request<'a> {
    fn parse(cx: &Context, args: Args<'a>, in_group: bool) -> Result<Self, Failure> {
        let (mut options, mut member, mut block) = (args.options(1), None, None);
        let mut terms =
            Terms { count: u64::MAX, claim_idle_ms: None, keep: true, protocol: cx.protocol };
        loop {
            let word = options.keyword().ok_or(Failure::SYNTAX)?;
            match (&*word, options.rest().len()) {
                (b"streams", 1..) => break,
                (b"count", _) => {
                    let count = args.clamped(options.value()?)?;
                    terms.count = if count == 0 { u64::MAX } else { count };
                }
                (b"block", _) => {
                    block = Some(args.timeout_millis(options.value()?, cx.txn.now_ms())?);
                }
                (b"group", 2..) | (b"claim", 1..) | (b"noack", _) if !in_group => {
                    return Err(Failure::err(format_args!(
                        "The {} option is only supported by XREADGROUP. You called XREAD instead.",
                        options.last().to_uppercase()
                    )));
                }
                (b"group", _) => {
                    member = Some((args.at(options.value()?), args.at(options.value()?)));
                }
                (b"claim", _) => terms.claim_idle_ms = Some(idle_ms(args, options.value()?)?),
                (b"noack", _) => terms.keep = false,
                _ => return Err(Failure::SYNTAX),
            }
        }
        let (rest, half) = (options.rest(), options.rest().len() / 2);
        if rest.len() % 2 == 1 {
            let (name, choices) = match in_group {
                true => ("xreadgroup", "ID or '>'"),
                false => ("xread", "ID, '+', or '$'"),
            };
            return Err(Failure::err(format_args!(
                "Unbalanced '{name}' list of streams: for each stream key an {choices} must be \
                 specified."
            )));
        }
        Ok(Self { member, terms, block, keys: rest.slice(0..half), ids: rest.skip(half) })
    }

    /// The reply if anything was found, or else the wait that `wait` describes.
    fn answer(
        &self,
        found: Found,
        wait: impl FnOnce(Vec<Bytes>) -> (Interest, crate::resp::Serve),
    ) -> Reply {
        match (found.reply(self.terms), self.block) {
            (Some(reply), _) => reply,
            (None, None) => Reply::NilArray,
            (None, Some(timeout)) => {
                let keys: Vec<_> = (0..self.keys.len()).map(|at| self.keys.bytes(at)).collect();
                let (interest, serve) = wait(keys.clone());
                Reply::Block(Box::new(Block {
                    keys,
                    interest,
                    timeout,
                    on_timeout: Reply::NilArray,
                    serve,
                }))
            }
        }
    }
}

fn idle_ms(args: Args, index: usize) -> Result<u64, Failure> {
    let ms = args.integer_or(index, "ERR min-idle-time is not an integer or out of range")?;
    u64::try_from(ms).map_err(|_| Failure::err("min-idle-time must be a positive integer"))
}

/// The streams that had something, each with its entries.
#[derive(Default)]
struct Found(Vec<(Reply, Reply)>);

impl Found {
    fn add(&mut self, key: &[u8], entries: Option<Reply>) {
        self.0.extend(entries.map(|entries| (Reply::copied(key), entries)));
    }

    fn reply(self, terms: Terms) -> Option<Reply> {
        (!self.0.is_empty()).then(|| match terms.protocol {
            Protocol::Resp3 => Reply::Map(self.0),
            Protocol::Resp2 => {
                let pairs = self.0.into_iter();
                Reply::array(pairs.map(|(key, entries)| Reply::Array(vec![key, entries])))
            }
        })
    }
}

/// The positions of the keys: the first half of what follows STREAMS.
pub fn keys(args: Args) -> Vec<usize> {
    let mut index = 1;
    while index < args.len() && !args.is(index, "streams") {
        index += match &*args.keyword(index) {
            b"group" => 3,
            b"noack" => 1,
            _ => 2,
        };
    }
    let count = args.len().saturating_sub(index + 1) / 2;
    (index + 1..=index + count).collect()
}

/// Where XREAD starts in a stream.
#[derive(Clone, Copy)]
enum Cursor {
    After(StreamId),
    LastEntry,
}

pub fn xread(cx: &mut Context, args: Args) -> Outcome {
    let (request, db) = (Request::parse(cx, args, false)?, cx.db);
    let (terms, mut found, mut cursors) = (request.terms, Found::default(), Vec::new());
    for (key, id) in request.keys.iter().zip(request.ids.iter()) {
        let stream = cx.txn.stream(db, key)?;
        let cursor = match id {
            b"$" => {
                let last_id = stream.map(|mut stream| stream.last_id()).transpose()?;
                Cursor::After(last_id.unwrap_or_default())
            }
            b"+" => Cursor::LastEntry,
            b">" => {
                return Err(Failure::err(
                    "The > ID can be specified only when calling XREADGROUP using the GROUP \
                     <group> <consumer> option.",
                ));
            }
            id => Cursor::After(ids::exact(id)?),
        };
        found.add(key, read(cx.txn, db, key, cursor, terms)?);
        cursors.push(cursor);
    }
    Ok(request.answer(found, |keys| {
        let serve = move |txn: &mut Txn, _: &[u8]| {
            let mut found = Found::default();
            for (key, &cursor) in keys.iter().zip(&cursors) {
                found.add(key, read(txn, db, key, cursor, terms)?);
            }
            Ok(found.reply(terms))
        };
        (Interest::Kind(Kind::Stream), Box::new(serve))
    }))
}

fn read(txn: &mut Txn, db: Db, key: &[u8], cursor: Cursor, terms: Terms) -> Taken {
    let Some(mut stream) = txn.stream(db, key)? else {
        return Ok(None);
    };
    let entries = match cursor {
        Cursor::After(id) => stream.after(id, terms.count)?,
        Cursor::LastEntry => stream.range(StreamId::ZERO..=StreamId::MAX, End::Right, 1)?,
    };
    Ok((!entries.is_empty()).then(|| replies::entries(entries)))
}

pub fn xreadgroup(cx: &mut Context, args: Args) -> Outcome {
    let (request, db) = (Request::parse(cx, args, true)?, cx.db);
    let missing = Failure::line("ERR Missing GROUP option for XREADGROUP");
    let (name, consumer) = request.member.ok_or(missing)?;
    let (terms, mut found) = (request.terms, Found::default());
    for (key, id) in request.keys.iter().zip(request.ids.iter()) {
        announce_consumer(cx.txn, db, key, name, consumer)?;
        let mut group = group(cx.txn, db, key, name)?;
        let after = match id {
            b">" => StreamId::MAX,
            [sign @ (b'$' | b'+')] => return Err(meaningless(char::from(*sign))),
            id => ids::exact(id)?,
        };
        let entries = match after {
            StreamId::MAX => deliver(&mut group, consumer, terms)?,
            _ => Some(Reply::array(group.read_own(consumer, after, terms.count)?)),
        };
        found.add(key, entries);
    }
    if found.0.is_empty() && request.block.is_some() && terms.claim_idle_ms.is_some() {
        for key in request.keys.iter() {
            is_ready(cx.txn, db, key, name, terms)?;
        }
    }
    Ok(request.answer(found, |keys| {
        let (name, consumer) = (name.to_vec(), consumer.to_vec());
        let serve = move |txn: &mut Txn, changed: &[u8]| {
            // Every waiter is asked after every change, so first check cheaply for anything new.
            if !is_ready(txn, db, changed, &name, terms)? {
                return Ok(None);
            }
            let mut found = Found::default();
            for key in &keys {
                let mut group = group(txn, db, key, &name)?;
                found.add(key, deliver(&mut group, &consumer, terms)?);
            }
            Ok(found.reply(terms))
        };
        (Interest::AnyChange, Box::new(serve))
    }))
}

fn meaningless(sign: char) -> Failure {
    Failure::err(format_args!(
        "The {sign} ID is meaningless in the context of XREADGROUP: you want to read the history \
         of this consumer by specifying a proper ID, or use the > ID to get new messages. The \
         {sign} ID would just return an empty result set."
    ))
}

fn group<'t, 'e>(
    txn: &'t mut Txn<'e>,
    db: Db,
    key: &[u8],
    name: &[u8],
) -> Result<ConsumerGroup<'t, 'e>, Failure> {
    find_group(txn, db, key, name)?
        .ok_or_else(|| no_key_or_group(key, name, " in XREADGROUP with GROUP option"))
}

/// Whether [`deliver`] would find anything. If only time is lacking, the key's waiters will be
/// asked again when it has passed.
fn is_ready(txn: &mut Txn, db: Db, key: &[u8], name: &[u8], terms: Terms) -> Result<bool, Failure> {
    let mut group = group(txn, db, key, name)?;
    let due_ms = match terms.claim_idle_ms {
        _ if group.has_new()? => return Ok(true),
        Some(idle_ms) => group.next_idle_ms(idle_ms)?,
        None => None,
    };
    Ok(match due_ms {
        Some(due_ms) if due_ms > txn.now_ms() => {
            txn.ask_again(db, key, due_ms);
            false
        }
        due => due.is_some(),
    })
}

fn deliver(group: &mut ConsumerGroup, consumer: &[u8], terms: Terms) -> Taken {
    let Some(idle_ms) = terms.claim_idle_ms else {
        let entries = group.read_new(consumer, terms.count, terms.keep)?;
        return Ok((!entries.is_empty()).then(|| replies::entries(entries)));
    };
    let deliveries = group.read_idle_and_new(consumer, idle_ms, terms.count, terms.keep)?;
    let with_history = |delivery: Delivery| {
        Reply::Array(vec![
            delivery.id.into(),
            delivery.fields.into(),
            delivery.idle_ms.into(),
            delivery.earlier_deliveries.into(),
        ])
    };
    Ok((!deliveries.is_empty()).then(|| Reply::array(deliveries.into_iter().map(with_history))))
}
