//! Which records of each segment are still wanted.
//!
//! A record has owners: normally one, more after a copy. Once it has none it is dead for good,
//! so what was dead at a checkpoint may be dropped when that checkpoint is durable.

use std::collections::{BTreeMap, BTreeSet};

use super::{Address, Directory, FileName, SegmentId};
use crate::codec::{Decoder, Encode};
use crate::error::Result;

/// The account of one segment. A segment that is wholly live or wholly dead needs no bitmap.
#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    /// Slots from here on are dead.
    slots: u32,
    pub live_slots: u32,
    /// The length, before compression, of the live records.
    pub live_bytes: u64,
    /// The same measure of all that the file holds.
    pub held_bytes: u64,
    /// The file's length. It is not stored, since compaction changes it between checkpoints.
    pub file_bytes: u64,
    dead: Vec<u64>,
    /// The owners beyond the first, of the few records that have any.
    extra_owners: BTreeMap<u32, u32>,
    changed: bool,
}

impl Account {
    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn is_live(&self, slot: u32) -> bool {
        let marked =
            self.dead.get(slot as usize / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1);
        self.live_slots > 0 && slot < self.slots && !marked
    }

    /// Whether a record is known to be dead. One that is newer than the account is not.
    pub fn is_dead(&self, slot: u32) -> bool {
        slot < self.slots && !self.is_live(slot)
    }

    pub fn owners(&self, slot: u32) -> u32 {
        u32::from(self.is_live(slot)) + self.extra_owners.get(&slot).copied().unwrap_or(0)
    }

    /// Whether both accounts give each record the same number of owners.
    pub fn has_same_owners(&self, other: &Self) -> bool {
        let mut slots = 0..self.slots.max(other.slots);
        (self.live_slots, self.live_bytes) == (other.live_slots, other.live_bytes)
            && slots.all(|slot| self.owners(slot) == other.owners(slot))
    }

    /// An estimate of what compaction would free.
    pub fn wasted_bytes(&self) -> u64 {
        let dead_bytes = self.held_bytes.saturating_sub(self.live_bytes);
        (u128::from(self.file_bytes) * u128::from(dead_bytes) / u128::from(self.held_bytes.max(1)))
            as u64
    }

    /// Adds records that are in the file and never had an owner.
    pub fn add_dead(&mut self, slots: u32, bytes: u64) {
        (self.slots..self.slots + slots).for_each(|slot| self.mark(slot, true));
        self.slots += slots;
        self.held_bytes += bytes;
    }

    fn mark(&mut self, slot: u32, dead: bool) {
        let (word, bit) = (slot as usize / 64, 1 << (slot % 64));
        if dead && self.dead.len() <= word {
            self.dead.resize(word + 1, 0);
        }
        if let Some(word) = self.dead.get_mut(word) {
            *word = if dead { *word | bit } else { *word & !bit };
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        for field in [self.slots.into(), self.live_slots.into(), self.live_bytes, self.held_bytes] {
            out.varint(field);
        }
        let dead = if self.live_slots == 0 { &[][..] } else { &self.dead };
        out.varint(dead.len() as u64);
        out.extend(dead.iter().flat_map(|word| word.to_le_bytes()));
        out.varint(self.extra_owners.len() as u64);
        for (&slot, &owners) in &self.extra_owners {
            out.varint(slot.into());
            out.varint(owners.into());
        }
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        let mut account = Self {
            slots: input.number()?,
            live_slots: input.number()?,
            live_bytes: input.varint()?,
            held_bytes: input.varint()?,
            dead: (0..input.varint()?).map(|_| input.u64()).collect::<Option<_>>()?,
            extra_owners: (0..input.varint()?)
                .map(|_| Some((input.number()?, input.number()?)))
                .collect::<Option<_>>()?,
            ..Self::default()
        };
        if account.live_slots == 0 {
            account.slots = 0;
        }
        Some(account)
    }
}

/// The accounts of all segments.
#[derive(Default)]
pub(crate) struct Liveness {
    accounts: BTreeMap<SegmentId, Account>,
    /// The accounts that differ from the last checkpoint's.
    changed: BTreeSet<SegmentId>,
    /// A segment of which more was released than its account held.
    contradicted: Option<SegmentId>,
    /// For each snapshot of a large transaction, the accounts that have changed since, as they were.
    snapshots: Vec<BTreeMap<SegmentId, Account>>,
}

impl Liveness {
    pub fn accounts(&self) -> &BTreeMap<SegmentId, Account> {
        &self.accounts
    }

    /// About what all the accounts take in a checkpoint.
    pub fn encoded_bytes(&self) -> usize {
        let bytes = |account: &Account| 32 + 8 * (account.dead.len() + account.extra_owners.len());
        self.accounts.values().map(bytes).sum()
    }

