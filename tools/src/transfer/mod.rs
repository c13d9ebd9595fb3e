//! `export` and `import`.

mod append_only;
mod export;
mod import;

use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;

pub use export::Export;
pub use import::Import;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Redis's snapshot
    Rdb,
    /// JSON Lines
    #[value(alias = "ndjson")]
    Jsonl,
}

impl Format {
    /// The format that was asked for, or else the one that the extension names.
    fn choose(asked: Option<Self>, file: &Path) -> Result<Self> {
        let extension = file.extension().and_then(|extension| extension.to_str());
        match asked.or_else(|| Self::from_str(extension?, true).ok()) {
            Some(format) => Ok(format),
            None if is_pipe(file) => bail!("a pipe needs --format rdb or --format jsonl"),
            None => bail!(
                "{} ends in neither .rdb nor .jsonl, so --format must say which it is",
                file.display()
            ),
        }
    }
}

fn is_pipe(file: &Path) -> bool {
    file == Path::new("-")
}
