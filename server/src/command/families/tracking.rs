//! CLIENT TRACKING: news of the keys that a client caches.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::client::switch;
use crate::command::arguments::excerpt;
use crate::command::prelude::*;
use crate::state::{Feed, TrackingMode, TrackingOptions};
use crate::tuning::{TRACKED_KEY_BYTES, TRACKED_PREFIX_BYTES_MAX, TRACKING_DIVISOR};

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "connection", title: "Connections", commands: &[
    Command::engine("client|tracking", -3, Keys::None, tracking).with(Flags::NOSCRIPT).with(Flags::NO_RETRY)
        .doc("ON|OFF [REDIRECT id] [PREFIX prefix ...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", "Has the client told when keys that it has read change, once that is durable."),
    Command::local("client|caching", 3, caching).with(Flags::NOSCRIPT)
        .doc("YES|NO", "Says whether the next command's keys are tracked, under OPTIN or OPTOUT."),
    Command::query("client|getredir", 2, |caller, _| Ok(redirect(caller))).with(Flags::NOSCRIPT)
        .doc("", "Returns the ID that news is sent to: 0 for this connection, -1 without tracking."),
    Command::query("client|trackinginfo", 2, info).with(Flags::NOSCRIPT)
        .doc("", "Describes the connection's tracking."),
]};

fn tracking(cx: &mut Context, args: Args) -> Outcome {
    let (options, prefixes) = parse(cx.caller, args)?;
    let options = switch(args)?.then(|| combine(cx.caller.tracking.as_deref(), options, &prefixes));
    let options = options.transpose()?;
    options.iter().try_for_each(|options| admit(cx.caller, options))?;
    cx.caller.set_tracking(options);
    Feed::review(cx.txn, &cx.caller.server);
    Ok(Reply::OK)
}

fn admit(caller: &Caller, new: &TrackingOptions) -> Result<(), Failure> {
    let added = new.bytes() - caller.tracking.as_deref().map_or(0, TrackingOptions::bytes);
    let limit = (caller.config.memory_budget() / TRACKING_DIVISOR) as usize;
    if added > 0 && caller.server.tracking.prefix_bytes() + added > limit {
        return Err(Failure::err(format_args!(
            "all clients' prefixes may take at most {limit} bytes; raise maxmemory to accept more"
        )));
    }
    Ok(())
}

fn parse(caller: &Caller, args: Args) -> Result<(TrackingOptions, Vec<Bytes>), Failure> {
    let (mut tracking, mut prefixes, mut options) =
        (TrackingOptions::default(), Vec::new(), args.options(3));
    let [mut broadcasts, mut opts_in, mut opts_out] = [false; 3];
    while let Some(word) = options.keyword() {
        match &*word {
            b"redirect" if tracking.redirect.is_some() => {
                return Err(Failure::line(
                    "ERR A client can only redirect to a single other client",
                ));
            }
            b"redirect" => {
                let missing =
                    Failure::line("ERR The client ID you want redirect to does not exist");
                let other = caller.server.clients.get(args.integer(options.value()?)? as u64);
                tracking.redirect = Some(other.ok_or(missing)?.id);
            }
            b"prefix" => prefixes.push(args.bytes(options.value()?)),
            b"bcast" => broadcasts = true,
            b"optin" => opts_in = true,
            b"optout" => opts_out = true,
            b"noloop" => tracking.skips_own = true,
            _ => return Err(Failure::SYNTAX),
        }
    }
    tracking.mode = match (broadcasts, opts_in, opts_out) {
        (false, ..) if !prefixes.is_empty() => {
            Err("PREFIX option requires BCAST mode to be enabled")
        }
        (_, true, true) => Err("You can't specify both OPTIN mode and OPTOUT mode"),
        (true, false, false) => Ok(TrackingMode::Broadcast),
        (true, ..) => Err("OPTIN and OPTOUT are not compatible with BCAST"),
        (_, true, _) => Ok(TrackingMode::OptIn),
        (.., true) => Ok(TrackingMode::OptOut),
        _ => Ok(TrackingMode::Reads),
    }
    .map_err(Failure::err)?;
    Ok((tracking, prefixes))
}