    /// The account of a segment, made if need be, for a change.
    pub fn account(&mut self, id: SegmentId) -> &mut Account {
        let account = self.accounts.entry(id).or_default();
        if let Some(snapshot) = self.snapshots.last_mut() {
            snapshot.entry(id).or_insert_with(|| account.clone());
        }
        if !std::mem::replace(&mut account.changed, true) {
            self.changed.insert(id);
        }
        account
    }

    /// Starts to keep what it takes to give every record the owners that it has now.
    pub fn begin_snapshot(&mut self) {
        self.snapshots.push(BTreeMap::new());
    }

    /// Ends the latest snapshot, and keeps the changes since.
    pub fn drop_snapshot(&mut self) {
        let ended = self.snapshots.pop().unwrap_or_default();
        if let Some(outer) = self.snapshots.last_mut() {
            ended.into_iter().for_each(|(id, account)| _ = outer.entry(id).or_insert(account));
        }
    }

    /// Goes back to the latest snapshot, and ends it. What has been written since stays in the
    /// files, as dead records.
    pub fn restore_snapshot(&mut self) {
        for (id, old) in self.snapshots.pop().unwrap_or_default() {
            if let Some(account) = self.accounts.get_mut(&id) {
                let Account { held_bytes, file_bytes, changed, .. } = *account;
                *account = Account { held_bytes, file_bytes, changed, ..old };
            }
        }
    }

    /// Adds an owner to a record. The first brings it to life.
    pub fn retain(&mut self, address: Address) {
        let account = self.account(address.segment);
        if account.is_live(address.slot) {
            *account.extra_owners.entry(address.slot).or_default() += 1;
            return;
        }
        for skipped in account.slots..address.slot {
            account.mark(skipped, true);
        }
        account.mark(address.slot, false);
        account.slots = account.slots.max(address.slot + 1);
        account.live_slots += 1;
        account.live_bytes += u64::from(address.len);
        if address.segment.is_cold() {
            account.held_bytes += u64::from(address.len);
        }
    }

    /// Takes an owner from a record, and says whether that was the last.
    pub fn release(&mut self, address: Address) -> bool {
        let account = self.account(address.segment);
        if !account.is_live(address.slot) || account.live_bytes < address.len.into() {
            self.contradicted = Some(address.segment);
            return false;
        }
        if let Some(extra) = account.extra_owners.get_mut(&address.slot) {
            *extra -= 1;
            if *extra == 0 {
                account.extra_owners.remove(&address.slot);
            }
            return false;
        }
        account.mark(address.slot, true);
        account.live_slots -= 1;
        account.live_bytes -= u64::from(address.len);
        true
    }

    /// Fails once a release has not matched its account, since freeing space is then unsafe.
    #[inline]
    pub fn check(&self, directory: &Directory) -> Result<()> {
        self.contradicted.map_or(Ok(()), |id| {
            let at = directory.locate(FileName::Segment(id), 0);
            Err(at.damaged("the account of its live records is not what the keys refer to"))
        })
    }

    pub fn is_live(&self, address: Address) -> bool {
        self.accounts().get(&address.segment).is_some_and(|account| account.is_live(address.slot))
    }

    pub fn is_shared(&self, address: Address) -> bool {
        self.accounts.get(&address.segment).is_some_and(|account| account.owners(address.slot) > 1)
    }

    /// Records the length of a journal segment, all of which but its live values is waste.
    pub fn set_journal_bytes(&mut self, id: SegmentId, bytes: u64) {
        let account = self.account(id);
        account.file_bytes = account.file_bytes.max(bytes);
        account.held_bytes = account.file_bytes;
    }

    /// Records the length of a file, if its segment still has an account.
    pub fn set_file_bytes(&mut self, id: SegmentId, bytes: u64) {
        if let Some(account) = self.accounts.get_mut(&id) {
            account.file_bytes = bytes;
        }
    }

    /// Records that a segment was rewritten, if it still has an account.
    pub fn set_compacted(&mut self, id: SegmentId, file_bytes: u64, held_bytes: u64) {
        if self.accounts.contains_key(&id) {
            let account = self.account(id);
            (account.file_bytes, account.held_bytes) = (file_bytes, held_bytes);
        }
    }

    /// Replaces or, given `None`, closes an account.
    pub fn replace(&mut self, id: SegmentId, account: Option<Account>) {
        self.changed.insert(id);
        match account {
            Some(account) => self.accounts.insert(id, account),
            None => self.accounts.remove(&id),
        };
    }

    /// Gives `write` the encoding of each account that changed since the last call, or of all.
    /// A closed account's is empty.
    pub fn take_changes(&mut self, all: bool, mut write: impl FnMut(SegmentId, &[u8])) {
        let mut ids = std::mem::take(&mut self.changed);
        if all {
            ids.extend(self.accounts.keys());
        }
        let mut encoding = Vec::new();
        for id in ids {
            encoding.clear();
            if let Some(account) = self.accounts.get_mut(&id) {
                account.changed = false;
                account.encode(&mut encoding);
            }
            write(id, &encoding);
        }
    }
}
