//! Single measured values beside their targets.

use serde::Serialize;

use super::{Summary, Table, format_number};
use crate::system::MIB;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Serialize)]
pub struct Figure {
    name: String,
    unit: &'static str,
    target: Option<Target>,
    /// One value per round.
    rounds: Vec<f64>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { name: name.into(), unit, target: None, rounds: vec![value] }
    }

    pub fn mib(name: impl Into<String>, bytes: u64) -> Self {
        Self::new(name, bytes as f64 / MIB as f64, "MiB")
    }

    pub fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    /// The measurement, the target and the verdict.
    fn cells(&self) -> Option<[String; 3]> {
        let (summary, unit) = (Summary::of(self.rounds.iter().copied())?, self.unit);
        let measured = format!("{summary} {unit}");
        let (relation, bound, is_met) = match self.target {
            None => return Some([measured, String::new(), String::new()]),
            Some(Target::AtMost(bound)) => ("at most", bound, summary.median <= bound),
            Some(Target::AtLeast(bound)) => ("at least", bound, summary.median >= bound),
        };
        let verdict = if is_met { "ok" } else { "MISSED" };
        Some([measured, format!("{relation} {} {unit}", format_number(bound)), verdict.to_owned()])
    }
}

/// The figures of a run, by row and server.
#[derive(Default, Serialize)]
pub struct Figures(Vec<Entry>);

#[derive(Serialize)]
struct Entry {
    row: String,
    server: String,
    #[serde(flatten)]
    figure: Figure,
}

impl Figures {
    /// Adds one round's figures, and shows them as progress.
    pub fn add(&mut self, row: &str, server: &str, figures: Vec<Figure>) {
        for figure in figures {
            eprintln!("  {}: {}", figure.name, figure.cells().unwrap_or_default().join("  "));
            let earlier = (self.0.iter_mut()).find(|entry| {
                entry.row == row && entry.server == server && entry.figure.name == figure.name
            });
            match earlier {
                Some(entry) => entry.figure.rounds.extend(figure.rounds),
                None => {
                    self.0.push(Entry { row: row.to_owned(), server: server.to_owned(), figure })
                }
            }
        }
    }

    pub fn table(&self) -> Table {
        let mut table = Table::new(["row", "on", "figure", "measured", "target", "verdict"]);
        for Entry { row, server, figure } in &self.0 {
            let cells = figure.cells().unwrap_or_default();
            table.add([row, server, &figure.name].into_iter().chain(&cells));
        }
        table
    }
}
