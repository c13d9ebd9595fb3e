//! Who is in a group. Each change is a note in the log.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The members by their IDs. Two of them have one address while a wiped node replaces its old self.
///
/// Each roster differs from the one before by at most one voter, so any two majorities of theirs
/// meet, and no joint configuration is needed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster(pub BTreeMap<u64, Seat>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub address: String,
    /// Otherwise it is a learner, which gets its vote once it has caught up.
    pub is_voter: bool,
}

impl Roster {
    pub fn decode(note: &[u8]) -> Result<Self> {
        postcard::from_bytes(note).map_err(|_| Error::malformed("list of members"))
    }

    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a roster has no part that fails to encode").into()
    }

    pub fn seats(&self) -> impl Iterator<Item = (u64, &Seat)> {
        self.0.iter().map(|(&id, seat)| (id, seat))
    }

    pub fn voters(&self) -> impl Iterator<Item = (u64, &Seat)> {
        self.seats().filter(|(_, seat)| seat.is_voter)
    }

    pub fn address_of(&self, id: u64) -> Option<&str> {
        self.0.get(&id).map(|seat| seat.address.as_str())
    }

    pub fn with(&self, id: u64, address: &str, is_voter: bool) -> Self {
        let mut changed = self.clone();
        changed.0.insert(id, Seat { address: address.into(), is_voter });
        changed
    }

    pub fn without(&self, id: u64) -> Self {
        let mut changed = self.clone();
        changed.0.remove(&id);
        changed
    }
}
