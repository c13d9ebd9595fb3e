//! Remembers each producer's recent adds, so that one sent again makes no second entry.
//!
//! An add is as old as its entry's ID says. Old ones are ignored at once, and removed a few at a
//! time by later adds.

use std::hash::Hasher;
use std::ops::RangeInclusive;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::layout::{ADDS, ADDS_BY_AGE, ADDS_BY_PRODUCER, IDEMPOTENCE, Input, Record};
use super::records::at_most;
use super::{Fields, NewId, StreamError, StreamId, StreamParts};
use crate::error::{Error, Result};

/// How many expired records an add removes. It is more than one, so that adds clear old records
/// faster than they make new ones.
const EXPIRED_PER_ADD: u64 = 4;

/// How long, and how many, idempotent adds are remembered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IdempotenceWindow {
    /// For how many seconds.
    pub duration_s: u64,
    /// How many for each producer.
    pub adds_max: u64,
}

impl IdempotenceWindow {
    /// What `duration_s` may be.
    pub const DURATIONS_S: RangeInclusive<u64> = 1..=86_400;
    /// What `adds_max` may be.
    pub const SIZES: RangeInclusive<u64> = 1..=10_000;
}

impl Default for IdempotenceWindow {
    fn default() -> Self {
        Self { duration_s: 100, adds_max: 100 }
    }
}

/// A stream's settings and totals for idempotent adds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IdempotenceInfo {
    /// What is remembered.
    pub window: IdempotenceWindow,
    /// How many such adds made an entry.
    pub added: u64,
    /// How many were repeats.
    pub duplicates: u64,
}

/// A remembered add.
pub(super) struct Add {
    pub producer: Vec<u8>,
    pub name: Vec<u8>,
    pub id: StreamId,
}

impl Add {
    fn tags(&self) -> [(u8, Record); 3] {
        let producer = Record::default().counted(&self.producer);
        let by_age = Record::default().id(self.id).bytes(&producer);
        [(ADDS, producer.clone()), (ADDS_BY_PRODUCER, producer.id(self.id)), (ADDS_BY_AGE, by_age)]
            .map(|(part, start)| (part, start.bytes(&self.name)))
    }

    pub fn by_producer(mut tag: Input, _: Input) -> Option<Self> {
        Some(Self { producer: tag.counted()?.into(), id: tag.id()?, name: tag.0.into() })
    }

    fn by_age(mut tag: Input, _: Input) -> Option<Self> {
        Some(Self { id: tag.id()?, producer: tag.counted()?.into(), name: tag.0.into() })
    }
}

impl Fields {
    /// A name for an add that has none: equal for the same pairs in any order.
    pub fn fingerprint(&self) -> [u8; 16] {
        let pairs = self.slices().step_by(2).zip(self.slices().skip(1).step_by(2));
        let hash = |(name, value): (&[u8], &[u8])| {
            let mut hasher = SipHasher13::new();
            hasher.write(&(name.len() as u64).to_be_bytes());
            hasher.write(name);
            hasher.write(value);
            hasher.finish128().as_u128()
        };
        pairs.map(hash).fold(0, u128::wrapping_add).to_be_bytes()
    }
}

impl StreamParts<'_, '_> {
    pub(super) fn add_once(
        &mut self,
        producer: &[u8],
        name: &[u8],
        id: NewId,
        fields: &Fields,
    ) -> Result<(StreamId, bool), StreamError> {
        let mut info = self.idempotence()?;
        let (prefix, oldest) = (Record::default().counted(producer), self.oldest_kept()?);
        let earlier = self.find(ADDS, &prefix.clone().bytes(name), |mut id| id.id())?;
        let add = |id| Add { producer: producer.into(), name: name.into(), id };
        match earlier {
            Some((_, earlier)) if earlier >= oldest && id == NewId::Auto => {
                info.duplicates = info.duplicates.saturating_add(1);
                self.set_idempotence(info)?;
                return Ok((earlier, false));
            }
            Some((_, id)) => self.forget_add(&add(id))?,
            None => {}
        }
        let id = self.add(id, fields)?;
        self.remember_add(&add(id))?;
        info.added = info.added.saturating_add(1);
        self.set_idempotence(info)?;

        let own = self.span(ADDS_BY_PRODUCER, prefix)?;
        let excess = (own.end - own.start).saturating_sub(info.window.adds_max);
        for add in self.read_all(ADDS_BY_PRODUCER, at_most(own, excess), Add::by_producer)? {
            self.forget_add(&add)?;
        }
        let expired = self.start_of(ADDS_BY_AGE, &oldest.to_bytes())?;
        for add in self.read_all(ADDS_BY_AGE, 0..expired.min(EXPIRED_PER_ADD), Add::by_age)? {
            self.forget_add(&add)?;
        }
        Ok((id, true))
    }

