//! Gathers settings from the file, then `FOREBAY_*` variables, then flags; the later source wins.

mod file;
mod flags;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;

pub use file::read_unmarked;
pub use flags::{command_line, join_lists};

use super::foreign::{self, FIXED, RedisNames, Verdict};
use super::{Config, SETTINGS, Setting};
use flags::{setting_of_flag, unknown_variables};

/// The settings to start with.
#[derive(Default)]
pub struct Loaded {
    /// Their values.
    pub config: Config,
    /// The configuration file, if there was one.
    pub file: Option<PathBuf>,
    /// Directives and variables that were skipped, to be logged once there is a log.
    pub ignored: Vec<String>,
    /// What happens in place of what was asked for, to be logged likewise.
    pub substituted: Vec<String>,
    /// The files that Redis would look for in the data directory.
    pub redis_names: RedisNames,
}

/// Reads every source that a parsed [`command_line`] names.
pub fn load(matches: &ArgMatches) -> Result<Loaded> {
    let mut loaded = Loaded { file: matches.get_one("file").cloned(), ..Loaded::default() };
    if let Some(file) = loaded.file.clone() {
        loaded.read_file(&file, 0)?;
    }
    for name in
        SETTINGS.iter().map(|setting| setting.name).chain(FIXED.iter().map(|(name, _)| *name))
    {
        let Some(words) = matches.get_many::<String>(name) else {
            continue;
        };
        let value = words.cloned().collect::<Vec<_>>().join(" ");
        let source = matches.value_source(name);
        // In `--requirepass $UNSET --port=1`, the second flag would become the password.
        let took_a_flag =
            source == Some(ValueSource::CommandLine) && setting_of_flag(&value).is_some();
        ensure!(!took_a_flag, "--{name} needs a value");
        // Templates leave variables empty, which must not clear the file's password. Kubernetes
        // sets FOREBAY_PORT to a URL wherever a service is named forebay.
        let is_accidental = value.is_empty() || (name == "port" && value.starts_with("tcp://"));
        if !(is_accidental && source == Some(ValueSource::EnvVariable)) {
            loaded.apply(name, &value)?;
        }
    }
    loaded.ignored.extend(unknown_variables());
    let config = &mut loaded.config;
    if let Some(file) = &config.password_file {
        ensure!(
            config.password.is_none(),
            "requirepass and requirepass-file are both set; keep one"
        );
        config.password = Some(read_password(file)?);
    }
    config.check_group()?;
    config.resolve();
    Ok(loaded)
}

/// The first line of `requirepass-file`.
pub fn read_password(file: &Path) -> Result<String> {
    let text = String::from_utf8(read_unmarked(file)?)
        .with_context(|| format!("{} is not UTF-8 text", file.display()))?;
    let password = text.lines().next().filter(|line| !line.is_empty());
    let password = password
        .with_context(|| format!("{} has no password on its first line", file.display()))?;
    Ok(password.into())
}

impl Loaded {
    fn apply(&mut self, name: &str, value: &str) -> Result<()> {
        if name == "appendfsync" && value.eq_ignore_ascii_case("no") {
            self.substituted.push("appendfsync no is read as everysec, which is safer".into());
            return self.apply(name, "everysec");
        }
        if let Some(setting) = Setting::find(name) {
            return (setting.set)(&mut self.config, value)
                .map_err(|reason| anyhow!("{name}: {reason}"));
        }
        self.redis_names.note(name, value);
        match foreign::judge(name, value) {
            Verdict::Satisfied => {}
            Verdict::Ignored => self.ignored.push(name.into()),
            Verdict::Noticeable(instead) => {
                self.substituted.push(format!("{name} has no effect: {instead}"))
            }
            Verdict::Refused(reason) => bail!(
                "{name} is not supported, and starting without it would be less safe: {reason}"
            ),
            Verdict::Unknown => bail!("unknown directive {name:?}"),
        }
        Ok(())
    }
}
