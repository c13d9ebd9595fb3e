//! The options that choose keys.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use forebay_engine::{Db, glob};

#[derive(Args)]
pub struct Selection {
    /// Only keys that match this glob, as in KEYS; may be repeated
    #[arg(long = "match", visible_alias = "pattern", value_name = "PATTERN")]
    patterns: Vec<OsString>,
    /// Only this database
    #[arg(long, value_name = "INDEX")]
    pub db: Option<u64>,
}

impl Selection {
    pub fn has(&self, db: u64, name: &[u8]) -> bool {
        let mut patterns = self.patterns.iter();
        self.db.is_none_or(|wanted| wanted == db)
            && (patterns.len() == 0
                || patterns.any(|pattern| glob::matches(pattern.as_bytes(), name)))
    }

    /// Whether it leaves nothing out, and so takes what belongs to no key too.
    pub fn is_whole(&self) -> bool {
        self.patterns.is_empty() && self.db.is_none()
    }

    /// The databases of a store that are chosen.
    pub fn databases(&self) -> anyhow::Result<Vec<Db>> {
        self.db.map_or(Ok(Db::all().collect()), |index| Ok(vec![database(index)?]))
    }
}

pub fn database(index: u64) -> anyhow::Result<Db> {
    let last = Db::COUNT - 1;
    Db::new(index as usize)
        .ok_or_else(|| anyhow::anyhow!("there is no database {index}, only 0 to {last}"))
}
