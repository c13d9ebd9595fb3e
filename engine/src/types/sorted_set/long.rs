//! Long members, which are stored once, in the value log.
//!
//! The entry of a long member in [`ORDERED`] has the member as its value. Its tag is the score, the
//! start of the member, and a digest of all of it. Members that agree in score and start are
//! *tied*: they are in their true order, which their tags do not show, so they are told apart by
//! reading them.
//!
//! Two small entries stand in for the one that a short member has in the dictionary. [`DIGESTS`]
//! gives the score of a member. [`ARRIVALS`] lists the members in the order of the value log, so
//! that a scan reads the disk in order. It owns no values: each of its entries lasts exactly as
//! long as the entry in [`ORDERED`] that does.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use siphasher::sip128::SipHasher13;

use super::score::{SCORE_BYTES, Scored, decode, ordered};
use super::{ORDERED, SortedSet};
use crate::codec::Decoder;
use crate::error::Result;
use crate::sequence::{End, Entry};
use crate::tuning::memory::LONG_MEMBER_DIVISOR;
use crate::txn::{Locator, Store, StoredValue};
use crate::types::batch;
use crate::types::dictionary::{PAGE_BYTES, Page, SortKey, Spot, Step, sort_key};

pub(super) const DIGESTS: u8 = 2;
pub(super) const ARRIVALS: u8 = 3;

/// How much of a long member is in its tag, which is part of the format.
const START_BYTES: usize = 24;
const DIGEST_BYTES: usize = 12;
/// The cursors below this are the dictionary's.
pub(super) const FIRST_ARRIVAL: u64 = 1 << 32;

pub(super) type Digest = [u8; DIGEST_BYTES];

pub(super) fn digest(member: &[u8]) -> Digest {
    let hash = SipHasher13::new().hash(member).as_u128().to_le_bytes();
    std::array::from_fn(|index| hash[index])
}

/// Whether a new member is stored as a long one. One that exists keeps its form.
pub(super) fn is_long(member: &[u8], offload_bytes: usize) -> bool {
    member.len() > START_BYTES.max(offload_bytes / LONG_MEMBER_DIVISOR)
}

/// The tag of a long member in [`ORDERED`].
pub(super) fn long_tag(score: f64, member: &[u8], digest: &Digest) -> SortKey {
    sort_key(&ordered(score, &member[..START_BYTES]), digest)
}

/// The digest in such a tag.
pub(super) fn digest_in(tag: &[u8]) -> &[u8] {
    tag.get(SCORE_BYTES + START_BYTES..).unwrap_or_default()
}

/// The tag and value of a member in [`ARRIVALS`]. The tag is also a scan's cursor.
pub(super) fn arrival(score: &[u8], member: Locator) -> (SortKey, SortKey) {
    let (cursor, mut value) = (FIRST_ARRIVAL + member.rank(), Vec::with_capacity(32));
    value.extend_from_slice(score);
    member.encode(&mut value);
    (cursor.to_be_bytes()[..].into(), value[..].into())
}

fn decode_arrival(entry: Entry) -> Option<(u64, f64, Locator)> {
    let mut input = Decoder(entry.content.inline()?);
    let (score, member) = (decode(input.take(SCORE_BYTES)?), Locator::decode(&mut input)?);
    Some((u64::from_be_bytes(entry.tag.try_into().ok()?), score, member))
}

impl SortedSet {
    /// Whether any member is long. Only their entries have values.
    #[inline]
    pub(super) fn has_long(self, store: &Store) -> bool {
        store.part(self.handle, ORDERED).summary().bytes > 0
    }

    /// Whether `member` could be here as a long one, or tied with one.
    #[inline]
    pub(super) fn may_be_long(self, store: &Store, member: &[u8]) -> bool {
        member.len() > START_BYTES && self.has_long(store)
    }

    /// The rank of a member with this score, or else where it would go.
    #[inline]
    pub(super) fn seek(self, store: &mut Store, score: f64, member: &[u8]) -> Result<Spot> {
        if !self.may_be_long(store, member) {
            return store.seek(self.handle, ORDERED, &ordered(score, member));
        }
        let start = ordered(score, &member[..START_BYTES]);
        let low = store.seek(self.handle, ORDERED, &start)?.map_or_else(|at| at, |at| at + 1);
        let high = store.prefix_end(self.handle, ORDERED, &start)?;
        self.bisect(store, low..high, member)
    }

    /// Searches `ranks`, whose members are in the order of their names.
    pub(super) fn bisect(
        self,
        store: &mut Store,
        mut ranks: std::ops::Range<u64>,
        member: &[u8],
    ) -> Result<Spot> {
        while !ranks.is_empty() {
            let rank = ranks.start.midpoint(ranks.end);
            let compare = |entry: Entry| match &entry.tag[SCORE_BYTES..] {
                name if entry.content.len() == 0 => Ok(name.cmp(member)),
                name if !member.starts_with(&name[..START_BYTES]) => {
                    Ok(name[..START_BYTES].cmp(member))
                }
                _ => Err(StoredValue::from(entry.content)),
            };
            let order = batch::inspect(store, self.handle, ORDERED, rank, compare)?;
            match order.or_else(|held| store.load(held).map(|name| name[..].cmp(member)))? {
                Ordering::Less => ranks.start = rank + 1,
                Ordering::Equal => return Ok(Ok(rank)),
                Ordering::Greater => ranks.end = rank,
            }
        }
        Ok(Err(ranks.start))
    }

    /// One step of a scan of the long members.
    pub(super) fn scan_long(self, store: &mut Store, step: Step) -> Result<Page<Scored>> {
        let start = store.lower_bound(self.handle, ARRIVALS, &step.cursor.to_be_bytes())?;
        store.read_ahead(self.handle, ARRIVALS, End::Left, start, step.count, false);
        let (members, cursor) = self.arrivals(store, start, step.count.max(1), PAGE_BYTES)?;
        // A scan that goes on will want the members after these too, and they are neighbours.
        if members.last().is_some_and(|(_, locator)| !store.is_at_hand(*locator)) {
            let ahead_bytes =
                if step.cursor > FIRST_ARRIVAL { store.scan_ahead_bytes() } else { 0 };
            let ahead =
                self.arrivals(store, start + members.len() as u64, u64::MAX, ahead_bytes)?;
            members.iter().for_each(|(_, locator)| store.expect_located(*locator));
            ahead.0.iter().for_each(|(_, locator)| store.hint_located(*locator));
        }
        let mut items = Vec::new();
        for (score, locator) in members {
            let member = store.load(locator.value())?;
            items.extend((step.filter)(&member).then_some(Scored { member, score }));
        }
        Ok(Page { cursor, items })
    }

    /// The scores and addresses from position `start` on, up to either limit, and the cursor of
    /// what follows them.
    fn arrivals(
        self,
        store: &mut Store,
        start: u64,
        count_max: u64,
        bytes_max: u64,
    ) -> Result<(Vec<(f64, Locator)>, u64)> {
        let (mut members, mut bytes) = (Vec::new(), 0);
        let positions = start..store.part(self.handle, ARRIVALS).len();
        let cursor = store.visit(self.handle, ARRIVALS, positions, End::Left, |_, entry| {
            if let Some((cursor, score, locator)) = decode_arrival(entry) {
                if members.len() as u64 == count_max || bytes >= bytes_max {
                    return ControlFlow::Break(cursor);
                }
                bytes += locator.value_bytes();
                members.push((score, locator));
            }
            ControlFlow::Continue(())
        })?;
        Ok((members, cursor.unwrap_or(0)))
    }
}
