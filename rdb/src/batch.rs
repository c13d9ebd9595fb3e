//! The elements of a key that are added in one step.

use forebay_engine::offline::Bulk;
use forebay_engine::{Db, Error, Kind, Rescoring, Result, Txn};

use crate::parts::Parts;

/// The types that can be whole in one batch. An encoding names one by its place here.
const KINDS: [Kind; 5] = [Kind::String, Kind::List, Kind::Hash, Kind::Set, Kind::SortedSet];

#[derive(Default)]
pub struct Batch {
    pub parts: Parts,
    pub scores: Vec<f64>,
    pub attempts: u32,
}

pub fn invalid(message: &str) -> Error {
    Error::Invalid(message.into())
}

impl Batch {
    pub fn clear(&mut self) {
        self.parts.clear();
        self.scores.clear();
    }

    pub fn add(&self, txn: &mut Txn, db: Db, name: &[u8], kind: Kind) -> Result<()> {
        let (parts, count) = (self.parts.iter(), self.parts.iter().len() as u64);
        let distinct = match kind {
            Kind::String => {
                let value = self.parts.iter().next().unwrap_or_default();
                return txn.string_set(db, name, value.into(), None);
            }
            Kind::List => return txn.list_restore(db, name, self.attempts, parts),
            Kind::Hash => 2 * txn.hash_restore(db, name, self.parts.pairs())?,
            Kind::Set => txn.set_add(db, name, parts)?,
            _ => {
                txn.sorted_set_add(
                    db,
                    name,
                    Rescoring::default(),
                    self.scores.iter().copied().zip(parts),
                )?
                .added
            }
        };
        if distinct == count { Ok(()) } else { Err(invalid("a field or member is there twice")) }
    }

    pub fn gather(&self, kind: Kind, bulk: &mut Bulk) -> Result<()> {
        match kind {
            Kind::Hash => {
                self.parts.pairs().try_for_each(|(field, value)| bulk.add_field(field, value))
            }
            Kind::Set => self.parts.iter().try_for_each(|member| bulk.add_field(member, b"")),
            _ => self
                .parts
                .iter()
                .zip(&self.scores)
                .try_for_each(|(member, &score)| bulk.add_scored(member, score)),
        }
    }

    /// Appends the batch as a whole key, for [`Batch::decode`] in this same process.
    pub fn encode(&self, kind: Kind, deadline_ms: Option<u64>, out: &mut Vec<u8>) {
        out.push(KINDS.iter().take_while(|&&known| known != kind).count() as u8);
        // A deadline of 0 has passed, so no key that is loaded has it.
        out.extend(deadline_ms.unwrap_or(0).to_le_bytes());
        out.extend(self.attempts.to_le_bytes());
        for (index, part) in self.parts.iter().enumerate() {
            out.extend((part.len() as u32).to_le_bytes());
            out.extend_from_slice(part);
            out.extend(self.scores.get(index).into_iter().flat_map(|score| score.to_le_bytes()));
        }
    }

    /// Replaces the batch, and returns the type and the deadline of its key.
    pub fn decode(&mut self, mut input: &[u8]) -> Option<(Kind, Option<u64>)> {
        fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
            input.split_off(..N)?.try_into().ok()
        }
        let kind = *KINDS.get(usize::from(*input.split_off_first()?))?;
        let deadline_ms = Some(u64::from_le_bytes(take(&mut input)?)).filter(|&ms| ms > 0);
        self.clear();
        self.attempts = u32::from_le_bytes(take(&mut input)?);
        while let Some(len) = take(&mut input).map(u32::from_le_bytes) {
            self.parts.push(input.split_off(..len as usize)?);
            if kind == Kind::SortedSet {
                self.scores.push(f64::from_le_bytes(take(&mut input)?));
            }
        }
        Some((kind, deadline_ms))
    }
}
