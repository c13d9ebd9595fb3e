//! Every black-box test, in one binary because each binary costs a link. Run by `tests/run`.

#![allow(clippy::unwrap_used, reason = "helpers of tests are test code too")]

mod access;
mod accounts;
mod bench;
mod bitmaps;
mod blocking;
mod clients;
mod collections;
mod compare;
mod crashes;
mod disk;
mod examples;
mod following;
mod frameworks;
mod full_frameworks;
mod group;
mod harness;
mod hyperloglogs;
mod java_and_go;
mod jobs;
mod keys;
mod large_backlogs;
mod lease_chaos;
mod leases;
mod lifecycle;
mod limits;
mod lists;
mod long_commands;
mod memory;
mod operations;
mod packaging;
mod pipelines;
mod protocol;
mod pubsub;
mod queues;
mod recovery;
mod reloading;
mod replies;
mod scripts;
mod streams;
mod strings;
mod tls;
mod tool;
mod transactions;
mod wide_calls;
