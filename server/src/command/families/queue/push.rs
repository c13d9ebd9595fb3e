//! QPUSH.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::Interest;
use forebay_engine::{JobId, JobRecord, Push, Value};

use super::options::{MILLIS_MAX, millis, number_of, unknown, value_of};
use crate::command::prelude::*;
use crate::resp::Block;

/// When the jobs are due.
#[derive(Clone, Copy)]
enum Due {
    After(u64),
    At(u64),
}

/// The options of a push. `T` is a slice of the request, or a copy while the push waits for room.
struct Terms<T> {
    end: End,
    due: Due,
    id: Option<T>,
    group: Option<T>,
    with_ids: bool,
}

pub(super) fn qpush(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, now_ms) = (args.options(3), cx.txn.now_ms());
    let mut terms =
        Terms { end: args.end(2)?, due: Due::After(0), id: None, group: None, with_ids: false };
    let (mut delay_ms, mut at_ms, mut block) = (None, None, None);
    let elements = loop {
        match &*options.keyword().ok_or(Failure::SYNTAX)? {
            b"delay" => delay_ms = Some(millis(args, options.value()?, "DELAY", 0)?),
            b"at" => at_ms = Some(number_of(args, &mut options, "AT", 0..=now_ms + MILLIS_MAX)?),
            b"id" => terms.id = Some(args.at(options.value()?)),
            b"group" => terms.group = Some(args.at(value_of(&mut options, "GROUP")?)),
            b"block" => block = Some(args.timeout_millis(options.value()?, now_ms)?),
            b"withids" => terms.with_ids = true,
            b"elements" if !options.rest().is_empty() => break options.rest(),
            b"elements" => return Err(Failure::SYNTAX),
            _ => return Err(unknown(&options)),
        }
    };
    terms.due = match (delay_ms, at_ms) {
        (Some(_), Some(_)) => {
            return Err(Failure::err("syntax error, DELAY and AT exclude each other"));
        }
        (_, Some(at_ms)) => Due::At(at_ms),
        _ => Due::After(delay_ms.unwrap_or(0)),
    };
    match (terms.push(cx.txn, cx.db, &args[1], elements.values(), elements.len()), block) {
        (Err(full @ Error::QueueFull { .. }), Some(timeout)) => {
            wait_for_room(cx, args.bytes(1), &terms, elements, timeout, full)
        }
        (reply, _) => Ok(reply?),
    }
}

impl<T: AsRef<[u8]>> Terms<T> {
    fn delay_ms(&self, now_ms: u64) -> u64 {
        match self.due {
            Due::After(delay_ms) => delay_ms,
            Due::At(at_ms) => at_ms.saturating_sub(now_ms),
        }
    }

    /// Adds the elements, which are `count`, and makes the reply.
    fn push<'v>(
        &self,
        txn: &mut Txn,
        db: Db,
        key: &[u8],
        elements: impl IntoIterator<Item = impl Into<Value<'v>>>,
        count: usize,
    ) -> Result<Reply, Error> {
        let (id, group) = (self.id.as_ref().map(T::as_ref), self.group.as_ref().map(T::as_ref));
        let push = Push { end: self.end, delay_ms: self.delay_ms(txn.now_ms()), id };
        let mut ids = Vec::new();
        if self.with_ids {
            txn.announce_memory(count * (size_of::<JobId>() + group.map_or(0, <[u8]>::len)))?;
        }
        let note_id = |job: &JobRecord| ids.extend(self.with_ids.then(|| Some(JobId::of(job))));
        let added =
            if txn.queue_push_with(db, key, push, group, elements, note_id)? { count } else { 0 };
        if !self.with_ids {
            return Ok(added.into());
        }
        ids.splice(..0, std::iter::repeat_n(None, added - ids.len()));
        Ok(Reply::each(ids, |id| id.map(|id| id.to_string()).into()))
    }

    /// Whether even an empty queue would refuse the elements.
    fn can_never_fit(
        &self,
        cx: &mut Context,
        key: &[u8],
        elements: &[Bytes],
    ) -> Result<bool, Error> {
        let (ready, held) = elements.split_at(match self.group {
            _ if self.delay_ms(cx.txn.now_ms()) > 0 => 0,
            Some(_) => 1,
            None => elements.len(),
        });
        let policy = cx.txn.queue_policy(cx.db, key)?;
        let bounds = [
            (policy.len_max, ready.len()),
            (policy.bytes_max, ready.iter().map(Bytes::len).sum()),
            (cx.txn.queue_controls(cx.db, key)?.held_max, held.len()),
        ];
        Ok(bounds.into_iter().any(|(limit, needed)| (1..needed as u64).contains(&limit)))
    }
}

fn wait_for_room(
    cx: &mut Context,
    key: Bytes,
    terms: &Terms<&[u8]>,
    elements: Args,
    timeout: Option<Duration>,
    full: Error,
) -> Outcome {
    let elements: Vec<Bytes> = (0..elements.len()).map(|index| elements.bytes(index)).collect();
    if terms.can_never_fit(cx, &key, &elements)? {
        return Err(full.into());
    }
    let [id, group] = [terms.id, terms.group].map(|text| text.map(Bytes::copy_from_slice));
    let (db, terms) =
        (cx.db, Terms { end: terms.end, due: terms.due, id, group, with_ids: terms.with_ids });
    let serve = move |txn: &mut Txn, key: &[u8]| {
        let pushed = terms.push(txn, db, key, &elements, elements.len());
        match pushed {
            Err(Error::QueueFull { .. }) => Ok(None),
            reply => Ok(Some(reply?)),
        }
    };
    let on_timeout = Failure::from(full).into();
    Ok(Reply::Block(Box::new(Block {
        keys: vec![key],
        interest: Interest::AnyChange,
        timeout,
        on_timeout,
        serve: Box::new(serve),
    })))
}
