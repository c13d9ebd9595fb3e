//! CONFIG.

use std::collections::{BTreeMap, HashSet};

use forebay_engine::glob;

use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::config::{ALIASES, Config, FIXED, SETTINGS, Setting};
use crate::state::Feed;

const ADMIN: Flags = Flags::ADMIN.union(Flags::NOSCRIPT);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "server", title: "Server", commands: &[
    Command::query("config|get", -3, |caller, args| Ok(matching_settings(&caller.server.config(), args))).with(ADMIN)
        .doc("pattern [pattern ...]", "Returns the matching settings."),
    Command::engine("config|set", -4, Keys::None, set).with(ADMIN).with(Flags::NO_RETRY)
        .doc("name value [name value ...]", "Changes settings until the next start, all or none."),
    // Were it unknown, it would abort the transaction with which a Sentinel names a new source.
    Command::query("config|rewrite", 2, |_, _| Err(Failure::line("ERR forebay does not rewrite its configuration file"))).with(ADMIN)
        .doc("", "Always fails."),
    Command::local("config|resetstat", 2, resetstat).with(ADMIN)
        .doc("", "Resets the counters of commands, errors and connections."),
]};

/// The reply to CONFIG GET.
pub fn matching_settings(config: &Config, args: Args) -> Reply {
    let patterns: Vec<_> = args.skip(2).iter().map(<[u8]>::to_ascii_lowercase).collect();
    let names =
        SETTINGS.iter().map(|setting| setting.name).chain(ALIASES.iter().map(|(alias, _)| *alias));
    let settings = names.filter_map(|name| Some((name, (Setting::find(name)?.get)(config))));
    let all = settings.chain(FIXED.iter().map(|(name, value)| (*name, (*value).to_owned())));
    let matching = all
        .filter(|(name, _)| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes())));
    Reply::map(matching.collect::<BTreeMap<_, _>>())
}

fn set(cx: &mut Context, args: Args) -> Outcome {
    let config = changed_settings(&cx.caller.server.config(), args)?;
    let server = &cx.caller.server;
    if let Some(source) = server.upstream.status().source.clone().filter(|_| cx.txn.is_following())
    {
        source.store(cx.txn, &config)?;
    }
    server.set_config(cx.txn, config)?;
    if names_password(args) {
        server.apply_password();
    }
    Feed::review(cx.txn, server);
    server.trim_tracking(&server.config());
    cx.caller.refresh_config();
    Ok(Reply::OK)
}

/// Whether CONFIG SET gives `requirepass`, even with the value that it has.
pub fn names_password(args: Args) -> bool {
    args.skip(2).chunks(2).any(|pair| pair.is(0, "requirepass"))
}

/// The settings that CONFIG SET asks for.
pub fn changed_settings(config: &Config, args: Args) -> Result<Config, Failure> {
    if !args.len().is_multiple_of(2) {
        return Err(Failure::SYNTAX);
    }
    let (mut config, mut seen) = (config.clone(), HashSet::new());
    for pair in args.skip(2).chunks(2) {
        let name = excerpt(&pair[0]);
        let reason = match apply(&mut config, &name.to_lowercase(), &pair[1]) {
            None => {
                let message = "Unknown option or number of arguments for CONFIG SET";
                return Err(Failure::err(format_args!("{message} - '{name}'")));
            }
            Some(_) if !seen.insert(name.to_lowercase()) => "duplicate parameter".into(),
            Some(Err(reason)) => reason,
            Some(Ok(())) => continue,
        };
        return Err(Failure::err(format_args!(
            "CONFIG SET failed (possibly related to argument '{name}') - {reason}"
        )));
    }
    Ok(config)
}

/// Returns `None` if there is no such setting.
fn apply(config: &mut Config, name: &str, value: &[u8]) -> Option<Result<(), String>> {
    const IMMUTABLE: &str = "can't set immutable config";
    let Some(setting) = Setting::find(name) else {
        let (_, only) = FIXED.iter().find(|(fixed, _)| *fixed == name)?;
        return Some(if value.eq_ignore_ascii_case(only.as_bytes()) {
            Ok(())
        } else {
            Err(IMMUTABLE.into())
        });
    };
    Some(match str::from_utf8(value) {
        _ if !setting.live => Err(IMMUTABLE.into()),
        Ok(value) => (setting.set)(config, value),
        Err(_) => Err("argument must be UTF-8 text".into()),
    })
}

fn resetstat(caller: &mut Caller, _: Args) -> Outcome {
    caller.server.stats.reset();
    Ok(Reply::OK)
}
