//! Results as text for the terminal, which is also Markdown, and as JSON.

mod figure;
mod statistics;

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub use figure::{Figure, Figures};
pub use statistics::{Summary, median};

use crate::system::describe_machine;

pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_preset(comfy_table::presets::ASCII_MARKDOWN).set_header(to_cells(header));
        Self(table)
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.0.add_row(to_cells(cells));
    }
}

fn to_cells(cells: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    cells.into_iter().map(|cell| cell.to_string()).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What surrounds a command's results.
#[derive(Serialize)]
pub struct Report {
    command: Vec<String>,
    machine: String,
    servers: Vec<String>,
    failures: Vec<String>,
    /// Whether a failure was ours, or the user's server's, rather than a peer's.
    #[serde(skip)]
    failed: bool,
}

impl Report {
    pub fn new(servers: impl IntoIterator<Item = String>) -> Result<Self> {
        let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        Ok(Self {
            command: ["forebay-bench".to_owned()].into_iter().chain(arguments).collect(),
            machine: describe_machine()?,
            servers: servers.into_iter().collect(),
            failures: Vec::new(),
            failed: false,
        })
    }

    /// Notes that one measurement failed, so that the others can go on.
    pub fn note_failure(&mut self, subject: &str, error: &anyhow::Error, fails_run: bool) {
        let failure = format!("{subject}: {error:#}");
        eprintln!("FAILED {failure}");
        self.failures.push(failure);
        self.failed |= fails_run;
    }

    /// Prints `text`, and writes `name.md` and `name.json` into `out`.
    pub fn publish(
        &self,
        name: &str,
        text: &str,
        results: &impl Serialize,
        out: Option<&Path>,
    ) -> Result<()> {
        let mut page = format!("{text}\n\n");
        let command = self.command.join(" ");
        let facts = [&command, &self.machine].into_iter().chain(&self.servers).cloned();
        for fact in facts.chain(self.failures.iter().map(|failure| format!("FAILED {failure}"))) {
            // Indented, so that Markdown shows it as it is.
            page.extend(fact.lines().map(|line| format!("    {line}\n")));
        }
        print!("{page}");
        if let Some(out) = out {
            let json = serde_json::json!({ "run": self, "results": results });
            for (extension, content) in [("md", page), ("json", format!("{json:#}\n"))] {
                let path = out.join(name).with_extension(extension);
                std::fs::write(&path, content)
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        crate::system::check_interrupt()?;
        ensure!(!self.failed, "some measurements failed");
        Ok(())
    }
}

/// At least three significant digits, and separators between thousands.
pub fn format_number(number: f64) -> String {
    let decimals = match number.abs() {
        100.0.. | 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    let mut text = format!("{number:.decimals$}");
    if decimals == 0 {
        let sign = usize::from(number < 0.0);
        for position in (sign + 1..text.len()).rev().skip(2).step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}

pub fn format_optional(number: Option<f64>) -> String {
    number.map_or_else(|| "-".to_owned(), format_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_easy_to_read() {
        assert_eq!(
            [0.0, 0.25, 2.5, 25.04, 999.0, 1000.0, -250.0, 1234567.8].map(format_number),
            ["0", "0.250", "2.50", "25.0", "999", "1,000", "-250", "1,234,568"]
        );
    }
}
