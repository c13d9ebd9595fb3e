//! What the source has sent and the applier has not read yet, in bounded memory.

use std::io::{self, BufRead, Read};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use crate::spooler::{Block, Spooler};
use crate::tuning::{LINK_MEMORY_BYTES_MAX, LINK_PLAIN_BYTES_MAX, SPOOL_BLOCK_BYTES};

/// Says what the bytes that follow are.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Sign {
    /// A dump of the source, as of this offset in this history.
    Dump { history: String, offset: u64 },
    /// The commands after the dump, which has come whole.
    Commands,
}

enum Part {
    Plain(Vec<u8>),
    Spooled(Block),
    Sign(Sign),
    /// The source has gone on under another name for its history. This may come within a command.
    Renamed(String),
}

impl Part {
    fn memory_bytes(&self) -> usize {
        size_of::<Part>()
            + match self {
                Part::Plain(bytes) => bytes.capacity(),
                Part::Spooled(block) => block.memory_bytes(),
                Part::Sign(_) | Part::Renamed(_) => 0,
            }
    }
}

pub(super) fn channel(spooler: Spooler) -> (Sender, Receiver) {
    let ((parts, queue), memory_bytes) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
    let receiver = Receiver {
        queue,
        memory_bytes: Arc::clone(&memory_bytes),
        current: io::Cursor::default(),
        sign: None,
        new_history: None,
    };
    (Sender { parts, memory_bytes, spooler, tail: Vec::new() }, receiver)
}

pub(super) struct Sender {
    parts: mpsc::Sender<Part>,
    memory_bytes: Arc<AtomicUsize>,
    spooler: Spooler,
    /// Gathers a block while the applier is behind.
    tail: Vec<u8>,
}

impl Sender {
    /// Whether it takes more.
    pub fn has_room(&self) -> bool {
        self.memory_bytes.load(Relaxed) < LINK_MEMORY_BYTES_MAX
    }

    /// Adds bytes. If the future is dropped they are still there.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tail.extend_from_slice(bytes);
        while self.is_behind() && self.tail.len() >= SPOOL_BLOCK_BYTES {
            let block = self.spooler.store(self.tail[..SPOOL_BLOCK_BYTES].into(), true).await?;
            self.tail.drain(..SPOOL_BLOCK_BYTES);
            self.send(Part::Spooled(block));
        }
        self.flush_unless_behind();
        Ok(())
    }

    fn is_behind(&self) -> bool {
        self.memory_bytes.load(Relaxed) > LINK_PLAIN_BYTES_MAX
    }

    /// Passes on a part of a block, once the applier is about to need it.
    pub fn flush_unless_behind(&mut self) {
        if !self.is_behind() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.tail.is_empty() {
            let tail = std::mem::take(&mut self.tail);
            self.send(Part::Plain(tail));
        }
    }

    pub fn put_sign(&mut self, sign: Sign) {
        self.flush();
        self.send(Part::Sign(sign));
    }

    pub fn rename(&mut self, history: String) {
        self.flush();
        self.send(Part::Renamed(history));
    }

    /// An applier that has ended takes the link along, so a failure needs no answer.
    fn send(&self, part: Part) {
        self.memory_bytes.fetch_add(part.memory_bytes(), Relaxed);
        _ = self.parts.send(part);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Reads the bytes up to the next [`Sign`], and waits for them as long as the sender lives.
pub(super) struct Receiver {
    queue: mpsc::Receiver<Part>,
    memory_bytes: Arc<AtomicUsize>,
    current: io::Cursor<Vec<u8>>,
    sign: Option<Sign>,
    /// The latest name for the history that has not been taken.
    pub new_history: Option<String>,
}

impl Receiver {
    /// Passes over any bytes before the next sign. `None` if the sender has ended without one.
    pub fn next_sign(&mut self) -> io::Result<Option<Sign>> {
        io::copy(self, &mut io::sink()).map(|_| self.sign.take())
    }

    /// Whether reading would have to wait.
    pub fn is_drained(&self) -> bool {
        self.current.position() == self.current.get_ref().len() as u64
            && self.memory_bytes.load(Relaxed) == 0
    }
}

impl BufRead for Receiver {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.sign.is_none()
            && self.current.fill_buf()?.is_empty()
            && let Ok(part) = self.queue.recv()
        {
            self.memory_bytes.fetch_sub(part.memory_bytes(), Relaxed);
            match part {
                Part::Plain(bytes) => self.current = io::Cursor::new(bytes),
                Part::Spooled(block) => self.current = io::Cursor::new(block.load_now()?),
                Part::Sign(sign) => self.sign = Some(sign),
                Part::Renamed(history) => self.new_history = Some(history),
            }
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.current.consume(amount);
    }
}

impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
