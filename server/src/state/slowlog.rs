//! The latest commands that were slow to run.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Client, Label, unix_time};

const ARGUMENTS_MAX: usize = 32;
const ARGUMENT_BYTES_MAX: usize = 128;

/// One slow command.
#[derive(Debug, Clone)]
pub struct SlowEntry {
    /// Counts up from 0.
    pub id: u64,
    /// When it ended.
    pub unix_seconds: u64,
    /// How long it ran, without its wait for the disk.
    pub elapsed: Duration,
    /// Its arguments, shortened.
    pub arguments: Vec<Bytes>,
    /// Its client's address.
    pub peer: String,
    /// Its client's name.
    pub client_name: Bytes,
}

impl SlowEntry {
    /// A command that has just ended. It gets its ID when it is recorded.
    pub fn new<'a>(
        arguments: impl ExactSizeIterator<Item = &'a [u8]>,
        elapsed: Duration,
        client: &Client,
    ) -> SlowEntry {
        let count = arguments.len();
        let kept = if count > ARGUMENTS_MAX { ARGUMENTS_MAX - 1 } else { count };
        let omitted =
            (kept < count).then(|| format!("... ({} more arguments)", count - kept).into());
        SlowEntry {
            id: 0,
            unix_seconds: unix_time().as_secs(),
            elapsed,
            arguments: arguments.take(kept).map(shorten).chain(omitted).collect(),
            peer: client.endpoints.peer.clone(),
            client_name: client.label(Label::Name),
        }
    }
}

/// The entries, newest first, and the next ID.
#[derive(Default)]
pub struct SlowLog(Mutex<(VecDeque<SlowEntry>, u64)>);

impl SlowLog {
    /// Adds a command and keeps the newest `len_max`.
    pub fn record(&self, entry: SlowEntry, len_max: usize) {
        let (entries, next_id) = &mut *self.0.lock();
        entries.push_front(SlowEntry { id: *next_id, ..entry });
        entries.truncate(len_max);
        *next_id += 1;
    }

    /// The newest `count` entries.
    pub fn newest(&self, count: usize) -> Vec<SlowEntry> {
        self.0.lock().0.iter().take(count).cloned().collect()
    }

    /// The number of entries.
    pub fn count(&self) -> usize {
        self.0.lock().0.len()
    }

    /// Forgets every entry.
    pub fn reset(&self) {
        self.0.lock().0.clear();
    }
}

fn shorten(argument: &[u8]) -> Bytes {
    match argument.split_at_checked(ARGUMENT_BYTES_MAX) {
        None | Some((_, [])) => Bytes::copy_from_slice(argument),
        Some((kept, rest)) => {
            [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat().into()
        }
    }
}
