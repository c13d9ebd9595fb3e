//! `client-output-buffer-limit`, of which only the limits for subscribers mean anything here. Other
//! clients' replies are read from disk as their sockets drain, and nothing follows this server.

use super::syntax::{Integer, Size, Syntax, WORDS};
use super::{Config, Setting};

const UNBOUNDED: u64 = i64::MAX as u64;

pub(super) const SETTING: Setting = Setting {
    name: "client-output-buffer-limit",
    help: "Redis's form of `max-subscriber-buffer`, with a soft limit: `pubsub HARD SOFT SECONDS`. \
           Other classes need no limit.",
    placeholder: WORDS,
    live: true,
    get: show,
    set: parse,
};

fn show(config: &Config) -> String {
    let hard_bytes = if config.subscriber_bytes == UNBOUNDED { 0 } else { config.subscriber_bytes };
    let (soft_bytes, soft_s) = config.subscriber_soft_limit;
    format!("normal 0 0 0 slave 0 0 0 pubsub {hard_bytes} {soft_bytes} {soft_s}")
}

fn parse(config: &mut Config, text: &str) -> Result<(), String> {
    let words = Vec::from_iter(text.split_whitespace());
    let (classes, []) = words.as_chunks() else {
        return Err("Wrong number of arguments in buffer limit configuration.".into());
    };
    for [class, hard, soft, seconds] in classes {
        let malformed =
            |_| "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
        let [hard, soft] =
            [hard, soft].map(|bytes| Size(0..=UNBOUNDED).parse(bytes).map_err(malformed));
        let (hard, soft) =
            (hard?, (soft?, Integer(0..=UNBOUNDED).parse(seconds).map_err(malformed)?));
        match class.to_ascii_lowercase().as_str() {
            "pubsub" => {
                config.subscriber_bytes = if hard == 0 { UNBOUNDED } else { hard };
                config.subscriber_soft_limit = soft;
            }
            "normal" | "replica" | "slave" => {}
            _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
        }
    }
    Ok(())
}
