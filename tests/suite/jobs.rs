//! Numbered jobs that can be checked without being remembered, and backlogs of them.

use std::ops::Range;

use forebay_tests::{Client, Reply};

const NUMBER_LEN: usize = 8;
const BATCH_BYTES: usize = 256 * 1024;

/// The job's number in decimal, then bytes that do not compress.
pub fn job(number: u64, len: usize) -> Vec<u8> {
    let mut bytes = format!("{number:0NUMBER_LEN$}").into_bytes();
    bytes.resize(len, 0);
    fastrand::Rng::with_seed(number).fill(&mut bytes[NUMBER_LEN..]);
    bytes
}

/// The number of a job, which must be whole.
#[track_caller]
pub fn number_of(reply: &Reply) -> u64 {
    let bytes = reply.bytes();
    let number = str::from_utf8(&bytes[..NUMBER_LEN]).unwrap();
    let number = number.parse().unwrap();
    assert!(bytes == job(number, bytes.len()), "job {number} is damaged");
    number
}

/// `RPUSH key` with some jobs.
pub fn push(key: &str, numbers: Range<u64>, len: usize) -> Vec<Vec<u8>> {
    let jobs = numbers.map(|number| job(number, len));
    ["RPUSH".into(), key.into()].into_iter().chain(jobs).collect()
}

fn batches(numbers: Range<u64>, len: usize) -> impl Iterator<Item = Range<u64>> {
    let (size, end) = (BATCH_BYTES.div_ceil(len), numbers.end);
    let firsts = numbers.step_by(size);
    firsts.map(move |first| first..end.min(first + size as u64))
}

/// Appends jobs of `len` bytes each.
#[track_caller]
pub fn fill(client: &mut Client, key: &str, numbers: Range<u64>, len: usize) {
    for batch in batches(numbers, len) {
        assert!(client.call(&push(key, batch, len)).integer() > 0);
    }
}

/// Pops exactly these jobs, after which the list must be gone.
#[track_caller]
pub fn drain(client: &mut Client, key: &str, numbers: Range<u64>, len: usize) {
    for batch in batches(numbers, len) {
        let reply = client.run(&format!("LPOP {key} {}", batch.end - batch.start));
        let expected = batch.map(|number| Reply::Bulk(job(number, len)));
        assert_eq!(reply, Reply::Array(expected.collect()));
    }
    client.check(&format!("EXISTS {key}"), "0");
}

/// The numbers of all jobs in a list.
#[track_caller]
pub fn numbers_in(client: &mut Client, key: &str) -> Vec<u64> {
    let reply = client.run(&format!("LRANGE {key} 0 -1"));
    reply.items().iter().map(number_of).collect()
}
