//! Streams and their consumer groups.

mod entries;
mod groups;
mod ids;
mod info;
mod pending;
mod read;
mod replies;

use forebay_engine::{ConsumerGroup, StreamError};

use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::state::Feed;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "stream", title: "Streams", commands: &[
    Command::grow("xadd", -5, Keys::FIRST, entries::xadd).fast()
        .doc("key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO producer|IDMP producer name] [MAXLEN|MINID [=|~] threshold [LIMIT count]] *|id field value [field value ...]", "Appends an entry and returns its ID."),
    Command::read("xlen", 2, Keys::FIRST, entries::xlen).fast()
        .doc("key", "Returns the number of entries."),
    Command::read("xrange", -4, Keys::FIRST, |cx, args| entries::xrange(cx, args, End::Left))
        .doc("key start end [COUNT count]", "Returns a range of entries, oldest first."),
    Command::read("xrevrange", -4, Keys::FIRST, |cx, args| entries::xrange(cx, args, End::Right))
        .doc("key end start [COUNT count]", "Returns a range of entries, newest first."),
    Command::read("xread", -4, Keys::Found(read::keys), read::xread).with(Flags::BLOCKING)
        .doc("[COUNT count] [BLOCK ms] STREAMS key [key ...] id [id ...]", "Returns the entries above an ID of each stream, or waits for one."),
    Command::write("xdel", -3, Keys::FIRST, entries::xdel).fast()
        .doc("key id [id ...]", "Deletes entries."),
    Command::write("xdelex", -5, Keys::FIRST, entries::xdelex).fast()
        .doc("key [KEEPREF|DELREF|ACKED] IDS numids id [id ...]", "Deletes entries, with a choice of what happens in the groups."),
    Command::write("xtrim", -4, Keys::FIRST, entries::xtrim)
        .doc("key MAXLEN|MINID [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]", "Removes the oldest entries."),
    Command::grow("xsetid", -3, Keys::FIRST, entries::xsetid).fast()
        .doc("key id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets the last ID and the counters."),
    Command::write("xcfgset", -2, Keys::FIRST, entries::xcfgset).fast()
        .doc("key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]", "Sets how long, and how many, idempotent adds are remembered."),
    Command::grow("xgroup|create", -5, Keys::SECOND, groups::create)
        .doc("key group id|$ [MKSTREAM] [ENTRIESREAD count]", "Makes a consumer group."),
    Command::write("xgroup|setid", -5, Keys::SECOND, groups::set_id)
        .doc("key group id|$ [ENTRIESREAD count]", "Moves a group."),
    Command::write("xgroup|destroy", 4, Keys::SECOND, groups::destroy)
        .doc("key group", "Removes a group with its pending entries."),
    Command::grow("xgroup|createconsumer", 5, Keys::SECOND, groups::create_consumer)
        .doc("key group consumer", "Adds a consumer."),
    Command::write("xgroup|delconsumer", 5, Keys::SECOND, groups::delete_consumer)
        .doc("key group consumer", "Removes a consumer with its pending entries."),
    Command::write("xreadgroup", -7, Keys::Found(read::keys), read::xreadgroup).with(Flags::BLOCKING)
        .doc("GROUP group consumer [COUNT count] [BLOCK ms] [CLAIM min-idle-ms] [NOACK] STREAMS key [key ...] id [id ...]", "Delivers new entries to a consumer, or for an ID other than > its pending ones."),
    Command::write("xack", -4, Keys::FIRST, pending::xack).fast()
        .doc("key group id [id ...]", "Acknowledges entries."),
    Command::write("xackdel", -6, Keys::FIRST, pending::xackdel).fast()
        .doc("key group [KEEPREF|DELREF|ACKED] IDS numids id [id ...]", "Acknowledges entries and deletes them."),
    Command::write("xnack", -7, Keys::FIRST, pending::xnack).fast()
        .doc("key group SILENT|FAIL|FATAL IDS numids id [id ...] [RETRYCOUNT count] [FORCE]", "Releases pending entries, so that they can be claimed at once."),
    Command::read("xpending", -3, Keys::FIRST, pending::xpending)
        .doc("key group [[IDLE min-idle-ms] start end count [consumer]]", "Sums up or lists a group's pending entries."),
    Command::write("xclaim", -6, Keys::FIRST, pending::xclaim).fast()
        .doc("key group consumer min-idle-ms id [id ...] [IDLE ms] [TIME unix-ms] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]", "Takes over pending entries."),
    Command::write("xautoclaim", -6, Keys::FIRST, pending::xautoclaim).fast()
        .doc("key group consumer min-idle-ms start [COUNT count] [JUSTID]", "Finds and takes over pending entries that have waited too long."),
    Command::read("xinfo|stream", -3, Keys::SECOND, info::stream)
        .doc("key [FULL [COUNT count]]", "Describes a stream."),
    Command::read("xinfo|groups", 3, Keys::SECOND, info::groups)
        .doc("key", "Describes each group, with its lag."),
    Command::read("xinfo|consumers", 4, Keys::SECOND, info::consumers)
        .doc("key group", "Describes each consumer of a group."),
]};

impl From<StreamError> for Failure {
    fn from(error: StreamError) -> Failure {
        Failure::err(match error {
            StreamError::Engine(error) => return error.into(),
            StreamError::IdNotAbove => {
                "The ID specified in XADD is equal or smaller than the target stream top item"
            }
            StreamError::IdsExhausted => {
                "The stream has exhausted the last possible ID, unable to add more items"
            }
            StreamError::EntryTooLarge => "Elements are too large to be stored",
            StreamError::BelowDeleted => {
                "The ID specified in XSETID is smaller than current max_deleted_entry_id"
            }
            StreamError::BelowLastEntry => {
                "The ID specified in XSETID is smaller than the target stream top item"
            }
            StreamError::AddedBelowLength => {
                "The entries_added specified in XSETID is smaller than the target stream length"
            }
        })
    }
}

/// A group, if both it and its stream exist.
fn find_group<'t, 'e>(
    txn: &'t mut Txn<'e>,
    db: Db,
    key: &[u8],
    name: &[u8],
) -> Result<Option<ConsumerGroup<'t, 'e>>, Error> {
    txn.stream(db, key)?.map_or(Ok(None), |stream| stream.into_group(name))
}

/// Makes a consumer ahead of the command that would, if that event is published.
fn announce_consumer(
    txn: &mut Txn,
    db: Db,
    key: &[u8],
    group: &[u8],
    consumer: &[u8],
) -> Result<(), Error> {
    if Feed::publishes(txn, EventClasses::STREAM) {
        let mark = Mark::new(txn);
        find_group(txn, db, key, group)?.map(|mut it| it.create_consumer(consumer)).transpose()?;
        mark.name_rest(txn, Some(Event::new(EventClasses::STREAM, "xgroup-createconsumer")));
    }
    Ok(())
}

/// The error for a group or a stream that is missing.
fn no_key_or_group(key: &[u8], group: &[u8], suffix: &str) -> Failure {
    let (key, group) = (excerpt(key), excerpt(group));
    Failure::Line(format!("NOGROUP No such key '{key}' or consumer group '{group}'{suffix}").into())
}

/// The error for a subcommand's missing group.
fn no_group(args: Args) -> Failure {
    let (key, group) = (excerpt(&args[2]), excerpt(&args[3]));
    Failure::Line(format!("NOGROUP No such consumer group '{group}' for key name '{key}'").into())
}