/// New options take the place of the old, but prefixes add up.
fn combine(
    old: Option<&TrackingOptions>,
    mut new: TrackingOptions,
    given: &[Bytes],
) -> Result<TrackingOptions, Failure> {
    use TrackingMode::{Broadcast, OptIn, OptOut};
    let switched = match (old.map(|old| old.mode), new.mode) {
        (Some(old), new) if (old == Broadcast) != (new == Broadcast) => Some("BCAST mode on/off"),
        (Some(OptIn), OptOut) | (Some(OptOut), OptIn) => Some("OPTIN/OPTOUT mode"),
        _ => None,
    };
    if let Some(what) = switched {
        return Err(Failure::err(format_args!(
            "You can't switch {what} before disabling tracking for this client, and then re-enabling \
             it with a different mode."
        )));
    }
    new.prefixes = old.map_or_else(BTreeSet::new, |old| old.prefixes.clone());
    if new.bytes() + given.iter().map(|it| it.len() + TRACKED_KEY_BYTES).sum::<usize>()
        > TRACKED_PREFIX_BYTES_MAX
    {
        return Err(Failure::err(format_args!(
            "a client's prefixes may take at most {TRACKED_PREFIX_BYTES_MAX} bytes"
        )));
    }
    for (index, prefix) in given.iter().enumerate() {
        let known = new.prefixes.iter().map(|other| (other, "an existing"));
        let mut others =
            known.chain(given[index + 1..].iter().map(|other| (other, "another provided")));
        if let Some((other, which)) =
            others.find(|(it, _)| it.starts_with(prefix) || prefix.starts_with(it))
        {
            return Err(Failure::err(format_args!(
                "Prefix '{}' overlaps with {which} prefix '{}'. Prefixes for a single client \
                 must not overlap.",
                excerpt(prefix),
                excerpt(other)
            )));
        }
    }
    new.prefixes.extend(given.iter().cloned());
    new.prefixes.extend((new.mode == Broadcast && given.is_empty()).then(Bytes::new));
    Ok(new)
}

fn caching(caller: &mut Caller, args: Args) -> Outcome {
    let mode = caller.tracking.as_ref().map(|tracking| tracking.mode).ok_or(Failure::line(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
         OPTOUT mode enabled",
    ))?;
    let (word, needed) = match (&*args.keyword(2), mode) {
        (b"yes", TrackingMode::OptIn) | (b"no", TrackingMode::OptOut) => {
            caller.has_caching_hint = true;
            return Ok(Reply::OK);
        }
        (b"yes", _) => ("YES", "OPTIN"),
        (b"no", _) => ("NO", "OPTOUT"),
        _ => return Err(Failure::SYNTAX),
    };
    Err(Failure::err(format_args!(
        "CLIENT CACHING {word} is only valid when tracking is enabled in {needed} mode."
    )))
}

fn redirect(caller: &Caller) -> Reply {
    caller.tracking.as_ref().map_or(Reply::Integer(-1), |it| it.redirect.unwrap_or(0).into())
}

fn info(caller: &mut Caller, _: Args) -> Outcome {
    let off = TrackingOptions::default();
    let (tracking, hint) = (caller.tracking.as_deref().unwrap_or(&off), caller.has_caching_hint);
    let flags = [
        (caller.tracking.is_some(), "on"),
        (caller.tracking.is_none(), "off"),
        (tracking.mode == TrackingMode::Broadcast, "bcast"),
        (tracking.mode == TrackingMode::OptIn, "optin"),
        (tracking.mode == TrackingMode::OptIn && hint, "caching-yes"),
        (tracking.mode == TrackingMode::OptOut, "optout"),
        (tracking.mode == TrackingMode::OptOut && hint, "caching-no"),
        (tracking.skips_own, "noloop"),
        (
            tracking.redirect.is_some_and(|id| caller.server.clients.get(id).is_none()),
            "broken_redirect",
        ),
    ];
    let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.into());
    Ok(Reply::map([
        ("flags", Reply::Set(flags.collect())),
        ("redirect", redirect(caller)),
        ("prefixes", Reply::array(tracking.prefixes.iter().cloned())),
    ]))
}
