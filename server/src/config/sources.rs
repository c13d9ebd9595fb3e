//! Gathers settings from the file, then `FOREBAY_*` variables, then flags; the later source wins.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, value_parser};

use super::foreign::{self, FIXED, Verdict};
use super::{Config, SETTINGS, Setting};
use crate::resp::words;

const VARIABLE_PREFIX: &str = "FOREBAY_";
const INCLUDE_DEPTH_MAX: usize = 16;

/// The settings to start with.
#[derive(Default)]
pub struct Loaded {
    /// Their values.
    pub config: Config,
    /// The configuration file, if there was one.
    pub file: Option<PathBuf>,
    /// Directives and variables that were skipped, to be logged once there is a log.
    pub ignored: Vec<String>,
}

/// The daemon's command line: a flag and a variable for each setting.
pub fn command_line() -> clap::Command {
    let defaults = Config::default();
    let flag = |name: &'static str| {
        Arg::new(name).long(name).action(ArgAction::Set).allow_negative_numbers(true)
    };
    let settings = SETTINGS.iter().map(|setting| {
        let help = match setting.describe(&defaults).as_str() {
            "" => setting.help.to_owned(),
            default => format!("{} [default: {default}]", setting.help),
        };
        let values_max = if setting.is_list() { 16 } else { 1 };
        flag(setting.name)
            .value_name(setting.placeholder)
            .num_args(1..=values_max)
            .help(help)
            .env(variable(setting.name))
            .hide_env_values(true)
    });
    let file = Arg::new("file")
        .value_name("CONFIG_FILE")
        .value_parser(value_parser!(PathBuf))
        .env(variable("config"))
        .help(
            "A file in the syntax of redis.conf. Variables override it, and flags override both.",
        );
    clap::Command::new("forebay")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .args_override_self(true)
        .arg(file)
        .args(settings)
        .args(FIXED.iter().map(|(name, _)| flag(name).num_args(1..).hide(true)))
}

fn variable(setting: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", setting.to_uppercase().replace('-', "_"))
}

/// The variables that look like settings and are none, such as a misspelt password.
fn stray_variables() -> impl Iterator<Item = String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| {
        let mut known = SETTINGS.iter().map(|setting| setting.name).chain(["config"]);
        name.starts_with(VARIABLE_PREFIX) && !known.any(|setting| variable(setting) == *name)
    })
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
        // Templates leave variables empty, which must not clear the file's password. Kubernetes
        // sets FOREBAY_PORT to a URL wherever a service is named forebay.
        let is_accidental = value.is_empty() || (name == "port" && value.starts_with("tcp://"));
        if !(is_accidental && matches.value_source(name) == Some(ValueSource::EnvVariable)) {
            loaded.apply(name, &value)?;
        }
    }
    loaded.ignored.extend(stray_variables());
    let config = &mut loaded.config;
    if let Some(file) = &config.password_file {
        ensure!(
            config.password.is_none(),
            "requirepass and requirepass-file are both set; keep one"
        );
        let text = read_text(file)?;
        let password = text.lines().next().filter(|line| !line.is_empty());
        let password = password
            .with_context(|| format!("{} has no password on its first line", file.display()))?;
        config.password = Some(password.into());
    }
    config.resolve();
    Ok(loaded)
}

/// Reads a text file, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

impl Loaded {
    fn read_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(
            depth < INCLUDE_DEPTH_MAX,
            "includes are nested more than {INCLUDE_DEPTH_MAX} deep"
        );
        for (index, line) in read_text(path)?.lines().enumerate() {
            self.read_line(line, depth)
                .with_context(|| format!("{} line {}", path.display(), index + 1))?;
        }
        Ok(())
    }

    /// Errors never quote the line, which may hold a password.
    fn read_line(&mut self, line: &str, depth: usize) -> Result<()> {
        if line.trim_start().starts_with('#') {
            return Ok(());
        }
        let words = words::split(line.as_bytes()).context("unbalanced quotes")?;
        let words: Vec<String> =
            words.into_iter().map(String::from_utf8).collect::<Result<_, _>>()?;
        let Some((name, values)) = words.split_first() else {
            return Ok(());
        };
        let name = name.to_lowercase();
        ensure!(!values.is_empty(), "{name:?} needs a value");
        let takes_one = Setting::find(&name).is_some_and(|setting| !setting.is_list());
        ensure!(
            !takes_one || values.len() == 1,
            "{name} takes one value; quote it if it has spaces"
        );
        match name.as_str() {
            "include" => self.read_file(Path::new(&values.join(" ")), depth + 1),
            _ => self.apply(&name, &values.join(" ")),
        }
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some(setting) = Setting::find(name) {
            return (setting.set)(&mut self.config, value)
                .map_err(|reason| anyhow!("{name}: {reason}"));
        }
        match foreign::judge(name, value) {
            Verdict::Satisfied => {}
            Verdict::Ignored => self.ignored.push(name.into()),
            Verdict::Refused(reason) => bail!(
                "{name} is not supported, and starting without it would be less safe: {reason}"
            ),
            Verdict::Unknown => bail!("unknown directive {name:?}"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_with(file: &str, flags: &[&str]) -> Result<Loaded, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("forebay.conf");
        fs::write(&path, file).unwrap();
        let matches =
            command_line().get_matches_from([&["forebay", path.to_str().unwrap()], flags].concat());
        load(&matches).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let file = "\u{feff}# it's a comment\r\n\r\n  PORT 7000\r\nrequirepass \"a b\"\r\n\
                    bind 10.0.0.1 -::1\r\n";
        let config = load_with(file, &[]).unwrap().config;
        assert_eq!(
            (config.port, config.password.as_deref(), config.bind.len()),
            (7000, Some("a b"), 2)
        );
    }

    #[test]
    fn flags_override_the_file() {
        let flags = ["--port", "1", "--port", "2", "--slowlog-log-slower-than", "-1"];
        let config = load_with("port 7000\nmaxmemory 64mb", &flags).unwrap().config;
        assert_eq!((config.port, config.slowlog_micros, config.memory_budget()), (2, -1, 64 << 20));
    }

    #[test]
    fn inert_directives_are_reported() {
        let loaded =
            load_with("appendonly yes\nsave 60 1\nhz 10\ncluster-enabled no", &[]).unwrap();
        let directives = loaded.ignored.iter().filter(|name| !name.starts_with(VARIABLE_PREFIX));
        assert_eq!(directives.collect::<Vec<_>>(), ["save", "hz"]);
    }

    #[test]
    fn protective_unknown_and_malformed_directives_stop_the_start() {
        for (file, expected) in [
            ("\nrename-command FLUSHALL \"\"", "line 2: rename-command is not supported"),
            ("replicaof 10.0.0.1 6379", "there is no replication"),
            ("requirpass hunter2", "unknown directive \"requirpass\""),
            ("requirepass hunter2 more", "takes one value"),
            ("requirepass", "needs a value"),
            ("maxmemory lots", "maxmemory: argument must be a memory value"),
        ] {
            let error = load_with(file, &[]).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn every_default_reads_back() {
        let mut config = Config::default();
        for setting in SETTINGS {
            let shown = (setting.get)(&config);
            assert_eq!((setting.set)(&mut config, &shown), Ok(()), "{}", setting.name);
            assert_eq!((setting.get)(&config), shown);
        }
    }
}
