//! The command line, and the environment variable that stands for each flag.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, value_parser};

use crate::config::{ALIASES, Config, FIXED, SETTINGS, Setting};

pub(super) const VARIABLE_PREFIX: &str = "FOREBAY_";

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
            // A password that starts with a hyphen would otherwise be printed as an unknown flag.
            .allow_hyphen_values(setting.is_secret())
            .help(help)
            .aliases(
                ALIASES.iter().filter(|(_, name)| *name == setting.name).map(|(alias, _)| *alias),
            )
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
pub(super) fn setting_of_flag(argument: &str) -> Option<&'static Setting> {
    Setting::find(argument.strip_prefix("--")?.split('=').next()?)
}

fn variable(setting: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", setting.to_uppercase().replace('-', "_"))
}

/// The variables that look like settings and are none, such as a misspelt password.
pub(super) fn unknown_variables() -> impl Iterator<Item = String> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| {
        // The URL is for the tool, which often shares an environment with the daemon.
        let mut known = SETTINGS.iter().map(|setting| setting.name).chain(["config", "url"]);
        name.starts_with(VARIABLE_PREFIX) && !known.any(|setting| variable(setting) == *name)
    })
}
