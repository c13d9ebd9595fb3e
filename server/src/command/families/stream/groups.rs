//! XGROUP.

use forebay_engine::{ConsumerGroup, Stream};

use super::{ids, no_group};
use crate::command::prelude::*;

const NO_KEY: Failure = Failure::line(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to \
     use the MKSTREAM option to create an empty stream automatically.",
);

/// The options of CREATE and SETID: whether MKSTREAM is given, and ENTRIESREAD.
fn options(cx: &Context, args: Args, may_create: bool) -> Result<(bool, Option<u64>), Failure> {
    let (mut options, mut creates, mut entries_read) = (args.options(5), false, None);
    while let Some(word) = options.keyword() {
        match &*word {
            b"mkstream" if may_create => creates = true,
            b"entriesread" if !options.rest().is_empty() => {
                entries_read = match args.integer(options.value()?)? {
                    // A source may send one that has overflowed, and so is unknown.
                    ..-1 if !cx.txn.is_source() => {
                        Err(Failure::err("value for ENTRIESREAD must be positive or -1"))
                    }
                    count => Ok(count.try_into().ok()),
                }?;
            }
            _ => return Err(args.subcommand_syntax()),
        }
    }
    Ok((creates, entries_read))
}

fn stream<'t, 'e>(cx: &'t mut Context<'_, 'e>, args: Args) -> Result<Stream<'t, 'e>, Failure> {
    cx.txn.stream(cx.db, &args[2])?.ok_or(NO_KEY)
}

fn group<'t, 'e>(stream: Stream<'t, 'e>, args: Args) -> Result<ConsumerGroup<'t, 'e>, Failure> {
    stream.into_group(&args[3])?.ok_or_else(|| no_group(args))
}

pub fn create(cx: &mut Context, args: Args) -> Outcome {
    let (creates, entries_read) = options(cx, args, true)?;
    let mut stream = match creates {
        true => cx.txn.stream_or_create(cx.db, &args[2])?,
        false => stream(cx, args)?,
    };
    let last_id = match &args[4] {
        b"$" => stream.last_id()?,
        id => ids::exact(id)?,
    };
    if stream.create_group(&args[3], last_id, entries_read)? {
        Ok(Reply::OK)
    } else {
        Err(Failure::line("BUSYGROUP Consumer Group name already exists"))
    }
}

pub fn set_id(cx: &mut Context, args: Args) -> Outcome {
    let (_, entries_read) = options(cx, args, false)?;
    let mut stream = stream(cx, args)?;
    let (newest, mut group) = (stream.last_id()?, group(stream, args)?);
    let last_id = match &args[4] {
        b"$" => newest,
        id => ids::or_extreme(id, 0)?,
    };
    group.move_to(last_id, entries_read)?;
    Ok(Reply::OK)
}

pub fn destroy(cx: &mut Context, args: Args) -> Outcome {
    let group = stream(cx, args)?.into_group(&args[3])?;
    let destroyed = group.map(ConsumerGroup::destroy).transpose()?;
    Ok(destroyed.is_some().into())
}

pub fn create_consumer(cx: &mut Context, args: Args) -> Outcome {
    let mut group = group(stream(cx, args)?, args)?;
    Ok(group.create_consumer(&args[4])?.into())
}

pub fn delete_consumer(cx: &mut Context, args: Args) -> Outcome {
    let mut group = group(stream(cx, args)?, args)?;
    Ok(group.delete_consumer(&args[4])?.into())
}
