//! The same seeded random commands go to a real Redis and to forebay, and the replies must agree.
//!
//! To cover another data type, describe its commands as a [`family::Family`] in a module of its
//! own, with a test of that family alone, and add it to [`ALL`].

mod bitmaps;
mod family;
mod hashes;
mod hyperloglogs;
mod keys;
mod lists;
mod pair;
mod scripts;
mod sets;
mod sorted_sets;
mod streams;
mod strings;

use forebay_tests::TINY;

use family::Family;
use pair::{compare, compare_following, compare_refusals};

const ALL: &[&Family] = &[
    // Keys of every type meet the commands of every other.
    &keys::KEYS,
    &lists::LISTS,
    &strings::STRINGS,
    &hashes::HASHES,
    &sets::SETS,
    &sorted_sets::SORTED_SETS,
    &scripts::SCRIPTS,
    &streams::STREAMS,
];

#[test]
fn with_the_defaults() {
    compare(ALL, "");
}

#[test]
fn with_the_thread_pool() {
    compare(ALL, "--io-backend threads");
}

#[test]
fn with_tiny_limits() {
    compare(ALL, TINY);
}

#[test]
fn with_tiny_limits_the_thread_pool_and_everysec() {
    compare(ALL, &format!("{TINY} --io-backend threads --appendfsync everysec"));
}

#[test]
fn with_bad_arguments_in_every_place() {
    compare_refusals(ALL);
}

#[test]
fn as_a_follower_of_each_release() {
    // Redis 6.2 lets a deleted entry of a stream be claimed, where later ones drop it.
    compare_following(&ALL[..ALL.len() - 1], "redis-6.2", TINY);
    for name in ["redis-7.2", "redis-7.4", "redis", "valkey"] {
        compare_following(ALL, name, TINY);
    }
    compare_following(&[&bitmaps::BITMAPS, &hyperloglogs::HYPERLOGLOGS], "redis", "");
}
