//! Prometheus's text format.

use std::fmt::{Display, Write};

use forebay_engine::Db;

/// The text so far. Every name gets the prefix `forebay_`.
#[derive(Default)]
pub(super) struct Page(pub String);

impl Page {
    pub(super) fn describe(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP forebay_{name} {help}\n# TYPE forebay_{name} {kind}");
    }

    /// One series. `labels` is what goes between the braces.
    pub(super) fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        _ = writeln!(self.0, "forebay_{name}{{{labels}}} {value}");
    }

    /// A metric without labels. Its name says whether it is a counter.
    pub(super) fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        _ = writeln!(self.0, "forebay_{name} {value}");
    }
}

/// The labels of a key, which is a `noun` such as `queue`.
pub(super) fn key_labels(noun: &str, db: Db, key: &[u8]) -> String {
    format!("db=\"{}\",{}", db.index(), label(noun, key))
}

/// A label whose value is a user's text. Different texts get different values, of bounded length.
pub(super) fn label(name: &str, text: &[u8]) -> String {
    const TEXT_BYTES_MAX: usize = 200;
    let mut value = String::new();
    for chunk in text[..text.len().min(TEXT_BYTES_MAX)].utf8_chunks() {
        _ = write!(value, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii());
    }
    if text.len() > TEXT_BYTES_MAX {
        _ = write!(value, "...{:016x}", xxhash_rust::xxh3::xxh3_64(text));
    }
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
}
