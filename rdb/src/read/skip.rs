//! Skips the parts of a file that forebay has no use for.

use super::Family;
use super::input::Input;
use crate::format::opcode;
use crate::{Cause, Error, Event};

/// Skips what follows `opcode`, and describes it if a user might miss it.
pub fn annotation(
    input: &mut Input,
    family: Family,
    opcode: u8,
) -> Result<Option<Event<'static>>, Error> {
    match opcode {
        opcode::AUX => {
            // Redis 7 renamed the field. A plain dump has it too, with the value 0.
            let name = input.string()?;
            let (marks_log, is_db) =
                (matches!(name, b"aof-base" | b"aof-preamble"), name == b"repl-stream-db");
            match input.string()? {
                value if marks_log && value != b"0" => {
                    return Err(Cause::AppendOnly.at(input.offset()));
                }
                value if is_db => {
                    return Ok(str::from_utf8(value)
                        .ok()
                        .and_then(|it| it.parse().ok())
                        .map(Event::StreamDb));
                }
                _ => {}
            }
        }
        opcode::FREQUENCY => drop(input.byte()?),
        opcode::IDLE => lengths(input, 1)?,
        opcode::RESIZE_DB => lengths(input, 2)?,
        opcode::SLOT_INFO => lengths(input, 3)?,
        opcode::MODULE_AUX => {
            module_value(input)?;
            return Ok(Some(Event::Ignored("a module's own state")));
        }
        opcode::KEY_META_OR_SLOT_IMPORT if family == Family::Redis => {
            for _ in 0..input.length()? {
                let _class = input.array::<4>()?;
                module_items(input)?;
            }
            return Ok(Some(Event::Ignored("a module's note on a key")));
        }
        opcode::KEY_META_OR_SLOT_IMPORT => {
            let _job = input.string()?;
            for _ in 0..input.length()? {
                lengths(input, 2)?;
            }
            return Ok(Some(Event::Ignored(
                "an unfinished slot migration, whose keys may be incomplete",
            )));
        }
        _ => return Err(Cause::UnknownType(opcode).at(input.offset() - 1)),
    }
    Ok(None)
}

fn lengths(input: &mut Input, count: usize) -> Result<(), Error> {
    (0..count).try_for_each(|_| input.length().map(drop))
}

/// Skips a module's value and returns the name of its type.
pub fn module_value(input: &mut Input) -> Result<String, Error> {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    // Nine characters of 6 bits each, then 10 bits of version.
    let id = input.length()?;
    module_items(input)?;
    Ok((1..=9).map(|place| char::from(ALPHABET[(id >> (64 - 6 * place)) as usize % 64])).collect())
}

fn module_items(input: &mut Input) -> Result<(), Error> {
    loop {
        match input.length()? {
            0 => return Ok(()),
            1 | 2 => lengths(input, 1)?,
            3 => drop(input.array::<4>()?),
            4 => drop(input.array::<8>()?),
            5 => drop(input.string()?),
            _ => return Err(input.malformed("a module's item has an unknown type")),
        }
    }
}

/// Skips one of Redis 8.8's sparse arrays.
pub fn array(input: &mut Input) -> Result<(), Error> {
    let len = input.length()?;
    let has_cursor = input.length()? == 1;
    lengths(input, has_cursor.into())?;
    for _ in 0..len {
        let _index = input.length()?;
        match input.length()? {
            0 | 3 => drop(input.string()?),
            1 | 2 => drop(input.array::<8>()?),
            _ => return Err(input.malformed("an array's item has an unknown type")),
        }
    }
    Ok(())
}
