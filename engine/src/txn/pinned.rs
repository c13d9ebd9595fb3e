//! The keys that must stay in RAM while memory is being freed.

use crate::keyspace::Place;

/// They are neither closed nor evicted, though the middles of their sequences may be spilled.
#[derive(Default)]
pub(super) struct Pinned(Vec<Place>);

impl Pinned {
    #[inline]
    pub fn contains(&self, place: Place) -> bool {
        self.0.binary_search(&place).is_ok()
    }

    pub fn iter(&self) -> impl Iterator<Item = Place> {
        self.0.iter().copied()
    }
}

impl FromIterator<Place> for Pinned {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Place>>(places: I) -> Self {
        let mut places = Vec::from_iter(places);
        places.sort_unstable();
        places.dedup();
        Self(places)
    }
}
