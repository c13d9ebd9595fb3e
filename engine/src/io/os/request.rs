//! The progress of one read.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::file::OsFile;
use crate::io::{Read, ReadDone};

/// The most that one call asks for. It is aligned, and within what Linux moves at once.
const CALL_BYTES_MAX: usize = 1 << 30;

/// A range of a file, widened to an alignment, and how much of it has arrived in a buffer.
pub(super) struct Span {
    /// The file offset of the buffer's first byte.
    start: u64,
    /// Where in the buffer the bytes that were asked for are.
    wanted: Range<usize>,
    alignment: usize,
    filled: usize,
}

impl Span {
    pub(super) fn new(offset: u64, len: usize, alignment: usize) -> Self {
        let skipped = (offset % alignment as u64) as usize;
        Self {
            start: offset - skipped as u64,
            wanted: if len == 0 { 0..0 } else { skipped..skipped + len },
            alignment,
            filled: 0,
        }
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        self.wanted.end.next_multiple_of(self.alignment)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.filled >= self.wanted.end
    }

    /// The file offset and the part of the buffer for the next call.
    pub(super) fn rest(&self) -> (u64, Range<usize>) {
        let end = self.buffer_bytes().min(self.filled + CALL_BYTES_MAX);
        (self.start + self.filled as u64, self.filled..end)
    }

    /// Takes the count that a call returned.
    pub(super) fn advance(&mut self, count: usize) {
        self.filled += count;
        // A direct read stops between sectors only at the end of the file.
        if count == 0 || !count.is_multiple_of(self.alignment) {
            self.wanted = self.wanted.start.min(self.filled)..self.wanted.end.min(self.filled);
        }
    }

    /// What a complete span has read.
    pub(super) fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.wanted.clone()]
    }
}

/// A submitted [`Read`].
pub(super) struct Request {
    pub(super) file: Arc<OsFile>,
    pub(super) span: Span,
    done: ReadDone,
}

impl Request {
    /// Gives `None`, having failed the read, if its file belongs to another kind of disk.
    pub(super) fn new(read: Read) -> Option<Self> {
        let file: Arc<dyn Any + Send + Sync> = read.file;
        let Ok(file) = file.downcast::<OsFile>() else {
            let error = io::Error::new(io::ErrorKind::InvalidInput, "the file is of another disk");
            (read.done)(Err(error));
            return None;
        };
        Some(Self { span: file.span(read.offset, read.len), file, done: read.done })
    }

    /// Reads on this thread, then finishes.
    pub(super) fn run(mut self, buffer: &mut [u8]) {
        let outcome = self.file.fill(&mut self.span, buffer);
        self.finish(outcome.map(|()| &*buffer));
    }

    /// Calls `done` with the buffer of the complete span, or with an error.
    pub(super) fn finish(self, outcome: io::Result<&[u8]>) {
        let bytes = outcome.map(|buffer| self.span.bytes(buffer));
        // The hook has reported a panic. Unwinding further would strand the other reads, and
        // free buffers that the kernel is filling.
        let _ = catch_unwind(AssertUnwindSafe(|| (self.done)(bytes)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_count_continues_unless_it_shows_the_end_of_the_file() {
        let mut span = Span::new(700, 2000, 512);
        assert_eq!(span.rest(), (512, 0..2560));
        span.advance(1024);
        assert!(!span.is_complete());
        assert_eq!(span.rest(), (1536, 1024..2560));
        span.advance(100);
        assert!(span.is_complete());
        assert_eq!(span.bytes(&[0; 2560]).len(), 512 + 1124 - 700);
    }
}
