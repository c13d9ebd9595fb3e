//! The options that all commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::report::Table;

#[derive(clap::Args)]
pub struct RunOptions {
    /// Rows to run: names, parts of names, groups or "all"
    #[arg(value_name = "ROW", value_delimiter = ',')]
    filters: Vec<String>,
    /// List the rows instead of running them
    #[arg(long)]
    list: bool,
    /// Multiply job counts, backlogs and durations by this
    #[arg(long, default_value = "1", value_parser = parse_positive)]
    pub scale: f64,
    /// Measurements per row, of which the median is shown [default: 3; 1 for scenario and budget]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// Also write the results to this folder, as JSON and Markdown
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

/// How a row is chosen and listed.
pub struct Label {
    pub name: String,
    pub group: &'static str,
    pub about: String,
}

impl Label {
    pub fn new(group: &'static str, name: impl Into<String>, about: impl Into<String>) -> Self {
        Self { name: name.into(), group, about: about.into() }
    }
}

impl RunOptions {
    pub fn scale(&self, default_rounds: usize) -> Scale {
        Scale { factor: self.scale, rounds: self.rounds.map_or(default_rounds, NonZeroUsize::get) }
    }

    /// The rows to run, or `None` after listing them.
    pub fn choose<T>(
        &self,
        mut rows: Vec<T>,
        label: fn(&T) -> &Label,
        default_groups: &[&str],
    ) -> Result<Option<Vec<T>>> {
        let mut chosen: Vec<_> = (rows.iter().map(label))
            .map(|row| {
                self.filters.is_empty() && (self.list || default_groups.contains(&row.group))
            })
            .collect();
        for filter in &self.filters {
            let filter = filter.to_lowercase();
            let is_exact = |row: &Label| ["all", &row.name, row.group].contains(&filter.as_str());
            let has_exact = rows.iter().map(label).any(is_exact);
            let matches = |row: &Label| {
                if has_exact { is_exact(row) } else { row.name.contains(&filter) }
            };
            ensure!(
                rows.iter().map(label).any(matches),
                "no row matches {filter:?}; --list shows them"
            );
            for (chosen, row) in chosen.iter_mut().zip(&rows) {
                *chosen |= matches(label(row));
            }
        }
        let mut chosen = chosen.into_iter();
        rows.retain(|_| chosen.next() == Some(true));

        if self.list {
            let mut table = Table::new(["row", "group", "what it does"]);
            for row in rows.iter().map(label) {
                table.add([&row.name, row.group, &row.about]);
            }
            println!("{table}");
            return Ok(None);
        }
        // Now, rather than after the measurements that would be lost.
        if let Some(out) = &self.out {
            std::fs::create_dir_all(out)
                .with_context(|| format!("cannot create {}", out.display()))?;
        }
        Ok(Some(rows))
    }
}

/// Sizes the work of a run.
#[derive(Clone, Copy)]
pub struct Scale {
    pub factor: f64,
    pub rounds: usize,
}

impl Scale {
    pub fn count(self, full: u64) -> u64 {
        ((full as f64 * self.factor).round() as u64).max(1)
    }

    pub fn seconds(self, full: f64) -> Duration {
        Duration::from_secs_f64(full * self.factor)
    }
}

pub fn parse_positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!((1e-6..=1e9).contains(&number), "it must be between 0.000001 and 1000000000");
    Ok(number)
}

/// Reads a size as Redis does: `1k` is 1000 bytes and `1kb` is 1024.
pub fn parse_bytes(text: &str) -> Result<u64> {
    const UNITS: [(&str, u64); 8] = [
        ("", 1),
        ("b", 1),
        ("k", 1_000),
        ("kb", 1 << 10),
        ("m", 1_000_000),
        ("mb", 1 << 20),
        ("g", 1_000_000_000),
        ("gb", 1 << 30),
    ];
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
    let bytes = unit.and_then(|(_, factor)| digits.parse::<u64>().ok()?.checked_mul(*factor));
    bytes.context("expected a size such as 100, 16kb or 1gb")
}

/// Reads the size of a payload.
pub fn parse_payload_bytes(text: &str) -> Result<usize> {
    let bytes = parse_bytes(text)? as usize;
    ensure!(
        (crate::load::STAMP_BYTES..=512 << 20).contains(&bytes),
        "a payload has 10 bytes to 512mb"
    );
    Ok(bytes)
}

/// The shortest text that [`parse_bytes`] reads as `bytes`, in binary units.
pub fn format_bytes(bytes: u64) -> String {
    let units = [("gb", 30), ("mb", 20), ("kb", 10)];
    let unit = units.into_iter().find(|&(_, shift)| bytes > 0 && bytes.trailing_zeros() >= shift);
    let (name, shift) = unit.unwrap_or(("b", 0));
    format!("{}{name}", bytes >> shift)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        run: RunOptions,
    }

    fn choose(filters: &str) -> Result<String> {
        let rows = [("main", "push"), ("main", "pop"), ("extra", "push-large")];
        let rows = rows.map(|(group, name)| Label::new(group, name, "")).into();
        let cli = Cli::parse_from(["bench"].into_iter().chain(filters.split_whitespace()));
        let chosen = cli.run.choose(rows, |row| row, &["main"])?.unwrap();
        Ok(chosen.into_iter().map(|row| row.name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn rows_are_chosen_by_name_group_or_part_of_a_name() {
        assert_eq!(choose("").unwrap(), "push pop");
        assert_eq!(choose("push").unwrap(), "push");
        assert_eq!(choose("pus").unwrap(), "push push-large");
        assert_eq!(choose("extra,POP").unwrap(), "pop push-large");
        assert_eq!(choose("all").unwrap(), "push pop push-large");
        assert!(choose("pop typo").is_err());
    }

    #[test]
    fn sizes_read_as_in_redis() {
        assert_eq!(
            ["100", "1k", "16KB"].map(|text| parse_bytes(text).unwrap()),
            [100, 1000, 16384]
        );
        assert!(["", "kb", "1.5gb", "99999999999gb"].iter().all(|text| parse_bytes(text).is_err()));
        assert_eq!([0, 1000, 16384, 3 << 30].map(format_bytes), ["0b", "1000b", "16kb", "3gb"]);
    }
}
