//! The client's side of RESP2.

mod client;
mod reply;

pub use client::{Client, Endpoint};
pub use reply::{ErrorReply, Leaf, Parser, Reply};

/// Appends the line that opens an array (`*`) or a bulk string (`$`).
pub fn write_header(output: &mut Vec<u8>, marker: u8, length: usize) {
    output.push(marker);
    output.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    output.extend_from_slice(b"\r\n");
}

/// Appends one bulk string made of `parts`.
pub fn write_bulk(output: &mut Vec<u8>, parts: &[&[u8]]) {
    write_header(output, b'$', parts.iter().map(|part| part.len()).sum());
    for part in parts {
        output.extend_from_slice(part);
    }
    output.extend_from_slice(b"\r\n");
}
