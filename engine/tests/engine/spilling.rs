//! What lists cost that had to leave RAM an element or two at a time.

use forebay_engine::simulation::SimDisk;
use forebay_engine::{Db, End, Options};

use crate::store::{figure, job, open, push, small_options};

#[test]
fn a_pop_from_one_of_many_spilled_lists_reads_few_records() {
    const LISTS: usize = 300;
    const LEN: usize = 60;
    let options = Options { chunk_bytes: 8192, segment_bytes: 1 << 20, ..small_options() };
    let engine = open(&SimDisk::new(1), &options).unwrap();
    let key = |number: usize| (number % LISTS).to_string();
    for number in 0..LISTS * LEN {
        push(&engine, key(number).as_bytes(), &[job(number, 100)]).unwrap();
    }
    let before = figure(&engine, "disk_reads_total");
    for number in 0..LISTS * LEN {
        let key = key(number);
        let popped = engine.transact(|txn| txn.list_pop(Db::default(), key.as_bytes(), End::Left));
        assert_eq!(popped.unwrap(), Some(job(number, 100)));
    }
    let reads = (figure(&engine, "disk_reads_total") - before) as usize;
    assert!((LISTS * LEN..3 * LISTS * LEN).contains(&reads), "{reads} reads");
}
