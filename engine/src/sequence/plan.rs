//! Asks for the records that a walk will need, before it needs them.

use super::{Body, End, Node, Packed, Sequence, Summary};
use crate::segment::{Address, Reader};

/// A look at what the next entries from a position will need from disk.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ReadPlan {
    /// The end that the walk moves away from.
    pub from: End,
    /// Entries to pass over first.
    pub skip: u64,
    pub count_max: u64,
    /// Stop after about this many bytes of chunks and values.
    pub bytes_max: u64,
    /// Whether offloaded values are wanted, or only chunks.
    pub values: bool,
    /// Whether the operation will fail without them, so that they are fetched with its next miss.
    pub needed: bool,
}

/// How far a plan got.
pub(crate) struct Planned {
    /// Whether all the records that it wanted could be known without waiting.
    pub is_whole: bool,
    /// How much of its bytes went to long tags, which a sequence's totals do not count.
    pub tag_bytes: u64,
}

impl Sequence {
    /// Asks for the records that a walk will need, as far as they can be known without waiting.
    pub fn plan_reads(&self, plan: ReadPlan, reader: &mut Reader) -> Planned {
        let [near, far] = match plan.from {
            End::Left => [&self.front, &self.back],
            End::Right => [&self.back, &self.front],
        };
        let mut planner = Planner { plan, tag_bytes: 0 };
        planner.leaf(near.bytes(), near.summary, reader);
        let is_whole = planner.nodes(&self.middle.roots, reader);
        planner.leaf(far.bytes(), far.summary, reader);
        Planned { is_whole, tag_bytes: planner.tag_bytes }
    }
}

impl ReadPlan {
    /// What an entry costs beside its value, so that tiny ones also use up the window.
    pub const ENTRY_BYTES: u64 = 16;
}

struct Planner {
    /// What is left of it.
    plan: ReadPlan,
    tag_bytes: u64,
}

impl Planner {
    fn is_done(&self) -> bool {
        self.plan.count_max == 0 || self.plan.bytes_max == 0
    }

    fn request(&self, address: Address, reader: &mut Reader) {
        if self.plan.needed { reader.expect(address) } else { reader.hint(address) }
    }

    /// Counts entries as passed, without looking at them. They take at least `packed_bytes`.
    fn pass(&mut self, summary: Summary, packed_bytes: usize) {
        let plan = &mut self.plan;
        let skipped = plan.skip.min(summary.count);
        plan.skip -= skipped;
        if skipped < summary.count {
            let share = |bytes: u64| bytes / summary.count * (summary.count - skipped);
            let inline_bytes = summary.bytes.saturating_sub(summary.offloaded_bytes);
            let chunk_bytes = inline_bytes + summary.count * ReadPlan::ENTRY_BYTES;
            let value_bytes = if plan.values { summary.offloaded_bytes } else { 0 };
            let tag_bytes = share((packed_bytes as u64).saturating_sub(chunk_bytes));
            self.tag_bytes += tag_bytes;
            plan.count_max = plan.count_max.saturating_sub(summary.count - skipped);
            plan.bytes_max =
                plan.bytes_max.saturating_sub(share(chunk_bytes + value_bytes) + tag_bytes);
        }
    }

    fn leaf(&mut self, entries: &[u8], summary: Summary, reader: &mut Reader) {
        if !self.plan.values || summary.offloaded_bytes == 0 || self.plan.skip >= summary.count {
            return self.pass(summary, entries.len());
        }
        let mut entries = Packed(entries);
        while let Some(entry) = entries.next_from(self.plan.from).filter(|_| !self.is_done()) {
            if let Some(address) = entry.content.address().filter(|_| self.plan.skip == 0) {
                self.request(address, reader);
            }
            self.pass(entry.summary(), entry.tag.len());
        }
    }

    /// False if a node that refers to wanted records is not at hand.
    fn nodes(&mut self, nodes: &[Node], reader: &mut Reader) -> bool {
        let mut is_whole = true;
        for distance in 0..nodes.len() as u64 {
            if self.is_done() {
                break;
            }
            let node = &nodes[self.plan.from.position(distance, nodes.len() as u64) as usize];
            if self.plan.skip >= node.summary.count {
                self.pass(node.summary, 0);
                continue;
            }
            let fetched;
            let body = match (&node.body, node.address) {
                (None, Some(address)) => {
                    self.request(address, reader);
                    let leads_on =
                        node.height > 0 || self.plan.values && node.summary.offloaded_bytes > 0;
                    fetched =
                        leads_on.then(|| node.parse(reader.at_hand(address)?.ok()?)).flatten();
                    is_whole &= !leads_on || fetched.is_some();
                    &fetched
                }
                (body, _) => body,
            };
            match body {
                Some(Body::Leaf(entries)) => self.leaf(entries, node.summary, reader),
                Some(Body::Inner(children)) => is_whole &= self.nodes(children, reader),
                None => self.pass(node.summary, node.address.map_or(0, |it| it.len as usize)),
            }
        }
        is_whole
    }
}
