//! Follows every key's references, reading only the chunks that a visitor asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::keys::{Key, keys};
use super::leaves::fetch;
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use crate::offline::Progress;
use crate::offline::finding::unless_damaged;
use crate::segment::liveness::Liveness;
use crate::segment::{Address, Blob, Fetcher, Reader, Reads, SegmentId};
use crate::sequence::{Body, Content, Node, Packed, Sequence};

/// The roots of this many keys are read at once.
const KEYS_PER_BATCH: usize = 128;

pub trait Visitor: Sized {
    /// Whether a chunk's contents are of interest.
    fn wants(&self, node: &Node) -> bool;
    /// The walk starts on one of a key's sequences.
    fn begin(&mut self, _key: &Key, _part: u8) {}
    /// Called for each reference to a chunk. If it returns false, the chunk is not read even if it
    /// is wanted.
    fn chunk(&mut self, _home: Address) -> bool {
        true
    }
    fn value(&mut self, blob: Blob, position: u64, tag: &[u8]) -> Result<()>;
    fn unreadable(&mut self, error: Error, node: &Node, positions: Range<u64>) -> Result<()>;
    /// Some stored keys are left out, since their part of the index cannot be read.
    fn unreadable_keys(&mut self, error: Error) -> Result<()> {
        unless_damaged::<()>(Err(error)).map(drop)
    }

    /// Leaves out the keys that have expired at `now_ms`.
    fn walk(
        &mut self,
        keyspace: &Keyspace,
        fetcher: &Arc<Fetcher>,
        now_ms: u64,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut walk = Walk { visitor: self, fetcher, progress, position: 0 };
        let reaches_disk = |key: &Key| key.open.object.parts().iter().any(Sequence::reaches_disk);
        let mut batch = Vec::new();
        for key in keys(keyspace, fetcher, progress) {
            match key {
                Ok(key) if key.has_expired(keyspace, now_ms) => {}
                Ok(key) => batch.extend(Some(key).filter(reaches_disk)),
                Err(error) => walk.visitor.unreadable_keys(error)?,
            }
            if batch.len() == KEYS_PER_BATCH {
                walk.keys(&std::mem::take(&mut batch))?;
            }
        }
        walk.keys(&batch)?;
        Ok(())
    }
}

struct Walk<'a, V> {
    visitor: &'a mut V,
    fetcher: &'a Arc<Fetcher>,
    progress: &'a dyn Progress,
    position: u64,
}

impl<V: Visitor> Walk<'_, V> {
    fn keys(&mut self, keys: &[Key]) -> Result<()> {
        let parts = keys.iter().flat_map(|key| key.open.object.parts());
        let mut reads = self.fetch(parts.flat_map(|part| part.pieces().1));
        for key in keys {
            for (number, part) in (0..).zip(key.open.object.parts()) {
                self.visitor.begin(key, number);
                self.position = 0;
                let (front, roots, back) = part.pieces();
                self.entries(front)?;
                self.nodes(roots, &mut reads)?;
                self.entries(back)?;
            }
        }
        Ok(())
    }

    /// Fetches, in one batch, those of `nodes` that the visitor wants.
    fn fetch<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> Reads {
        fetch(self.fetcher, nodes.into_iter().filter(|node| self.visitor.wants(node)))
    }

    fn nodes(&mut self, nodes: &[Node], reads: &mut Reads) -> Result<()> {
        for node in nodes {
            let positions = self.position..self.position + node.summary.count;
            let is_wanted = self.visitor.wants(node);
            let mut is_read = false;
            if node.address.is_none_or(|address| self.visitor.chunk(address) && is_wanted) {
                self.progress.advance(node.address.map_or(0, |address| address.len.into()));
                let body = node.read(&mut Reader { fetcher: self.fetcher, reads });
                is_read = body.is_ok();
                match body {
                    Ok(Body::Leaf(entries)) => self.entries(Packed(&entries))?,
                    Ok(Body::Inner(children)) => {
                        self.nodes(&children, &mut self.fetch(&*children))?
                    }
                    Err(error) => self.visitor.unreadable(error, node, positions.clone())?,
                }
            }
            // A patch belongs to this reference to the chunk, not to the chunk.
            if !is_read {
                node.patch_addresses().for_each(|address| _ = self.visitor.chunk(address));
            }
            self.position = positions.end;
        }
        Ok(())
    }

    fn entries(&mut self, entries: Packed) -> Result<()> {
        for entry in entries {
            if let Content::Offloaded(blob) = entry.content {
                self.visitor.value(blob, self.position, entry.tag)?;
            }
            self.position += 1;
        }
        Ok(())
    }
}

/// A hash of a set of records in one segment, which does not depend on their order. Comparing that
/// of the references with that of the file checks them all without a table of records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub lengths: u64,
    /// This is not compared for a packed segment, since compaction moves its records.
    pub offsets: u64,
}

impl Fingerprint {
    pub fn add(&mut self, address: Address) {
        let hash = |field: u32| FixedState::default().hash_one((address.slot, field));
        self.lengths = self.lengths.wrapping_add(hash(address.len));
        self.offsets = self.offsets.wrapping_add(hash(address.offset));
    }
}

/// The owners of each record, counted by following the references of every key.
#[derive(Default)]
pub struct References {
    pub liveness: Liveness,
    pub fingerprints: BTreeMap<SegmentId, Fingerprint>,
    /// The segments with chunks that could not be followed.
    pub unreadable: BTreeSet<SegmentId>,
    pub first_damage: Option<Error>,
}

impl References {
    /// `observe` sees each reference, with the record's number of owners so far. The keys that
    /// have expired at `now_ms` own nothing, so with 0 all count.
    pub fn count(
        keyspace: &Keyspace,
        fetcher: &Arc<Fetcher>,
        now_ms: u64,
        progress: &dyn Progress,
        observe: &mut dyn FnMut(Address, u32),
    ) -> Result<Self> {
        progress.begin("following references", None);
        let mut counter = ReferenceCounter { references: Self::default(), observe };
        counter.walk(keyspace, fetcher, now_ms, progress)?;
        Ok(counter.references)
    }
}

struct ReferenceCounter<'a> {
    references: References,
    observe: &'a mut dyn FnMut(Address, u32),
}

impl Visitor for ReferenceCounter<'_> {
    fn wants(&self, node: &Node) -> bool {
        node.height > 0 || node.summary.offloaded_bytes > 0
    }

    /// A chunk counts as one owner of its children however many keys share it, so it is entered
    /// only the first time.
    fn chunk(&mut self, address: Address) -> bool {
        let liveness = &mut self.references.liveness;
        liveness.retain(address);
        let owners = liveness.accounts()[&address.segment].owners(address.slot);
        if owners == 1 {
            self.references.fingerprints.entry(address.segment).or_default().add(address);
        }
        (self.observe)(address, owners);
        owners == 1
    }

    fn value(&mut self, blob: Blob, _: u64, _: &[u8]) -> Result<()> {
        self.chunk(blob.address);
        Ok(())
    }

    fn unreadable(&mut self, error: Error, node: &Node, _: Range<u64>) -> Result<()> {
        self.references.unreadable.extend(node.address.map(|address| address.segment));
        self.unreadable_keys(error)
    }

    fn unreadable_keys(&mut self, error: Error) -> Result<()> {
        self.references.first_damage.get_or_insert(error.clone());
        unless_damaged::<()>(Err(error)).map(drop)
    }
}
