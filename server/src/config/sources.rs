//! Gathers settings from the file, then `FOREBAY_*` variables, then flags; the later source wins.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, value_parser};

use super::foreign::{self, FIXED, RedisNames, Verdict};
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
    /// Values that stand in for the ones given, to be logged likewise.
    pub substituted: Vec<&'static str>,
    /// The files that Redis would look for in the data directory.
    pub redis_names: RedisNames,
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
        flag(setting.name)
            .value_name(setting.placeholder)
            // Otherwise it would be quoted in an error, as an unknown flag.
            .allow_hyphen_values(setting.is_secret())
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

/// Joins each list to its flag, since clap would take an address such as `-::1` for a flag.
pub fn join_lists(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let (mut arguments, mut joined) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(mut argument) = arguments.next() {
        if argument.to_str().and_then(setting_of_flag).is_some_and(Setting::is_list) {
            let is_value = |word: &OsString| {
                !word.as_encoded_bytes().starts_with(b"--") && word != "-h" && word != "-V"
            };
            while let Some(word) = arguments.next_if(is_value) {
                argument.push(if argument.as_encoded_bytes().contains(&b'=') { " " } else { "=" });
                argument.push(word);
            }
        }
        joined.push(argument);
    }
    joined
}

/// The setting that `--name` or `--name=value` names.
fn setting_of_flag(argument: &str) -> Option<&'static Setting> {
    Setting::find(argument.strip_prefix("--")?.split('=').next()?)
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
        let source = matches.value_source(name);
        // As in `--requirepass $UNSET --port=1`.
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
    loaded.ignored.extend(stray_variables());
    let config = &mut loaded.config;
    if let Some(file) = &config.password_file {
        ensure!(
            config.password.is_none(),
            "requirepass and requirepass-file are both set; keep one"
        );
        let text = String::from_utf8(read_unmarked(file)?)
            .with_context(|| format!("{} is not UTF-8 text", file.display()))?;
        let password = text.lines().next().filter(|line| !line.is_empty());
        let password = password
            .with_context(|| format!("{} has no password on its first line", file.display()))?;
        config.password = Some(password.into());
    }
    config.resolve();
    Ok(loaded)
}

/// Reads a file, without the byte-order mark that some editors add.
pub fn read_unmarked(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

/// The files that an `include` names. As in Redis, a pattern may match none.
fn included(pattern: &str) -> Result<Vec<PathBuf>> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![pattern.into()]);
    }
    // glob's own option for hidden files panics at a name that is not UTF-8.
    let is_hidden = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let mut paths = glob::glob(pattern)?.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| !is_hidden(path) || is_hidden(Path::new(pattern)));
    Ok(paths)
}

