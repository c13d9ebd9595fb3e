//! Reads a sequence from left to right in little memory, and goes on past damage.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::keyspace::index::StoredKey;
use crate::offline::Progress;
use crate::segment::{Address, Directory, Fetcher, FileName, Reader, Reads};
use crate::sequence::{Body, Entry, Node, Sequence};

pub enum Piece {
    /// The packed entries of an end or of a leaf, and the leaf's record if it has one.
    Entries(Bytes, Option<Address>),
    Unreadable(Error, Box<Node>),
}

impl Piece {
    pub fn into_result(self) -> Result<(Bytes, Option<Address>)> {
        match self {
            Self::Entries(entries, home) => Ok((entries, home)),
            Self::Unreadable(error, _) => Err(error),
        }
    }
}

/// Decodes and checks an entry of the keys of an index, which was found in the record `home`.
pub fn stored_key<'a>(
    directory: &Directory,
    entry: Entry<'a>,
    home: Option<Address>,
) -> Result<StoredKey<'a>> {
    StoredKey::decode(entry).filter(|key| key.to_slot().is_some()).ok_or_else(|| {
        let (file, offset) =
            home.map_or((FileName::Manifest, 0), |it| (FileName::Segment(it.segment), it.offset));
        directory.locate(file, offset.into()).damaged("a key in the index is malformed")
    })
}

pub struct Leaves<'a> {
    fetcher: &'a Arc<Fetcher>,
    progress: &'a dyn Progress,
    front: Option<Bytes>,
    /// For each level on the way down, the nodes that are left and what was fetched for them.
    path: Vec<(std::vec::IntoIter<Node>, Reads)>,
    back: Option<Bytes>,
}

impl<'a> Leaves<'a> {
    pub fn new(sequence: &Sequence, fetcher: &'a Arc<Fetcher>, progress: &'a dyn Progress) -> Self {
        let (front, roots, back) = sequence.pieces();
        let [front, back] = [front, back].map(|pack| Some(Bytes::copy_from_slice(pack.0)));
        let mut leaves = Self { fetcher, progress, front, path: Vec::new(), back };
        leaves.descend(roots.to_vec());
        leaves
    }

    fn descend(&mut self, nodes: Vec<Node>) {
        let reads = fetch(self.fetcher, &nodes);
        self.path.push((nodes.into_iter(), reads));
    }
}

impl Iterator for Leaves<'_> {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        if let Some(front) = self.front.take() {
            return Some(Piece::Entries(front, None));
        }
        while let Some((nodes, reads)) = self.path.last_mut() {
            let Some(node) = nodes.next() else {
                self.path.pop();
                continue;
            };
            self.progress.advance(node.address.map_or(0, |address| address.len.into()));
            match node.read(&mut Reader { fetcher: self.fetcher, reads }) {
                Ok(Body::Leaf(entries)) => return Some(Piece::Entries(entries, node.address)),
                Ok(Body::Inner(children)) => self.descend(children.to_vec()),
                Err(error) => return Some(Piece::Unreadable(error, node.into())),
            }
        }
        self.back.take().map(|back| Piece::Entries(back, None))
    }
}

/// Reads chunks in one batch. What else is asked of the result is read in place.
pub fn fetch<'n>(fetcher: &Arc<Fetcher>, nodes: impl IntoIterator<Item = &'n Node>) -> Reads {
    let mut reads = Reads::default();
    let mut reader = Reader { fetcher, reads: &mut reads };
    nodes.into_iter().filter_map(|node| node.address).for_each(|address| reader.expect(address));
    pollster::block_on(reads.fetch(fetcher));
    reads.blocking = true;
    reads
}
