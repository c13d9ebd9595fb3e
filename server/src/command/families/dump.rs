//! Keys in and out in Redis's serialised form.

use std::io;

use bytes::Bytes;
use forebay_rdb::{Cause, Concessions, Dump, Event, Key, Loader, Payload, Target, Writer, unload};

use crate::command::prelude::*;
use crate::tuning;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "generic", title: "Moving data", commands: &[
    Command::read("dump", 2, Keys::FIRST, dump)
        .doc("key", "Returns a value in Redis's serialised form."),
    Command::grow("restore", -4, Keys::FIRST, restore)
        .doc("key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]", "Makes a key of what DUMP gave in forebay, Redis or Valkey.  The key counts as just used."),
    Command::grow("restore-asking", -4, Keys::FIRST, restore)
        .doc("key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]", "The same as RESTORE. A cluster node's MIGRATE sends it."),
]};

pub(super) const BAD_FOOTER: Failure =
    Failure::line("ERR DUMP payload version or checksum are wrong");
const BAD_DATA: Failure = Failure::line("ERR Bad data format");

impl From<forebay_rdb::Error> for Failure {
    fn from(error: forebay_rdb::Error) -> Self {
        match error.cause {
            Cause::Expands(limit) => Failure::err(format_args!(
                "the payload unpacks to more than the {limit} bytes that a request may have; raise \
                 maxmemory and client-query-buffer-limit, or use forebay-tool import"
            )),
            _ => BAD_DATA,
        }
    }
}

fn dump(cx: &mut Context, args: Args) -> Outcome {
    let Some(mut dump) = Dump::new(cx.txn, cx.db, &args[1])? else {
        return Ok(Reply::Nil);
    };
    match dump.at_hand()? {
        Some(payload) => Ok(payload.into()),
        None if cx.in_script => dump_in_place(cx, args),
        None => Ok(Reply::Dump(Box::new(dump))),
    }
}

/// A script needs the payload at once. It is in the oldest form that holds the value exactly.
fn dump_in_place(cx: &mut Context, args: Args) -> Outcome {
    match serialise(cx, &args[1], Target::Redis7_2)? {
        Some((_, concessions)) if concessions != Concessions::default() => {
            serialise(cx, &args[1], Target::Redis8_8)
        }
        exact => Ok(exact),
    }
    .map(|dumped| dumped.map(|(payload, _)| payload).into())
}

fn serialise(
    cx: &mut Context,
    key: &[u8],
    target: Target,
) -> Result<Option<(Bytes, Concessions)>, Failure> {
    // A buffer that grew would be in memory twice while it was moved.
    let allowance = cx.txn.allowance();
    let capacity = allowance.limit_bytes() as usize + tuning::MEMORY_STEP_BYTES;
    cx.txn.announce_memory(capacity)?;
    let mut writer = Writer::payload(Vec::with_capacity(capacity), target);
    let failed = |error: io::Error| Failure::err(error);
    let exists = unload(cx.txn, cx.db, key, |event| {
        // Checked before each element, so that any one value can be read, as with GET.
        if event != Event::End {
            allowance.check(writer.written_bytes())?;
        }
        writer.write(event).map_err(failed)
    })?;
    let concessions = writer.concessions();
    Ok(Some((writer.finish().map_err(failed)?.into(), concessions)).filter(|_| exists))
}

fn restore(cx: &mut Context, args: Args) -> Outcome {
    let (replaces, is_absolute) = restore_options(args)?;
    let (db, name) = (cx.db, args.at(1));
    // The loader reads in place, so the key is looked up here even if it is to be replaced.
    if cx.txn.kind(db, name)?.is_some() && !replaces {
        return Err(Failure::line("BUSYKEY Target key name already exists."));
    }
    let ttl_ms = u64::try_from(args.integer(2)?)
        .map_err(|_| Failure::line("ERR Invalid TTL value, must be >= 0"))?;
    let payload = Payload::new(&args[3]).map_err(|_| BAD_FOOTER)?;

    let bytes_max = cx.caller.limits().request_bytes;
    let unpacked_bytes = payload.unpacked_bytes(tuning::MEMORY_STEP_BYTES).min(bytes_max);
    cx.txn.announce_memory(args[3].len() + unpacked_bytes)?;
    let mut loader = Loader::new(cx.txn, true);
    payload.read(bytes_max as u64, |event| {
        let event = match event {
            Event::Begin(key) => Event::Begin(Key { db: db.index() as u64, name, ..key }),
            Event::Unsupported { what, .. } => {
                return Err(Failure::err(format_args!(
                    "the payload is {what}, which forebay lacks"
                )));
            }
            other => other,
        };
        loader.load(event).map_err(|error| {
            if matches!(error, Error::Invalid(_)) { BAD_DATA } else { error.into() }
        })
    })?;
    if loader.tally.keys == 0 {
        return Err(BAD_DATA);
    }
    if ttl_ms > 0 {
        let deadline_ms = ttl_ms.saturating_add(if is_absolute { 0 } else { cx.txn.now_ms() });
        cx.txn.set_deadline(db, name, Some(deadline_ms))?;
    }
    Ok(Reply::OK)
}

/// Whether REPLACE and ABSTTL were given.
fn restore_options(args: Args) -> Result<(bool, bool), Failure> {
    let [mut replaces, mut is_absolute, mut has_idle, mut has_frequency] = [false; 4];
    let mut options = args.options(4);
    while let Some(word) = options.keyword() {
        match &*word {
            b"replace" => replaces = true,
            b"absttl" => is_absolute = true,
            b"idletime" if !has_frequency => {
                has_idle = true;
                if args.integer(options.value()?)? < 0 {
                    return Err(Failure::line("ERR Invalid IDLETIME value, must be >= 0"));
                }
            }
            b"freq" if !has_idle => {
                has_frequency = true;
                if u8::try_from(args.integer(options.value()?)?).is_err() {
                    return Err(Failure::line("ERR Invalid FREQ value, must be >= 0 and <= 255"));
                }
            }
            _ => return Err(Failure::SYNTAX),
        }
    }
    Ok((replaces, is_absolute))
}
