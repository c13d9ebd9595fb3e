//! Seeded runs of a sequence against a vector, with shapes so small that trees are deep.

use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::codec::Decoder;
use crate::error::{Error, Result};
use crate::io::SimDisk;
use crate::segment::liveness::Liveness;
use crate::segment::write::ColdHead;
use crate::segment::{Blob, Directory, Fetcher, Ledger, Pager, Reader, Reads};

/// Encoded entries, sorted by tag.
type Model = Vec<Vec<u8>>;

/// Records stay in the cache of `warm`. Through `cold` every read misses.
struct Bench {
    ledger: Ledger,
    warm: Arc<Fetcher>,
    cold: Arc<Fetcher>,
    reads: Reads,
    shape: Shape,
    rng: Rng,
}

fn decode(entry: &[u8]) -> Entry<'_> {
    Entry::decode(entry).unwrap().0
}

impl Bench {
    fn new(seed: u64, chunk_bytes: usize) -> Self {
        let fetcher = || Fetcher::new(Arc::new(Directory::new(SimDisk::new(0), 0)), None).into();
        Self {
            ledger: Ledger::new(ColdHead::new(1, 1 << 20), Liveness::default()),
            warm: fetcher(),
            cold: fetcher(),
            reads: Reads::default(),
            shape: Shape::new(chunk_bytes),
            rng: Rng::with_seed(seed),
        }
    }

    fn pager(&mut self, is_warm: bool) -> Pager<'_> {
        self.reads.clear();
        let fetcher = if is_warm { &self.warm } else { &self.cold };
        Pager { reader: Reader { fetcher, reads: &mut self.reads }, ledger: &mut self.ledger }
    }

    /// Runs `work` without the disk, and again with it if that was not enough.
    fn retried<T>(&mut self, mut work: impl FnMut(Shape, &mut Pager) -> Result<T>) -> T {
        let shape = self.shape;
        match work(shape, &mut self.pager(false)) {
            Err(Error::Retry) => work(shape, &mut self.pager(true)).unwrap(),
            outcome => outcome.unwrap(),
        }
    }

    /// Some differ only after a prefix that a node does not keep whole, and some only in length.
    fn tag(&mut self) -> Vec<u8> {
        let (number, rng) = (self.rng.u16(..4000), &mut self.rng);
        let padding = |len| vec![7; len];
        match number % 16 {
            0 => [padding(140), number.to_be_bytes().into()].concat(),
            1 | 2 => [padding(20), number.to_be_bytes().into(), padding(rng.usize(..30))].concat(),
            3 => [number.to_be_bytes().into(), padding(30), vec![rng.u8(..3)]].concat(),
            _ => [number.to_be_bytes().into(), vec![0; rng.usize(..2)]].concat(),
        }
    }

    /// The entry owns any value that it refers to.
    fn entry(&mut self, tag: &[u8]) -> Vec<u8> {
        let (value, mut entry) = (vec![self.rng.u8(..); self.rng.usize(1..6)], Vec::new());
        let content = match self.rng.u8(..8) {
            0 => {
                let address = self.pager(true).write_node(value.clone().into());
                Content::Offloaded(Blob { address, crc: 0 })
            }
            _ => Content::Inline(&value),
        };
        Entry { tag, content }.encode(&mut entry);
        entry
    }

    fn release(&mut self, entry: &[u8]) {
        Packed(entry).addresses().for_each(|address| _ = self.pager(true).release(address));
    }

    /// Makes a few changes, and then commits them or undoes them without the disk.
    fn transact(&mut self, sequence: &mut Sequence, model: &mut Model, grows: bool) {
        let mut undo: Vec<(usize, Vec<u8>, Option<Vec<u8>>)> = Vec::new();
        for _ in 0..self.rng.u8(1..12) {
            let tag = match model.len() {
                len if len == 0 || self.rng.u8(..10) < if grows { 7 } else { 2 } => self.tag(),
                len => match undo.last().filter(|_| self.rng.bool()) {
                    Some(&(position, ..)) => decode(&model[(len - 1).min(position)]).tag.into(),
                    None => decode(&model[self.rng.usize(..len)]).tag.into(),
                },
            };
            let spot = model.binary_search_by(|entry| decode(entry).tag.cmp(&tag));
            let found = self.retried(|_, pager| sequence.seek(&tag, &mut pager.reader));
            assert_eq!(found, spot.map(|at| at as u64).map_err(|at| at as u64));

            let (Ok(index) | Err(index)) = spot;
            let new = (spot.is_err() || self.rng.u8(..4) == 0).then(|| self.entry(&tag));
            let (position, mut old) = (index as u64, Vec::new());
            self.retried(|shape, pager| {
                match new.as_deref().map(|it| (it, decode(it).summary())) {
                    Some((new, total)) if spot.is_err() => {
                        sequence.insert(position, new, total, shape, pager)
                    }
                    Some(new) => sequence.replace(position, &mut old, new, shape, pager),
                    None => sequence.remove(position, &mut old, shape, pager),
                }
            });
            let replaced = index..index + usize::from(spot.is_ok());
            assert_eq!(model.splice(replaced, new.clone()).next().unwrap_or_default(), old);
            undo.push((index, old, new));
        }
        if self.rng.u8(..3) > 0 {
            return undo.iter().for_each(|(_, old, _)| self.release(old));
        }
        for (index, old, new) in undo.into_iter().rev() {
            let (position, shape, mut removed) = (index as u64, self.shape, Vec::new());
            if let Some(new) = new {
                sequence.remove(position, &mut removed, shape, &mut self.pager(false)).unwrap();
                assert_eq!((&removed, &model.remove(index)), (&new, &new));
                self.release(&new);
            }
            if !old.is_empty() {
                let total = decode(&old).summary();
                sequence.restore(position, &old, total, shape, &mut self.pager(false)).unwrap();
                model.insert(index, old);
            }
        }
    }

    fn move_to_disk(&mut self, sequence: &mut Sequence) {
        let (choice, bytes, shape) = (self.rng.u8(..8), self.rng.usize(..20_000), self.shape);
        let pager = &mut self.pager(true);
        match choice {
            0 => sequence.spill_all(shape, pager),
            1..4 => sequence.spill_middle(End::Left, bytes, shape, pager),
            4..7 => sequence.flush(pager),
            _ => {
                let mut encoding = Vec::new();
                sequence.flush(pager);
                sequence.encode(&mut encoding);
                *sequence = Sequence::decode(&mut Decoder(&encoding)).unwrap();
            }
        }
    }

    fn check(&mut self, sequence: &Sequence, model: &Model) {
        let mut entries = Vec::new();
        let reader = &mut self.pager(true).reader;
        let visited = sequence.visit(0..sequence.len(), End::Left, reader, |_, entry, _| {
            entry.encode(&mut entries);
            Ok(ControlFlow::<()>::Continue(()))
        });
        assert_eq!((visited.unwrap(), &entries), (None, &model.concat()));
        assert_eq!(sequence.summary(), Packed(&entries).summary());
        let accounts = self.ledger.liveness.accounts();
        assert!(Packed(&entries).addresses().all(|at| accounts[&at.segment].is_live(at.slot)));
    }

    fn destroy(&mut self, mut sequence: Sequence) {
        sequence.release_packs(&mut self.pager(true));
        while !sequence.is_empty() {
            self.retried(|_, pager| sequence.release_step(pager));
        }
    }
}

