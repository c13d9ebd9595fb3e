//! Finds the IDs in the jobs that a transaction handles, in whatever format they are.
//!
//! An ID is a word that is too long to occur twice by chance, such as a UUID. Frameworks keep it when
//! they retry a job, although they change the rest.

use crate::tuning::admission::{ID_BYTES, ID_EDGE_BYTES, SIGHTINGS_MAX};

/// An ID in a job.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    /// Fingerprints of the ID and of the job.
    pub id: u32,
    pub job: u32,
    /// The size of the job, and how many IDs it has.
    pub bytes: u32,
    pub ids: u8,
}

/// What one transaction has met so far.
#[derive(Default)]
pub(crate) struct Sightings {
    /// In what it has added to lists and sorted sets, and to other keys.
    pub(super) queued: Vec<Sighting>,
    pub(super) stored: Vec<Sighting>,
    pub(super) taken: Vec<Sighting>,
    has_taken: bool,
    has_missed: bool,
}

impl Sightings {
    pub fn note_added(&mut self, value: &[u8], is_queued: bool) {
        collect(if is_queued { &mut self.queued } else { &mut self.stored }, value);
    }

    /// `None` is a job that it passes on without having it in memory.
    pub fn note_taken(&mut self, job: Option<&[u8]>) {
        self.has_missed |= !job.is_some_and(|job| collect(&mut self.taken, job));
        self.has_taken = true;
    }

    /// Whether a transaction that takes jobs has shown the IDs of them all.
    pub(super) fn is_complete(&self) -> bool {
        self.has_taken && !self.has_missed
    }

    pub(super) fn clear(&mut self) {
        [&mut self.queued, &mut self.stored, &mut self.taken].into_iter().for_each(Vec::clear);
        (self.has_taken, self.has_missed) = (false, false);
    }
}

/// Adds the IDs in a value, and says whether there was room for them.
fn collect(sightings: &mut Vec<Sighting>, value: &[u8]) -> bool {
    if sightings.len() >= SIGHTINGS_MAX {
        return false;
    }
    let job = ends(value).into_iter().fold(0, crc32c::crc32c_append);
    let bytes = value.len().try_into().unwrap_or(u32::MAX);
    let start = sightings.len();
    sightings.extend(ids(value).map(|id| Sighting { id: crc32c::crc32c(id), job, bytes, ids: 0 }));
    let count = (sightings.len() - start).try_into().unwrap_or(u8::MAX);
    sightings[start..].iter_mut().for_each(|sighting| sighting.ids = count);
    true
}

/// Of a long value only the ends are searched, since an envelope comes before or after its payload.
fn ends(value: &[u8]) -> [&[u8]; 2] {
    match value.len() > 2 * ID_EDGE_BYTES {
        true => [&value[..ID_EDGE_BYTES], &value[value.len() - ID_EDGE_BYTES..]],
        false => [value, &[]],
    }
}

fn ids(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    // With its signs, a payload in Base64 is one word, which is too long.
    let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"-_+/".contains(byte);
    let words = ends(value).into_iter().flat_map(move |end| end.split(is_gap));
    words.filter(|word| ID_BYTES.contains(&word.len()) && word.iter().any(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_beside_a_payload_of_any_size() {
        let (uuid, jid) = ("0b9f6c2e-51a7-4c1d-9d0e-7f3a2b8c4d55", "b4a577edbccf1d805744efa9");
        for payload_bytes in [100, 3000, 1_000_000] {
            let payload = "W1s3+iwg/Q==".repeat(payload_bytes / 12).replace('=', "x");
            let job = format!(
                r#"{{"jid":"{jid}","at":1767225600.25,"body":"{payload}","class":"SendWelcomeEmailJob",
                "correlation_id":"{uuid}"}}"#
            );
            assert!(ids(job.as_bytes()).eq([jid, uuid].map(str::as_bytes)));
        }
    }
}
