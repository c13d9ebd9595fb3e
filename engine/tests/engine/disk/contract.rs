//! What every disk promises.

use std::io::ErrorKind;
use std::sync::{Arc, mpsc};

use fastrand::Rng;
use forebay_engine::simulation::{
    AlignedBuf, BLOCK_BYTES, Caching, Disk, File, Mode, Read, SimDisk,
};

use super::{create, names, open_real, read, real_backends};

fn on_every_disk(test: impl Fn(Arc<dyn Disk>)) {
    test(SimDisk::new(1));
    for backend in real_backends() {
        let dir = tempfile::tempdir().unwrap();
        let disk = open_real(dir.path(), backend);
        assert_eq!(disk.backend(), backend.to_string());
        test(disk);
    }
}

/// A file of `len` random bytes, opened for direct reads.
fn random_file(disk: &dyn Disk, len: usize) -> (Arc<dyn File>, Arc<Vec<u8>>) {
    let mut pattern = vec![0; 100_003];
    Rng::with_seed(2).fill(&mut pattern);
    let mut bytes = pattern.repeat(len / pattern.len() + 1);
    bytes.truncate(len);
    create(disk, "data", &bytes).sync().unwrap();
    (disk.open("data", Mode::Read).unwrap(), Arc::new(bytes))
}

/// Ranges at every kind of alignment: empty, huge, across the end and past it.
fn ranges(len: usize) -> Vec<(usize, usize)> {
    let mut rng = Rng::with_seed(3);
    let mut ranges = vec![(0, len), (1, len), (len, 9), (len - 1, 9), (len + 9000, 9), (7, 0)];
    for _ in 0..600 {
        let bits = rng.u32(1..20);
        ranges.push((rng.usize(..len), rng.usize(..1 << bits)));
    }
    ranges
}

fn slice(bytes: &[u8], offset: usize, len: usize) -> &[u8] {
    &bytes[offset.min(bytes.len())..(offset + len).min(bytes.len())]
}

/// One read for each range, which reports whether it got the right bytes.
fn checked_reads(disk: &dyn Disk) -> (Vec<Read>, mpsc::Receiver<bool>) {
    let (file, bytes) = random_file(disk, 5_000_001);
    let (report, reports) = mpsc::channel();
    let reads = ranges(bytes.len()).into_iter().map(|(offset, len)| {
        let (bytes, report) = (Arc::clone(&bytes), report.clone());
        Read {
            file: Arc::clone(&file),
            offset: offset as u64,
            len,
            done: Box::new(move |found| {
                let right = found.unwrap() == slice(&bytes, offset, len);
                report.send(right).unwrap();
            }),
        }
    });
    (reads.collect(), reports)
}

#[test]
fn blocking_reads_take_any_range() {
    on_every_disk(|disk| {
        let (file, bytes) = random_file(&*disk, 2_000_001);
        for (offset, len) in ranges(bytes.len()) {
            let found = read(&*file, offset as u64, len);
            assert!(found == slice(&bytes, offset, len), "{len} at {offset}");
        }
    });
}

#[test]
fn a_visitor_may_read_again() {
    on_every_disk(|disk| {
        let (file, bytes) = random_file(&*disk, 10_000);
        let visit = &mut |outer: &[u8]| {
            assert_eq!(read(&*file, 5000, 10), bytes[5000..5010]);
            assert_eq!(outer, &bytes[..10]);
        };
        file.read(0, 10, visit).unwrap();
    });
}

#[test]
fn reads_submitted_one_by_one_all_complete() {
    on_every_disk(|disk| {
        let (reads, reports) = checked_reads(&*disk);
        for read in reads {
            disk.submit(vec![read]);
            assert!(reports.recv().unwrap());
        }
    });
}

