//! Finds the command that a request names.

use std::ops::Deref;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::arguments::excerpt;
use super::families::FAMILIES;
use super::{Caller, Command, Family, Flags, Outcome, events, permissions};
use crate::acl::{Access, Categories, Row};
use crate::resp::{Args, Failure, Reply};
use crate::state::Event;

/// A row with its place in the table.
pub struct Entry {
    command: Command,
    /// The family that lists it.
    pub family: &'static Family,
    /// Its index among all commands and subcommands, for their counters.
    pub index: usize,
    /// Its subcommands, HELP among them.
    pub subcommands: Vec<Entry>,
    /// What rules such as `+@read` see in it.
    pub categories: Categories,
    /// What it does with its first key, and with the others.
    pub(super) key_access: [Access; 2],
    pub(super) event: Option<Event>,
}

impl Deref for Entry {
    type Target = Command;

    fn deref(&self) -> &Command {
        &self.command
    }
}

impl Entry {
    fn new(command: Command, family: &'static Family, index: usize) -> Entry {
        Entry {
            categories: permissions::categories(&command, family),
            key_access: permissions::key_access(&command),
            event: events::of(&command, family),
            command,
            family,
            index,
            subcommands: Vec::new(),
        }
    }

    /// Whether it has any of these flags.
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// The name without that of its container.
    pub fn short_name(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, name)| name)
    }

    fn subcommand(&self, name: &[u8]) -> Option<&Entry> {
        self.subcommands
            .iter()
            .find(|entry| entry.short_name().as_bytes().eq_ignore_ascii_case(name))
    }
}

struct Table {
    entries: Vec<Entry>,
    by_name: HashMap<u128, usize>,
    rows: usize,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { entries: Vec::new(), by_name: HashMap::default(), rows: 0 };
    for family in FAMILIES {
        family.commands.iter().for_each(|command| table.add(*command, family));
    }
    table
});

impl Table {
    fn add(&mut self, command: Command, family: &'static Family) {
        let container = command.name.split_once('|').map(|(name, _)| self.container(name, family));
        let entry = Entry::new(command, family, self.rows);
        self.rows += 1;
        match container {
            Some(at) => self.entries[at].subcommands.push(entry),
            None => {
                let previous = self.by_name.insert(key_of(command.name), self.entries.len());
                assert!(previous.is_none(), "{} is in the table twice", command.name);
                self.entries.push(entry);
            }
        }
    }

    /// The position of a command with subcommands. It and its HELP need no rows in a family.
    fn container(&mut self, name: &'static str, family: &'static Family) -> usize {
        if !self.by_name.contains_key(&key_of(name)) {
            self.add(
                Command::query(name, -2, help)
                    .doc("subcommand", "Has subcommands, which HELP lists."),
                family,
            );
            // Its subcommands may be of several families.
            self.entries[self.by_name[&key_of(name)]].categories = Categories::SLOW;
        }
        let at = self.by_name[&key_of(name)];
        if self.entries[at].subcommands.is_empty() {
            let command = Command::query(format!("{name}|help").leak(), 2, help)
                .doc("", "Lists the subcommands.");
            self.entries[at].subcommands.push(Entry::new(command, family, self.rows));
            self.rows += 1;
        }
        at
    }
}

fn help(_: &mut Caller, args: Args) -> Outcome {
    let container = find(&args[0]).ok_or(Failure::SYNTAX)?;
    let name = container.name.to_uppercase();
    let mut lines =
        vec![format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:")];
    for entry in &container.subcommands {
        lines
            .extend([entry.usage()[name.len() + 1..].to_owned(), format!("    {}", entry.summary)]);
    }
    Ok(Reply::array(lines.into_iter().map(|line| Reply::Status(line.into()))))
}

/// The commands without their subcommands.
pub fn commands() -> &'static [Entry] {
    &TABLE.entries
}

/// Every command, each followed by its subcommands.
pub fn rows() -> impl Iterator<Item = &'static Entry> {
    commands().iter().flat_map(|entry| [entry].into_iter().chain(&entry.subcommands))
}

