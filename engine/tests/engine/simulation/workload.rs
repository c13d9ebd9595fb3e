//! Draws transactions. Each seed gets its own mix of verbs, keys and sizes, since one even mix
//! would never let a list grow long or a segment go sparse.

use bytes::Bytes;
use fastrand::Rng;
use forebay_engine::{Db, End, Fsync, Options};

use super::command::{Args, Key, Step, Verb};
use super::scenario::Scenario;
use super::verbs::{FLUSH, Family, GENERIC, PUSH, queues};
use crate::store::job;

const RECENT_VALUES: usize = 64;

pub struct Workload {
    rng: Rng,
    /// Each with the family whose keys it prefers, and as often as it is to be drawn.
    verbs: Vec<(&'static Verb, Option<usize>)>,
    /// By family.
    keys: Vec<Vec<Key>>,
    pub summaries: Vec<&'static Verb>,
    value_bits: u32,
    batch_bits: u32,
    recent: Vec<Bytes>,
    serial: u32,
}

/// A number below `2^bits`, of any magnitude alike.
pub fn skewed(rng: &mut Rng, bits: u32) -> u64 {
    let bits = rng.u32(0..=bits);
    rng.u64(..1 << bits)
}

/// Settings so small that everything spills, rolls over and is compacted all the time.
pub fn tiny_options(rng: &mut Rng, large: bool) -> Options {
    let factor = if large { 16 } else { 1 };
    Options {
        fsync: if rng.bool() { Fsync::Always } else { Fsync::EverySecond },
        memory_bytes: if large { 4 << 20 >> rng.u32(0..5) } else { 16 << 10 << skewed(rng, 3) },
        offload_bytes: (factor as usize) << rng.u32(3..9),
        compression: rng.i32(0..2),
        segment_bytes: factor << 16 << rng.u32(0..2),
        chunk_bytes: (factor as usize) << rng.u32(5..12),
        ..Options::default()
    }
}

impl Workload {
    pub fn new(mut rng: Rng, families: &[Family], scenario: &Scenario) -> Self {
        let large = scenario.large;

        let owned = families.iter().enumerate().map(|(index, family)| (family.verbs, Some(index)));
        let mut verbs = Vec::new();
        for (group, family) in owned.chain([(GENERIC, None)]) {
            // Lists are always there. Of the other families each seed has a few.
            let share = match family {
                None => 1,
                Some(index) if scenario.mostly_queues => {
                    if families[index].prefix == queues::FAMILY.prefix { 8 } else { 0 }
                }
                Some(0) => rng.u32(1..4),
                Some(_) => rng.u32(0..6).saturating_sub(2),
            };
            for (index, verb) in group.iter().enumerate() {
                // A family's first verb adds data, and is never left out.
                let factor = rng.u32(u32::from(index == 0 && family.is_some())..3);
                let factor = if large && verb.name == FLUSH.name { 0 } else { factor };
                verbs.extend(vec![(verb, family); (verb.weight * factor * share) as usize]);
            }
        }
        let (databases, names) =
            (rng.usize(1..3), if large { 200 } else { 1 + skewed(&mut rng, 5) });
        let keys_of = |family: &Family| {
            let key = |(db, number)| Key { db, name: format!("{}{number}", family.prefix).into() };
            let names = |db| (0..names).map(move |number| (db, number));
            Db::all().take(databases).flat_map(names).map(key).collect()
        };
        Self {
            verbs,
            keys: families.iter().map(keys_of).collect(),
            summaries: families.iter().filter_map(|family| family.summary).collect(),
            value_bits: rng.u32(if large { 11 } else { 6 }..14),
            batch_bits: rng.u32(if large { 5..8 } else { 3..10 }),
            recent: vec![Bytes::new()],
            serial: 0,
            rng,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().flatten()
    }

    pub fn transaction(&mut self, now_ms: u64) -> Step {
        self.step(now_ms, 2)
    }

    fn step(&mut self, now_ms: u64, depth: u32) -> Step {
        if depth > 0 && self.rng.u8(..5) == 0 {
            let steps = (0..self.rng.u8(1..7)).map(|_| self.step(now_ms, depth - 1)).collect();
            return Step::Group { steps, undone: self.rng.u8(..3) == 0 };
        }
        let (verb, family) = self.verbs[self.rng.usize(..self.verbs.len())];
        let args = Box::new(self.args(family, now_ms));
        if self.rng.u8(..4) == 0 { Step::Careless(verb, args) } else { Step::Call(verb, args) }
    }

    /// A push of about 64 KiB that does not compress, to the first family's keys.
    pub fn flood(&mut self, now_ms: u64) -> Step {
        let len = 256 << self.rng.u32(0..8);
        let values = (0..(64 << 10) / len).map(|_| job(self.rng.usize(..), len)).collect();
        Step::call(&PUSH, Args { values, ..self.args(Some(0), now_ms) })
    }

    /// Arguments for a verb of a family, or of none.
    pub fn args(&mut self, family: Option<usize>, now_ms: u64) -> Args {
        let family = family.unwrap_or_else(|| self.rng.usize(..self.keys.len()));
        let batch = 1 + skewed(&mut self.rng, self.batch_bits);
        let repeated = (self.rng.u8(..6) == 0).then(|| self.known_value());
        let values = (0..batch).map(|_| {
            repeated.clone().filter(|_| self.rng.u8(..8) > 0).unwrap_or_else(|| self.value())
        });
        Args {
            values: values.collect(),
            key: self.key(family),
            other: self.key(family),
            end: self.end(),
            other_end: self.end(),
            index: self.index(),
            other_index: self.index(),
            count: skewed(&mut self.rng, self.batch_bits),
            flag: self.rng.bool(),
            needle: self.known_value(),
            deadline: self.rng.bool().then(|| now_ms - 1 + skewed(&mut self.rng, 20)),
        }
    }

    fn key(&mut self, family: usize) -> Key {
        let strays = self.rng.u8(..50) == 0;
        let keys = &self.keys[if strays { self.rng.usize(..self.keys.len()) } else { family }];
        // A few keys get most of the use.
        let busiest = self.rng.usize(..keys.len());
        keys[self.rng.usize(..=busiest)].clone()
    }

    fn end(&mut self) -> End {
        if self.rng.bool() { End::Left } else { End::Right }
    }

    fn index(&mut self) -> i64 {
        let distance = skewed(&mut self.rng, self.batch_bits + 2) as i64;
        if self.rng.bool() { distance } else { -1 - distance }
    }

    fn known_value(&mut self) -> Bytes {
        self.recent[skewed(&mut self.rng, 6) as usize % self.recent.len()].clone()
    }

    /// Distinct unless it is very short, and compressible half of the time.
    fn value(&mut self) -> Bytes {
        self.serial += 1;
        let mut value = format!("{}:", self.serial).into_bytes();
        let bits = if self.rng.u16(..2000) == 0 { 18 } else { self.value_bits };
        let mut filler = vec![b'.'; skewed(&mut self.rng, bits) as usize];
        if self.rng.bool() {
            self.rng.fill(&mut filler);
        }
        value.append(&mut filler);
        let value = Bytes::from(value);
        if self.recent.len() < RECENT_VALUES {
            self.recent.push(value.clone());
        } else if self.rng.u8(..16) == 0 {
            self.recent[self.rng.usize(1..RECENT_VALUES)] = value.clone();
        }
        value
    }
}
