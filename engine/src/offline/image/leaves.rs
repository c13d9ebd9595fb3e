//! Reads a sequence from left to right in little memory, and goes on past damage.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::Error;
use crate::offline::Progress;
use crate::segment::{Fetcher, Reader, Reads};
use crate::sequence::{Body, Node, Sequence};

pub enum Piece {
    /// The packed entries of a leaf or of an end.
    Entries(Bytes),
    Unreadable(Error),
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
            return Some(Piece::Entries(front));
        }
        while let Some((nodes, reads)) = self.path.last_mut() {
            let Some(node) = nodes.next() else {
                self.path.pop();
                continue;
            };
            self.progress.advance(node.address.map_or(0, |address| address.len.into()));
            match node.read(&mut Reader { fetcher: self.fetcher, reads }) {
                Ok(Body::Leaf(entries)) => return Some(Piece::Entries(entries)),
                Ok(Body::Inner(children)) => self.descend(children.to_vec()),
                Err(error) => return Some(Piece::Unreadable(error)),
            }
        }
        self.back.take().map(Piece::Entries)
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
