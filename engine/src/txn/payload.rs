//! Gives values to a caller, in memory or by reference, and gathers the misses on the way.
//!
//! A value that is on disk does not fail its operation at once. It gets a stand-in, so that the
//! operation goes on to find all else that it lacks, and fails at its end.

use bytes::Bytes;

use super::{Store, StoredValue, Txn};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::segment::Payload;

/// The form in which an operation returns values: [`Bytes`], or [`Payload`] to stay within the
/// memory budget whatever their size.
pub trait Form: From<Bytes> + sealed::Sealed {}

impl Form for Bytes {}
impl Form for Payload {}

mod sealed {
    use super::{Bytes, Payload};

    pub trait Sealed: Sized {
        /// `None` if the form must have the bytes.
        const FROM_PAYLOAD: Option<fn(Payload) -> Self>;
    }

    impl Sealed for Bytes {
        const FROM_PAYLOAD: Option<fn(Payload) -> Self> = None;
    }

    impl Sealed for Payload {
        const FROM_PAYLOAD: Option<fn(Payload) -> Self> = Some(|payload| payload);
    }
}

impl Store<'_> {
    /// A value that the operation only passes on to its caller.
    #[inline]
    pub(crate) fn output<F: Form>(&mut self, value: StoredValue) -> Result<F> {
        let found = match (value, F::FROM_PAYLOAD.filter(|_| !self.reader.reads.wants_whole)) {
            (StoredValue::Offloaded(blob), Some(convert)) => {
                let payload = self.reader.payload(blob)?;
                self.reader.reads.is_unanswered |= payload.is_none() && !self.retry.is_gathering;
                self.note_taken(match &payload {
                    Some(Payload::Bytes(bytes)) => Some(bytes),
                    _ => None,
                });
                payload.map(convert)
            }
            (value, _) => match self.load(value) {
                Err(Error::Retry) if self.reader.reads.is_unanswered => None,
                outcome => Some(outcome.inspect(|bytes| self.note_taken(Some(bytes)))?.into()),
            },
        };
        Ok(found.unwrap_or_else(|| Bytes::new().into()))
    }

    /// Whether [`Store::output`] leaves large values on disk.
    #[inline]
    pub(crate) fn refers<F: Form>(&self) -> bool {
        F::FROM_PAYLOAD.is_some() && !self.reader.reads.wants_whole
    }

    /// Fails if the operation has been given a stand-in, or has gone on past any other miss.
    #[inline]
    pub(crate) fn check_answered(&self) -> Result<()> {
        if self.reader.reads.is_unanswered { Err(Error::Retry) } else { Ok(()) }
    }
}

impl Txn<'_> {
    /// Says whether each [`Payload`] from here on must be in memory, as a script needs it.
    #[inline]
    pub fn load_payloads(&mut self, is_wanted: bool) {
        self.store.reader.reads.wants_whole = is_wanted;
    }

    /// Runs many operations that do not depend on each other's outcomes, so that all they lack is
    /// fetched together. `operations` should go on after an error once [`Txn::has_missed`], from
    /// when on a [`Payload`] may be a mere stand-in. The outcome is then [`Error::Retry`].
    pub fn gather<T, E: From<Error>>(
        &mut self,
        operations: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let was_gathering = std::mem::replace(&mut self.store.retry.is_gathering, true);
        let outcome = operations(self);
        self.store.retry.is_gathering = was_gathering;
        if !self.store.must_wait() {
            return outcome;
        }
        // However many misses there were, none was ignored.
        self.misses = 1;
        Err(Error::Retry.into())
    }

    /// Has those of `keys` that are on disk fetched before the next try, all together.
    pub fn look_up_keys<'k>(&mut self, db: Db, keys: impl IntoIterator<Item = &'k [u8]>) {
        let counted = self.count_as_use(false);
        _ = self.gather(|txn| {
            keys.into_iter()
                .for_each(|key| _ = txn.operation(|store| store.locate(db.into(), key)));
            Ok::<_, Error>(())
        });
        self.count_as_use(counted);
    }

    /// Whether the transaction has met data on disk, so that it will be undone and run again.
    #[inline]
    pub fn has_missed(&self) -> bool {
        self.store.reader.reads.missed
    }
}
