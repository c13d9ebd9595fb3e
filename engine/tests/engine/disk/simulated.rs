//! The simulated disk is as harsh as it claims to be.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::{Arc, mpsc};

use forebay_engine::simulation::{Disk, File, Mode, Operation, Read, SimDisk};

use super::{create, names};

/// A disk with one durable file of three sectors of ones.
fn settled(seed: u64) -> (Arc<SimDisk>, Arc<dyn File>) {
    let disk = SimDisk::new(seed);
    let file = create(&*disk, "a-1", &[1; 1536]);
    file.sync().unwrap();
    disk.sync_directory().unwrap();
    (disk, file)
}

/// Names each sector by its byte if it has only one, and otherwise `?`.
fn sectors(disk: &SimDisk) -> String {
    let name = |sector: &[u8]| match sector.iter().all(|byte| *byte == sector[0]) {
        true => sector[0].to_string(),
        false => "?".to_owned(),
    };
    disk.contents("a-1").unwrap().chunks(512).map(name).collect()
}

fn outcomes(disk: &SimDisk) -> BTreeSet<String> {
    (0..2000).map(|_| sectors(&disk.after_power_loss())).collect()
}

#[test]
fn a_power_cut_tears_reorders_and_shortens_only_what_was_not_synced() {
    let (disk, file) = settled(1);
    file.write(512, &[2; 1024]).unwrap();
    file.write(1536, &[3; 512]).unwrap();
    let found = outcomes(&disk);
    for expected in ["111", "1223", "1113", "1220", "122", "112", "121", "1?2"] {
        assert!(found.contains(expected), "{expected} in {found:?}");
    }
    assert!(found.iter().all(|file| file.starts_with('1') && file.len() >= 3));
    file.sync().unwrap();
    assert_eq!(outcomes(&disk), ["1223".to_owned()].into());
}

#[test]
fn the_same_seed_gives_the_same_crashes() {
    let crashes = |seed| {
        let (disk, file) = settled(seed);
        file.write(0, &[2; 4096]).unwrap();
        [(); 20].map(|()| disk.after_power_loss().contents("a-1").unwrap())
    };
    assert!(crashes(1) == crashes(1) && crashes(1) != crashes(2));
}

#[test]
fn unsynced_names_are_lost_independently() {
    let (disk, _file) = settled(1);
    create(&*disk, "b", b"x").sync().unwrap();
    disk.rename("a-1", "c").unwrap();
    let listing = |_| names(&*disk.after_power_loss()).join(" ");
    let found: BTreeSet<_> = (0..200).map(listing).collect();
    assert_eq!(Vec::from_iter(found), ["a-1", "a-1 b", "b c", "c"]);
}

#[test]
fn a_kill_keeps_the_cache_without_syncing_it() {
    let (disk, file) = settled(1);
    file.write(0, &[2; 1536]).unwrap();
    let restarted = disk.after_kill();
    assert_eq!(sectors(&restarted), "222");
    assert!(outcomes(&restarted).contains("111"));
    restarted.open("a-1", Mode::Read).unwrap().sync().unwrap();
    assert_eq!(outcomes(&restarted).len(), 1);
}

#[test]
fn a_second_sync_does_not_bring_back_what_a_failed_one_lost() {
    let lost = (0..20).any(|seed| {
        let (disk, file) = settled(seed);
        file.write(0, &[2; 1536]).unwrap();
        disk.fail(Operation::Sync, 0);
        file.sync().unwrap_err();
        file.sync().unwrap();
        sectors(&disk.after_power_loss()) == "111"
    });
    assert!(lost);
}

#[test]
fn a_failure_hits_one_call_and_a_power_cut_all_that_follow() {
    let (disk, file) = settled(1);
    let reads = || [(); 3].map(|()| file.read(0, 1, &mut |_| {}).is_ok());
    disk.fail(Operation::Read, 1);
    assert_eq!(reads(), [true, false, true]);
    let counts = disk.counts();
    assert_eq!((counts.reads, counts.writes, counts.syncs), (3, 2, 2));
    disk.lose_power(1);
    assert_eq!(reads(), [true, false, false]);
    assert!(disk.is_down() && disk.remove("a-1").is_err());
}

#[test]
fn space_returns_when_the_last_handle_closes() {
    let (disk, file) = settled(1);
    disk.set_capacity(8192);
    let other = create(&*disk, "b", b"x");
    disk.remove("a-1").unwrap();
    for outcome in [other.allocate(8192), other.write(4000, &[1; 200])] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::StorageFull);
    }
    drop(file);
    other.allocate(8192).unwrap();
    assert_eq!(disk.space().unwrap().free_bytes, 0);
}

#[test]
fn syncs_can_be_ignored_by_their_call_site() {
    let (disk, file) = settled(1);
    file.write(0, &[2; 1536]).unwrap();
    let line = line!() + 2;
    disk.ignore_syncs(move |site| site.caller.line() == line && site.class == "a-");
    file.sync().unwrap();
    assert!(outcomes(&disk).contains("111"));
    file.sync().unwrap();
    assert_eq!(outcomes(&disk).len(), 1);
    let sites = disk.sync_sites();
    assert_eq!(sites.len(), 4);
    assert!(sites.iter().all(|site| site.caller.file() == file!()));
}

#[test]
fn a_flipped_byte_is_durable() {
    let (disk, _file) = settled(1);
    disk.flip("a-1", 600, 0x80).unwrap();
    assert_eq!(disk.after_power_loss().contents("a-1").unwrap()[600], 0x81);
}

#[test]
fn held_reads_complete_when_asked_and_see_the_file_as_it_is_then() {
    let (disk, file) = settled(1);
    let (sender, completed) = mpsc::channel();
    let read = |offset| {
        let sender = sender.clone();
        let done =
            move |bytes: std::io::Result<&[u8]>| _ = sender.send((offset, bytes.unwrap()[0]));
        Read { file: file.clone(), offset, len: 1, done: Box::new(done) }
    };
    disk.hold_reads(true);
    disk.submit(vec![read(0), read(1), read(2)]);
    assert_eq!((disk.pending_reads(), disk.complete_read(3)), (3, false));
    assert!(disk.complete_read(1));
    file.write(0, &[2; 512]).unwrap();
    disk.hold_reads(false);
    assert_eq!(Vec::from_iter(completed.try_iter()), [(1, 1), (0, 2), (2, 2)]);
}
