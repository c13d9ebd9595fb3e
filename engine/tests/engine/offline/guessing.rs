//! Unless it is told to guess, a repair serves only bytes that were written.

use forebay_engine::offline::{Effect, RepairOptions};

use super::*;

const JOB: &[u8] = b"pay 100 to account 7";
const BLOCK: usize = 4096;
const JOURNAL: &str = "hot-0000000001.seg";

fn repair(store: &Path, corrects: bool) -> (Vec<Effect>, u64) {
    let (options, mut effects) = (RepairOptions { keeps_originals: false, corrects }, Vec::new());
    let repaired = offline::repair(store, options, &(), |finding| effects.push(finding.effect));
    (effects, repaired.unwrap().map_or(0, |repaired| repaired.unused_guesses))
}

fn jobs(store: &Path) -> Vec<Vec<u8>> {
    lists(store).into_values().flatten().collect()
}

fn change(store: &Path, name: &str, change: impl FnOnce(&mut [u8])) {
    let mut bytes = fs::read(store.join(name)).unwrap();
    change(&mut bytes);
    fs::write(store.join(name), bytes).unwrap();
}

/// Pushes [`JOB`] between two others, and stops in a way that leaves it in a file whose name
/// starts with `prefix`. Returns that name too, and the job's offset.
fn store_with_job_in(prefix: &str) -> (TempDir, String, usize) {
    let folder = TempDir::new().unwrap();
    let engine = open_repeatably(&folder, Options { compression: 0, ..tiny() });
    let around = elements("other", if prefix == "cold" { 100 } else { 1 }, 1);
    [&around[..], &[JOB.into()], &around].into_iter().for_each(|jobs| push(&engine, "q", jobs));
    if prefix != "hot" {
        engine.close().unwrap();
    }
    drop(engine);
    let mut files = files(folder.path()).into_iter().filter(|(name, _)| name.starts_with(prefix));
    let found = files.find_map(|(name, bytes)| {
        Some((name, bytes.windows(JOB.len()).position(|window| window == JOB)?))
    });
    let (name, at) = found.unwrap();
    (folder, name, at)
}

#[test]
fn wide_damage_that_looks_like_one_wrong_byte_is_not_served() {
    // The generator polynomial of CRC-32C. Adding it anywhere leaves a checksum as it was, so
    // adding all but its first byte looks just like damage to that byte alone.
    const GENERATOR: [u8; 5] = [0xf1, 0x76, 0xec, 0x05, 0x01];
    for prefix in ["hot", "checkpoint", "cold"] {
        for corrects in [false, true] {
            let (store, name, at) = store_with_job_in(prefix);
            let written = jobs(store.path());
            change(store.path(), &name, |bytes| {
                (1..GENERATOR.len()).for_each(|index| bytes[at + index] ^= GENERATOR[index]);
            });
            let (effects, unused_guesses) = repair(store.path(), corrects);
            let serves_wrong_bytes = jobs(store.path()).iter().any(|job| !written.contains(job));
            assert_eq!(serves_wrong_bytes, corrects, "{name}");
            assert_eq!(effects.contains(&Effect::Guessed), corrects, "{name}");
            assert_eq!(unused_guesses, u64::from(!corrects), "{name}");
            assert!(!effects.contains(&Effect::Mended), "{name}");
        }
    }
}

#[test]
fn a_byte_of_a_records_header_is_restored_only_if_the_payload_confirms_it() {
    for index in 0..16 {
        let (store, name, at) = store_with_job_in("hot");
        // Each push has a block of its own.
        change(store.path(), &name, |bytes| bytes[at - at % BLOCK + index] ^= 0x10);
        let is_length_or_payload_checksum = (4..12).contains(&index);
        let (effects, _) = repair(store.path(), false);
        assert_eq!(effects == [Effect::Mended], is_length_or_payload_checksum, "{index}");
        assert_eq!(jobs(store.path()).contains(&JOB.into()), is_length_or_payload_checksum);
    }
}

#[test]
fn a_lost_salt_is_not_taken_from_a_damaged_record() {
    let (store, name, _) = store_with_job_in("checkpoint");
    let written = jobs(store.path());
    change(store.path(), &name, |bytes| bytes[..BLOCK].fill(0));
    assert_eq!(repair(store.path(), false).0, [Effect::Mended]);
    assert_eq!(jobs(store.path()), written);

    let (store, ..) = store_with_job_in("hot");
    change(store.path(), JOURNAL, |bytes| {
        bytes[..BLOCK].fill(0);
        // This turns the start record into a value, which is valid under some other salt.
        bytes[BLOCK..][..2].copy_from_slice(&[1, 9]);
    });
    repair(store.path(), false);
    assert!(jobs(store.path()).contains(&JOB.into()));
}

#[test]
fn the_commits_of_a_recycled_files_earlier_use_are_not_replayed() {
    let (store, ..) = store_with_job_in("hot");
    let earlier_use = fs::read(store.path().join(JOURNAL)).unwrap();
    for is_killed in [false, true] {
        let engine = open_repeatably(&store, tiny());
        engine.transact(|txn| txn.delete(Db::default(), b"q")).unwrap();
        push(&engine, "later", &["job".into()]);
        if !is_killed {
            engine.close().unwrap();
        }
    }
    // All that the newest journal file has had written to it since it was recycled is destroyed.
    let newest = files(store.path()).into_keys().rfind(|name| name.starts_with("hot")).unwrap();
    change(store.path(), &newest, |bytes| {
        bytes.copy_from_slice(&earlier_use);
        bytes[..BLOCK + 16].fill(0);
    });
    repair(store.path(), false);
    assert_eq!(jobs(store.path()), [b"job"]);
}
