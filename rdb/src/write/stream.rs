//! Writes a stream's events in the order that the format wants them.

use std::io::{self, Write};

use super::node::Node;
use super::output::Output;
use super::{Target, miscounted};
use crate::{Consumer, Event, Fields, Group, Idempotence, Key, StreamId};

/// A node is closed at either of these, which are Redis's defaults.
const NODE_LEN: u64 = 100;
const NODE_BYTES: u64 = 4096;
/// Holds released entries for servers that want an owner for each.
const STAND_IN: &[u8] = b"released";

pub struct StreamWriter {
    target: Target,
    len: u64,
    first_id: Option<StreamId>,
    node: Node,
    nodes_left: u64,
    entries_left: u64,
    group: Option<GroupState>,
    idempotence: Option<Idempotence>,
}

/// The parts of the current group that have yet to be announced.
struct GroupState {
    consumers: Option<u64>,
    released: Option<u64>,
    /// Longer than any consumer's name that could be the same.
    stand_in: Vec<u8>,
}

impl StreamWriter {
    pub fn begin(output: &mut Output<impl Write>, target: Target, key: Key<'_>) -> Self {
        // The number of nodes comes first, so this promises as many as the entries can need.
        // What is left over is used up by giving each of the last entries a node to itself.
        let nodes = key.len.min(key.len / NODE_LEN + key.bytes / NODE_BYTES + 1);
        output.length(nodes);
        Self {
            target,
            len: key.len,
            first_id: None,
            node: Node::new(target),
            nodes_left: nodes,
            entries_left: key.len,
            group: None,
            idempotence: None,
        }
    }

    pub fn write(&mut self, output: &mut Output<impl Write>, event: Event<'_>) -> io::Result<()> {
        match event {
            Event::Entry(id, fields) => self.entry(output, id, fields),
            Event::Stream(info) => {
                output.length(self.len);
                output.id(info.last_id);
                output.id(self.first_id.unwrap_or_default());
                output.id(info.max_deleted_id);
                output.length(info.entries_added);
                output.length(info.groups);
            }
            Event::Group(group) => self.begin_group(output, group),
            Event::Pending {
                id,
                delivered_ms,
                deliveries,
            } => {
                output.bytes(&id.to_bytes());
                output.time_ms(Some(delivered_ms));
                output.length(deliveries);
            }
            Event::Consumer(consumer) => {
                let group = self.group.as_mut().ok_or_else(miscounted)?;
                if consumer.name.starts_with(&group.stand_in) {
                    group.stand_in = [consumer.name, b"+"].concat();
                }
                group.announce_consumers(output);
                write_consumer(output, consumer);
            }
            Event::Owned(id) => output.bytes(&id.to_bytes()),
            Event::Released(id) => {
                self.group
                    .as_mut()
                    .ok_or_else(miscounted)?
                    .announce_released(output, self.target);
                output.bytes(&id.to_bytes());
            }
            Event::Idempotence(_) | Event::Producer { .. } | Event::Produced(..)
                if self.target == Target::Redis7_2 => {}
            Event::Idempotence(settings) => self.begin_idempotence(output, settings),
            Event::Producer { name, produced } => {
                output.string(name);
                output.length(produced);
            }
            Event::Produced(name, id) => {
                output.string(name);
                output.id(id);
            }
            _ => return Err(miscounted()),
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

    fn begin_group(&mut self, output: &mut Output<impl Write>, group: Group<'_>) {
        self.end_group(output);
        output.string(group.name);
        output.id(group.last_id);
        output.length(group.entries_read.unwrap_or(u64::MAX));
        output.length(group.pending);
        let needs_stand_in = self.target == Target::Redis7_2 && group.released > 0;
        self.group = Some(GroupState {
            consumers: Some(group.consumers + u64::from(needs_stand_in)),
            released: Some(group.released),
            stand_in: STAND_IN.to_vec(),
        });
    }

    fn end_group(&mut self, output: &mut Output<impl Write>) {
        if let Some(mut group) = self.group.take() {
            group.announce_released(output, self.target);
        }
    }

    fn begin_idempotence(&mut self, output: &mut Output<impl Write>, settings: Idempotence) {
        self.end_group(output);
        output.length(settings.duration_s);
        output.length(settings.remembered_max);
        output.length(settings.producers);
        self.idempotence = Some(settings);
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
            self.begin_idempotence(output, Idempotence::default());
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
                let name = &self.stand_in;
                write_consumer(
                    output,
                    Consumer {
                        name,
                        owned,
                        ..Consumer::default()
                    },
                );
            }
            _ => {}
        }
    }
}

fn write_consumer(output: &mut Output<impl Write>, consumer: Consumer<'_>) {
    output.string(consumer.name);
    output.time_ms(Some(consumer.seen_ms));
    output.time_ms(consumer.active_ms);
    output.length(consumer.owned);
}
