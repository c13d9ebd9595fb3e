//! Writes a stream's pieces in the order that the format wants them.

use std::io::{self, Write};

use forebay_engine::{Fields, IdempotenceInfo, StreamId, StreamPiece};

use super::node::Node;
use super::output::Output;
use super::{Target, miscounted};
use crate::Key;

/// A node is closed once it has this many entries or bytes. These are Redis's defaults.
const NODE_LEN: u64 = 100;
const NODE_BYTES: u64 = 4096;
/// Servers before Redis 8.8 need an owner for each pending entry, so released entries are given to
/// a consumer of this name.
const PLACEHOLDER_CONSUMER: &[u8] = b"released";

pub struct StreamWriter {
    target: Target,
    len: u64,
    first_id: Option<StreamId>,
    node: Node,
    nodes_left: u64,
    entries_left: u64,
    group: Option<GroupState>,
    idempotence: Option<IdempotenceInfo>,
}

/// The counts of the current group that have not been written yet.
struct GroupState {
    consumers: Option<u64>,
    released: Option<u64>,
    /// The name of the placeholder consumer. It is lengthened as needed, so that no real consumer
    /// has it.
    placeholder: Vec<u8>,
}

impl StreamWriter {
    pub fn begin(output: &mut Output<impl Write>, target: Target, key: Key<'_>) -> Self {
        // The format puts the number of nodes before the nodes, so this writes an upper bound. If
        // fewer are needed, each of the last entries gets a node to itself to make up the number.
        let nodes = key.len.min(key.len / NODE_LEN + key.bytes / NODE_BYTES + 1);
        output.length(nodes);
        Self {
            nodes_left: nodes,
            entries_left: key.len,
            ..Self::after_entries(target, key.len, None)
        }
    }

    /// For the pieces that follow the entries.
    pub fn after_entries(target: Target, len: u64, first_id: Option<StreamId>) -> Self {
        Self {
            target,
            len,
            first_id,
            node: Node::new(target),
            nodes_left: 0,
            entries_left: 0,
            group: None,
            idempotence: None,
        }
    }

    pub fn write(
        &mut self,
        output: &mut Output<impl Write>,
        piece: StreamPiece<'_>,
    ) -> io::Result<()> {
        use StreamPiece::*;
        match piece {
            Entry(id, fields) => self.entry(output, id, fields),
            Header { last_id, max_deleted_id, entries_added, groups } => {
                output.length(self.len);
                output.id(last_id);
                output.id(self.first_id.unwrap_or_default());
                output.id(max_deleted_id);
                output.length(entries_added);
                output.length(groups);
            }
            Group { name, last_id, entries_read, pending, consumers, released } => {
                self.end_group(output);
                output.string(name);
                output.id(last_id);
                output.length(entries_read.unwrap_or(u64::MAX));
                output.length(pending);
                let needs_stand_in = self.target == Target::Redis7_2 && released > 0;
                self.group = Some(GroupState {
                    consumers: Some(consumers + u64::from(needs_stand_in)),
                    released: Some(released),
                    placeholder: PLACEHOLDER_CONSUMER.to_vec(),
                });
            }
            Pending { id, delivered_ms, deliveries, .. } => {
                output.bytes(&id.to_bytes());
                output.time_ms(Some(delivered_ms));
                output.length(deliveries);
            }
            Consumer { name, seen_ms, active_ms, owned, .. } => {
                let group = self.group.as_mut().ok_or_else(miscounted)?;
                if name.starts_with(&group.placeholder) {
                    group.placeholder = [name, b"+"].concat();
                }
                group.announce_consumers(output);
                write_consumer(output, name, [Some(seen_ms), active_ms], owned);
            }
            Owned { id, .. } => output.bytes(&id.to_bytes()),
            Released { id, .. } => {
                self.group.as_mut().ok_or_else(miscounted)?.announce_released(output, self.target);
                output.bytes(&id.to_bytes());
            }
            _ if self.target == Target::Redis7_2 => {}
            Idempotence { info, producers } => self.begin_idempotence(output, info, producers),
            Producer { name, produced } => {
                output.string(name);
                output.length(produced);
            }
            Produced { name, id, .. } => {
                output.string(name);
                output.id(id);
            }
        }
        Ok(())
    }

    fn entry(&mut self, output: &mut Output<impl Write>, id: StreamId, fields: &Fields) {
        self.first_id.get_or_insert(id);
        self.node.push(id, fields);
        self.entries_left -= 1;
        let is_full = self.node.len >= NODE_LEN || self.node.bytes >= NODE_BYTES;
        if self.entries_left < self.nodes_left || (is_full && self.nodes_left > 1) {
            self.node.flush(output);
            self.nodes_left -= 1;
        }
    }

    fn end_group(&mut self, output: &mut Output<impl Write>) {
        if let Some(mut group) = self.group.take() {
            group.announce_released(output, self.target);
        }
    }

    fn begin_idempotence(
        &mut self,
        output: &mut Output<impl Write>,
        info: IdempotenceInfo,
        producers: u64,
    ) {
        self.end_group(output);
        output.length(info.window.duration_s);
        output.length(info.window.adds_max);
        output.length(producers);
        self.idempotence = Some(info);
    }

    pub fn has_padded(&self) -> bool {
        self.node.has_padded()
    }

    pub fn finish(mut self, output: &mut Output<impl Write>) {
        self.end_group(output);
        if self.target == Target::Redis7_2 {
            return;
        }
        if self.idempotence.is_none() {
            self.begin_idempotence(output, IdempotenceInfo::default(), 0);
        }
        let settings = self.idempotence.unwrap_or_default();
        output.length(settings.added);
        output.length(settings.duplicates);
    }
}

impl GroupState {
    fn announce_consumers(&mut self, output: &mut Output<impl Write>) {
        if let Some(count) = self.consumers.take() {
            output.length(count);
        }
    }

    fn announce_released(&mut self, output: &mut Output<impl Write>, target: Target) {
        self.announce_consumers(output);
        match (self.released.take(), target) {
            (Some(count), Target::Redis8_8) => output.length(count),
            (Some(owned @ 1..), Target::Redis7_2) => {
                write_consumer(output, &self.placeholder, [Some(0), None], owned);
            }
            _ => {}
        }
    }
}

fn write_consumer(
    output: &mut Output<impl Write>,
    name: &[u8],
    seen_and_active_ms: [Option<u64>; 2],
    owned: u64,
) {
    output.string(name);
    seen_and_active_ms.into_iter().for_each(|time| output.time_ms(time));
    output.length(owned);
}
