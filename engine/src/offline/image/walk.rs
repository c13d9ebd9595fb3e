//! Follows every key's references, reading only the chunks that a visitor asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::{places, with_open};
use crate::error::{Error, Result};
use crate::keyspace::{Keyspace, Place};
use crate::offline::Progress;
use crate::offline::finding::unless_damaged;
use crate::segment::liveness::Liveness;
use crate::segment::{Address, Blob, Fetcher, Reader, Reads, SegmentId};
use crate::sequence::{Body, Content, Node, Packed};

/// The roots of this many keys are read at once.
const KEYS_PER_BATCH: usize = 128;

pub trait Visitor: Sized {
    /// Whether a chunk's contents are of interest.
    fn wants(&self, node: &Node) -> bool;
    /// The walk starts on one of a key's sequences.
    fn begin(&mut self, _place: Place, _part: u8) {}
    /// Something refers to a chunk. Says whether to go on into it if it is wanted.
    fn chunk(&mut self, _home: Address) -> bool {
        true
    }
    fn value(&mut self, blob: Blob, position: u64, tag: &[u8]) -> Result<()>;
    fn unreadable(&mut self, error: Error, node: &Node, positions: Range<u64>) -> Result<()>;

    fn walk(
        &mut self,
        keyspace: &Keyspace,
        fetcher: &Arc<Fetcher>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut walk = Walk { visitor: self, fetcher, progress, position: 0 };
        let mut places = places(keyspace).peekable();
        while places.peek().is_some() {
            let on_disk = |place: Place| {
                with_open(keyspace.slot(place), |open| {
                    let parts =
                        (0..).zip(open.object.parts()).filter(|(_, part)| part.reaches_disk());
                    parts.map(|(index, part)| (place, index, part.clone())).collect::<Vec<_>>()
                })
            };
            let batch: Vec<_> = places.by_ref().take(KEYS_PER_BATCH).flat_map(on_disk).collect();
            let mut reads = walk.fetch(batch.iter().flat_map(|(.., part)| part.pieces().1));
            for (place, index, part) in &batch {
                walk.visitor.begin(*place, *index);
                walk.position = 0;
                let (front, roots, back) = part.pieces();
                walk.entries(front)?;
                walk.nodes(roots, &mut reads)?;
                walk.entries(back)?;
            }
        }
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
    /// Reads the wanted ones of some nodes together.
    fn fetch<'n>(&self, nodes: impl IntoIterator<Item = &'n Node>) -> Reads {
        let mut reads = Reads::default();
        let mut reader = Reader { fetcher: self.fetcher, reads: &mut reads };
        let wanted = nodes.into_iter().filter(|node| self.visitor.wants(node));
        wanted.filter_map(|node| node.home).for_each(|home| reader.expect(home));
        pollster::block_on(reads.fetch(self.fetcher));
        reads.blocking = true;
        reads
    }

    fn nodes(&mut self, nodes: &[Node], reads: &mut Reads) -> Result<()> {
        for node in nodes {
            let positions = self.position..self.position + node.summary.count;
            let is_wanted = self.visitor.wants(node);
            if node.home.is_none_or(|home| self.visitor.chunk(home) && is_wanted) {
                self.progress.advance(node.home.map_or(0, |home| home.len.into()));
                match node.read(&mut Reader { fetcher: self.fetcher, reads }) {
                    Ok(Body::Leaf(entries)) => self.entries(Packed(&entries))?,
                    Ok(Body::Inner(children)) => {
                        self.nodes(&children, &mut self.fetch(&*children))?
                    }
                    Err(error) => self.visitor.unreadable(error, node, positions.clone())?,
                }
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

/// Stands for a set of one segment's records, whatever order they were added in. Comparing two
/// checks every reference against the file with no table of records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Fingerprint {
    pub lengths: u64,
    /// Meaningless once a segment is packed.
    pub offsets: u64,
}

impl Fingerprint {
    pub fn add(&mut self, address: Address) {
        let hash = |field: u32| FixedState::default().hash_one((address.slot, field));
        self.lengths = self.lengths.wrapping_add(hash(address.len));
        self.offsets = self.offsets.wrapping_add(hash(address.offset));
    }
}

/// The accounts as the keys' references give them.
#[derive(Default)]
pub struct Census {
    pub liveness: Liveness,
    pub fingerprints: BTreeMap<SegmentId, Fingerprint>,
    /// The segments with chunks that could not be followed.
    pub unreadable: BTreeSet<SegmentId>,
    pub first_damage: Option<Error>,
}

impl Census {
    /// `observe` sees each reference, with the record's number of owners so far.
    pub fn take(
        keyspace: &Keyspace,
        fetcher: &Arc<Fetcher>,
        progress: &dyn Progress,
        observe: &mut dyn FnMut(Address, u32),
    ) -> Result<Self> {
        progress.begin("following references", None);
        let mut counter = Counter { census: Self::default(), observe };
        counter.walk(keyspace, fetcher, progress)?;
        Ok(counter.census)
    }
}

struct Counter<'a> {
    census: Census,
    observe: &'a mut dyn FnMut(Address, u32),
}

impl Visitor for Counter<'_> {
    fn wants(&self, node: &Node) -> bool {
        node.height > 0 || node.summary.offloaded_bytes > 0
    }

    /// A shared chunk owns what is below it only once.
    fn chunk(&mut self, home: Address) -> bool {
        let liveness = &mut self.census.liveness;
        liveness.retain(home);
        let owners = liveness.accounts()[&home.segment].owners(home.slot);
        if owners == 1 {
            self.census.fingerprints.entry(home.segment).or_default().add(home);
        }
        (self.observe)(home, owners);
        owners == 1
    }

    fn value(&mut self, blob: Blob, _: u64, _: &[u8]) -> Result<()> {
        self.chunk(blob.address);
        Ok(())
    }

    fn unreadable(&mut self, error: Error, node: &Node, _: Range<u64>) -> Result<()> {
        self.census.unreadable.extend(node.home.map(|home| home.segment));
        self.census.first_damage.get_or_insert(error.clone());
        unless_damaged::<()>(Err(error)).map(drop)
    }
}
