//! Leases, delays, groups and bounds on plain lists. These commands are forebay's own.

mod config;
mod lease;
mod listing;
mod options;
mod push;
mod steer;
mod steps;

use self::config::{qconfig, qinfo, set_paused};
use self::lease::{qack, qclaim, qextend, qnack};
use self::listing::{qjobs, qlist};
use self::push::qpush;
use self::steer::{qcancel, qredrive, qrelease};
use crate::command::prelude::*;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "queue", title: "Leases", commands: &[
    Command::write("qclaim", -6, Keys::Counted(1), qclaim).with(Flags::BLOCKING)
        .doc("numkeys key [key ...] LEFT|RIGHT LEASE ms [COUNT count] [BLOCK ms]", "Leases jobs from the first list that has any."),
    Command::write("qack", -3, Keys::FIRST, qack).fast()
        .doc("key receipt [receipt ...]", "Finishes leased jobs and returns how many."),
    Command::write("qnack", -3, Keys::FIRST, qnack).fast()
        .doc("key receipt [DELAY ms] [REASON text]", "Gives a leased job back, now or later."),
    Command::write("qextend", 4, Keys::FIRST, qextend).fast()
        .doc("key receipt ms", "Makes a lease end that long from now."),
    Command::grow("qpush", -5, Keys::FIRST, qpush).with(Flags::BLOCKING)
        .doc("key LEFT|RIGHT [DELAY ms|AT unix-ms] [GROUP group] [ID id] [BLOCK ms] [WITHIDS] ELEMENTS element [element ...]", "A push that can be delayed or kept in order, is safe to repeat and can wait for room."),
    Command::grow("qconfig", -2, Keys::Found(config::keys), qconfig)
        .doc("key [MAXLEN count] [MAXBYTES bytes] [ATTEMPTS count] [DEADLETTER key] [BACKOFF ms] [MAXBACKOFF ms] [CONCURRENCY count] [RATE count ms] [DEDUPE ms] [MAXHELD count]", "Changes the policy of a queue."),
    Command::read("qinfo", -2, Keys::FIRST, qinfo).fast().with(Flags::NO_CACHE)
        .doc("key [FULL]", "Returns the counts, sizes and policy of a queue."),
    Command::write("qpurge", 2, Keys::FIRST, |cx, args| Ok(cx.txn.queue_purge(cx.db, &args[1])?.into()))
        .doc("key", "Drops the leased, delayed, parked and waiting jobs of a queue and returns how many."),
    Command::read("qlist", -1, Keys::None, qlist)
        .doc("[MATCH pattern] [CURSOR cursor] [COUNT count]", "Returns some of the queues, also those without a ready job."),
    Command::read("qjobs", -3, Keys::FIRST, qjobs).with(Flags::NO_CACHE)
        .doc("key READY|LEASED|DELAYED|PARKED|WAITING [CURSOR cursor] [COUNT count] [GROUP group] [NOELEMENTS]", "Returns some of the jobs in one state."),
    Command::write("qcancel", -3, Keys::FIRST, qcancel)
        .doc("key id [id ...]", "Removes held jobs and returns how many."),
    Command::write("qrelease", -3, Keys::FIRST, qrelease)
        .doc("key id [id ...]|ALL LEASED|DELAYED|PARKED", "Makes held jobs ready now and returns how many."),
    Command::write("qredrive", -3, Keys::FIRST_TWO, qredrive)
        .doc("key origin [START index] [COUNT count]", "Sends dead letters back to the queue that they came from and returns how many."),
    Command::write("qpause", 2, Keys::FIRST, |cx, args| set_paused(cx, args, true))
        .doc("key", "Has every pop, move and claim find a list empty."),
    Command::write("qresume", 2, Keys::FIRST, |cx, args| set_paused(cx, args, false))
        .doc("key", "Ends a pause."),
]};