    pub(super) fn idempotence(&mut self) -> Result<IdempotenceInfo> {
        let decode = |mut value: Input| {
            Some(IdempotenceInfo {
                window: IdempotenceWindow {
                    duration_s: value.number()?,
                    adds_max: value.number()?,
                },
                added: value.number()?,
                duplicates: value.number()?,
            })
        };
        Ok(self.only(IDEMPOTENCE, decode)?.unwrap_or_default())
    }

    pub(super) fn set_idempotence_window(&mut self, window: IdempotenceWindow) -> Result<()> {
        let info = self.idempotence()?;
        if window == info.window {
            return Ok(());
        }
        for part in [ADDS, ADDS_BY_PRODUCER, ADDS_BY_AGE] {
            self.remove_all(part, 0..self.count(part))?;
        }
        self.set_idempotence(IdempotenceInfo { window, ..info })
    }

    pub(super) fn remembered(&mut self) -> Result<(u64, u64)> {
        let (mut producers, mut adds) = (0, 0);
        self.each_producer(|_, _, positions| {
            producers += 1;
            adds += positions.end - positions.start;
            Ok::<_, Error>(())
        })?;
        Ok((producers, adds))
    }

    /// Calls `visit` with each producer that has adds within the window, and their positions.
    pub(super) fn each_producer<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut Self, &[u8], std::ops::Range<u64>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (oldest, mut position) = (self.oldest_kept()?, 0);
        while position < self.count(ADDS_BY_PRODUCER) {
            let Add { producer, .. } = self.read(ADDS_BY_PRODUCER, position, Add::by_producer)?;
            let prefix = Record::default().counted(&producer);
            let kept = self.id_span(ADDS_BY_PRODUCER, prefix, oldest..=StreamId::MAX)?;
            position = kept.end;
            if !kept.is_empty() {
                visit(self, &producer, kept)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_idempotence(&mut self, info: IdempotenceInfo) -> Result<()> {
        let IdempotenceWindow { duration_s, adds_max } = info.window;
        if !IdempotenceWindow::DURATIONS_S.contains(&duration_s)
            || !IdempotenceWindow::SIZES.contains(&adds_max)
        {
            return Err(Error::invalid(
                "a stream remembers from 1 to 10000 adds for from 1 to 86400 seconds",
            ));
        }
        let numbers = [duration_s, adds_max, info.added, info.duplicates];
        let value = numbers.into_iter().fold(Record::default(), Record::number);
        self.set(IDEMPOTENCE, &[], &value)
    }

    pub(super) fn remember_add(&mut self, add: &Add) -> Result<()> {
        let id = add.id.to_bytes();
        let value = |part| if part == ADDS { &id[..] } else { &[] };
        let mut tags = add.tags().into_iter();
        tags.try_for_each(|(part, tag)| self.set(part, &tag, value(part)))
    }

    fn forget_add(&mut self, add: &Add) -> Result<()> {
        let mut tags = add.tags().into_iter();
        tags.try_for_each(|(part, tag)| self.unset(part, &tag))
    }

    /// The lowest ID that is within the window.
    fn oldest_kept(&mut self) -> Result<StreamId> {
        let duration_ms = self.idempotence()?.window.duration_s * 1000;
        Ok(StreamId { ms: self.store.now_ms().saturating_sub(duration_ms), seq: 0 })
    }
}
