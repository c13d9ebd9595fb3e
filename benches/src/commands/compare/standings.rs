//! Ratios, verdicts and the tables of a comparison.

use serde::Serialize;

use crate::commands::sample::Samples;
use crate::report::{Table, format_optional};

/// One line of a workload, on every server.
#[derive(Serialize)]
pub struct Line {
    pub name: String,
    pub about: String,
    pub appendfsync: &'static str,
    /// The phases of a total are shown but not judged.
    pub is_judged: bool,
    /// A line at a fixed rate has none, and is judged by its p99 alone.
    pub target: Option<f64>,
    pub best_peer: Option<String>,
    pub entries: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub server: String,
    pub is_forebay: bool,
    pub rounds: Samples,
    /// Of this server's median rate to the best peer's.
    pub ratio: Option<f64>,
}

impl Line {
    /// Finds the best peer, and every server's ratio to it.
    pub fn judge(&mut self) {
        let is_paced = self.is_judged && self.target.is_none();
        let peers = self.entries.iter().filter(|entry| !entry.is_forebay).filter_map(|entry| {
            let rate = entry.rounds.rate()?.median;
            let merit = if is_paced { -entry.rounds.p99_ms()? } else { rate };
            Some((merit, rate, entry.server.clone()))
        });
        if let Some((_, best_rate, name)) = peers.max_by(|a, b| a.0.total_cmp(&b.0)) {
            self.best_peer = Some(name);
            for entry in &mut self.entries {
                entry.ratio = entry.rounds.rate().map(|rate| rate.median / best_rate);
            }
        }
    }

    fn best_p99_ms(&self) -> Option<f64> {
        let best = self.entries.iter().find(|entry| Some(&entry.server) == self.best_peer.as_ref());
        best?.rounds.p99_ms()
    }

    fn verdict(&self, entry: &Entry) -> &'static str {
        let Some(ratio) = entry.ratio.filter(|_| self.is_judged) else {
            return "";
        };
        let is_slow = self.target.is_some_and(|target| ratio < target);
        match (is_slow, entry.rounds.p99_ms() > self.best_p99_ms()) {
            (false, false) => "ok",
            (true, false) => "MISSED rate",
            (false, true) => "MISSED p99",
            (true, true) => "MISSED rate, p99",
        }
    }
}

/// For each durability, every server's figures and then the summary.
pub fn render(lines: &[Line]) -> String {
    let sections = lines.chunk_by(|a, b| a.appendfsync == b.appendfsync).map(|lines| {
        let (mode, details, summary) = (lines[0].appendfsync, details(lines), summary(lines));
        format!("Each server, appendfsync {mode}:\n\n{details}\n\nJobs per second, appendfsync {mode}:\n\n{summary}")
    });
    sections.collect::<Vec<_>>().join("\n\n")
}

fn details(lines: &[Line]) -> Table {
    let mut table = Table::new(["row", "server"].into_iter().chain(Samples::COLUMNS));
    for line in lines {
        for (position, entry) in line.entries.iter().enumerate() {
            let name = if position == 0 { line.name.clone() } else { String::new() };
            table.add([name, entry.server.clone()].into_iter().chain(entry.rounds.cells()));
        }
    }
    table
}

/// The first forebay is judged; any others get their ratios beside its own.
fn summary(lines: &[Line]) -> Table {
    let servers = lines[0].entries.iter().map(|entry| entry.server.as_str());
    let closing = ["ratio", "target", "p99 ms", "peer's p99", "verdict"];
    let mut table = Table::new(["row"].into_iter().chain(servers).chain(closing));
    for line in lines {
        let mut cells = vec![line.name.clone()];
        cells.extend(line.entries.iter().map(|entry| entry.rounds.rate_cell()));
        let ours: Vec<_> = line.entries.iter().filter(|entry| entry.is_forebay).collect();
        let ratios = ours
            .iter()
            .map(|entry| entry.ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}x")));
        cells.extend([
            ratios.collect::<Vec<_>>().join(" "),
            line.target.map(|target| format!("{target}x")).unwrap_or_default(),
            format_optional(ours.first().and_then(|entry| entry.rounds.p99_ms())),
            format_optional(line.best_p99_ms()),
            ours.first().map_or("", |entry| line.verdict(entry)).to_owned(),
        ]);
        table.add(cells);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::sample::Sample;

    /// Forebay's ratio and verdict, given each server's rate and p99 with forebay's first.
    fn judge(target: Option<f64>, results: [(f64, f64); 3]) -> (f64, &'static str) {
        let entries = results.iter().enumerate().map(|(index, &(jobs_per_second, p99_ms))| Entry {
            server: index.to_string(),
            is_forebay: index == 0,
            rounds: Samples(vec![Sample { jobs_per_second, p99_ms, ..Sample::default() }]),
            ratio: None,
        });
        let mut line = Line {
            name: String::new(),
            about: String::new(),
            appendfsync: "always",
            is_judged: true,
            target,
            best_peer: None,
            entries: entries.collect(),
        };
        line.judge();
        (line.entries[0].ratio.unwrap(), line.verdict(&line.entries[0]))
    }

    #[test]
    fn forebay_is_judged_against_the_best_peer() {
        assert_eq!(judge(Some(2.0), [(40.0, 2.0), (10.0, 1.0), (20.0, 3.0)]), (2.0, "ok"));
        assert_eq!(judge(Some(2.0), [(30.0, 2.0), (10.0, 1.0), (20.0, 3.0)]), (1.5, "MISSED rate"));
        assert_eq!(judge(Some(2.0), [(40.0, 4.0), (10.0, 9.0), (20.0, 3.0)]), (2.0, "MISSED p99"));
        assert_eq!(judge(None, [(10.0, 2.0), (10.0, 1.0), (11.0, 3.0)]), (1.0, "MISSED p99"));
    }
}