#[test]
fn a_sequence_follows_its_model_and_releases_all_that_it_owned() {
    for seed in 0..24 {
        let mut bench = Bench::new(seed, 256 << (seed % 4));
        let mut copies = vec![(Sequence::default(), Model::new())];
        for step in 0..500 {
            let index = bench.rng.usize(..copies.len());
            let (sequence, model) = &mut copies[index];
            bench.transact(sequence, model, step < 350);
            match bench.rng.u8(..100) {
                0 => {
                    let copy = (sequence.clone(), model.clone());
                    copy.0.retain_all(&mut bench.pager(true));
                    copies.push(copy);
                }
                1..3 => bench.check(sequence, model),
                3..30 => bench.move_to_disk(sequence),
                _ => {}
            }
            if copies.len() > 2 {
                bench.destroy(copies.remove(0).0);
            }
        }
        for (sequence, model) in copies {
            bench.check(&sequence, &model);
            bench.destroy(sequence);
        }
        let liveness = &bench.ledger.liveness;
        liveness.check(&bench.warm.directory).unwrap();
        assert!(liveness.accounts().values().all(|account| account.live_slots == 0), "{seed}");
    }
}

#[test]
fn most_random_insertions_into_stored_leaves_read_none() {
    let (mut bench, mut sequence) = (Bench::new(1, 8192), Sequence::default());
    let (shape, mut misses) = (bench.shape, 0);
    for round in 0..40 {
        for _ in 0..1000 {
            let (tag, mut entry) = (bench.rng.u64(..).to_be_bytes(), Vec::new());
            Entry { tag: &tag, content: Content::Inline(b"value") }.encode(&mut entry);
            let mut tries = 0;
            bench.retried(|shape, pager| {
                tries += 1;
                let position = sequence.seek(&tag, &mut pager.reader)?.unwrap_err();
                sequence.insert(position, &entry, decode(&entry).summary(), shape, pager)
            });
            misses += u32::from(round >= 20 && tries > 1);
        }
        sequence.spill_all(shape, &mut bench.pager(true));
    }
    // The inner nodes are read again in each round too.
    assert!(misses < 2000, "{misses} of 20,000 insertions read the disk");
}
