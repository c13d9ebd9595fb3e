//! Reads where every job of the queues is, for the model to follow the timers.

use bytes::Bytes;
use forebay_engine::{Db, Entries, HeldJob, Holding, Kind, Result, Txn};

use crate::simulation::model::queue::{Held, Picture, State};

/// Other verbs leave the database of these keys alone.
pub const NAMES: [&[u8]; 3] = [b"first", b"second", b"dead"];
const SERIAL: &[u8] = b"serial";

pub fn db() -> Db {
    Db::new(2).unwrap()
}

pub fn serial(txn: &mut Txn) -> Result<u64> {
    let bytes = txn.string_get(db(), SERIAL)?;
    Ok(bytes.map_or(0, |bytes| u64::from_le_bytes(bytes[..].try_into().unwrap())))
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
}

impl Unread {
    pub fn take(txn: &mut Txn) -> Result<Self> {
        let Self { mut picture, mut jobs } = Self::default();
        picture.serial = serial(txn)?;
        for (index, (queue, key)) in picture.queues.iter_mut().zip(NAMES).enumerate() {
            queue.policy = txn.queue_policy(db(), key)?;
            queue.is_obstructed = txn.kind(db(), key)? == Some(Kind::String);
            if !queue.is_obstructed {
                jobs.push((index, None, txn.list_range(db(), key, 0, -1)?));
            }
            for holding in Holding::ALL {
                let parts = txn.queue_held(db(), key, holding)?;
                jobs.extend(parts.into_iter().map(|part| (index, Some(holding), part)));
            }
        }
        Ok(Self { picture, jobs })
    }

    pub fn read(mut self) -> Result<Picture> {
        for (index, holding, entries) in self.jobs {
            let queue = &mut self.picture.queues[index];
            for item in entries {
                let item = item?;
                let Some(holding) = holding else {
                    queue.ready.push_back((item.value.clone(), item.attempts()));
                    continue;
                };
                let (HeldJob { receipt, due_ms, end, attempts, .. }, job) =
                    HeldJob::from_item(item);
                let state = match holding {
                    Holding::Leased => State::Leased { receipt, due_ms },
                    Holding::Delayed => State::Delayed { due_ms },
                    Holding::Parked => State::Parked,
                    Holding::Stranded => State::Stranded,
                };
                let twin = queue.held.insert(job, Held { state, attempts, end });
                assert_eq!(twin, None, "a job is held twice");
            }
        }
        Ok(self.picture)
    }
}
