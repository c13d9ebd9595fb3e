//! Reads where every job of the queues is, for the model to follow the timers.

use bytes::Bytes;
use forebay_engine::{Db, Entries, HeldJob, Holding, JobRecord, Kind, Note, Result, Txn};

use crate::simulation::model::queue::{Facts, Held, NAMES, Picture, State};

const SERIAL: &[u8] = b"serial";

pub fn db() -> Db {
    Db::new(2).unwrap()
}

pub fn serial(txn: &mut Txn) -> Result<u64> {
    let bytes = txn.string_get(db(), SERIAL)?;
    Ok(bytes.map_or(0, |bytes| u64::from_le_bytes(bytes[..].try_into().unwrap())))
}

/// Counts a command whose effect a picture may not show.
pub fn count_serial(txn: &mut Txn) -> Result<()> {
    serial(txn).and_then(|serial| set_serial(txn, serial + 1))
}

pub fn set_serial(txn: &mut Txn, serial: u64) -> Result<()> {
    txn.string_set(db(), SERIAL, (&serial.to_le_bytes()).into(), None)
}

/// The jobs of a queue that are leased, in the order of their bytes.
pub fn leases(txn: &mut Txn, key: &[u8]) -> Result<Vec<(HeldJob, Bytes)>> {
    let items = txn.queue_held(db(), key, Holding::Leased)?.into_iter().flatten();
    let mut leases = items.map(|item| item.map(HeldJob::from_item)).collect::<Result<Vec<_>>>()?;
    leases.sort_by(|a, b| a.1.cmp(&b.1));
    Ok(leases)
}

/// A picture whose jobs are not read yet, so that a command can still find them on disk.
#[derive(Default)]
pub struct Unread {
    picture: Picture,
    /// By queue, with the reason if they are held.
    jobs: Vec<(usize, Option<Holding>, Entries)>,
    waiting: [Entries; 3],
}

impl Unread {
    pub fn take(txn: &mut Txn) -> Result<Self> {
        let Self { mut picture, mut jobs, mut waiting } = Self::default();
        picture.serial = serial(txn)?;
        for (index, (queue, key)) in picture.queues.iter_mut().zip(NAMES).enumerate() {
            queue.policy = txn.queue_policy(db(), key)?;
            queue.controls = txn.queue_controls(db(), key)?;
            waiting[index] = txn.queue_waiting(db(), key)?;
            queue.is_obstructed = txn.kind(db(), key)? == Some(Kind::String);
            if !queue.is_obstructed {
                jobs.push((index, None, txn.list_range(db(), key, 0, -1)?));
            }
            for holding in Holding::ALL {
                let parts = txn.queue_held(db(), key, holding)?;
                jobs.extend(parts.into_iter().map(|part| (index, Some(holding), part)));
            }
        }
        Ok(Self { picture, jobs, waiting })
    }

    pub fn read(mut self) -> Result<Picture> {
        for (index, holding, entries) in self.jobs {
            let queue = &mut self.picture.queues[index];
            for item in entries {
                let item = item?;
                let Some(holding) = holding else {
                    queue.ready.push_back((item.value, facts(JobRecord::from_element(&item.tag))));
                    continue;
                };
                let record = JobRecord::from_held(&item.tag);
                let HeldJob { receipt, due_ms, end, .. } = record.held;
                let state = match holding {
                    Holding::Leased => State::Leased { receipt, due_ms },
                    Holding::Delayed => State::Delayed { due_ms },
                    Holding::Parked => State::Parked,
                    Holding::Stranded => State::Stranded,
                };
                let twin = queue.held.insert(item.value, Held { state, facts: facts(record), end });
                assert_eq!(twin, None, "a job is held twice");
            }
        }
        for (queue, entries) in self.picture.queues.iter_mut().zip(self.waiting) {
            for item in entries {
                let item = item?;
                let record = JobRecord::from_waiting(&item.tag);
                let HeldJob { due_ms, end, .. } = record.held;
                let line = queue.waiting.entry(record.notes.get(Note::Group).unwrap().into());
                let held = Held { state: State::Delayed { due_ms }, facts: facts(record), end };
                line.or_default().push_back((item.value, held));
            }
        }
        Ok(self.picture)
    }
}

fn facts(JobRecord { held, notes }: JobRecord) -> Facts {
    Facts { attempts: held.attempts, notes }
}
