//! Memory as a backlog grows, beside Redis. With `--out` it also draws the README's picture.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::stage::{BUDGET, RSS_MIB_MAX, Stage, perform, session};
use crate::catalog::lists::fill;
use crate::load::Order;
use crate::report::{Figure, format_number};
use crate::system::{MIB, disk_bytes};

const JOB_BYTES: usize = 1 << 10;
const STEPS: u64 = 8;
const JOBS_PER_STEP: u64 = 500_000;
const FONT: &str = "sans-serif";
/// Two of Okabe and Ito's colours, which the colour-blind can tell apart.
const BLUE: RGBColor = RGBColor(0, 114, 178);
const VERMILION: RGBColor = RGBColor(213, 94, 0);

/// One server's way to the full backlog.
struct Curve {
    /// Millions of jobs, and the peak RSS up to then in MiB.
    points: Vec<(f64, f64)>,
    disk_bytes: u64,
}

impl Curve {
    fn end(&self) -> (f64, f64) {
        self.points.last().copied().unwrap_or_default()
    }
}

pub fn memory_by_backlog(stage: &Stage) -> Result<Vec<Figure>> {
    let (ours, redis) = stage.beside_redis(measure)?;
    if let Some(out) = stage.out {
        draw(&out.join("growth.svg"), &ours, &redis)?;
    }
    Ok(vec![
        Figure::new("peak RSS", ours.end().1, "MiB").at_most(RSS_MIB_MAX),
        Figure::new("Redis's peak RSS", redis.end().1, "MiB"),
        Figure::mib("disk", ours.disk_bytes),
        Figure::mib("Redis's disk", redis.disk_bytes),
    ])
}

fn measure(stage: &Stage) -> Result<Curve> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, JOB_BYTES, Order::Queue);
        let jobs = stage.scale.count(JOBS_PER_STEP);
        let mut points = Vec::new();
        for step in 0..=STEPS {
            if step > 0 {
                perform(&mut session, &fill(JOB_BYTES, jobs))?;
            }
            points.push(((step * jobs) as f64 / 1e6, server.peak_rss_bytes()? as f64 / MIB as f64));
        }
        session.check_length("LLEN @queue")?;
        Ok(Curve { points, disk_bytes: disk_bytes(&server.data)? })
    })
}

fn draw(path: &Path, ours: &Curve, redis: &Curve) -> Result<()> {
    let root = SVGBackend::new(path, (760, 340)).into_drawing_area();
    root.fill(&WHITE)?;
    let (millions, highest) = (ours.end().0, ours.end().1.max(redis.end().1));
    let mut chart = ChartBuilder::on(&root)
        .caption("Memory as a queue of 1 KiB jobs grows", (FONT, 23))
        .margin(14)
        .x_label_area_size(46)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..1.02 * millions, 0.0..1.15 * highest)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(5)
        .x_label_formatter(&|x| format!("{}", (x * 1e3).round() / 1e3))
        .x_desc("Jobs waiting, in millions")
        .y_labels(6)
        .y_label_formatter(&|y| format_number(*y))
        .y_desc("Peak RAM, in MiB")
        .label_style((FONT, 17))
        .bold_line_style(BLACK.mix(0.12))
        .light_line_style(TRANSPARENT)
        .draw()?;
    for (name, curve, colour) in [("Redis", redis, VERMILION), ("forebay", ours, BLUE)] {
        let style = colour.filled().stroke_width(3);
        chart.draw_series(LineSeries::new(curve.points.iter().copied(), style).point_size(4))?;
        let (x, y) = chart.backend_coord(&curve.end());
        let label = format!("{name}: {} MiB", format_number(curve.end().1));
        let font = (FONT, 21).into_font().color(&colour).pos(Pos::new(HPos::Right, VPos::Bottom));
        root.draw(&Text::new(label, (x - 6, y - 10), font))?;
    }
    Ok(root.present()?)
}
