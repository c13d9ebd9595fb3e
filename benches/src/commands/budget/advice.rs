//! The smallest memory budget that is nearly as fast as any.

use super::Curve;
use super::point::{DISK, PEAK_RSS, Point, SPEED};
use crate::options::parse_bytes;
use crate::report::{Table, format_optional};

const SHARE_KEPT: f64 = 0.9;

/// The advice for each backlog and for all, or nothing if the budget was not swept.
pub fn render(curves: &[Curve]) -> String {
    let mut table = Table::new([
        "backlog",
        "smallest budget",
        "jobs/s in and out",
        "% of the best",
        "peak RSS MiB",
        "disk MiB",
    ]);
    let mut budgets = Vec::new();
    for curve in curves.iter().filter(|curve| curve.flag == "maxmemory") {
        if let Some((point, share)) = smallest_good_enough(&curve.points) {
            let figures = [
                point.median(&SPEED),
                Some(100.0 * share),
                point.median(&PEAK_RSS),
                point.median(&DISK),
            ];
            table.add(
                [curve.name.clone(), point.value.clone()]
                    .into_iter()
                    .chain(figures.map(format_optional)),
            );
            budgets.push(&point.value);
        }
    }
    let Some(budget) = budgets.into_iter().max_by_key(|budget| parse_bytes(budget).ok()) else {
        return String::new();
    };
    format!(
        "\n\nThe smallest budget that keeps {:.0}% of the best speed:\n\n{table}\n\n\
         Recommended, as the largest of these: --maxmemory {budget}",
        100.0 * SHARE_KEPT
    )
}

/// The first point that is fast enough, and its share of the best speed.
fn smallest_good_enough(points: &[Point]) -> Option<(&Point, f64)> {
    let speeds = || points.iter().filter_map(|point| Some((point, point.median(&SPEED)?)));
    let best = speeds().map(|(_, speed)| speed).reduce(f64::max)?;
    speeds().map(|(point, speed)| (point, speed / best)).find(|&(_, share)| share >= SHARE_KEPT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::budget::point::Reading;

    #[test]
    fn a_slow_drain_rules_out_a_budget_with_fast_pushes() {
        let points = [("32mb", 110.0, 50.0), ("64mb", 95.0, 90.0), ("128mb", 100.0, 100.0)];
        let points = points.map(|(value, push, drain)| {
            let mut reading = Reading::default();
            (reading.push.jobs_per_second, reading.drain.jobs_per_second) = (push, drain);
            Point { value: value.to_owned(), rounds: vec![reading] }
        });
        assert_eq!(smallest_good_enough(&points).unwrap().0.value, "64mb");
    }
}