#[test]
fn dropping_the_disk_finishes_a_batch_larger_than_its_buffers() {
    on_every_disk(|disk| {
        let (reads, reports) = checked_reads(&*disk);
        let count = reads.len();
        disk.submit(reads);
        drop(disk);
        assert_eq!(reports.try_iter().collect::<Vec<_>>(), vec![true; count]);
    });
}

#[test]
fn a_callback_may_submit_and_drop_the_last_handle() {
    on_every_disk(|disk| {
        let (reads, reports) = checked_reads(&*disk);
        let count = reads.len();
        let (hand_over, handed) = mpsc::channel::<Arc<dyn Disk>>();
        let inline = disk.backend() == "simulated";
        if inline {
            hand_over.send(Arc::clone(&disk)).unwrap();
        }
        disk.submit(vec![Read {
            file: Arc::clone(&reads[0].file),
            offset: 0,
            len: 4_000_000,
            done: Box::new(move |_| handed.recv().unwrap().submit(reads)),
        }]);
        assert_eq!(hand_over.send(disk).is_err(), inline);
        assert_eq!(reports.iter().collect::<Vec<_>>(), vec![true; count]);
    });
}

#[test]
fn direct_writes_must_be_whole_blocks() {
    on_every_disk(|disk| {
        let file = disk.open("a", Mode::Create(Caching::Direct)).unwrap();
        let mut blocks = AlignedBuf::new(2 * BLOCK_BYTES);
        blocks.fill(7);
        for (offset, range) in [(512, 0..4096), (0, 0..512), (0, 512..4608)] {
            let error = file.write(offset, &blocks[range]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
        file.write(4096, &blocks).unwrap();
        assert_eq!(file.size().unwrap(), 3 * 4096);
        assert_eq!(read(&*file, 4094, 4), [0, 0, 7, 7]);
    });
}

#[test]
fn direct_reads_see_buffered_writes_that_are_not_synced() {
    on_every_disk(|disk| {
        let writer = create(&*disk, "a", b"one");
        let reader = disk.open("a", Mode::Read).unwrap();
        writer.write(3, b"two").unwrap();
        writer.drop_cache();
        assert_eq!(read(&*reader, 1, 100), b"netwo");
        assert!(reader.write(0, &AlignedBuf::new(1)).is_err());
        assert!(reader.truncate(0).is_err());
        assert!(reader.allocate(9).is_err());
    });
}

#[test]
fn allocation_adds_zeros_and_never_shrinks() {
    on_every_disk(|disk| {
        let file = create(&*disk, "a", b"abcdef");
        file.truncate(2).unwrap();
        for len in [10_000, 5, 0] {
            file.allocate(len).unwrap();
        }
        assert_eq!(file.size().unwrap(), 10_000);
        assert_eq!(read(&*file, 0, 5), b"ab\0\0\0");
        let space = disk.space().unwrap();
        assert!(0 < space.free_bytes && space.free_bytes < space.total_bytes);
    });
}

#[test]
fn handles_keep_their_file_when_names_change() {
    on_every_disk(|disk| {
        let replaced = create(&*disk, "b", b"old");
        let moved = create(&*disk, "a", b"newer");
        let taken = disk.open("a", Mode::Create(Caching::Direct)).err().unwrap();
        assert_eq!(taken.kind(), ErrorKind::AlreadyExists);
        assert_eq!(names(&*disk), ["a", "b"]);

        disk.rename("a", "b").unwrap();
        assert_eq!(names(&*disk), ["b"]);
        assert_eq!(disk.list().unwrap().last().unwrap().bytes, 5);
        disk.remove("b").unwrap();
        disk.sync_directory().unwrap();
        assert_eq!(read(&*replaced, 0, 9), b"old");
        assert_eq!(read(&*moved, 0, 9), b"newer");

        let missing = [
            disk.remove("b"),
            disk.rename("b", "c"),
            disk.open("b", Mode::Read).map(drop),
            disk.open("b", Mode::Write(Caching::Direct)).map(drop),
        ];
        for outcome in missing {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NotFound);
        }
    });
}
