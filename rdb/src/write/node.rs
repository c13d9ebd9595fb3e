//! Packs a stream's entries into the listpack of one node.

use std::io::Write;

use forebay_engine::{Fields, StreamId};

use super::Target;
use super::output::Output;
use crate::format::{
    LISTPACK_HEADER_BYTES, PACK_END, back_length_bytes, entry_flag, is_disputed_size,
};
use crate::parts::Parts;

pub struct Node {
    base: StreamId,
    /// The field names of the first entry, which later ones need not repeat.
    names: Parts,
    head: Items,
    entries: Items,
    pub len: u64,
    /// The size of the entries' names and values.
    pub bytes: u64,
}

impl Node {
    pub fn new(target: Target) -> Self {
        let items = || Items { pads: target == Target::Redis7_2, ..Items::default() };
        Self {
            base: StreamId::default(),
            names: Parts::default(),
            head: items(),
            entries: items(),
            len: 0,
            bytes: 0,
        }
    }

    /// Whether any item so far was written in a form that only older servers read.
    pub fn has_padded(&self) -> bool {
        self.head.has_padded || self.entries.has_padded
    }

    pub fn push(&mut self, id: StreamId, fields: &Fields) {
        let names = fields.slices().step_by(2);
        if self.len == 0 {
            self.base = id;
            self.names.clear();
            names.clone().for_each(|name| self.names.push(name));
        }
        let entries = &mut self.entries;
        let count_before = entries.count;
        let same_names = names.clone().eq(self.names.iter());
        entries.integer(if same_names { entry_flag::SAME_NAMES } else { 0 });
        entries.integer(id.ms.wrapping_sub(self.base.ms) as i64);
        entries.integer(id.seq.wrapping_sub(self.base.seq) as i64);
        if same_names {
            fields.slices().skip(1).step_by(2).for_each(|value| entries.string(value));
        } else {
            entries.integer(names.count() as i64);
            fields.slices().for_each(|part| entries.string(part));
        }
        entries.integer((entries.count - count_before) as i64);
        self.len += 1;
        self.bytes += fields.slices().map(<[u8]>::len).sum::<usize>() as u64;
    }

    /// Writes the node and empties it.
    pub fn flush(&mut self, output: &mut Output<impl Write>) {
        let head = &mut self.head;
        for number in [self.len, 0, self.names.iter().len() as u64] {
            head.integer(number as i64);
        }
        self.names.iter().for_each(|name| head.string(name));
        head.integer(0);

        let size = LISTPACK_HEADER_BYTES + head.bytes.len() + self.entries.bytes.len() + 1;
        let count = u16::try_from(head.count + self.entries.count).unwrap_or(u16::MAX);
        output.string(&self.base.to_bytes());
        output.length(size as u64);
        output.bytes(&(size as u32).to_le_bytes());
        output.bytes(&count.to_le_bytes());
        output.bytes(&head.bytes);
        output.bytes(&self.entries.bytes);
        output.byte(PACK_END);

        for items in [head, &mut self.entries] {
            items.bytes.clear();
            items.count = 0;
        }
        (self.len, self.bytes) = (0, 0);
    }
}

/// A run of listpack items.
#[derive(Default)]
struct Items {
    bytes: Vec<u8>,
    count: usize,
    /// See [`is_disputed_size`].
    pads: bool,
    has_padded: bool,
}

impl Items {
    fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..128 => self.item(&bytes[..1], &[]),
            -4096..4096 => self.item(&[0xc0 | bytes[1] & 0x1f], &bytes[..1]),
            _ if i32::try_from(number).is_ok() => self.item(&[0xf3], &bytes[..4]),
            _ => self.item(&[0xf4], &bytes),
        }
    }

    fn string(&mut self, string: &[u8]) {
        let [low, second, third, high] = (string.len() as u32).to_le_bytes();
        match string.len() {
            0..64 => self.item(&[0x80 | low], string),
            64..4096 => self.item(&[0xe0 | second, low], string),
            _ => self.item(&[0xf0, low, second, third, high], string),
        }
    }

    fn item(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        // The size again, to be read backwards: the top bit says that more lies to the left.
        let size = head.len() + body.len();
        let is_padded = self.pads && is_disputed_size(size);
        self.has_padded |= is_padded;
        let width = back_length_bytes(size) + usize::from(is_padded);
        for place in (0..width).rev() {
            let more = if place + 1 < width { 0x80 } else { 0 };
            self.bytes.push((size >> (7 * place)) as u8 & 0x7f | more);
        }
        self.count += 1;
    }
}