impl Loaded {
    fn read_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(
            depth < INCLUDE_DEPTH_MAX,
            "includes are nested more than {INCLUDE_DEPTH_MAX} deep"
        );
        for (index, line) in read_unmarked(path)?.split(|&byte| byte == b'\n').enumerate() {
            self.read_line(line.trim_ascii(), depth)
                .with_context(|| format!("{} line {}", path.display(), index + 1))?;
        }
        Ok(())
    }

    /// Errors never quote the line, which may hold a password.
    fn read_line(&mut self, line: &[u8], depth: usize) -> Result<()> {
        if line.starts_with(b"#") {
            return Ok(());
        }
        let words = words::split(line).context("unbalanced quotes")?;
        let words: Result<Vec<_>, _> = words.into_iter().map(String::from_utf8).collect();
        let words = words.context("not UTF-8 text")?;
        let Some((name, values)) = words.split_first() else {
            return Ok(());
        };
        let name = name.to_lowercase();
        // A lone word may be a password, and so may the end of `name=value`.
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        ensure!(
            Setting::find(&name).is_some() || (is_name && !values.is_empty()),
            "expected a directive, a space and a value"
        );
        ensure!(!values.is_empty(), "{name} needs a value");
        let takes_one = Setting::find(&name).is_some_and(|setting| !setting.is_list());
        ensure!(
            !takes_one || values.len() == 1,
            "{name} takes one value; quote it if it has spaces"
        );
        match name.as_str() {
            "include" => included(&values.join(" "))?
                .iter()
                .try_for_each(|path| self.read_file(path, depth + 1)),
            _ => self.apply(&name, &values.join(" ")),
        }
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<()> {
        if name == "appendfsync" && value.eq_ignore_ascii_case("no") {
            self.substituted.push("appendfsync no is read as everysec, which is safer");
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
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    fn load_with(file: impl AsRef<[u8]>, flags: &[&str]) -> Result<Loaded, String> {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("forebay.conf");
        fs::write(&path, file).unwrap();
        let arguments = [&["forebay", path.to_str().unwrap()], flags].concat();
        let arguments = join_lists(arguments.into_iter().map(OsString::from));
        load(&command_line().get_matches_from(arguments)).map_err(|error| format!("{error:#}"))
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
            ("requirepass=hunter2", "line 1: expected a directive, a space and a value"),
            ("requirepass:hunter2 more", "expected a directive"),
            ("masterauth=hunter2 more", "expected a directive"),
            ("hunter2", "expected a directive"),
            ("maxmemory lots", "maxmemory: argument must be a memory value"),
        ] {
            let error = load_with(file, &[]).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn only_comments_may_be_in_another_encoding() {
        assert_eq!(load_with(b"# caf\xe9\nport 7000", &[]).unwrap().config.port, 7000);
        let error = load_with(b"# caf\xe9\nrequirepass caf\xe9", &[]).err().unwrap();
        assert!(error.contains("line 2: not UTF-8 text"), "{error}");
    }

    #[test]
    fn a_pattern_includes_its_visible_files_in_order() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("b.conf", "port 2"),
            ("a.conf", "port 1\ntimeout 9"),
            (".c.conf", "wrong"),
            ("d.conf.old", "wrong"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        fs::write(dir.path().join(OsString::from_vec(b"caf\xe9".into())), "wrong").unwrap();
        let include = |name| load_with(format!("include {}/{name}", dir.path().display()), &[]);
        let config = include("*.conf").unwrap().config;
        assert_eq!((config.port, config.idle_seconds), (2, 9));
        assert_eq!(include("*.none").unwrap().config.port, 6379);
        assert!(include("missing.conf").err().unwrap().contains("cannot read"));
    }

    #[test]
    fn the_weakest_values_of_redis_are_taken() {
        let loaded = load_with("appendfsync No\nloglevel nothing", &[]).unwrap();
        assert_eq!(loaded.config.fsync, forebay_engine::Fsync::EverySecond);
        assert_eq!(loaded.config.log_level, tracing::Level::ERROR);
        assert_eq!(loaded.substituted, ["appendfsync no is read as everysec, which is safer"]);
    }

    #[test]
    fn a_password_may_start_with_a_hyphen_but_is_never_the_next_flag() {
        for password in ["-abc", "--hunter2"] {
            let config = load_with("", &["--requirepass", password, "--port", "1"]).unwrap().config;
            assert_eq!((config.password.as_deref(), config.port), (Some(password), 1));
        }
        let error = load_with("", &["--requirepass", "--port=1"]).err().unwrap();
        assert_eq!(error, "--requirepass needs a value");
    }

    #[test]
    fn optional_addresses_need_no_quotes_in_flags() {
        for (flags, expected) in [
            (&["--bind", "127.0.0.1", "-::1"][..], "127.0.0.1 -::1"),
            (&["--bind", "-::1 127.0.0.1"], "-::1 127.0.0.1"),
            (&["--bind=-::1", "-10.0.0.1"], "-::1 -10.0.0.1"),
        ] {
            let config = load_with("", &[flags, &["--port", "1"]].concat()).unwrap().config;
            let shown = Setting::find("bind").unwrap().describe(&config);
            assert_eq!((shown.as_str(), config.port), (expected, 1));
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
