//! The commands between MULTI and EXEC, of which there may be more than fit in memory.

use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use super::Context;
use super::table::{self, Entry};
use crate::resp::{Args, Failure, Requests};
use crate::spooler::{Block, BlockReader, BlockWriter, Spooler};

/// The commands since MULTI.
#[derive(Default)]
pub(crate) struct Queue {
    spooled: Vec<Spooled>,
    /// What all but the last of those take in memory, and what the requests of all would.
    block_bytes: usize,
    spooled_bytes: usize,
    /// The commands that came after them.
    latest: Requests,
    len: usize,
    /// Whether any of the commands has [`NO_RETRY`](super::Flags::NO_RETRY).
    has_lasting_effects: bool,
    /// Whether any may change or publish anything.
    may_replicate: bool,
    /// Whether a command was refused, so that EXEC must fail.
    is_aborted: bool,
}

/// Some requests: for each the number of its arguments, and those behind their lengths.
struct Spooled {
    /// The spooler's thread sets this.
    blocks: Arc<OnceLock<io::Result<Vec<Block>>>>,
    len: usize,
    bytes: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn has_lasting_effects(&self) -> bool {
        self.has_lasting_effects
    }

    pub fn may_replicate(&self) -> bool {
        self.may_replicate
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    pub fn memory_bytes(&self) -> usize {
        self.all_block_bytes() + self.latest.bytes()
    }

    fn all_block_bytes(&self) -> usize {
        self.block_bytes + self.spooled.last().map_or(0, Spooled::memory_bytes)
    }

    /// The size of all the commands, wherever they are.
    pub fn bytes(&self) -> usize {
        self.spooled_bytes + self.latest.bytes()
    }

    /// What [`Queue::spool`] would move.
    pub fn latest_bytes(&self) -> usize {
        self.latest.bytes()
    }

    /// Drops the commands, and takes no more.
    pub fn abort(&mut self) {
        *self = Queue { is_aborted: true, ..Queue::default() };
    }

    pub fn push(&mut self, args: Args, has_lasting_effects: bool, may_replicate: bool) {
        if !self.is_aborted {
            self.latest.push(args);
            self.len += 1;
            self.has_lasting_effects |= has_lasting_effects;
            self.may_replicate |= may_replicate;
        }
    }

    /// Moves the commands that are in memory to the spooler. The future must end before the next
    /// command comes.
    pub fn spool(&mut self, spooler: &Spooler) -> impl Future<Output = ()> + use<> {
        let (requests, blocks) = (std::mem::take(&mut self.latest), Arc::new(OnceLock::new()));
        let (len, bytes) = (requests.len(), requests.bytes());
        self.block_bytes = self.all_block_bytes();
        self.spooled_bytes += bytes;
        self.spooled.push(Spooled { blocks: blocks.clone(), len, bytes });
        let spooler = spooler.clone();
        async move {
            let own = spooler.clone();
            // A failure shows when the commands are read back.
            _ = spooler.run(move || Ok(blocks.set(store(&requests, &own)))).await;
        }
    }

    /// Calls `run` with each command, until it fails.
    pub fn for_each(
        &self,
        cx: &mut Context,
        mut run: impl FnMut(&mut Context, &'static Entry, Args) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.for_each_request(cx, |cx, args| {
            run(cx, table::resolve(args).map_err(|mismatch| mismatch.failure(args))?, args)
        })
    }

    /// The same for requests that may match no command.
    pub fn for_each_request(
        &self,
        cx: &mut Context,
        mut run: impl FnMut(&mut Context, Args) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut run_all = |cx: &mut Context, requests: &Requests| {
            requests.iter().try_for_each(|args| run(cx, args))
        };
        for spooled in &self.spooled {
            cx.txn.announce_memory(spooled.bytes)?;
            let unreadable = |error| {
                Failure::Line(format!("EXECABORT Transaction cannot be read back: {error}").into())
            };
            run_all(cx, &spooled.load().map_err(unreadable)?)?;
        }
        run_all(cx, &self.latest)
    }
}

fn store(requests: &Requests, spooler: &Spooler) -> io::Result<Vec<Block>> {
    let mut writer = BlockWriter::new(spooler);
    for args in requests.iter() {
        writer.write_all(&(args.len() as u32).to_le_bytes())?;
        for argument in args.iter() {
            writer.write_all(&(argument.len() as u32).to_le_bytes())?;
            writer.write_all(argument)?;
        }
    }
    writer.finish()
}

impl Spooled {
    fn memory_bytes(&self) -> usize {
        let of = |blocks: &io::Result<Vec<Block>>| {
            blocks.iter().flatten().map(Block::memory_bytes).sum()
        };
        self.blocks.get().map_or(self.bytes, of)
    }

    fn load(&self) -> io::Result<Requests> {
        let blocks = self.blocks.get().ok_or(io::ErrorKind::Interrupted)?;
        let blocks = blocks.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let (mut reader, mut requests) = (BlockReader::new(blocks), Requests::default());
        let number = |reader: &mut BlockReader| {
            let mut bytes = [0; size_of::<u32>()];
            reader.read_exact(&mut bytes).map(|()| u32::from_le_bytes(bytes) as usize)
        };
        for _ in 0..self.len {
            for _ in 0..number(&mut reader)? {
                let len = number(&mut reader)?;
                requests.read_argument(&mut reader, len)?;
            }
            requests.end_request();
        }
        Ok(requests)
    }
}
