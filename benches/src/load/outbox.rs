//! A connection's unsent bytes. Large payloads go to the kernel straight from their pool.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::TcpStream;

use crate::resp::{write_bulk, write_header};

/// Below this, a copy costs less than another entry in a vectored write.
const BORROW_BYTES_MIN: usize = 2048;
const SLICES_MAX: usize = 64;

#[derive(Default)]
pub struct Outbox<'a> {
    pub encoded: Vec<u8>,
    /// Bodies, each with the position in `encoded` before which it belongs.
    borrowed: Vec<(usize, &'a [u8])>,
    sent_bytes: usize,
}

impl<'a> Outbox<'a> {
    pub fn push_payload(&mut self, stamp: &[u8], body: &'a [u8]) {
        if body.len() < BORROW_BYTES_MIN {
            return write_bulk(&mut self.encoded, &[stamp, body]);
        }
        write_header(&mut self.encoded, b'$', stamp.len() + body.len());
        self.encoded.extend_from_slice(stamp);
        self.borrowed.push((self.encoded.len(), body));
        self.encoded.extend_from_slice(b"\r\n");
    }

    /// Writes until all is sent or the socket is full, in which case epoll reports when it is not.
    pub fn flush(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        let borrowed_bytes: usize = self.borrowed.iter().map(|(_, body)| body.len()).sum();
        while self.sent_bytes < self.encoded.len() + borrowed_bytes {
            let (offered, result) = if self.borrowed.is_empty() {
                let rest = &self.encoded[self.sent_bytes..];
                (rest.len(), socket.write(rest))
            } else {
                let mut slices = [IoSlice::new(&[]); SLICES_MAX];
                let (mut count, mut offered) = (0, 0);
                for (slice, part) in slices.iter_mut().zip(self.unsent()) {
                    *slice = IoSlice::new(part);
                    (count, offered) = (count + 1, offered + part.len());
                }
                (offered, socket.write_vectored(&slices[..count]))
            };
            match result {
                Ok(written) => {
                    self.sent_bytes += written;
                    if written < offered {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.encoded.clear();
        self.borrowed.clear();
        self.sent_bytes = 0;
        Ok(())
    }

    fn unsent(&self) -> impl Iterator<Item = &[u8]> {
        let (mut start, mut skip) = (0, self.sent_bytes);
        (self.borrowed.iter().copied())
            .chain([(self.encoded.len(), &[][..])])
            .flat_map(move |(end, body)| {
                [&self.encoded[std::mem::replace(&mut start, end)..end], body]
            })
            .filter_map(move |part| {
                let skipped = skip.min(part.len());
                skip -= skipped;
                (skipped < part.len()).then(|| &part[skipped..])
            })
    }
}
