//! The users that `user` lines or an `aclfile` define.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{ByName, DEFAULT, Row, User, Users};
use crate::config::{Config, read_unmarked};

pub(super) fn define(config: &Config, rows: &[Row]) -> Result<ByName> {
    let mut users = ByName::new();
    if let Some(path) = &config.acl_file {
        ensure!(config.user_lines.is_empty(), "aclfile and user lines are both set; keep one");
        for (index, line) in read_unmarked(path)?.split(|&byte| byte == b'\n').enumerate() {
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            match Vec::from_iter(words).split_first() {
                None | Some(([b'#', ..], _)) => Ok(()),
                Some((first, words)) if first.eq_ignore_ascii_case(b"user") => {
                    add(&mut users, words, config, rows)
                }
                Some(_) => {
                    Err(anyhow!("a line should start with user keyword followed by the username"))
                }
            }
            .with_context(|| format!("{}:{}", path.display(), index + 1))?;
        }
    }
    for words in &config.user_lines {
        add(&mut users, &Vec::from_iter(words.iter().map(String::as_bytes)), config, rows)?;
    }
    let default =
        users.entry(DEFAULT.into()).or_insert_with(|| User::unrestricted(DEFAULT, rows).into());
    // Redis lets a rule win over `requirepass`, and writes such a rule by itself. That must not leave
    // a server open to which a password was given.
    if config.password.is_some() && default.needs_no_password() {
        *default = Arc::new(default.with_password(config.password.as_deref()));
    } else if config.password.as_ref().is_some_and(|it| !default.accepts(it.as_bytes())) {
        tracing::warn!("requirepass has no effect, since a `user default` line takes its place");
    }
    Ok(users)
}

/// Errors quote no rule that may hold a password.
fn add(users: &mut ByName, words: &[&[u8]], config: &Config, rows: &[Row]) -> Result<()> {
    let (&name, rules) = words.split_first().context("user needs a name")?;
    let (shown, opens) = (name.escape_ascii(), config.has_all_channels);
    let new = User::new(name, rows, opens).context("a user's name cannot contain spaces")?;
    let user = new.changed(rules.iter().copied(), rows, opens).map_err(
        |(rule, error)| match rule[..] {
            [b'+' | b'-' | b'~' | b'%' | b'&', ..] => {
                anyhow!("user '{shown}', rule '{}': {error}", rule.escape_ascii())
            }
            _ => anyhow!("user '{shown}': {error}"),
        },
    )?;
    if users.insert(user.name.clone(), Arc::new(user)).is_some() {
        bail!("Duplicate user '{shown}' found");
    }
    Ok(())
}

impl Users {
    /// Replaces the file with these users, which are then the ones that the settings define.
    pub fn save(&mut self, path: &Path) -> std::io::Result<()> {
        let path = std::fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&Vec::from_iter(
            self.iter().flat_map(|user| [user.line(), vec![b'\n']]).flatten(),
        ))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        std::fs::File::open(folder)?.sync_all()?;
        self.changed = self.iter().map(|user| (user.name.clone(), Arc::clone(user))).collect();
        (self.configured, self.overridden) = (Arc::new(self.changed.clone()), None);
        Ok(())
    }
}
