//! A repair leaves no group waiting for a head that it has removed.

use std::collections::BTreeSet;

use bytes::Bytes;
use forebay_engine::offline::Effect;

use super::damage::{overwrite, repair};
use super::*;
use crate::groups::{finish, push_to};

#[test]
fn groups_go_on_after_the_loss_of_a_ready_a_leased_and_a_waiting_job() {
    let folder = TempDir::new().unwrap();
    let engine = open_repeatably(&folder, tiny());
    let job = |name: &str| Bytes::from(format!("the job {name:-<100}"));
    for (group, names) in
        [("a", ["a1", "a2", "a3"]), ("b", ["b1", "b2", "b3"]), ("c", ["c1", "c2", "c3"])]
    {
        engine.transact(|txn| push_to(txn, group, &names.map(job))).unwrap();
    }
    engine.transact(|txn| txn.queue_claim(Db::default(), b"jobs", End::Left, 1, 1 << 30)).unwrap();
    engine.close().unwrap();
    drop(engine);
    for name in ["a1", "b1", "c2"] {
        overwrite(folder.path(), &job(name), b"xxxxxxxx");
    }
    let lost = repair(folder.path()).into_iter().map(|finding| match finding.effect {
        Effect::Entries { part, .. } => part,
        other => panic!("{other:?}"),
    });
    assert_eq!(BTreeSet::from_iter(lost), ["elements", "leased jobs", "waiting jobs"].into());

    let disk = simulation::open(folder.path(), Backend::Auto, Access::ReadWrite).unwrap();
    let time = Time::default();
    // A repair sets timers by the real clock.
    time.set(1 << 42);
    let engine = Engine::open_on(time.environment(disk, 2), tiny()).unwrap();
    finish_background_work(&engine);
    for names in [["c1", "a2", "b2"], ["c3", "a3", "b3"]] {
        assert_eq!(engine.transact(|txn| finish(txn, 9)).unwrap(), names.map(job));
    }
}
