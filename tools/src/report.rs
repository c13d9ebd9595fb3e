//! Prints a store's faults as they are found, in words or as JSON Lines.

use std::fmt;
use std::io::{self, Write};

use forebay_engine::offline::{Effect, Finding, KeyName};
use serde_json::{Value, json};

use crate::jsonl::Data;
use crate::progress::Bar;
use crate::show;

/// The error of a command that found faults and has printed them.
#[derive(Debug)]
pub struct Faults(pub u64);

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = show::count(self.0, "fault");
        write!(f, "{faults} found; `forebay-tool repair` saves all that can be read")
    }
}

impl std::error::Error for Faults {}

pub struct Report<'a> {
    bar: &'a Bar,
    is_json: bool,
    /// Whether a repair is running, in which case data is described as lost and not as unreadable.
    is_repair: bool,
    pub faults: u64,
    /// The faults that cost data.
    pub losses: u64,
    /// The faults that a repair got past by a guess.
    pub guesses: u64,
    /// The first failure to print, which does not stop the work.
    pub printed: io::Result<()>,
}

impl<'a> Report<'a> {
    pub fn new(bar: &'a Bar, is_json: bool, is_repair: bool) -> Self {
        Self { bar, is_json, is_repair, faults: 0, losses: 0, guesses: 0, printed: Ok(()) }
    }

    pub fn add(&mut self, finding: Finding) {
        self.faults += 1;
        self.guesses += u64::from(finding.effect == Effect::Guessed);
        self.losses += u64::from(!matches!(
            finding.effect,
            Effect::Nothing
                | Effect::Mended
                | Effect::Guessed
                | Effect::Index
                | Effect::Entries { has_copy: true, .. }
        ));
        let line = if self.is_json {
            to_json(&finding).to_string()
        } else {
            to_text(&finding, self.is_repair)
        };
        if self.printed.is_ok() {
            self.printed = self.bar.0.suspend(|| writeln!(io::stdout(), "{line}"));
        }
    }
}

pub fn key_text(key: &KeyName) -> String {
    show::key(key.db.index() as u64, &key.name)
}

fn list(names: &[Vec<u8>]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("\"{}\"", show::escaped(name)))).join(", ")
}

pub fn to_text(Finding { at, problem, effect }: &Finding, is_repair: bool) -> String {
    let (lost, were) = if is_repair { ("lost", "were") } else { ("unreadable", "can be") };
    let effect = match effect {
        Effect::Nothing => "no key is affected".into(),
        Effect::Mended => "restored from the checksums".into(),
        Effect::Guessed => "guessed: this byte was changed so that the checksum holds".into(),
        Effect::Entries { key, part, positions, label, has_copy } => {
            let (first, last) = (positions.start, positions.end - 1);
            let (span, named) = match first == last {
                true => (format!("index {first}"), "named"),
                false => (format!("indexes {first} to {last}"), "starting with"),
            };
            let label = label.iter().map(|label| format!(", {named} \"{}\"", show::escaped(label)));
            let lost = match has_copy {
                true if is_repair => "restored from an index",
                true => "unreadable until a repair restores them from an index",
                false => lost,
            };
            let (count, label) = (last - first + 1, label.collect::<String>());
            format!("{lost}: {count} of the {part} of {}, at {span}{label}", key_text(key))
        }
        Effect::Keys { names } if names.is_empty() => {
            format!(
                "{lost}: the latest state of any keys that were there; their names are gone too"
            )
        }
        Effect::Keys { names } => {
            format!(
                "{lost}: the latest state of the keys there, whose names read as {}",
                list(names)
            )
        }
        Effect::StoredKeys { db, count, names } => {
            let keys = format!("{lost}: {} of database {}", show::count(*count, "key"), db.index());
            match names.len() as u64 {
                0 => keys,
                named if named == *count => format!("{keys}: {}", list(names)),
                _ => format!("{keys}, among them {}", list(names)),
            }
        }
        Effect::Index if is_repair => "the index of keys was rebuilt, and no key is lost".into(),
        Effect::Index => {
            "no key is lost, but some may not be listed or expire until a repair".into()
        }
        Effect::Transactions => {
            format!("{lost}: the transactions there, whichever keys they changed")
        }
        Effect::LaterChanges { key, kept, dropped } => format!(
            "{}: {kept} later pushes {were} kept, but not {dropped} other changes, so what \
             was removed may return",
            key_text(key)
        ),
    };
    format!("{at}: {problem}; {effect}")
}

fn to_data(names: &[Vec<u8>]) -> Value {
    json!(Vec::from_iter(names.iter().map(|name| Data::of(name))))
}

pub fn to_json(Finding { at, problem, effect }: &Finding) -> Value {
    let mut object = match effect {
        Effect::Nothing => json!({"effect": "nothing"}),
        Effect::Mended => json!({"effect": "mended"}),
        Effect::Guessed => json!({"effect": "guessed"}),
        Effect::Entries { key, part, positions, label, has_copy } => json!({
            "effect": "entries", "db": key.db.index(), "key": Data::of(&key.name), "part": part,
            "first": positions.start, "last": positions.end - 1,
            "has_copy": has_copy, "label": label.as_deref().map(Data::of),
        }),
        Effect::Keys { names } => json!({"effect": "keys", "keys": to_data(names)}),
        Effect::StoredKeys { db, count, names } => json!({
            "effect": "stored-keys", "db": db.index(), "count": count, "keys": to_data(names),
        }),
        Effect::Index => json!({"effect": "index"}),
        Effect::Transactions => json!({"effect": "transactions"}),
        Effect::LaterChanges { key, kept, dropped } => json!({
            "effect": "later-changes", "db": key.db.index(), "key": Data::of(&key.name),
            "kept": kept, "dropped": dropped,
        }),
    };
    object["file"] = at.path.to_string_lossy().into();
    object["offset"] = at.offset.into();
    object["problem"] = (*problem).into();
    object
}
