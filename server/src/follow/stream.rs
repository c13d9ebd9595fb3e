//! Reads the commands that follow a dump, and applies them in batches.
//!
//! A batch ends only between two *units*: single commands, or all from a MULTI to its EXEC. A unit that
//! the link has not received whole is not applied, and the position stays before it.

use std::io::{self, BufRead, ErrorKind, Read};

use super::apply::{Applier, Ending};
use super::backlog::Receiver;
use super::position::Position;
use crate::command::replay::{Queue, TOO_LARGE};
use crate::resp::number::parse_integer;
use crate::resp::{Args, Requests};
use crate::state::CUTOVER_CHANNEL;
use crate::tuning::{
    APPLIED_BYTES_MAX, APPLIED_COMMANDS_MAX, MEMORY_STEP_BYTES, SPOOLED_BYTES_MIN,
};

const LINE_BYTES_MAX: u64 = 32;
/// What an argument takes beside its bytes.
const ARGUMENT_BYTES: u64 = 8;

/// Commands that are applied together or not at all.
#[derive(Default)]
struct Unit {
    commands: Queue,
    /// Its length in the source's history.
    bytes: u64,
    /// Whether it has the token of a cutover.
    hands_over: bool,
}

impl Applier {
    /// Applies the commands up to the backlog's next sign or its end.
    pub(super) fn apply_commands(&mut self, backlog: &mut Receiver) -> Result<(), Ending> {
        let (mut batch, mut count, mut bytes) = (Vec::new(), 0, 0);
        loop {
            let unit = match self.read_unit(backlog) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => None,
                unit => Some(unit?),
            };
            let (is_last, hands_over) =
                (unit.is_none(), unit.as_ref().is_some_and(|it| it.hands_over));
            if let Some(unit) = unit {
                (count, bytes) = (count + unit.commands.len(), bytes + unit.bytes);
                batch.push(unit.commands);
            }
            let is_idle = is_last || hands_over || backlog.is_drained();
            if is_idle || count >= APPLIED_COMMANDS_MAX || bytes >= APPLIED_BYTES_MAX {
                self.apply_batch(
                    &std::mem::take(&mut batch),
                    std::mem::take(&mut bytes),
                    backlog.new_history.take(),
                    hands_over,
                )?;
                count = 0;
                if is_idle { self.sync() } else { self.sync_if_due() }?;
            }
            if hands_over {
                return Err(Ending::Cutover);
            } else if is_last {
                return Ok(());
            }
        }
    }

    fn apply_batch(
        &mut self,
        batch: &[Queue],
        bytes: u64,
        new_history: Option<String>,
        hands_over: bool,
    ) -> Result<(), Ending> {
        let Some(before) = self.position.clone().filter(|_| bytes > 0 || new_history.is_some())
        else {
            return Ok(());
        };
        let before = Position {
            history: new_history.unwrap_or(before.history),
            offset: before.offset + bytes,
            is_final: hands_over,
            ..before
        };
        self.position = Some(self.transact(bytes, |cx| {
            let mut position = before.clone();
            position.selection.apply(cx, batch)?;
            Ok(position.store(cx.txn).map(|()| position)?)
        })?);
        Ok(())
    }

    fn read_unit(&mut self, backlog: &mut Receiver) -> io::Result<Unit> {
        let (mut unit, mut is_open, mut request) = (Unit::default(), false, Requests::default());
        loop {
            request.clear();
            unit.bytes += self.read_request(backlog, &mut request)?;
            let Some(args) = request.get(0).filter(|args| !args.is_empty()) else { continue };
            match &*args.keyword(0) {
                name @ (b"multi" | b"exec") => is_open = name == b"multi",
                // The link acknowledges whatever is durable without being asked.
                b"ping" | b"replconf" => {}
                b"publish" if args.get(1) == Some(CUTOVER_CHANNEL.as_bytes()) => {
                    unit.hands_over |= args.get(2) == Some(self.source.token.as_bytes())
                }
                _ => self.add(&mut unit.commands, args),
            }
            if !is_open {
                return Ok(unit);
            }
        }
    }

    /// A transaction of any size waits on disk for its end, as a client's does.
    fn add(&self, commands: &mut Queue, args: Args) {
        if commands.latest_bytes() >= SPOOLED_BYTES_MIN {
            self.server.engine.block_on(commands.spool(&self.server.spooler));
        }
        commands.push(args, false, true);
    }

    /// Reads one command, and returns its length on the wire. Of one that is too large, only the name
    /// and the first key are kept.
    fn read_request(&self, input: &mut Receiver, request: &mut Requests) -> io::Result<u64> {
        let bytes_max = self.server.config().limits(true, u64::MAX).request_bytes as u64;
        let (count, mut wire_bytes) = read_length(input, b'*')?;
        let mut kept_bytes = 0;
        for _ in 0..count {
            let (len, line_bytes) = read_length(input, b'$')?;
            (wire_bytes, kept_bytes) =
                (wire_bytes + line_bytes + len + 2, kept_bytes + len + ARGUMENT_BYTES);
            if kept_bytes > bytes_max {
                io::copy(&mut input.take(len), &mut io::sink())?;
            } else {
                if len as usize >= MEMORY_STEP_BYTES {
                    self.server.engine.block_on(self.server.engine.announce_memory(len as usize));
                }
                request.read_argument(input, len as usize)?;
            }
            input.read_exact(&mut [0; 2])?;
        }
        request.end_request();
        if kept_bytes > bytes_max {
            let whole = std::mem::take(request);
            let start = whole.iter().flat_map(|args| args.iter().take(2));
            [TOO_LARGE]
                .into_iter()
                .chain(start)
                .chain([&[][..]])
                .for_each(|it| request.push_argument(it));
            request.end_request();
        }
        Ok(wire_bytes)
    }
}

/// Reads a line such as `$5`, and returns its number and its own length.
fn read_length(input: &mut Receiver, marker: u8) -> io::Result<(u64, u64)> {
    let mut line = Vec::with_capacity(LINE_BYTES_MAX as usize);
    let bytes = input.take(LINE_BYTES_MAX).read_until(b'\n', &mut line)? as u64;
    let number =
        line.strip_prefix(&[marker]).and_then(|rest| parse_integer(rest.strip_suffix(b"\r\n")?));
    match number.and_then(|number| u64::try_from(number).ok()) {
        Some(number) => Ok((number, bytes)),
        None if bytes < LINE_BYTES_MAX && !line.ends_with(b"\n") => {
            Err(ErrorKind::UnexpectedEof.into())
        }
        None => Err(io::Error::other(format!("\"{}\" is not RESP", line.escape_ascii()))),
    }
}
