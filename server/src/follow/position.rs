//! How far a whole copy of the source has got. A store without a position has no such copy.

use forebay_engine::{Error, Result, Txn};

use crate::command::replay::Selection;

/// A line of words: the history, the offset, the database, the count of skipped keys, and the generations.
const PROPERTY: &[u8] = b"follower:position";

/// Exists once the position is past the token of a cutover.
const FINAL: &[u8] = b"follower:final";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Position {
    /// The source's replication ID.
    pub history: String,
    /// How many bytes of that history have been applied.
    pub offset: u64,
    pub selection: Selection,
    /// Whether the source has handed over there. The promotion then survives a crash that comes before it.
    pub is_final: bool,
}

impl Position {
    pub fn stored(txn: &mut Txn) -> Result<Option<Position>> {
        let Some(line) = txn.property(PROPERTY)? else { return Ok(None) };
        let is_final = txn.property(FINAL)?.is_some();
        let read = || {
            let (history, numbers) = str::from_utf8(&line).ok()?.split_once(' ')?;
            let numbers: Vec<u64> =
                numbers.split(' ').map(|it| it.parse().ok()).collect::<Option<_>>()?;
            let (&[offset, db, skipped_keys], generations) = numbers.split_first_chunk()?;
            let selection =
                Selection { db, skipped_keys, generations: generations.try_into().ok()? };
            Some(Position { history: history.into(), offset, selection, is_final })
        };
        read().map(Some).ok_or_else(|| Error::Invalid("the stored position is malformed".into()))
    }

    pub fn store(&self, txn: &mut Txn) -> Result<()> {
        let Selection { db, generations, skipped_keys } = self.selection;
        let (mut line, mut digits) = (self.history.clone(), itoa::Buffer::new());
        for number in [self.offset, db, skipped_keys].into_iter().chain(generations) {
            line.extend([" ", digits.format(number)]);
        }
        if self.is_final {
            txn.set_property(FINAL, b"".into())?;
        }
        txn.set_property(PROPERTY, line.as_bytes().into())
    }

    pub fn remove(txn: &mut Txn) -> Result<()> {
        txn.remove_property(PROPERTY).map(drop)
    }
}