/// The same as users' rules see them, by index.
pub fn acl_rows() -> &'static [Row] {
    static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
        let mut entries = Vec::from_iter(rows());
        entries.sort_by_key(|entry| entry.index);
        entries.into_iter().map(|it| Row { name: it.name, categories: it.categories }).collect()
    });
    &ROWS
}

/// Finds a command by its name in any case.
#[inline]
pub fn find(name: &[u8]) -> Option<&'static Entry> {
    let table = &*TABLE;
    let entry = &table.entries[*table.by_name.get(&name_key(name)?)?];
    (entry.name.len() == name.len()).then_some(entry)
}

/// A name in lower case as a number, which is quicker to build and compare than bytes.
#[inline]
fn name_key(name: &[u8]) -> Option<u128> {
    let fold = || name.iter().fold(0, |key, byte| key << 8 | u128::from(byte.to_ascii_lowercase()));
    (name.len() <= size_of::<u128>()).then(fold)
}

fn key_of(name: &str) -> u128 {
    name_key(name.as_bytes()).expect("a command's name has at most 16 bytes")
}

/// Finds a command, or a subcommand by a name such as `client|id`.
pub fn find_row(name: &[u8]) -> Option<&'static Entry> {
    match name.iter().position(|&byte| byte == b'|') {
        Some(bar) => find(&name[..bar])?.subcommand(&name[bar + 1..]),
        None => find(name),
    }
}

/// Why a request matches no row.
#[derive(Clone, Copy)]
pub enum Mismatch {
    /// There is no command of that name.
    Command,
    /// This command has no such subcommand.
    Subcommand(&'static Entry),
    /// This command takes another number of arguments.
    Arity(&'static Entry),
}

impl Mismatch {
    /// The error for the client that sent `args`.
    pub fn failure(self, args: Args) -> Failure {
        const QUOTED_BYTES_MAX: usize = 128;
        match self {
            Mismatch::Arity(entry) => Failure::arity(entry.name),
            Mismatch::Subcommand(container) => {
                let (name, container) = (excerpt(&args[1]), container.name.to_uppercase());
                Failure::err(format_args!("unknown subcommand '{name}'. Try {container} HELP."))
            }
            Mismatch::Command => {
                let mut quoted = String::new();
                for argument in args.skip(1).iter() {
                    let Some(room @ 1..) = QUOTED_BYTES_MAX.checked_sub(quoted.len()) else {
                        break;
                    };
                    quoted += &format!("'{}' ", excerpt(&argument[..argument.len().min(room)]));
                }
                let lead = if quoted.is_empty() { "" } else { ", with args beginning with: " };
                Failure::err(format_args!("unknown command '{}'{lead}{quoted}", excerpt(&args[0])))
            }
        }
    }
}

/// Finds the row for a request, which has at least a name, and checks its arity.
#[inline]
pub fn resolve(args: Args) -> Result<&'static Entry, Mismatch> {
    let mut entry = find(&args[0]).ok_or(Mismatch::Command)?;
    if !entry.subcommands.is_empty() && args.len() > 1 {
        entry = entry.subcommand(&args[1]).ok_or(Mismatch::Subcommand(entry))?;
    }
    if entry.accepts(args.len()) { Ok(entry) } else { Err(Mismatch::Arity(entry)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_documented_and_found_in_any_case() {
        for entry in rows() {
            assert!(entry.summary.ends_with('.'), "{} needs a summary", entry.name);
            let found = find_row(entry.name.to_uppercase().as_bytes());
            assert_eq!(found.map(|found| found.index), Some(entry.index), "{}", entry.name);
        }
        assert_eq!(rows().count(), TABLE.rows);
    }

    /// A connection that needs the lock stops waiting for it when a script is overdue.
    #[test]
    fn no_command_that_is_allowed_during_a_script_needs_the_lock() {
        use crate::command::{Flags, Handler};
        for entry in rows().filter(|entry| entry.is(Flags::ALLOW_BUSY)) {
            assert!(matches!(entry.handler, Handler::Local(_)), "{}", entry.name);
        }
    }
}
