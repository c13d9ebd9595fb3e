//! A snapshot of the names in a database that match a pattern, however many are on disk.

use bytes::Bytes;

use super::load::malformed;
use super::{Entries, Store, Txn};
use crate::budget::DiskPressure;
use crate::error::Result;
use crate::glob;
use crate::keyspace::index::{self, KEYS, StoredKey};
use crate::keyspace::{Db, Flags, Marks, Table, order_of};
use crate::segment::{Loan, Pager, Reader, Reads};
use crate::sequence::{Content, End, Entry, ReadPlan, Sequence};
use crate::tuning::read::UNCOUNTED_REPLY_BYTES;

/// The matching names as they were when [`Txn::keys`] was called, each once. It reads them as
/// [`Entries`] does, from the index and from a copy of those that were in RAM.
pub struct KeyList {
    pattern: Box<[u8]>,
    now_ms: u64,
    pass: Pass,
    /// The same again, for [`KeyList::rewind`].
    spare: Pass,
    /// Without one, the copy has gone to disk if it could.
    _loan: Option<Loan>,
}

#[derive(Default)]
struct Pass {
    /// The names that the index does not speak for.
    resident: Entries,
    stored: Entries,
    /// The tags of its entries that were out of date, in order, and the last that was taken.
    overridden: Entries,
    last_overridden: Bytes,
}

impl Txn<'_> {
    /// The keys whose names match a [`glob`] pattern.
    pub fn keys(&mut self, db: Db, pattern: &[u8]) -> Result<KeyList> {
        self.operation(|store| store.list_keys(db, pattern))
    }
}

impl Store<'_> {
    fn list_keys(&mut self, db: Db, pattern: &[u8]) -> Result<KeyList> {
        let now_ms = self.now_ms;
        let measure = |store: &Self| {
            let table = store.keyspace().table_of(db.into());
            let slots = differing(table, pattern, now_ms);
            let name_bytes =
                |&slot: &u32| table.slot(slot).key().len() + ReadPlan::ENTRY_BYTES as usize;
            (slots.iter().flatten().map(name_bytes).sum(), slots)
        };
        let mut found = measure(self);
        if found.0 > UNCOUNTED_REPLY_BYTES {
            self.announce_memory(found.0)?;
            // Making room may have moved keys to disk.
            found = measure(self);
        }
        let (bytes, [resident, mut overridden]) = found;

        let (fetcher, reads) = (self.reader.fetcher, &mut Reads::default());
        let loan = fetcher.budget.lend(bytes, 0);
        let spills = loan.is_none()
            && self.state.may_write()
            && self.state.disk_pressure() != DiskPressure::Critical;
        let dataset = &mut self.state.dataset;
        let (table, shape) = (dataset.keyspace.table_of(db.into()), dataset.shape);
        let name = |&slot: &u32| table.slot(slot).key();
        overridden.sort_by_cached_key(|slot| (order_of(name(slot)), name(slot)));
        let pager = &mut Pager { reader: Reader { fetcher, reads }, ledger: &mut dataset.ledger };
        let (mut copies, mut encoding) = ([Sequence::default(), Sequence::default()], Vec::new());
        let mut append = |copy: &mut Sequence, tag: &[u8]| {
            let entry = Entry { tag, content: Content::Inline(&[]) };
            encoding.clear();
            entry.encode(&mut encoding);
            copy.insert(copy.len(), &encoding, entry.summary(), shape, pager)
        };
        resident.iter().try_for_each(|slot| append(&mut copies[0], name(slot)))?;
        overridden.iter().try_for_each(|it| append(&mut copies[1], &index::key_tag(name(it))))?;
        copies.iter_mut().filter(|_| spills).for_each(|copy| copy.spill_all(shape, pager));

        let mut read = |sequence: &Sequence| {
            let (all, keepers) = (0..sequence.len(), (&dataset.ledger.pin, &mut dataset.copies));
            Entries::new(sequence, all, End::Left, false, keepers, &mut self.reader)
        };
        let [pass, spare] = [(); 2].map(|()| Pass {
            resident: read(&copies[0]),
            stored: table.index().map(|index| read(index.part(KEYS))).unwrap_or_default(),
            overridden: read(&copies[1]),
            last_overridden: Bytes::new(),
        });
        if spills {
            // Like a deleted list's, the records stay readable for as long as the snapshots last.
            let roots = copies.iter().flat_map(|copy| copy.pieces().1);
            roots.for_each(|root| self.state.trash.dispose_node(dataset, reads, root));
            self.relieve(None)?;
        }
        Ok(KeyList { pattern: pattern.into(), now_ms, pass, spare, _loan: loan })
    }
}

/// The matching slots that the index does not speak for: those with a live key, and those that
/// override an entry.
fn differing(table: &Table, pattern: &[u8], now_ms: u64) -> [Vec<u32>; 2] {
    let (mut resident, mut overridden) = (Vec::new(), Vec::new());
    let occupied_from = |slot| table.next_marked(slot, |marks| marks.occupied);
    for number in std::iter::successors(occupied_from(0), |slot| occupied_from(slot + 1)) {
        let (flags, is_visible) = (table.flags(number), table.is_marked(number, Marks::visible));
        let (slot, is_stored) = (table.slot(number), flags.contains(Flags::STORED));
        let differs =
            if is_stored { !is_visible || !flags.contains(Flags::CLEAN) } else { is_visible };
        if differs && glob::matches(pattern, slot.key()) {
            overridden.extend(is_stored.then_some(number));
            resident.extend((is_visible && is_alive(slot.deadline(), now_ms)).then_some(number));
        }
    }
    [resident, overridden]
}

fn is_alive(deadline: Option<u64>, now_ms: u64) -> bool {
    deadline.is_none_or(|deadline| deadline >= now_ms)
}

impl KeyList {
    /// Looks at about `bytes_max` more of the names, and shows `visit` those that match. Says
    /// whether any are left.
    pub async fn next_batch(
        &mut self,
        bytes_max: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<bool> {
        let pass = &mut self.pass;
        if !pass.resident.is_done() {
            pass.resident.fetch_within(bytes_max).await;
            while let Some(item) = pass.resident.next_ready().transpose()? {
                visit(&item.tag);
            }
            return Ok(true);
        }
        pass.stored.fetch_within(bytes_max).await;
        while let Some(item) = pass.stored.next_ready().transpose()? {
            while pass.last_overridden < item.tag && !pass.overridden.is_done() {
                match pass.overridden.next_ready().transpose()? {
                    Some(next) => pass.last_overridden = next.tag,
                    None => pass.overridden.fetch_within(bytes_max).await,
                }
            }
            let entry = Entry { tag: &item.tag, content: Content::Inline(&item.value) };
            let StoredKey { name, deadline, .. } =
                StoredKey::decode(entry).ok_or_else(malformed)?;
            if is_alive(deadline, self.now_ms)
                && glob::matches(&self.pattern, name)
                && pass.last_overridden != item.tag
            {
                visit(name);
            }
        }
        Ok(!pass.stored.is_done())
    }

    /// About how much memory it takes besides the copy of the names, which the budget counts.
    pub fn heap_bytes(&self) -> usize {
        let Pass { resident, stored, overridden, .. } = &self.pass;
        2 * [resident, stored, overridden].map(Entries::snapshot_bytes).iter().sum::<usize>()
    }

    /// Starts again from the first name, for one who has to count them first. It works once.
    pub fn rewind(&mut self) {
        self.pass = std::mem::take(&mut self.spare);
    }
}
