//! One set of permissions: commands, keys and channels. A request must fit one such set whole.

use bytes::Bytes;
use forebay_engine::glob;

use super::category::is_absent_command;
use super::rules::is_word;
use super::{Categories, Row, RuleError};

bitflags::bitflags! {
    /// What is done with a key. With neither, only its existence or size is shown, which either allows.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Its contents are shown or copied.
        const READ = 1;
        /// It is changed.
        const WRITE = 1 << 1;
    }
}

/// What a request needs beside its command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need<'a> {
    /// To use a key.
    Key(&'a [u8], Access),
    /// To read the keys that a pattern names, which may be any, for this option of SORT.
    AllKeys(&'static str),
    /// To use a channel.
    Channel(&'a [u8]),
    /// To listen to a pattern of channels, which a rule must give word for word.
    Pattern(&'a [u8]),
}

/// What a user lacks. One that sorts later has got further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    /// The command.
    Command,
    /// The need at this index.
    Need(usize),
}

/// The commands, keys and channels that one set of rules allows.
#[derive(Clone, PartialEq)]
pub struct Selector {
    /// For each row, whether it is allowed.
    allowed: Vec<bool>,
    /// Rows that are allowed only with this first argument, as in `+select|0`.
    first_arguments: Vec<(usize, Bytes)>,
    /// The rules that have led to those, from `+@all` or `-@all` on.
    command_rules: Vec<Bytes>,
    keys: Vec<(Bytes, Access)>,
    channels: Vec<Bytes>,
}

const ANY: &[u8] = b"*";

impl Selector {
    /// One that allows nothing, or else every channel.
    pub(super) fn new(rows: &[Row], has_all_channels: bool) -> Selector {
        Selector {
            allowed: vec![false; rows.len()],
            first_arguments: Vec::new(),
            command_rules: vec!["-@all".into()],
            keys: Vec::new(),
            channels: Vec::from_iter(has_all_channels.then(|| ANY.into())),
        }
    }

    fn has_all_keys(&self, access: Access) -> bool {
        self.keys.iter().any(|(pattern, allowed)| pattern == ANY && allowed.contains(access))
    }

    fn has_all_channels(&self) -> bool {
        self.channels.iter().any(|pattern| pattern == ANY)
    }

    pub(super) fn allows_everything(&self) -> bool {
        self.has_all_keys(Access::all())
            && self.has_all_channels()
            && !self.allowed.contains(&false)
    }

    pub(super) fn check(
        &self,
        row: usize,
        first_argument: &[u8],
        needs: &[Need],
    ) -> Result<(), Denial> {
        let is_excepted = |(of, argument): &(usize, Bytes)| {
            *of == row && argument.eq_ignore_ascii_case(first_argument)
        };
        if !self.allowed[row] && !self.first_arguments.iter().any(is_excepted) {
            return Err(Denial::Command);
        }
        needs.iter().position(|&need| !self.meets(need)).map_or(Ok(()), |at| Err(Denial::Need(at)))
    }

    pub(super) fn meets(&self, need: Need) -> bool {
        match need {
            Need::Key(key, access) => (self.keys.iter())
                .any(|(pattern, allowed)| allowed.contains(access) && matches(pattern, key)),
            Need::AllKeys(_) => self.has_all_keys(Access::READ),
            Need::Channel(name) => self.channels.iter().any(|pattern| matches(pattern, name)),
            Need::Pattern(given) => self.channels.iter().any(|it| it == ANY || it == given),
        }
    }

    pub(super) fn apply(&mut self, rule: &[u8], rows: &[Row]) -> Result<(), RuleError> {
        if !is_word(rule) {
            return Err(RuleError::Syntax);
        }
        match (&rule.to_ascii_lowercase()[..], rule) {
            (b"allkeys" | b"~*", _) => self.keys = vec![(ANY.into(), Access::all())],
            (b"resetkeys", _) => self.keys.clear(),
            (b"allchannels" | b"&*", _) => self.channels = vec![ANY.into()],
            (b"resetchannels", _) => self.channels.clear(),
            (b"allcommands" | b"+@all", _) => self.reset_commands(true),
            (b"nocommands" | b"-@all", _) => self.reset_commands(false),
            (_, [b'~', pattern @ ..]) => self.add_keys(pattern, Access::all())?,
            (_, [b'%', rest @ ..]) => {
                let (access, pattern) = parse_access(rest).ok_or(RuleError::Syntax)?;
                self.add_keys(pattern, access)?;
            }
            (_, [b'&', ..]) if self.has_all_channels() => return Err(RuleError::AfterAllChannels),
            (_, [b'&', pattern @ ..]) if self.channels.iter().any(|it| it == pattern) => {}
            (_, [b'&', pattern @ ..]) => self.channels.push(Bytes::copy_from_slice(pattern)),
            (lower @ [sign @ (b'+' | b'-'), name @ ..], _) => {
                self.set_commands(name, *sign == b'+', rows)?;
                // A rule voids the earlier ones about the same name, and about its subcommands.
                let is_void =
                    |old: &Bytes| matches!(old[1..].strip_prefix(name), Some([] | [b'|', ..]));
                self.command_rules.retain(|old| !is_void(old));
                self.command_rules.push(Bytes::copy_from_slice(lower));
            }
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, pattern: &[u8], access: Access) -> Result<(), RuleError> {
        if self.has_all_keys(Access::all()) {
            return Err(RuleError::AfterAllKeys);
        }
        match self.keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, allowed)) => *allowed |= access,
            None => self.keys.push((Bytes::copy_from_slice(pattern), access)),
        }
        // No pattern may follow this one, also when the rules are read back.
        if self.has_all_keys(Access::all()) {
            self.keys.retain(|(pattern, _)| pattern == ANY);
        }
        Ok(())
    }

    fn reset_commands(&mut self, allows: bool) {
        self.allowed.fill(allows);
        self.first_arguments.clear();
        self.command_rules = vec![if allows { "+@all" } else { "-@all" }.into()];
    }

    fn set_commands(&mut self, name: &[u8], allows: bool, rows: &[Row]) -> Result<(), RuleError> {
        let category = name.strip_prefix(b"@").map(Categories::named);
        let category = category.map(|named| named.ok_or(RuleError::UnknownName)).transpose()?;
        let is_named =
            |row: &Row| category.map_or(row.is_under(name), |it| row.categories.intersects(it));
        if category.is_none() && !rows.iter().any(is_named) && !is_absent_command(name) {
            return self.allow_first_argument(name, allows, rows);
        }
        for (row, allowed) in rows.iter().zip(&mut self.allowed) {
            *allowed = if is_named(row) { allows } else { *allowed };
        }
        self.first_arguments.retain(|(row, _)| !is_named(&rows[*row]));
        Ok(())
    }

    fn allow_first_argument(
        &mut self,
        name: &[u8],
        allows: bool,
        rows: &[Row],
    ) -> Result<(), RuleError> {
        let bar = name.iter().rposition(|&byte| byte == b'|').filter(|_| allows);
        let (command, argument) =
            bar.map(|at| (&name[..at], &name[at + 1..])).ok_or(RuleError::UnknownName)?;
        let mut named = (0..rows.len()).filter(|&row| rows[row].is_under(command));
        match (named.next(), named.next()) {
            (Some(_), None) if command.contains(&b'|') => Err(RuleError::ArgumentOfSubcommand),
            (Some(_), None) if argument.is_empty() => Err(RuleError::Syntax),
            (Some(row), None) => {
                let exception = (row, Bytes::copy_from_slice(argument));
                self.first_arguments.retain(|known| *known != exception);
                self.first_arguments.push(exception);
                Ok(())
            }
            _ => Err(RuleError::UnknownName),
        }
    }

    /// The rules that give it its commands.
    pub fn command_rules(&self) -> Vec<Vec<u8>> {
        self.command_rules.iter().map(|rule| rule.to_vec()).collect()
    }

    /// The same for its keys.
    pub fn key_rules(&self) -> Vec<Vec<u8>> {
        let sign = |access| match access {
            Access::READ => &b"%R~"[..],
            Access::WRITE => b"%W~",
            _ => b"~",
        };
        self.keys.iter().map(|(pattern, access)| [sign(*access), pattern].concat()).collect()
    }

    /// The same for its channels.
    pub fn channel_rules(&self) -> Vec<Vec<u8>> {
        self.channels.iter().map(|pattern| [b"&", &pattern[..]].concat()).collect()
    }

    /// Rules that make this selector of a new one, whatever channels that has.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let reset = Vec::from_iter((!self.has_all_channels()).then(|| b"resetchannels".to_vec()));
        [self.key_rules(), reset, self.channel_rules(), self.command_rules()].concat()
    }
}

fn matches(pattern: &[u8], name: &[u8]) -> bool {
    pattern == ANY || glob::matches(pattern, name)
}

/// Reads `R~pattern`, `W~pattern` or `RW~pattern`.
fn parse_access(text: &[u8]) -> Option<(Access, &[u8])> {
    let tilde = text.iter().position(|&byte| byte == b'~').unwrap_or(text.len());
    let access = text[..tilde].iter().map(|letter| match letter {
        b'R' | b'r' => Some(Access::READ),
        b'W' | b'w' => Some(Access::WRITE),
        _ => None,
    });
    let access = access.collect::<Option<Access>>().filter(|access| !access.is_empty())?;
    Some((access, text.get(tilde + 1..).unwrap_or_default()))
}
